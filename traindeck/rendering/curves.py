"""Builds charts of runs' scalar curves: one for each tag, or one that overlays several metrics."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from traindeck.core.errors import UserError
from traindeck.events.goals import find_metric
from traindeck.events.reader import Curve, Events
from traindeck.events.tags import MetricKey, is_held_out, parse_metric_key
from traindeck.rendering.charts import Chart, Trace, build_band, build_line
from traindeck.rendering.palette import COLORS
from traindeck.runs.run_snapshot import RunSnapshot
from traindeck.statistics.curves import Values, aggregate_repeats, downsample_curve, smooth_curve
from traindeck.targets.metric_definitions import METRICS_BY_TARGET

_MAX_POINTS = 400
_MAX_POINTS_ZOOMED = 2_000
_TRAILING_COUNTER = re.compile(
    r"(seed|run|version|trial|rep|fold|/)[ _=-]?\d+$|(?<![\d.])(?<!\de)[ _-]\d$", re.IGNORECASE
)
"""Matches the end of a name such as `ppo_2` or `seed=42`, but not of `lr_0.1`, `lr_1e-3` or `batch_64`."""
_DASHES = ("solid", "dash", "dot", "dashdot", "longdash", "longdashdot")
_LEADING_TITLES = ("loss", "accuracy", "rmse", "mae", "r2", "f1", "micro_f1", "learning_rate", "gradient_norm")


@dataclass(frozen=True)
class RunCurves:
    """A run's events, with the name and color that its curves are drawn in."""

    run: RunSnapshot
    name: str
    color: str
    events: Events
    traces: dict[MetricKey, tuple[object, list[Trace]]] = field(default_factory=dict)
    """A cache: each curve's last style, and its traces in that style."""


@dataclass(frozen=True)
class CurveStyle:
    smoothing: float | None = None
    """The moving average's weight. None chooses it from each curve's length, and does not smooth short curves."""
    logarithmic: bool = False
    x: Literal["step", "time"] = "step"
    grouped: bool = False
    window: tuple[float, float] | None = None
    """The part of the x axis that is zoomed into. Only its points are drawn, so that few are thinned away."""

    @property
    def max_points(self) -> int:
        return _MAX_POINTS_ZOOMED if self.window else _MAX_POINTS


def _get_chart_title(key: MetricKey) -> str:
    """Return the title of the chart for the curve `key`. All spellings of loss, or of accuracy, share one chart."""
    return measure[0] if (measure := parse_metric_key(key)) else key[1]


def is_search_match(key: MetricKey, search_text: str) -> bool:
    """Return whether `search_text` occurs in the curve's tag or in its chart's title."""
    return any(search_text.strip().casefold() in name.casefold() for name in (key[1], _get_chart_title(key)))


def find_goal_key(run: RunSnapshot, events: Events) -> MetricKey | None:
    return find_curve_key(run.goal.metric, events) if run.goal else None


def list_chart_titles(runs: Sequence[RunCurves], search_text: str = "", pinned: Sequence[str] = ()) -> list[str]:
    """Return the titles of the `pinned` charts, and then of those that match `search_text`, with the goals first."""
    chart_titles = {
        _get_chart_title(key)
        for run_curves in runs
        for key in run_curves.events.curves
        if _get_chart_title(key) in pinned
        or (is_search_match(key, search_text) and (search_text or not _is_final(key, run_curves.run)))
    }
    goals = {_get_chart_title(key) for run_curves in runs if (key := find_goal_key(run_curves.run, run_curves.events))}
    return sorted(
        chart_titles,
        key=lambda title: (
            title not in pinned,
            title not in goals,
            (*_LEADING_TITLES, title).index(title),
            title.casefold(),
        ),
    )


def _is_final(key: MetricKey, run: RunSnapshot) -> bool:
    return key[1].startswith("final/") or (not key[0] and key[1] in run.record.final_values)


def get_repeat_key(run: RunSnapshot) -> str:
    """Return a key that is equal for runs that differ only in their seed, or without settings in a trailing counter."""
    settings = {key: value for key, value in run.record.settings.items() if key.rpartition("/")[2] != "seed"}
    return json.dumps(settings, sort_keys=True) if settings else _TRAILING_COUNTER.sub("", run.name)


