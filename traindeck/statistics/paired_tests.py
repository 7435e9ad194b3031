"""Tests of whether two models differ on the same examples."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from traindeck.core.arrays import Array

_MIN_RESAMPLES, _MAX_RESAMPLES = 100, 1_000
_MAX_TOTAL_WEIGHTS = 4_000_000
_MAX_WEIGHTS_PER_BATCH = 4_000_000


@dataclass(frozen=True)
class PairedDifference:
    """The second model's metric minus the first's."""

    value: float
    interval: tuple[float, float]
    """At 95%."""
    p_value: float
    method: str


def bootstrap_difference(compute_difference: Callable[[Array], Array], groups: Array) -> PairedDifference:
    """Estimate a difference's standard error by resampling whole `groups`, and test it against Student's t.

    `compute_difference` maps example weights of shape (resamples, n) to a difference for each resample, or NaN.
    """
    from scipy.special import stdtr, stdtrit

    group_indices = np.unique(groups, return_inverse=True)[1]
    group_count, rng = int(group_indices.max()) + 1, np.random.default_rng(0)
    value = float(compute_difference(np.ones((1, len(groups))))[0])
    resample_count = int(np.clip(_MAX_TOTAL_WEIGHTS // len(groups), _MIN_RESAMPLES, _MAX_RESAMPLES))
    batch_size = min(resample_count, max(1, _MAX_WEIGHTS_PER_BATCH // len(groups)))
    batches = []
    for _ in range(0, resample_count, batch_size):
        draws = rng.integers(group_count, size=(batch_size, group_count))
        counts = np.stack([np.bincount(row, minlength=group_count) for row in draws])
        batches.append(compute_difference(counts[:, group_indices].astype(float)))
    differences = np.concatenate(batches)
    differences = differences[np.isfinite(differences)]
    method = "paired bootstrap" if group_count == len(groups) else f"paired bootstrap of {group_count:,} groups"
    if group_count < 2 or len(differences) < 2:
        return PairedDifference(value, (-np.inf, np.inf), 1.0, method)
    standard_error = float(differences.std(ddof=1)) * (group_count / (group_count - 1)) ** 0.5
    margin = standard_error * float(stdtrit(group_count - 1, 0.975))
    if standard_error < 1e-12:  # every group differs alike, so only the number of groups is evidence: a sign test
        p_value = 1.0 if abs(value) < 1e-12 else 0.5 ** (group_count - 1)
    else:
        p_value = 2 * float(stdtr(group_count - 1, -abs(value) / standard_error))
    return PairedDifference(value, (value - margin, value + margin), p_value, method)


def compute_mcnemar_p_value(fixed_count: int, broken_count: int) -> float:
    """Apply the exact two-sided McNemar test: a binomial test of the disagreements against 0.5."""
    from scipy.special import bdtr

    if fixed_count == broken_count:
        return 1.0
    return min(1.0, 2 * float(bdtr(min(fixed_count, broken_count), fixed_count + broken_count, 0.5)))


def compare_accuracies(fixed_count: int, broken_count: int, example_count: int) -> PairedDifference:
    """Test two accuracies by McNemar's test, with Agresti and Min's interval for paired proportions."""
    from scipy.special import ndtri

    discordant_count, net_count = fixed_count + broken_count, fixed_count - broken_count
    p_value = compute_mcnemar_p_value(fixed_count, broken_count)
    adjusted_count = example_count + 2
    center = net_count / adjusted_count
    margin = float(ndtri(0.975)) * (discordant_count + 1 - net_count**2 / adjusted_count) ** 0.5 / adjusted_count
    interval = max(-1.0, center - margin), min(1.0, center + margin)
    return PairedDifference(net_count / example_count, interval, p_value, "exact McNemar test")
