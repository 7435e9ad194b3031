"""Lays out the scatter plots of a predicted number, for the dashboard's lasso, reports and TensorBoard's image.

Coordinates run from 0 to 1, with the origin at the top left, as on a screen.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from traindeck.core.arrays import Array
from traindeck.core.formatting import format_number
from traindeck.modalities.analysis.slice_features import SliceFeature
from traindeck.targets.predictions import Predictions

POINT_GROUPS = [("#2f8fd699", "inside its 90% interval"), ("#e2680fdd", "outside it")]
"""The color and name of the points for which `is_wrong` is false, and true."""
PLOTTABLE_KINDS = ("number", "date", "category")
_MARGIN = 0.03
_MAX_CATEGORIES = 10
_MAX_TREND_BINS = 12
_MIN_TREND_BIN_SIZE = 20

Point = tuple[float, float]


@dataclass(frozen=True)
class Axis:
    title: str
    ticks: list[tuple[float, str]]
    """Each tick's coordinate and text."""


@dataclass(frozen=True)
class ScatterPlot:
    indices: Array
    """The example of each point. One whose value on the x axis is missing has no point."""
    points: Array
    is_wrong: Array
    x_axis: Axis
    y_axis: Axis
    reference_line: list[Point]
    """Where a perfect prediction lies."""
    trend_lines: list[list[Point]] = field(default_factory=list)
    """The mean residual along the x axis: one line for a number, or one for each category."""

    def sample_positions(self, max_count: int) -> Array:
        """Return the positions of up to `max_count` points to draw, with the large errors last, so that they show.

        The sample is uniform, so that densities stay true, plus the tenth that lie farthest from the reference line.
        """
        positions = np.arange(len(self.points))
        if len(positions) > max_count:
            (x0, y0), (x1, y1) = self.reference_line
            distances = abs(self.points[:, 1] - y0 - (self.points[:, 0] - x0) * (y1 - y0) / (x1 - x0))
            uniform = np.random.default_rng(0).permutation(positions)[: max_count - max_count // 10]
            positions = np.union1d(uniform, np.argsort(-distances)[: max_count // 10])
        return positions[np.argsort(self.is_wrong[positions], kind="stable")]

    def sample_points(self, max_count: int) -> list[tuple[float, float, str]]:
        """Return the x, y and color of up to `max_count` points, in the order to draw them."""
        positions = self.sample_positions(max_count)
        pairs = zip(self.points[positions].tolist(), self.is_wrong[positions].tolist(), strict=True)
        return [(x, y, POINT_GROUPS[is_wrong][0]) for (x, y), is_wrong in pairs]


@dataclass(frozen=True)
class _Scale:
    """Maps the values from `low` to `high` onto the coordinates from 0 to 1."""

    low: float
    high: float

    @classmethod
    def covering(cls, *value_arrays: Array) -> _Scale:
        values = np.concatenate(value_arrays)
        low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 0.0)
        margin = _MARGIN * (high - low) or abs(low) / 10 or 1.0
        return cls(low - margin, high + margin)

    def to_x(self, values: Array | float) -> Array:
        return np.asarray((values - self.low) / (self.high - self.low))

    def to_y(self, values: Array | float) -> Array:
        return np.asarray(1 - self.to_x(values))

    def build_axis(self, title: str, *, is_vertical: bool = False) -> Axis:
        """Return an axis with three to seven ticks, at multiples of 1, 2 or 5 times a power of ten."""
        min_step = (self.high - self.low) / 7
        unit = 10.0 ** math.floor(math.log10(min_step))
        step = unit * next(multiple for multiple in (1, 2, 5, 10) if multiple * unit >= min_step)
        values = [index * step for index in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]
        texts = [format_number(value) for value in values]
        if len(set(texts)) < len(texts):  # a narrow range far from zero
            texts = [f"{value:,.12g}" for value in values]
        to_coordinate = self.to_y if is_vertical else self.to_x
        return Axis(title, [(float(to_coordinate(value)), text) for value, text in zip(values, texts, strict=True)])

    def build_date_axis(self, title: str) -> Axis:
        unit = "D" if self.high - self.low > 5 * 86_400 else "m"
        coordinates = np.array([0.125, 0.375, 0.625, 0.875])
        dates = (self.low + coordinates * (self.high - self.low)).astype("datetime64[s]").astype(f"datetime64[{unit}]")
        return Axis(
            title, [(float(x), str(date).replace("T", " ")) for x, date in zip(coordinates, dates, strict=True)]
        )


def build_prediction_plot(predictions: Predictions) -> ScatterPlot:
    """Return the plot of the predicted values against the labels, on one scale."""
    labels, predicted = predictions.labels, predictions.predicted
    scale = _Scale.covering(labels, predicted)
    return ScatterPlot(
        np.arange(len(labels)),
        np.column_stack([scale.to_x(labels), scale.to_y(predicted)]),
        predictions.is_wrong,
        scale.build_axis("true value"),
        scale.build_axis("predicted value", is_vertical=True),
        [(0, 1), (1, 0)],
    )


def build_residual_plot(predictions: Predictions, feature: SliceFeature | None = None) -> ScatterPlot:
    """Return the plot of the residuals (label minus prediction) against `feature`, or else the predicted value."""
    feature = feature or SliceFeature("predicted value", "number", predictions.predicted)
    residuals = predictions.labels - predictions.predicted
    y_scale = _Scale.covering(residuals, np.zeros(1))
    indices = np.flatnonzero(np.isfinite(feature.values))
    y, zero = y_scale.to_y(residuals[indices]), float(y_scale.to_y(0.0))
    lay_out = _lay_out_categories if feature.kind == "category" else _lay_out_numbers
    x, x_axis, trend_lines = lay_out(feature, feature.values[indices], y)
    y_axis = y_scale.build_axis("true minus predicted", is_vertical=True)
    points, is_wrong = np.column_stack([x, y]), predictions.is_wrong[indices]
    return ScatterPlot(indices, points, is_wrong, x_axis, y_axis, [(0, zero), (1, zero)], trend_lines)


def _lay_out_numbers(feature: SliceFeature, values: Array, y: Array) -> tuple[Array, Axis, list[list[Point]]]:
    """Return each point's x, the axis, and a line through the means of bins of about equal size."""
    scale = _Scale.covering(values)
    x, trend_lines = scale.to_x(values), []
    if (bin_count := min(len(x) // _MIN_TREND_BIN_SIZE, _MAX_TREND_BINS)) > 1:
        bins = np.searchsorted(np.quantile(x, np.arange(1, bin_count) / bin_count), x)
        trend_lines = [[(float(x[bins == index].mean()), float(y[bins == index].mean())) for index in np.unique(bins)]]
    return (
        x,
        scale.build_date_axis(feature.name) if feature.kind == "date" else scale.build_axis(feature.name),
        trend_lines,
    )


def _lay_out_categories(feature: SliceFeature, values: Array, y: Array) -> tuple[Array, Axis, list[list[Point]]]:
    """Return each point's x, jittered within its category's band, the axis, and a line at each category's mean."""
    counts = np.bincount(values, minlength=len(feature.levels))
    by_count = np.argsort(-counts, kind="stable")
    bands = np.argsort(by_count)[values].clip(max=_MAX_CATEGORIES - 1)
    names = [feature.levels[level] for level in by_count[: np.count_nonzero(counts)]]
    if len(names) > _MAX_CATEGORIES:
        names[_MAX_CATEGORIES - 1 :] = [f"{len(names) - _MAX_CATEGORIES + 1:,} others"]
    width = 1 / len(names)
    x = (bands + np.random.default_rng(0).uniform(0.2, 0.8, len(bands))) * width
    means = (np.bincount(bands, y) / np.bincount(bands)).tolist()
    lines = [[((band + 0.1) * width, mean), ((band + 0.9) * width, mean)] for band, mean in enumerate(means)]
    return x, Axis(feature.name, [((band + 0.5) * width, name) for band, name in enumerate(names)]), lines
