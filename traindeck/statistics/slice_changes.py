"""Tests whether a second model changed the error rate on each slice."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from traindeck.core.arrays import Array
from traindeck.statistics.paired_tests import compute_mcnemar_p_value
from traindeck.statistics.slices import Slice


@dataclass(frozen=True)
class SliceChange:
    slice: Slice
    error_rates: tuple[float, float]
    p_value: float
    """Of the exact McNemar test, multiplied by the number of slices."""

    @property
    def change(self) -> Literal["gained", "lost", "unclear"]:
        if self.p_value >= 0.05:
            return "unclear"
        return "gained" if self.error_rates[1] < self.error_rates[0] else "lost"


def compare_slices(slices: Sequence[Slice], first_wrong: Array, second_wrong: Array) -> list[SliceChange]:
    """Compare two models' errors on each distinct slice, and return the changes by ascending p-value."""
    distinct, changes = list({entry.indices.tobytes(): entry for entry in slices if len(entry.indices)}.values()), []
    for entry in distinct:
        first, second = first_wrong[entry.indices], second_wrong[entry.indices]
        p_value = len(distinct) * compute_mcnemar_p_value(int((first & ~second).sum()), int((second & ~first).sum()))
        changes.append(SliceChange(entry, (float(first.mean()), float(second.mean())), min(1.0, p_value)))
    return sorted(changes, key=lambda entry: (entry.p_value, -abs(entry.error_rates[0] - entry.error_rates[1])))