def build_legend(runs: Sequence[RunCurves], style: CurveStyle) -> tuple[list[tuple[str, str]], str]:
    """Return the (color, name) of each run or group of repeats, and a remark on how to read their lines."""
    groups = defaultdict(list)
    for run_curves in runs:
        groups[get_repeat_key(run_curves.run) if style.grouped else run_curves.run.id].append(run_curves)
    entries = [
        (first.color, f"{first.name} and {len(other_members)} more" if other_members else first.name)
        for first, *other_members in groups.values()
    ]
    remarks = []
    if any(map(is_held_out, (key for run_curves in runs for key in run_curves.events.curves))):
        remarks.append("Train is dashed, and validation is solid.")
    configs = [
        run.record.config
        for run in (run_curves.run for run_curves in runs)
        if run.record.kind == "recipe" and (not run.target_type or "loss" in METRICS_BY_TARGET[run.target_type])
    ]
    if any(config["label_smoothing"] or config["loss"] != "cross_entropy" for config in configs):
        remarks.append("The loss drawn is each recipe's own; tables give plain cross-entropy.")
    return entries, " ".join(remarks)


def build_curve_chart(title: str, runs: Sequence[RunCurves], style: CurveStyle, pinned: bool | None = None) -> Chart:
    return replace(_build_chart(title, runs, style, lambda _, key: _get_chart_title(key) == title), pinned=pinned)


def format_overlay_title(metrics: Sequence[str]) -> str:
    return " + ".join(metrics)


def build_overlay_chart(metrics: Sequence[str], runs: Sequence[RunCurves], style: CurveStyle) -> Chart:
    """Return one chart of several `metrics`, told apart by color, or by dash if there are several runs.

    A metric whose scale differs tenfold from the first one's goes on a second axis at the right.
    """
    traces, scales = [], []
    for index, metric in enumerate(metrics):
        keys = {run_curves.run.id: find_curve_key(metric, run_curves.events) for run_curves in runs}
        metric_traces = _build_chart(metric, runs, style, partial(_is_selected_key, keys)).traces
        line_style = {"dash": _DASHES[index % len(_DASHES)]} if runs[1:] else {"color": COLORS[index % len(COLORS)]}
        if not (magnitudes := [abs(y) for trace in metric_traces for y in trace["y"] if y is not None]):
            continue
        scales.append(float(np.percentile(magnitudes, 90)))
        uses_right_axis = not style.logarithmic and max(scales[0], scales[-1]) > 10 * min(scales[0], scales[-1])
        shared = {"yaxis": "y2" if uses_right_axis else "y", "showlegend": False}
        traces += [trace | shared | {"line": trace["line"] | line_style} for trace in metric_traces]
        entry = build_line(
            [np.nan], [np.nan], line_style.get("color", "#888888"), f"{metric} (right)" if uses_right_axis else metric
        )
        traces.append(entry | {"line": entry["line"] | line_style})
    left, right = ([trace for trace in traces if trace.get("yaxis") == axis] for axis in ("y", "y2"))
    right_axis = {"overlaying": "y", "side": "right", "showgrid": False, "zeroline": False, "automargin": True}
    layout = {
        "xaxis": {"ticksuffix": " s"} if style.x == "time" else {},
        "yaxis": _build_y_axis(left, style),
        **({"yaxis2": _build_y_axis(right, style) | right_axis | {"tickmode": "auto"}} if right else {}),
        "showlegend": True,
        "legend": {"orientation": "h", "y": 1, "yanchor": "bottom", "itemclick": False, "itemdoubleclick": False},
    }
    return Chart(format_overlay_title(metrics), traces, layout)


def find_curve_key(metric: str, events: Events) -> MetricKey | None:
    """Return the key of the curve that `metric` names, or None if none does or the name is ambiguous."""
    with suppress(UserError):
        return find_metric(metric, events.curves)
    return None


def _is_selected_key(keys: Mapping[str, MetricKey | None], run_curves: RunCurves, key: MetricKey) -> bool:
    return keys[run_curves.run.id] == key


def _build_chart(
    title: str, runs: Sequence[RunCurves], style: CurveStyle, is_included: Callable[[RunCurves, MetricKey], bool]
) -> Chart:
    groups: dict[tuple[str, MetricKey], list[tuple[RunCurves, Curve]]] = defaultdict(list)
    for run_curves in runs:
        for key, curve in run_curves.events.curves.items():
            if is_included(run_curves, key):
                groups[get_repeat_key(run_curves.run) if style.grouped else run_curves.run.id, key].append(
                    (run_curves, curve)
                )
    traces, restarts = [], []
    for (group, key), members in groups.items():
        first, held_out = members[0][0], is_held_out(key)
        overlaid = any(other_group == group and is_held_out(other_key) != held_out for other_group, other_key in groups)
        name = f"{first.name} · {'/'.join(filter(None, key))}"
        if len(members) > 1:
            name += f" · mean of {len(members)}"
        line_style = {"dash": "dash", "width": 1.3} if overlaid and not held_out else {}
        if members[1:]:
            traces += _build_repeat_traces(
                [(_get_x_values(run_curves, curve, style), curve.values) for run_curves, curve in members],
                first.color,
                name,
                style,
                line_style,
            )
        else:
            if first.traces.get(key, [None])[0] != (style, line_style):
                curve = members[0][1]
                first.traces[key] = (
                    (style, line_style),
                    _build_curve_traces(
                        _get_x_values(first, curve, style), curve.values, first.color, name, style, line_style
                    ),
                )
            traces += first.traces[key][1]
        if style.x == "step":
            restarts += [(step, run_curves.color) for run_curves, curve in members for step in curve.restarts[-5:]]
    x_bounds = {trace["x"][end] for trace in traces if trace["x"] for end in (0, -1)}
    layout = {
        "xaxis": ({"ticksuffix": " s"} if style.x == "time" else {})
        | ({"tickvals": [*x_bounds]} if len(x_bounds) == 1 else {}),
        "yaxis": _build_y_axis(traces, style),
        "shapes": [_build_restart_marker(step, color) for step, color in dict.fromkeys(restarts)],
    }
    return Chart(title, traces, layout)


