"""Finds the examples that several runs have in common."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from traindeck.core.arrays import Array
from traindeck.core.digests import Digests, mix_digests
from traindeck.datasets.identity import number_duplicates
from traindeck.evaluation.split_evaluation import SplitEvaluation

_MIN_OVERLAP = 0.5


def pair_examples(evaluations: Sequence[SplitEvaluation]) -> list[Array]:
    """Return each split's indices of the examples that all `evaluations` share, in the first one's order.

    Examples are paired by id. Where no id is shared, as when a script logged a table with other columns, rows are
    paired by their label and the input columns that all have. Runs with different classes share nothing.
    """
    first, unpaired = evaluations[0], [np.empty(0, np.int64)] * len(evaluations)
    if all(evaluation.has_same_examples(first) for evaluation in evaluations[1:]):
        return [np.arange(len(first.predictions.labels))] * len(evaluations)
    if len({(evaluation.target.type, frozenset(evaluation.classes)) for evaluation in evaluations}) > 1:
        return unpaired
    if len((indices := _intersect_keys([evaluation.examples.keys for evaluation in evaluations]))[0]):
        return indices
    if (digests := _digest_shared_inputs(evaluations)) is None:
        return unpaired
    if all(np.array_equal(other, digests[0]) for other in digests[1:]):
        return [np.arange(len(digests[0]))] * len(evaluations)
    occurrences = [number_duplicates(row_digests).astype(np.uint64) for row_digests in digests]
    if any((numbers > 0).mean() > 1 - _MIN_OVERLAP for numbers in occurrences):  # the columns do not identify rows
        return unpaired
    indices = _intersect_keys(list(map(mix_digests, digests, occurrences, strict=True)))
    return indices if len(indices[0]) >= _MIN_OVERLAP * min(map(len, digests)) else unpaired


def _intersect_keys(keys_by_run: Sequence[Digests]) -> list[Array]:
    shared_keys = reduce(np.intersect1d, keys_by_run)
    indices = [np.intersect1d(shared_keys, keys, return_indices=True)[2] for keys in keys_by_run]
    return [run_indices[np.argsort(indices[0])] for run_indices in indices]


def _digest_shared_inputs(evaluations: Sequence[SplitEvaluation]) -> list[Digests] | None:
    """Digest each example's label and the input columns whose values all runs stored alike, if there are enough."""
    from traindeck.modalities.tabular.row_identity import digest_rows, digest_stored_columns

    columns_by_run = [digest_stored_columns(evaluation.data, evaluation.examples.inputs) for evaluation in evaluations]
    comparable_names = [
        name
        for name in columns_by_run[0]
        if all(
            name in columns and _do_values_overlap(columns[name], columns_by_run[0][name]) for columns in columns_by_run
        )
    ]
    if not comparable_names or len(comparable_names) < _MIN_OVERLAP * min(map(len, columns_by_run)):
        return None
    digests = []
    for evaluation, columns in zip(evaluations, columns_by_run, strict=True):
        order = np.array([evaluation.classes.index(name) for name in evaluations[0].classes], int)
        labels = evaluation.target.reorder_labels(evaluation.examples.source_labels, order)
        row_digests = digest_rows({name: columns[name] for name in comparable_names}, len(labels))
        label_bits = (labels.reshape(len(labels), -1) + 0.0).view(np.uint64)
        digests.append(reduce(mix_digests, label_bits.T, row_digests))
    return digests


def _do_values_overlap(first: Digests, second: Digests) -> bool:
    """Return whether nearly all cells of the shorter column occur in the longer one."""
    shorter, longer = sorted((first, second), key=len)
    return bool(np.isin(shorter, longer).mean() >= 0.95)
