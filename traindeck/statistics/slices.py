"""Finds slices: groups of examples on which a model's error rate is much higher than on the rest.

A slice is one or two conditions. Its p-value is that of Fisher's exact test, multiplied by the number of slices that
could have been tried. The search itself ranks by likelihood ratio, which is far cheaper.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from traindeck.core.arrays import Array
from traindeck.modalities.analysis.slice_features import SliceFeature
from traindeck.statistics.slice_conditions import (
    Condition,
    describe_conditions,
    iter_candidate_conditions,
    partition_feature,
    round_threshold,
)

_SIGNIFICANCE_LEVEL = 0.02
_MIN_EXAMPLES = 5
_MAX_SLICE_FRACTION = 0.8
_MIN_ERROR_RATE_GAP, _MIN_ODDS_RATIO = 0.05, 2
_MAX_SLICES_PER_SCOPE, _MAX_CLASS_SLICES = 10, 30
_MAX_CANDIDATES = 150
_PAIRING_BUDGET = 3e7
"""In 64-bit words. Within it all pairs of conditions are tried; beyond it, only pairs with a top-ranked one."""
_MIN_NEW_ERROR_FRACTION = 0.15
"""The fraction of a two-condition slice's errors that must be in no earlier slice."""
_SIGNIFICANT_LOG_RATIO = 6.0
"""A log likelihood ratio that chance reaches about once in 4,000 times."""


@dataclass(frozen=True)
class Slice:
    description: str
    label: int | None
    """The class that the slice is a part of and is compared with, or None for the whole split."""
    indices: Array
    errors: int
    rest_error_rate: float | None
    p_value: float
    feature_names: Sequence[str]
    """The names of the features in its conditions."""

    @property
    def error_rate(self) -> float:
        return self.errors / len(self.indices)


@dataclass(frozen=True)
class _Scope:
    """The whole split or one class. Sets of its examples are bitsets in the order of `members`, which pads with -1."""

    label: int | None
    members: Array
    condition_bits: Array
    error_bits: Array

    @property
    def count(self) -> int:
        return int((self.members >= 0).sum())


def find_slices(
    features: Sequence[SliceFeature], labels: Array, is_wrong: Array, split_only_features: Sequence[SliceFeature] = ()
) -> list[Slice]:
    """Return the weak slices of the whole split by p-value, and then those within single classes."""
    shared_conditions, split_only_conditions = (
        [condition for feature in group for condition in iter_candidate_conditions(feature, _MIN_EXAMPLES)]
        for group in (features, split_only_features)
    )
    conditions = shared_conditions + split_only_conditions
    if not conditions or not is_wrong.any():
        return []
    split_scope, *class_scopes = _build_scopes(conditions, labels, is_wrong)

    beam_width = max(8, int(_PAIRING_BUDGET / split_scope.condition_bits.size))
    split_slices = _search_scope(split_scope, conditions, is_wrong, beam_width, 1, [])
    class_slices = [
        weak_slice
        for scope in (
            replace(class_scope, condition_bits=class_scope.condition_bits[: len(shared_conditions)])
            for class_scope in class_scopes
            if class_scopes[1:]
        )
        for weak_slice in _search_scope(scope, shared_conditions, is_wrong, beam_width, len(class_scopes), split_slices)
    ]
    return split_slices + sorted(class_slices, key=lambda weak_slice: weak_slice.p_value)[:_MAX_CLASS_SLICES]


def slice_by_feature(feature: SliceFeature, is_wrong: Array) -> list[Slice]:
    """Return a slice for every value or range of `feature`, weak or not, by ascending p-value."""
    groups = [
        (conditions, np.flatnonzero(_compute_joint_mask(conditions))) for conditions in partition_feature(feature)
    ]
    groups = [(conditions, indices) for conditions, indices in groups if len(indices)]
    slices = [
        _make_slice(conditions, None, indices, is_wrong, len(is_wrong), int(is_wrong.sum()), len(groups))
        for conditions, indices in groups
    ]
    return sorted(slices, key=lambda value_slice: (value_slice.p_value, -value_slice.error_rate))