def _build_y_axis(traces: list[Trace], style: CurveStyle) -> Trace:
    values = np.array([y for trace in traces for y in trace["y"] if y is not None] or [0.0])
    low, high = float(values.min()), float(values.max())
    # One exploded run would flatten all the others into a line.
    if style.logarithmic or (low >= 0 and high > 1e4 * max(np.median(values), 1)):
        return {"type": "log"}
    # Plotly puts a constant between itself minus and plus one, where a learning rate looks like zero.
    range_limits = {"minallowed": low - abs(low) / 10, "maxallowed": low + abs(low) / 10} if low == high != 0 else {}
    return {"type": "linear", "autorangeoptions": range_limits}


def _get_x_values(run_curves: RunCurves, curve: Curve, style: CurveStyle) -> Values:
    if style.x == "step":
        return curve.steps.astype(float)
    start = min(float(any_curve.points["wall_time"][0]) for any_curve in run_curves.events.curves.values())
    return np.asarray(np.round(curve.points["wall_time"].astype(float) - start, 3))


def _choose_smoothing_weight(style: CurveStyle, point_count: int) -> float:
    if style.smoothing is not None:
        return style.smoothing
    return 1 - 100 / point_count if point_count > 250 else 0


def _get_window_indices(x: Values, style: CurveStyle) -> NDArray[np.int64]:
    """Return the indices of the points in the zoom window, and of those just outside, so lines reach its edges."""
    if style.window is None:
        return np.arange(len(x))
    region = (x > style.window[1]).astype(int) - (x < style.window[0])
    crosses = np.diff(region) != 0
    return np.flatnonzero((region == 0) | np.append(crosses, False) | np.append(False, crosses))


def _build_curve_traces(
    x: Values, y: Values, color: str, name: str, style: CurveStyle, line_style: Trace
) -> list[Trace]:
    window_indices = _get_window_indices(x, style)
    weight, indices = (
        _choose_smoothing_weight(style, len(window_indices)),
        window_indices[downsample_curve(y[window_indices], style.max_points)],
    )
    if not weight:
        shows_markers = len(window_indices) <= 30 or not np.isfinite(y[indices]).all()
        return [
            build_line(
                x[indices],
                y[indices],
                color,
                name,
                **line_style,
                **({"mode": "lines+markers", "marker": {"size": 5}} if shows_markers else {}),
            )
        ]
    smooth = smooth_curve(y, weight)
    smoothed_indices = window_indices[downsample_curve(smooth[window_indices], style.max_points // 2)]
    return [
        build_line(x[indices], y[indices], color, width=1, opacity=0.18),
        build_line(x[smoothed_indices], smooth[smoothed_indices], color, name, **line_style),
    ]


def _build_repeat_traces(
    series: list[tuple[Values, Values]], color: str, name: str, style: CurveStyle, line_style: Trace
) -> list[Trace]:
    """Return the mean of the repeats' curves, and a band from their minimum to their maximum."""
    x, mean, low, high = aggregate_repeats(
        [(x, smooth_curve(y, _choose_smoothing_weight(style, len(_get_window_indices(x, style))))) for x, y in series]
    )
    window_indices = _get_window_indices(x, style)
    indices = window_indices[
        np.union1d(*(downsample_curve(edge[window_indices], style.max_points // 2) for edge in (low, high)))
    ]
    return [
        *build_band(x[indices], low[indices], high[indices], color),
        build_line(x[indices], mean[indices], color, name, **line_style),
    ]


def _build_restart_marker(step: int, color: str) -> Trace:
    text = {"text": "restart", "textposition": "end", "font": {"size": 10}, "textangle": 0, "xanchor": "left"}
    position = {"x0": step, "x1": step, "y0": 0, "y1": 0.94, "yref": "paper"}
    return {"type": "line", **position, "line": {"color": color, "width": 1, "dash": "dot"}, "label": text}
