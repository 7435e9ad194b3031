"""Decides whether a dataset is split at random, split by time or cross-validated, and describes the result."""

from dataclasses import dataclass

import numpy as np

from traindeck.core.arrays import Array
from traindeck.core.digests import Digests
from traindeck.core.errors import UserError
from traindeck.datasets.info import SPLITS
from traindeck.datasets.schema_inference.inferred_inputs import InferredInputs, KeyColumn
from traindeck.datasets.splitter import MIN_EXAMPLES_FOR_HOLDOUT, Splitter, get_holdout_fractions
from traindeck.modalities.options import DataOptions
from traindeck.targets.target import Target

_TRAIN, _VALIDATION = SPLITS.index("train"), SPLITS.index("validation")
_MIN_DISTINCT_TIMES = 10
_MIN_CLASS_SIZE_TO_REQUIRE = 10
"""An automatic time split must put examples of every class of this size into train."""
_MAX_DISAGREEMENT_RATIO = 0.25
"""Labels belong to groups if two rows of one group disagree at most this often, relative to any two rows."""


@dataclass(frozen=True)
class SplitAssignment:
    split_indices: Array
    """Each example's index in `SPLITS`, or -1 if it is not used."""
    folds: Array
    """Each train example's fold index, and -1 for the other examples."""
    time: KeyColumn | None
    """The column that orders the splits and the folds, if one does."""
    is_cross_validated: bool
    remarks: tuple[str, ...]


def assign_examples(
    content: InferredInputs, target: Target, labels: Array, groups: Digests, source_splits: Array, options: DataOptions
) -> SplitAssignment:
    """Assign each example a split and a fold. `source_splits` has its split in the source, or -1 if it is not used."""
    fractions, pool = get_holdout_fractions(source_splits, options), np.flatnonzero(source_splits == _TRAIN)
    is_time_requested = options.time_column not in ("auto", "none")
    is_cross_validated = (
        len(pool) < MIN_EXAMPLES_FOR_HOLDOUT
        and not (source_splits > _TRAIN).any()
        and not (options.validation_fraction or options.test_fraction or is_time_requested)
    )

    def make_splitter(indices: Array, time: KeyColumn | None) -> Splitter:
        return Splitter(
            target.get_strata(labels[indices]),
            groups[indices],
            time.values[indices] if time else None,
            options.split_seed,
        )

    def assign_splits(time: KeyColumn | None) -> Array:
        split_indices = source_splits.copy()
        if fractions and not is_cross_validated:
            split_indices[pool] = make_splitter(pool, time).assign_splits(fractions)
        return split_indices

    time, remarks = None if is_cross_validated else content.time, []
    split_indices = assign_splits(time)
    if (
        time
        and not is_time_requested
        and (reason := _find_time_split_problem(content, target, labels, split_indices, options))
    ):
        if fractions:
            remarks.append(
                f"The splits are random, not by '{time.name}', because {reason}. "
                f"To hold out the latest rows anyway: time_column={time.name}"
            )
        time, split_indices = None, assign_splits(None)

    folds, train = np.full(len(labels), -1, np.int8), np.flatnonzero(split_indices == _TRAIN)
    folds[train] = make_splitter(train, time).assign_folds()
    if not (folds.max() > 0 if is_cross_validated else (split_indices == _VALIDATION).any()):
        raise _make_too_few_error(content.group, time)
    if is_cross_validated:
        remarks.append(
            f"With under {MIN_EXAMPLES_FOR_HOLDOUT} examples, all of them train the model, and it is scored by "
            "cross-validation. To hold some out instead, set validation_fraction."
        )
    elif time and fractions:
        undo = "" if is_time_requested else " For random splits: time_column=none"
        remarks.append(f"The rows that are latest by '{time.name}' are held out.{undo}")
    elif fractions and not content.time and options.time_column == "auto":
        remarks += [
            f"The splits are random, though '{column.name}' holds dates. "
            f"If the model will judge later rows, hold out the latest with: time_column={column.name}"
            for column in content.schema.get_columns("date")[:1]
        ]
    if content.group:
        remarks.insert(0, _describe_groups(content.group, split_indices))
    return SplitAssignment(split_indices, folds, time, is_cross_validated, tuple(remarks))


def _find_time_split_problem(
    content: InferredInputs, target: Target, labels: Array, split_indices: Array, options: DataOptions
) -> str | None:
    """Return why the automatic time split `split_indices` would mislead, or None if it is sound."""
    assert content.time
    is_used, group = split_indices >= 0, content.group
    times = content.time.values[is_used]
    if np.isnan(times).mean() > 0.5 or len(np.unique(times[~np.isnan(times)])) < _MIN_DISTINCT_TIMES:
        return "it has too few different times"
    if group and options.group_column != "auto":
        return f"group_column keeps each '{group.name}' in one split"
    if group and _are_labels_per_group(labels[is_used], group.values[is_used]):
        return f"the rows of one '{group.name}' share a label, and must stay in one split"
    counts, train_counts = (target.count_labels(labels[mask]) for mask in (is_used, split_indices == _TRAIN))
    lacks_class = any(counts[name] >= _MIN_CLASS_SIZE_TO_REQUIRE and not train_counts[name] for name in target.classes)
    split_labels = (labels[split_indices == index] for index in np.unique(split_indices[is_used]))
    if lacks_class or any((part == part[0]).all() for part in split_labels):
        return "a split would then lack classes" if target.classes else "a split would then have only one label"
    return None


def _are_labels_per_group(labels: Array, groups: Digests) -> bool:
    """Return whether the label is a property of the group, as a diagnosis is of a patient."""
    order = np.argsort(groups, kind="stable")
    labels, groups = (
        np.unique(labels, axis=0 if labels.ndim > 1 else None, return_inverse=True)[1][order],
        groups[order],
    )
    is_same_group = (groups[1:] == groups[:-1]) & (groups[1:] > 0)
    if not is_same_group.any():
        return False
    chance_disagreement = 1 - ((np.bincount(labels) / len(labels)) ** 2).sum()
    return bool((labels[1:] != labels[:-1])[is_same_group].mean() <= _MAX_DISAGREEMENT_RATIO * chance_disagreement)


def _describe_groups(group: KeyColumn, split_indices: Array) -> str:
    """Return a remark that counts the groups that span splits, or says that none does."""
    in_group = (group.values > 0) & (split_indices >= 0)
    groups_by_split = [np.unique(group.values[in_group & (split_indices == index)]) for index in range(len(SPLITS))]
    split_counts = np.unique(np.concatenate(groups_by_split), return_counts=True)[1]
    if spanning_count := int((split_counts > 1).sum()):
        return (
            f"{spanning_count:,} of the {len(split_counts):,} values of '{group.name}' are in more than one split, so "
            "the scores do not show how the model does on new ones. `traindeck audit` lists them as leaks."
        )
    return f"Rows with the same '{group.name}' stay in one split. To undo that: group_column=none"


def _make_too_few_error(group: KeyColumn | None, time: KeyColumn | None) -> UserError:
    if time:
        return UserError(f"The column '{time.name}' has too few different times to hold the latest out.")
    if group:
        return UserError(
            f"Each class has just one '{group.name}', so none can be held out. To part them, set group_column=none."
        )
    return UserError(
        "There are too few examples to hold any out for validation. Give each class three that differ. "
        "If whole numbers are to be predicted as numbers, set target_type=regression."
    )