def _build_scopes(conditions: Sequence[Condition], labels: Array, is_wrong: Array) -> list[_Scope]:
    """Return the split's scope, then each class's.

    A class starts on a 64-bit boundary, so it is a view of the split's.
    """
    present_labels, sizes = np.unique(labels, return_counts=True)
    stop_words = np.cumsum(-(-sizes // 64))
    start_words, members = stop_words - -(-sizes // 64), np.full(64 * stop_words[-1], -1)
    bit_indices = np.repeat(64 * start_words - (np.cumsum(sizes) - sizes), sizes) + np.arange(len(labels))
    members[bit_indices] = np.argsort(labels, kind="stable")

    def pack_bits(mask: Array) -> Array:
        return np.packbits(np.append(mask, False)[members]).view(np.uint64)

    condition_bits, error_bits = (
        np.stack([pack_bits(condition.compute_mask()) for condition in conditions]),
        pack_bits(is_wrong),
    )
    return [_Scope(None, members, condition_bits, error_bits)] + [
        _Scope(label, members[64 * start : 64 * end], condition_bits[:, start:end], error_bits[start:end])
        for label, start, end in zip(present_labels.tolist(), start_words, stop_words, strict=True)
    ]


def _count_bits(bits: Array) -> Any:
    return np.bitwise_count(bits).sum(axis=-1, dtype=np.int32)


def _compute_log_ratio(count: Any, errors: Any, total: Any, total_errors: Any) -> Any:
    """Return the log likelihood ratio for a group having its own error rate, or 0 unless that rate is the higher."""

    def compute_log_likelihood(size: Any, error_count: Any) -> Any:
        size, error_count = np.asarray(size, float), np.asarray(error_count, float)
        return sum(
            part * np.log(np.maximum(part, 1) / np.maximum(size, 1)) for part in (error_count, size - error_count)
        )

    ratio = (
        compute_log_likelihood(count, errors)
        + compute_log_likelihood(total - count, total_errors - errors)
        - compute_log_likelihood(total, total_errors)
    )
    return np.where(errors * np.float64(total) > count * np.float64(total_errors), ratio, 0)


def _is_much_worse(count: Any, errors: Any, total: int, total_errors: int) -> Any:
    slice_rate, rest_rate = errors / np.maximum(count, 1), (total_errors - errors) / np.maximum(total - count, 1)
    has_valid_size = (count >= _MIN_EXAMPLES) & (count <= _MAX_SLICE_FRACTION * total)
    return (
        has_valid_size
        & (slice_rate >= rest_rate + _MIN_ERROR_RATE_GAP)
        & (slice_rate * (1 - rest_rate) >= _MIN_ODDS_RATIO * rest_rate * (1 - slice_rate))
    )


def _rank_candidates(
    scope: _Scope, conditions: Sequence[Condition], beam_width: int, scope_count: int
) -> list[tuple[tuple[int, ...], float]]:
    """Return the condition indices of the most promising slices, best first, each with its Bonferroni factor."""
    condition_bits, total, total_errors = scope.condition_bits, scope.count, int(_count_bits(scope.error_bits))
    count, errors = _count_bits(condition_bits), _count_bits(condition_bits & scope.error_bits)
    usable = np.flatnonzero((count >= _MIN_EXAMPLES) & (count < total))
    condition_bits, count, errors = condition_bits[usable], count[usable], errors[usable]
    if not len(usable) or total_errors < 3:
        return []
    # Half of the significance level goes to single conditions, and half to pairs.
    single_count, pair_count = (
        2.0 * scope_count * len(usable),
        max(1.0, scope_count * len(usable) * (len(usable) - 1.0)),
    )
    log_ratios = _compute_log_ratio(count, errors, total, total_errors)
    scores = np.where(_is_much_worse(count, errors, total, total_errors), log_ratios - np.log(single_count), -np.inf)
    ranked: list[tuple[float, tuple[int, ...], float]] = [
        (scores[index], (int(usable[index]),), single_count)
        for index in np.argsort(-scores, kind="stable")
        if scores[index] > -1
    ]
    min_scores, top_indices = np.maximum(scores, -1), np.argsort(-log_ratios, kind="stable")[:beam_width]
    top_indices = top_indices[errors[top_indices] >= 3]
    if len(top_indices):
        error_bits = condition_bits & scope.error_bits
        count, errors = (
            np.stack([_count_bits(bits & bits[index]) for index in top_indices])
            for bits in (condition_bits, error_bits)
        )
        scores = _compute_log_ratio(count, errors, total, total_errors) - np.log(pair_count)
        is_improvement = _is_much_worse(count, errors, total, total_errors) & (
            scores > np.maximum(min_scores, min_scores[top_indices, None])
        )
        scores = np.where(is_improvement, scores, -np.inf)
        # Limit the partners of each condition, or variants of the worst slice would displace all others.
        for row, partners in enumerate(np.argsort(-scores, axis=1, kind="stable")[:, :3]):
            for index in partners[is_improvement[row, partners]]:
                ranked.append(
                    (scores[row, index], tuple(sorted(usable[[top_indices[row], index]].tolist())), pair_count)
                )
    # Of two similar slices the first is kept, so prefer one condition to two, and named features to clusters.
    ranked.sort(
        key=lambda candidate: (
            -candidate[0]
            * math.prod(0.6 if conditions[index].feature.kind == "cluster" else 0.9 for index in candidate[1])
        )
    )
    return list({condition_indices: hypothesis_count for _, condition_indices, hypothesis_count in ranked}.items())[
        :_MAX_CANDIDATES
    ]


def _search_scope(
    scope: _Scope,
    conditions: Sequence[Condition],
    is_wrong: Array,
    beam_width: int,
    scope_count: int,
    earlier_slices: Sequence[Slice],
) -> list[Slice]:
    """Return the significant slices of `scope` that `earlier_slices` and each other do not already explain."""
    if not (candidates := _rank_candidates(scope, conditions, beam_width, scope_count)):
        return []
    in_scope = np.zeros(len(is_wrong), bool)
    in_scope[scope.members[scope.members >= 0]] = True
    total, total_errors = scope.count, int(_count_bits(scope.error_bits))

    def pack_bits(indices: Array) -> Array:
        return np.packbits(np.isin(scope.members, indices)).view(np.uint64)

    accepted_bits, accepted = [(pack_bits(weak_slice.indices), set[str]()) for weak_slice in earlier_slices], []
    uncovered_errors = scope.error_bits
    for condition_indices, hypothesis_count in candidates:
        slice_bits, slice_conditions = (
            np.bitwise_and.reduce(scope.condition_bits[list(condition_indices)]),
            tuple(conditions[index] for index in condition_indices),
        )
        names = {condition.feature.name for condition in slice_conditions}
        if any(
            _is_redundant(
                other_bits,
                slice_bits,
                scope.error_bits,
                total,
                has_same_features=names == other_names,
                is_single_condition=not slice_conditions[1:],
            )
            for other_bits, other_names in accepted_bits
        ):
            continue
        if slice_conditions[1:] and _count_bits(slice_bits & uncovered_errors) < _MIN_NEW_ERROR_FRACTION * _count_bits(
            slice_bits & scope.error_bits
        ):
            continue
        indices = np.flatnonzero(_compute_joint_mask(slice_conditions) & in_scope)
        if (
            coarse_slice := _make_slice(
                slice_conditions, scope.label, indices, is_wrong, total, total_errors, hypothesis_count
            )
        ).p_value >= _SIGNIFICANCE_LEVEL:
            continue
        refined_conditions, extra_factor = _refine_thresholds(slice_conditions, in_scope, is_wrong)
        indices = np.flatnonzero(_compute_joint_mask(refined_conditions) & in_scope)
        refined_slice = _make_slice(
            refined_conditions, scope.label, indices, is_wrong, total, total_errors, hypothesis_count * extra_factor
        )
        accepted.append(refined_slice if refined_slice.p_value <= coarse_slice.p_value else coarse_slice)
        accepted_bits.append((pack_bits(accepted[-1].indices), names))
        uncovered_errors = uncovered_errors & ~accepted_bits[-1][0]
        if len(accepted) == _MAX_SLICES_PER_SCOPE:
            break
    return sorted(accepted, key=lambda weak_slice: weak_slice.p_value)


def _is_redundant(
    known_bits: Array,
    new_bits: Array,
    error_bits: Array,
    total: int,
    *,
    has_same_features: bool,
    is_single_condition: bool,
) -> bool:
    """Return whether the new slice is nearly the known one, or is weak only because of its overlap with it."""
    count, errors, overlap_count, overlap_errors = (
        int(_count_bits(bits))
        for bits in (new_bits, new_bits & error_bits, new_bits & known_bits, new_bits & known_bits & error_bits)
    )
    known_count, known_errors = int(_count_bits(known_bits)), int(_count_bits(known_bits & error_bits))
    if overlap_errors < errors / 2:
        return False
    if has_same_features or overlap_count >= 0.7 * (count + known_count - overlap_count):
        return True
    within = _compute_log_ratio(overlap_count, overlap_errors, known_count, known_errors)
    beyond = _compute_log_ratio(
        count - overlap_count, errors - overlap_errors, total - known_count, int(_count_bits(error_bits)) - known_errors
    )
    return bool(
        beyond < _SIGNIFICANT_LOG_RATIO
        and (within < (1 if is_single_condition else _SIGNIFICANT_LOG_RATIO) or overlap_count < count / 2)
    )


def _refine_thresholds(
    conditions: tuple[Condition, ...], in_scope: Array, is_wrong: Array
) -> tuple[tuple[Condition, ...], float]:
    """Move each threshold from its quantile to the best value. Also return the factor of extra hypotheses tried."""
    total, total_errors, extra_factor = int(in_scope.sum()), int(is_wrong[in_scope].sum()), 1.0
    for index, condition in enumerate(conditions):
        if not condition.is_inequality:
            continue
        mask = (
            in_scope
            & np.isfinite(condition.feature.values)
            & _compute_joint_mask(conditions[:index] + conditions[index + 1 :])
        )
        values, value_indices = np.unique(condition.feature.values[mask], return_inverse=True)
        count, errors = np.cumsum(np.bincount(value_indices)), np.cumsum(np.bincount(value_indices, is_wrong[mask]))
        if len(values) < 2:
            continue
        count, errors = ((part[-1] - part if condition.relation == "from" else part)[:-1] for part in (count, errors))
        log_ratios = _compute_log_ratio(count, errors, total, total_errors) * _is_much_worse(
            count, errors, total, total_errors
        )
        if log_ratios[best := int(log_ratios.argmax())]:
            worse = np.append(np.flatnonzero(log_ratios < log_ratios[best] - 0.5), [-1, len(log_ratios)])
            low, high = worse[worse < best].max() + 1, worse[worse > best].min()
            threshold = round_threshold(condition.feature, float(values[low]), float(values[high]))
            conditions = (*conditions[:index], replace(condition, value=threshold), *conditions[index + 1 :])
            extra_factor *= max(1, len(values) / 15)
    return conditions, extra_factor


def _compute_joint_mask(conditions: Sequence[Condition]) -> Any:
    return np.logical_and.reduce([condition.compute_mask() for condition in conditions])


def _make_slice(
    conditions: tuple[Condition, ...],
    label: int | None,
    indices: Array,
    is_wrong: Array,
    total: int,
    total_errors: int,
    hypothesis_count: float,
) -> Slice:
    from scipy.stats import hypergeom

    count, errors = len(indices), int(is_wrong[indices].sum())
    p_value = min(1.0, hypothesis_count * float(hypergeom.sf(errors - 1, total, total_errors, count)))
    rest_error_rate = (total_errors - errors) / (total - count) if count < total else None
    return Slice(
        describe_conditions(conditions),
        label,
        indices,
        errors,
        rest_error_rate,
        p_value,
        [condition.feature.name for condition in conditions],
    )
