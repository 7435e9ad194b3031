"""Finds input columns that give the label away."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from traindeck.core.arrays import Array
from traindeck.modalities.analysis.slice_features import SliceFeature
from traindeck.targets.target import Objective, Target

_MAX_SHORTCUT_ROWS = 5_000
_MAX_SHORTCUT_ERROR_RATIO = 0.1
"""A shortcut's error rate, as a fraction of that of random guessing."""
_MIN_ROWS_FOR_NUMBERS = 30
_MIN_R2_ALONE, _MIN_R2_COMBINED = 0.99, 0.9999
"""Honest columns often explain most of a number together, so a combination must be all but exact."""
_MAX_COMBINED_COLUMNS = 6
_MAX_PAIR_SEARCH_COLUMNS = 40
_MAX_TAG_COLUMN_PAIRS = 2_000


@dataclass(frozen=True)
class Shortcut:
    columns: tuple[str, ...]
    score: float
    evidence: str
    """A predicate such as "tells the label, with an R² of 1.0000"."""


def find_shortcuts(features: Sequence[SliceFeature], labels: Array, target: Target) -> list[Shortcut]:
    """Return the input columns, or small sets of them, that predict the label almost perfectly. The best is first."""
    inputs = [feature for feature in features if feature.is_input]
    return sorted(_SEARCHES[target.objective](inputs, labels, target), key=lambda shortcut: -shortcut.score)


