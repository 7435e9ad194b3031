"""Encodes the points and colors of the map and of scatter plots for app/assets/map.js."""

import base64
from dataclasses import dataclass
from itertools import islice, pairwise

import numpy as np

from traindeck.core.arrays import Array
from traindeck.core.formatting import format_number
from traindeck.evaluation.embeddings import EmbeddingMap
from traindeck.rendering.palette import iter_colors
from traindeck.rendering.scatter_plots import POINT_GROUPS, ScatterPlot
from traindeck.statistics.map_layout import MAX_POINTS
from traindeck.targets.predictions import Predictions

COLOR_MODES = ("label", "prediction", "error")
CANVAS_SIZE = 2_000
"""The side length of the square coordinate space of points and lassos."""
_MAX_LEGEND_ENTRIES = 12
_SEQUENTIAL_COLORS = ("#6a51c4", "#2f8fd6", "#1fb598", "#a9c22b", "#f29b1d")


@dataclass(frozen=True)
class MapData:
    points: str
    """Base64 of three little-endian uint16 for each point: x, y, and its index in `groups`."""
    groups: list[tuple[str, str]]
    """Each group's color and name."""

    @property
    def legend(self) -> list[tuple[str, str]]:
        return self.groups if len(self.groups) <= _MAX_LEGEND_ENTRIES else []

    @property
    def remark(self) -> str:
        return "" if self.legend else "Point at an example to read its label."


def build_map_data(predictions: Predictions, projection: EmbeddingMap, color_mode: str) -> MapData:
    """Return the map's points, colored by `color_mode`. Mistakes come last, so that they are drawn on top."""
    if color_mode == "error":
        names = ("right", "wrong") if predictions.classes else [name for _, name in POINT_GROUPS]
        group_indices, groups = predictions.is_wrong, list(zip(("#8a94a366", "#D55E00"), names, strict=True))
    else:
        labels = predictions.labels if color_mode == "label" else predictions.predicted
        group_indices, groups = (_group_classes if predictions.classes else _group_numbers)(predictions, labels)
    order = np.argsort(predictions.is_wrong[projection.indices], kind="stable")
    return MapData(_encode_points(projection.points[order], group_indices[projection.indices[order]]), groups)


def build_plot_data(plot: ScatterPlot) -> MapData:
    positions = plot.sample_positions(MAX_POINTS)
    return MapData(_encode_points(plot.points[positions], plot.is_wrong[positions]), POINT_GROUPS)


def _encode_points(points: Array, group_indices: Array) -> str:
    rows = np.column_stack([np.rint(points * CANVAS_SIZE), group_indices])
    return base64.b64encode(rows.astype("<u2").tobytes()).decode()


def _group_classes(predictions: Predictions, labels: Array) -> tuple[Array, list[tuple[str, str]]]:
    """Group `labels` by their stratum, which is the class, or the rarest tag. Examples without tags come last."""
    strata, classes = predictions.target.get_strata(labels), predictions.classes
    groups = list(zip(islice(iter_colors(), len(classes)), classes, strict=True))
    if (strata == len(classes)).any():
        groups.append(("#8a94a366", "no tags"))
    return strata, groups


def _group_numbers(predictions: Predictions, values: Array) -> tuple[Array, list[tuple[str, str]]]:
    """Group `values` by the quintiles of the labels, so that a color means the same for labels and predictions."""
    fractions = np.arange(1, len(_SEQUENTIAL_COLORS)) / len(_SEQUENTIAL_COLORS)
    edges = np.unique(np.quantile(predictions.labels, fractions, method="nearest"))
    texts = list(map(format_number, edges.tolist()))
    names = [f"under {texts[0]}", *map(" to ".join, pairwise(texts)), f"{texts[-1]} or more"]
    return np.searchsorted(edges, values, "right"), list(zip(_SEQUENTIAL_COLORS, names, strict=False))
