"""Smooths, downsamples and summarizes logged curves. Only charts use downsampled values."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from traindeck.events.reader import Curve, Histogram
from traindeck.events.tags import Direction, infer_direction

Values = NDArray[np.float64]


@dataclass(frozen=True)
class CurveSummary:
    last: float
    last_step: int
    best: float | None
    best_step: int | None


def summarize_curve(curve: Curve, tag: str, goal_direction: Direction | None = None) -> CurveSummary:
    """Return the curve's last and best points. The best is None unless `goal_direction` or `tag` gives a direction."""
    points, goal_direction = curve.unreplaced, goal_direction or infer_direction(tag)
    steps, values = points["step"], points["value"]
    finite = np.flatnonzero(np.isfinite(values))
    last = float(values[-1]), int(steps[-1])
    if goal_direction is None or not len(finite):
        return CurveSummary(*last, None, None)
    best = finite[(np.argmin if goal_direction == "min" else np.argmax)(values[finite])]
    return CurveSummary(*last, float(values[best]), int(steps[best]))


def downsample_curve(values: Values, max_points: int) -> NDArray[np.int64]:
    """Return the indices of about `max_points` values: the first, the last, and each bin's minimum and maximum."""
    if len(values) <= max_points:
        return np.arange(len(values))
    bin_width = -(-2 * len(values) // max_points)
    # argmin and argmax both select NaN, so gaps are kept.
    bins = np.pad(values, (0, -len(values) % bin_width), mode="edge").reshape(-1, bin_width)
    starts = np.arange(0, len(values), bin_width)
    indices = [starts + bins.argmin(axis=1), starts + bins.argmax(axis=1), np.array([0, len(values) - 1])]
    return np.unique(np.minimum(np.concatenate(indices), len(values) - 1))


def smooth_curve(values: Values, weight: float) -> Values:
    """Return TensorBoard's debiased exponential moving average. Non-finite values are left unchanged."""
    if not weight:
        return values
    finite = np.isfinite(values)
    sums, window = values[finite], 1
    # Each iteration doubles the number of earlier values in every sum.
    while window < len(sums) and weight**window:
        sums[window:] += weight**window * sums[:-window]
        window *= 2
    average = values.copy()
    average[finite] = sums * (1 - weight) / (1 - weight ** np.arange(1, len(sums) + 1))
    return average


def aggregate_repeats(curves: Sequence[tuple[Values, Values]]) -> tuple[Values, Values, Values, Values]:
    """Return x, and the mean, minimum and maximum of the (x, y) `curves`. Each curve counts only within its x range."""
    x = np.unique(np.concatenate([x for x, _ in curves]))
    coverage_masks = [(x >= curve_x.min()) & (x <= curve_x.max()) for curve_x, _ in curves]
    total, low, high = np.zeros(len(x)), np.full(len(x), np.inf), np.full(len(x), -np.inf)
    with np.errstate(invalid="ignore"):
        for (curve_x, y), is_covered in zip(curves, coverage_masks, strict=True):
            values = np.interp(x[is_covered], curve_x, y)
            total[is_covered] += values
            low[is_covered], high[is_covered] = (
                np.minimum(low[is_covered], values),
                np.maximum(high[is_covered], values),
            )
    return x, total / np.sum(coverage_masks, axis=0), low, high


def estimate_quantiles(histogram: Histogram, fractions: Sequence[float]) -> Values:
    """Interpolate the quantiles at `fractions` from a histogram's bins."""
    nonempty_bins = np.flatnonzero(histogram.counts)
    bin_range = slice(nonempty_bins[0], nonempty_bins[-1] + 1)
    cumulative = np.append(0, np.cumsum(histogram.counts[bin_range])) / histogram.counts.sum()
    return np.asarray(np.interp(fractions, cumulative, histogram.edges[bin_range.start : bin_range.stop + 1]))