def _find_tag_shortcuts(features: Sequence[SliceFeature], labels: Array, target: Target) -> list[Shortcut]:
    """Search each of the commonest tags as two classes, and report each column once."""
    tags = np.argsort(-labels.sum(axis=0), kind="stable")[: max(1, _MAX_TAG_COLUMN_PAIRS // max(len(features), 1))]
    shortcuts: dict[tuple[str, ...], Shortcut] = {}
    for tag in tags.tolist():
        for shortcut in _find_class_shortcuts(features, labels[:, tag].astype(int), f"the tag '{target.classes[tag]}'"):
            shortcuts.setdefault(shortcut.columns, shortcut)
    return list(shortcuts.values())


def _find_number_shortcuts(features: Sequence[SliceFeature], labels: Array, target: Target) -> list[Shortcut]:
    """Find columns that are a function of the label, and then sums or products of the other columns."""
    rows = np.random.default_rng(0).permutation(len(labels))[:_MAX_SHORTCUT_ROWS]
    if len(rows) < _MIN_ROWS_FOR_NUMBERS or not np.ptp(labels[rows]):
        return []
    shortcuts, numbers = [], {}
    for feature in features:
        if (r2 := _score_column_alone(feature, rows, labels[rows])) >= _MIN_R2_ALONE:
            shortcuts.append(Shortcut((feature.name,), r2, f"tells the label, with an R² of {r2:.4f}"))
        elif feature.kind == "number" and np.isfinite(feature.values[rows]).mean() >= 0.9:
            numbers[feature.name] = feature.values[rows].astype(float)
    with np.errstate(divide="ignore", invalid="ignore"):
        for formula, transform in (("a weighted sum", np.positive), ("a product or ratio", np.log)):
            columns = {name: transform(values) for name, values in numbers.items()}
            names, r2 = _find_exact_combination(columns, transform(labels[rows]))
            if names:
                return [*shortcuts, Shortcut(names, r2, f"tell the label, as {formula} with an R² of {r2:.4f}")]
    return shortcuts


def _score_column_alone(feature: SliceFeature, rows: Array, labels: Array) -> float:
    """Return the R² of predicting each label by the next row's, in the order of the column's values.

    That predictor has twice the noise variance, which is corrected for. It suits any function of the column.
    """
    values = feature.values[rows]
    order = np.argsort(values, kind="stable")
    if feature.levels:
        order_values = values[order]
        is_same_level = order_values[1:] == order_values[:-1]
        squared_errors = np.where(is_same_level, np.diff(labels[order]) ** 2 / 2, labels.var())
        return float(1 - squared_errors.mean() / labels.var())
    is_finite = np.isfinite(values)
    if is_finite.mean() < 0.9 or not np.ptp(values[is_finite]):
        return 0.0
    order = order[is_finite[order]]
    linear_r2 = np.corrcoef(values[order], labels[order])[0, 1] ** 2
    return float(max(linear_r2, 1 - np.mean(np.diff(labels[order]) ** 2) / 2 / labels.var()))


def _find_exact_combination(columns: dict[str, Array], labels: Array) -> tuple[tuple[str, ...], float]:
    """Return the fewest columns whose linear fit is all but exact, and its R²; or no columns.

    Candidates come from forward selection and from all pairs, since a difference of two similar columns correlates
    with neither. Backward elimination then removes the columns that the fit does not need.
    """
    names = [name for name, values in columns.items() if np.isfinite(values).mean() >= 0.9]
    if len(names) < 2 or np.isfinite(labels).mean() < 0.9:
        return (), 0.0
    table = np.column_stack([*(columns[name] for name in names), labels])
    table = table[np.isfinite(table).all(axis=1)]
    if len(table) < _MIN_ROWS_FOR_NUMBERS or not np.ptp(table[:, -1]):
        return (), 0.0
    correlations = np.nan_to_num(np.corrcoef(table.T))

    def compute_r2(indices: Sequence[int]) -> float:
        with_label = correlations[list(indices), -1]
        return float(with_label @ np.linalg.lstsq(correlations[np.ix_(indices, indices)], with_label)[0])

    candidates = range(len(names))
    selected = list(max(combinations(candidates, 2), key=compute_r2)) if len(names) <= _MAX_PAIR_SEARCH_COLUMNS else []
    while len(selected) < min(len(names), 2 * _MAX_COMBINED_COLUMNS, len(table) // 5):
        if selected and compute_r2(selected) >= _MIN_R2_COMBINED:
            break
        selected.append(max(set(candidates) - set(selected), key=lambda index: compute_r2([*selected, index])))
    for index in list(selected):
        if len(rest := [other for other in selected if other != index]) > 1 and compute_r2(rest) >= _MIN_R2_COMBINED:
            selected = rest
    if (r2 := compute_r2(selected)) < _MIN_R2_COMBINED or not 1 < len(selected) <= _MAX_COMBINED_COLUMNS:
        return (), 0.0
    return tuple(names[index] for index in sorted(selected)), min(r2, 1.0)


def _find_class_shortcuts(
    features: Sequence[SliceFeature], labels: Array, subject: str = "the label"
) -> list[Shortcut]:
    """Return the input columns that alone predict the label almost perfectly, under five-fold cross-validation."""
    order = np.random.default_rng(0).permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    rank_in_class = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
    counts = np.bincount(labels)
    class_count = int((counts >= 10).sum())
    keep_mask = (counts[labels[order]] >= 10) & (rank_in_class < max(20, _MAX_SHORTCUT_ROWS // max(class_count, 1)))
    rows, folds, shortcuts = order[keep_mask], rank_in_class[keep_mask] % 5, []
    class_indices = np.unique(labels[rows], return_inverse=True)[1]
    for feature in features if class_count > 1 else ():
        is_correct = np.zeros(len(rows), bool)
        for is_held_out in (folds == fold for fold in range(5)):
            predicted = _predict_by_lookup(feature, rows[~is_held_out], class_indices[~is_held_out], rows[is_held_out])
            is_correct[is_held_out] = predicted == class_indices[is_held_out]
        score = float((np.bincount(class_indices, is_correct) / np.bincount(class_indices)).mean())
        if 1 - score <= _MAX_SHORTCUT_ERROR_RATIO * (1 - 1 / class_count):
            evidence = f"tells {subject}, with a balanced accuracy of {score:.1%}"
            shortcuts.append(Shortcut((feature.name,), score, evidence))
    return shortcuts


def _predict_by_lookup(feature: SliceFeature, train_rows: Array, train_labels: Array, test_rows: Array) -> Array:
    """Predict `test_rows` by the majority class of each value of `feature`. Numbers are binned at class quantiles."""
    cells = feature.values[np.concatenate([train_rows, test_rows])]
    if not feature.levels:
        class_quantiles = [
            np.quantile(class_values, [0, 0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98, 1], method="nearest")
            for label in range(train_labels.max() + 1)
            if len(
                class_values := cells[: len(train_rows)][
                    (train_labels == label) & np.isfinite(cells[: len(train_rows)])
                ]
            )
        ]
        quantiles = np.unique(np.concatenate([[], *class_quantiles]))
        cells = np.where(np.isnan(cells), -1, np.searchsorted((quantiles[1:] + quantiles[:-1]) / 2, cells))
    cells = np.unique(cells, return_inverse=True)[1]
    votes = np.zeros((cells.max() + 1, train_labels.max() + 1))
    np.add.at(votes, (cells[: len(train_rows)], train_labels), 1 / np.bincount(train_labels)[train_labels])
    return np.asarray(votes.argmax(axis=1)[cells[len(train_rows) :]])


_SEARCHES: dict[Objective, Callable[[Sequence[SliceFeature], Array, Target], list[Shortcut]]] = {
    "softmax": lambda features, labels, _: _find_class_shortcuts(features, labels),
    "sigmoid": _find_tag_shortcuts,
    "squared_error": _find_number_shortcuts,
}
