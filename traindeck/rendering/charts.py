"""Builds charts as Plotly's plain JSON. assets/charts.js draws them, in the dashboard and in reports."""

import html
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from traindeck.events.reader import Histogram
from traindeck.rendering.palette import COLORS
from traindeck.statistics.curves import estimate_quantiles
from traindeck.targets.classification_report import CalibrationCurve
from traindeck.targets.threshold_curve import ThresholdCurve

Trace = dict[str, Any]
_MAX_THRESHOLD_POINTS = 600


@dataclass(frozen=True)
class Chart:
    title: str
    """Shown as plain text. Plotly parses strings in `traces` and `layout` as markup, so those need `escape_label`."""
    traces: list[Trace]
    layout: dict[str, Any] = field(default_factory=dict)
    pinned: bool | None = None
    """None where the chart cannot be pinned."""


def escape_label(text: object) -> str:
    """Escape `text` for Plotly, which parses HTML in labels."""
    return html.escape(str(text), quote=False)


def round_for_json(values: Iterable[float], digits: int = 6) -> list[float | None]:
    """Round `values` to `digits` significant digits. Non-finite values become None, which Plotly draws as a gap."""
    return [
        float(f"{value:.{digits}g}") if math.isfinite(value) else None for value in np.asarray(values, float).tolist()
    ]


def build_line(x: Iterable[float], y: Iterable[float], color: str, name: str = "", **overrides: Any) -> Trace:
    """Return a line trace. It has a hover label only if it has a `name`."""
    style = {"color": color, "width": overrides.pop("width", 2), "dash": overrides.pop("dash", "solid")}
    hover = {"name": escape_label(name), "hovertemplate": "%{fullData.name}<br>%{x}: %{y:.5~g}<extra></extra>"}
    return (
        {"x": round_for_json(x, 15), "y": round_for_json(y), "mode": "lines", "line": style}
        | (hover if name else {"hoverinfo": "skip"})
        | overrides
    )


def build_band(x: Sequence[float] | Any, low: Iterable[float], high: Iterable[float], color: str) -> list[Trace]:
    """Return the two traces that fill the area between `low` and `high`."""
    return [
        build_line(x, low, color, width=0),
        build_line(x, high, color, width=0, fill="tonexty", fillcolor=f"{color}33"),
    ]


def build_histogram_chart(title: str, histograms: Sequence[Histogram], color: str) -> Chart:
    """Return a ridgeline chart with one ridge for each step's histogram, the earliest at the back."""
    low, high = (extreme(extreme(histogram.edges) for histogram in histograms) for extreme in (min, max))
    margin = (high - low) * 0.02 or 0.5
    grid, traces = np.linspace(low - margin, high + margin, 61), []
    for index, histogram in enumerate(histograms):
        cumulative_counts = np.interp(
            grid, histogram.edges, np.append(0, np.cumsum(histogram.counts)), left=0, right=histogram.counts.sum()
        )
        heights = np.diff(cumulative_counts) / np.diff(cumulative_counts).max() * max(1.5, len(histograms) / 4)
        x, y = [grid[0], *(grid[1:] + grid[:-1]) / 2, grid[-1]], np.pad(heights, 1) - index
        percentiles = estimate_quantiles(histogram, (0.05, 0.5, 0.95))
        text = (
            f"step {histogram.step:,}<br>median {percentiles[1]:.3g}<br>90% "
            f"within {percentiles[0]:.3g} to {percentiles[2]:.3g}"
        )
        fill = f"{color}{round(60 + 140 * (index + 1) / len(histograms)):02x}"
        traces.append(
            build_line(x, y, "#ffffffaa", width=0.8, fill="toself", fillcolor=fill, text=text, hoverinfo="text")
        )
    tick_indices = sorted({0, len(histograms) // 2, len(histograms) - 1})
    ticks = {
        "tickvals": [-index for index in tick_indices],
        "ticktext": [f"step {histograms[index].step:,}" for index in tick_indices],
    }
    return Chart(title, traces, {"yaxis": ticks})


def build_reliability_chart(calibration: CalibrationCurve) -> Chart:
    """Return the chart of accuracy against confidence, with a marker for each bin."""
    sizes = [6 + 14 * math.sqrt(count / max(calibration.count)) for count in calibration.count]
    points = build_line(
        calibration.confidence, calibration.accuracy, COLORS[0], mode="lines+markers", marker={"size": sizes}
    )
    points |= {"text": [f"{count:,} examples" for count in calibration.count], "hoverinfo": "text+x+y"}
    axis = {"range": [0, 1.04], "tickformat": ".0%"}
    layout = {"xaxis": axis | {"title": {"text": "confidence"}}, "yaxis": axis | {"title": {"text": "accuracy"}}}
    return Chart("Reliability", [build_line([0, 1], [0, 1], "#888888", dash="dot", width=1), points], layout)


def build_decision_charts(curve: ThresholdCurve, operating_point: ThresholdCurve) -> list[Chart]:
    """Return the ROC and precision-recall charts, with a dot at `operating_point` and a dotted chance line."""
    indices = np.unique(np.linspace(0, len(curve.thresholds) - 1, _MAX_THRESHOLD_POINTS).astype(int))
    texts = [f"threshold {threshold:.3g}" for threshold in curve.thresholds[indices]]

    def build_chart(
        title: str, x_title: str, y_title: str, baseline: list[float], x: Any, y: Any, dot: tuple[Any, Any]
    ) -> Chart:
        traces = [
            build_line([0, 1], baseline, "#888888", dash="dot", width=1),
            build_line(x[indices], y[indices], COLORS[0], text=texts, hoverinfo="text+x+y"),
            build_line(*dot, COLORS[5], mode="markers", marker={"size": 12, "color": COLORS[5]}),
        ]
        axis = {"range": [-0.02, 1.03], "tickformat": ".0%"}
        return Chart(
            title, traces, {"xaxis": axis | {"title": {"text": x_title}}, "yaxis": axis | {"title": {"text": y_title}}}
        )

    positive_fraction = curve.positives / (curve.positives + curve.negatives)
    roc = curve.false_positive_rate, curve.recall, (operating_point.false_positive_rate, operating_point.recall)
    precision_recall = curve.recall, curve.precision, (operating_point.recall, operating_point.precision)
    return [
        build_chart(f"ROC, with an AUC of {curve.auc:.3f}", "false alarms, of the rest", "recall", [0, 1], *roc),
        build_chart(
            f"Precision and recall, with an average precision of {curve.average_precision:.3f}",
            "recall",
            "precision",
            [positive_fraction] * 2,
            *precision_recall,
        ),
    ]
