"""Conditions on one feature, such as `age < 30`, from which slices are built."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from traindeck.core.arrays import Array
from traindeck.modalities.analysis.slice_features import SliceFeature

_MAX_LEVELS = 100
_MAX_DISCRETE_VALUES = 12
_THRESHOLD_QUANTILES = (0.01, 0.025, 0.05, *np.linspace(0.1, 0.9, 9), 0.95, 0.975, 0.99)
_DATE_UNITS = (86_400, 3_600, 60, 1)


@dataclass(frozen=True, eq=False)
class Condition:
    feature: SliceFeature
    relation: Literal["is", "is not", "under", "from", "missing"]
    value: float = 0
    """A number, or an index into the feature's `levels`."""

    def compute_mask(self) -> Array:
        """Return whether the condition is true of each example."""
        values = self.feature.values
        if self.relation == "missing":
            return np.asarray(np.isnan(values))
        if self.relation in ("under", "from"):
            return np.asarray(values < self.value if self.relation == "under" else values >= self.value)
        if self.feature.kind == "words":
            equal = np.zeros(values.shape[0], bool)
            equal[values.indices[values.indptr[int(self.value)] : values.indptr[int(self.value) + 1]]] = True
        else:
            equal = values == self.value
        return equal if self.relation == "is" else ~equal

    @property
    def is_inequality(self) -> bool:
        return self.relation in ("under", "from")

    @property
    def value_text(self) -> str:
        if self.feature.levels:
            return self.feature.levels[int(self.value)]
        if self.feature.kind == "date":
            return str(np.datetime64(int(self.value), "s")).replace("T", " ").removesuffix(" 00:00:00")
        return f"{self.value:.12g}"

    def __str__(self) -> str:
        name, kind = self.feature.name, self.feature.kind
        if kind == "cluster":
            return self.value_text
        if kind == "words":
            return f"{name} {'has' if self.relation == 'is' else 'lacks'} the word '{self.value_text}'"
        if self.relation == "missing":
            return f"{name} is missing"
        if self.relation == "is not" and len(self.feature.levels) == 3:
            return f"{name} is " + " or ".join(
                level for level_index, level in enumerate(self.feature.levels) if level_index != self.value
            )
        operators = {"under": "is before", "from": "is on or after"} if kind == "date" else {"under": "<", "from": "≥"}
        return f"{name} {operators.get(self.relation, self.relation)} {self.value_text}"


def describe_conditions(conditions: tuple[Condition, ...]) -> str:
    """Return the conjunction of `conditions` in words. Two bounds on one feature are written as a range."""
    if [condition.is_inequality for condition in conditions] == [True, True] and conditions[0].feature is conditions[
        1
    ].feature:
        low, high = sorted(conditions, key=lambda condition: condition.value)
        return f"{low.feature.name} is from {low.value_text} to under {high.value_text}"
    return " and ".join(map(str, conditions))


def iter_candidate_conditions(feature: SliceFeature, min_example_count: int) -> Iterator[Condition]:
    """Yield the conditions on `feature` that the slice search tries.

    They do not depend on the model's errors, since that would invalidate the significance test.
    """
    if feature.levels:
        counts, total = _count_levels(feature), feature.values.shape[0]
        frequent_levels = [
            level_index
            for level_index in np.argsort(-counts, kind="stable").tolist()
            if min_example_count <= counts[level_index] < total
        ]
        for level_index in frequent_levels if feature.kind == "words" else frequent_levels[:_MAX_LEVELS]:
            yield Condition(feature, "is", level_index)
            if counts[level_index] >= total / 5 and (
                feature.kind == "words" or (feature.kind == "category" and frequent_levels[2:])
            ):
                yield Condition(feature, "is not", level_index)
        return
    sorted_values = np.sort(feature.values[np.isfinite(feature.values)])
    if np.isnan(feature.values).sum() >= min_example_count:
        yield Condition(feature, "missing")
    distinct = np.unique(sorted_values)
    if 1 < len(distinct) <= _MAX_DISCRETE_VALUES:
        yield from (Condition(feature, "is", value) for value in distinct.tolist())
    for threshold in _choose_thresholds(feature, sorted_values, _THRESHOLD_QUANTILES) if len(distinct) > 2 else ():
        yield from (Condition(feature, "under", threshold), Condition(feature, "from", threshold))


def partition_feature(feature: SliceFeature) -> list[tuple[Condition, ...]]:
    """Return conditions that partition the examples: one for each level or number, or ten ranges for many numbers."""
    if feature.levels:
        counts = _count_levels(feature)
        return [
            (Condition(feature, "is", level_index),)
            for level_index in np.argsort(-counts, kind="stable").tolist()
            if counts[level_index]
        ]
    sorted_values = np.sort(feature.values[~np.isnan(feature.values)])
    missing = [(Condition(feature, "missing"),)] if len(sorted_values) < len(feature.values) else []
    if len(distinct := np.unique(sorted_values)) <= 2 * _MAX_DISCRETE_VALUES:
        return [*((Condition(feature, "is", value),) for value in distinct.tolist()), *missing]
    thresholds = _choose_thresholds(feature, sorted_values[np.isfinite(sorted_values)], np.linspace(0.1, 0.9, 9))
    lows, highs = (
        [(Condition(feature, "from", threshold),) for threshold in thresholds],
        [(Condition(feature, "under", bound),) for bound in thresholds],
    )
    return [*(low + high for low, high in zip([(), *lows], [*highs, ()], strict=True)), *missing]


def round_threshold(feature: SliceFeature, below: float, above: float) -> float:
    """Return the number with the fewest significant digits in the interval (`below`, `above`]."""
    if feature.kind == "date":
        return next((threshold for unit in _DATE_UNITS if (threshold := above // unit * unit) > below), above)
    for digits in range(-int(np.log10(max(abs(below), abs(above)))) - 1, 17):
        for threshold in (round((below + above) / 2, digits), round(above, digits)):
            if below < threshold <= above:
                return threshold + 0.0
    return above


def _count_levels(feature: SliceFeature) -> Array:
    if feature.kind == "words":
        return np.asarray(np.diff(feature.values.indptr))
    return np.bincount(feature.values, minlength=len(feature.levels))


def _choose_thresholds(
    feature: SliceFeature, sorted_values: Array, quantiles: Array | tuple[float, ...]
) -> list[float]:
    """Return a round threshold near each of the `quantiles` of `sorted_values`, with values on both sides of it."""
    indices = np.searchsorted(
        sorted_values, sorted_values[(np.asarray(quantiles) * (len(sorted_values) - 1)).astype(int)], side="right"
    )
    indices = np.unique(indices.clip(max=np.searchsorted(sorted_values, sorted_values[-1])))
    slack = np.minimum(np.minimum(indices - 1, len(sorted_values) - 1 - indices) // 10, len(sorted_values) // 100)
    bounds = zip(sorted_values[indices - 1 - slack].tolist(), sorted_values[indices + slack].tolist(), strict=True)
    return sorted({round_threshold(feature, below, above) for below, above in bounds})
