"""Reads labels that are given as an array or in Python, or as the names of directories."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from traindeck.core.arrays import Array
from traindeck.core.errors import UserError
from traindeck.io.arrays import format_labels, is_dataframe, to_numpy_array, to_strings
from traindeck.targets.labels import tag_cells
from traindeck.targets.labels.class_labels import ClassLabels
from traindeck.targets.labels.number_labels import NumberLabels
from traindeck.targets.labels.source_labels import LabelSettings, SourceLabels
from traindeck.targets.labels.tag_labels import TagLabels
from traindeck.targets.regression import Regression


def read_array_labels(values: Array, settings: LabelSettings) -> SourceLabels:
    """Read names, numbers, one-hot or 0/1 rows, or records with a boolean field for each tag.

    Whole numbers are classes unless `settings` say otherwise.
    """
    if names := values.dtype.names:
        indicators = np.column_stack([values[name] for name in names])
        if not is_indicator_matrix(indicators) or settings.target_type not in (None, "multilabel"):
            raise UserError("Labels with named fields are tags: each field must be 0 or 1, and target_type multilabel.")
        return TagLabels.from_indicators(indicators == 1, names)
    if is_indicator_matrix(values):
        return read_indicator_matrix(values, settings)
    if values.size == len(values) and values.dtype.kind in "biuf":
        has_fractions = values.dtype.kind == "f" and bool((values[np.isfinite(values)] % 1).any())
        if settings.target_type == "regression" or (has_fractions and not settings.target_type):
            return NumberLabels(values.ravel().astype(np.float64))
        if has_fractions and np.isfinite(values).all():
            return read_name_labels(to_strings(values.ravel()), settings)
    labels = ClassLabels.encode(format_labels(values))
    if not settings.target_type and not settings.separator:
        cell_counts = dict(zip(labels.spellings, np.bincount(labels.codes).tolist(), strict=True))
        if tag_cells.infer_text_target(cell_counts, tag_cells.find_separator(cell_counts)) == "multilabel":
            settings = LabelSettings("multilabel")
    return _convert_names(labels, settings)


def read_name_labels(names: Iterable[str], settings: LabelSettings) -> SourceLabels:
    """Read `names` as classes, unless `settings` say that they are numbers or tags."""
    return _convert_names(ClassLabels.encode(names), settings)


def _convert_names(labels: ClassLabels, settings: LabelSettings) -> SourceLabels:
    if settings.target_type == "regression":
        return NumberLabels(np.array(list(map(Regression().parse_label, labels.spellings)))[labels.codes])
    if not settings.expects_tags:
        return labels
    separator = settings.separator or tag_cells.find_separator(dict.fromkeys(labels.spellings, 1))
    name_lists = (tag_cells.split_tag_cell(name, separator) for name in labels.spellings)
    return TagLabels.from_name_lists(name_lists, labels.codes)


def is_indicator_matrix(values: Array) -> bool:
    """Return whether `values` has two or more columns of only 0 and 1."""
    return (
        values.ndim == 2
        and values.shape[1] > 1
        and values.dtype.kind in "biuf"
        and np.isin(values, (0, 1)).all().item()
    )


def read_indicator_matrix(values: Array, settings: LabelSettings) -> SourceLabels:
    """Read rows of 0 and 1 as classes if they are one-hot, and otherwise as tags. Each is named by its column index."""
    if settings.target_type == "regression":
        raise UserError(
            f"With target_type=regression, each label must be one number, not an array of {values.shape[1]}."
        )
    if settings.expects_tags or (not settings.target_type and (values.sum(axis=1) != 1).any()):
        return TagLabels.from_indicators(values == 1, list(map(str, range(values.shape[1]))))
    return ClassLabels.encode(format_labels(values))


def to_label_array(labels: Any) -> Array:
    """Convert labels that are given in Python to an array without objects, which `read_array_labels` reads."""
    if (name_lists := _find_name_lists(labels)) is not None:
        names = sorted({name for row in name_lists for name in row or ()} - {""})
        if not names or any(row is None for row in name_lists):
            raise UserError("Beside an array of inputs, every label must be a list of tags, and some must have a tag.")
        return np.array(
            [tuple(name in row for name in names) for row in map(set, name_lists)], [(name, bool) for name in names]
        )
    values = to_numpy_array(labels)
    if values.dtype.kind not in "biuf":
        return np.array(format_labels(values))
    return values


def to_label_cells(labels: Any) -> Any:
    """Convert labels that are given in Python to the cells of a table's label column."""
    if (name_lists := _find_name_lists(labels)) is not None:
        return name_lists
    values = to_numpy_array(labels)
    if is_indicator_matrix(values) and (values.sum(axis=1) != 1).any():
        return values.astype(int).tolist()
    return values.ravel() if values.size == len(values) else format_labels(values)


def _find_name_lists(labels: Any) -> list[Any] | None:
    """Return each example's tag names, or None if `labels` are not collections of names or named 0/1 columns."""
    if is_dataframe(labels):
        values = to_numpy_array(labels)
        if not is_indicator_matrix(values) or (values.sum(axis=1) == 1).all():
            return None
        names = np.array(list(map(str, labels.columns)))
        return [names[row == 1].tolist() for row in values]
    if not isinstance(labels, list | tuple) and str(getattr(labels, "dtype", "")) != "object":
        return None
    rows = [row for row in labels if row is not None]
    if not rows or not all(isinstance(row, list | tuple | set | frozenset) or np.ndim(row) == 1 for row in rows):
        return None
    lengths = set(map(len, rows))
    has_names = any(isinstance(item, str) for row in rows for item in row)
    is_matrix = len(lengths) == 1 and (lengths == {1} or not has_names) and not isinstance(rows[0], set | frozenset)
    return None if is_matrix else [None if row is None else [str(item) for item in row] for row in labels]
