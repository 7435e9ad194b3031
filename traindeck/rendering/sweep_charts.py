"""Charts of how a sweep's settings affect its score."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from traindeck.core.formatting import format_number, format_setting_value
from traindeck.rendering.charts import Chart, build_line, escape_label
from traindeck.rendering.palette import COLORS
from traindeck.rendering.tables import format_score, format_score_title
from traindeck.sweeps.plan import SweepPlan
from traindeck.sweeps.ranking import TrialScore
from traindeck.targets.metric_definitions import METRICS


def _get_axis_position(plan: SweepPlan, key: str, value: Any) -> float:
    """Return the position of `value` on the axis of the setting `key`, from 0 to 1."""
    if key in plan.grid:
        return plan.grid[key].index(value) / (len(plan.grid[key]) - 1) if plan.grid[key][1:] else 0.5
    bounds = plan.search[key]
    low, high, position = (math.log(end) if bounds.is_logarithmic else end for end in (bounds.low, bounds.high, value))
    return float((position - low) / (high - low))


def build_parallel_coordinates(plan: SweepPlan, scores: Sequence[TrialScore]) -> Chart:
    """Return the parallel-coordinates chart of `scores`, which are the trials that have a value, best first."""
    worst, best = scores[-1].value or 0, scores[0].value or 0
    axes, traces = list(range(len(plan.keys) + 1)), []
    for score in reversed(scores):
        height = ((score.value or 0) - worst) / (best - worst) if best != worst else 1
        heights = [*(_get_axis_position(plan, key, score.point[key]) for key in plan.keys), height]
        text = escape_label(
            " ".join(f"{key}={format_setting_value(value)}" for key, value in score.point.items())
            + f": {format_score(plan, score.value)}"
        )
        line_style = {"width": 3} if score is scores[0] else {"width": 1.5, "opacity": 0.2 + 0.6 * height**2}
        color = COLORS[5 if score is scores[0] else 0]
        traces.append(build_line(axes, heights, color, mode="lines+markers", text=text, hoverinfo="text", **line_style))
    tick_labels = [(axes[-1], 0.0, format_score(plan, worst)), (axes[-1], 1.0, format_score(plan, best))]
    for axis, key in enumerate(plan.keys):
        values = (
            plan.grid[key][:: len(plan.grid[key]) // 10 + 1]
            if key in plan.grid
            else [plan.search[key].low, plan.search[key].high]
        )
        tick_labels += [
            (
                axis,
                _get_axis_position(plan, key, value),
                format_setting_value(value) if key in plan.grid else format_number(value),
            )
            for value in values
        ]
    layout = {
        "xaxis": {
            "tickvals": axes,
            "ticktext": [escape_label(name) for name in (*plan.keys, format_score_title(plan))],
            "range": [-0.25, axes[-1] + 0.25],
        },
        "yaxis": {"visible": False, "range": [-0.08, 1.08]},
        "annotations": [
            {
                "x": x,
                "y": y,
                "text": escape_label(text),
                "showarrow": False,
                "xanchor": "left" if x == axes[-1] else "right",
                "xshift": 6 if x == axes[-1] else -6,
            }
            for x, y, text in tick_labels
        ],
    }
    return Chart("Every trial, with the best in orange", traces, layout)


def build_effect_chart(plan: SweepPlan, scores: Sequence[TrialScore], key: str) -> Chart:
    """Return each trial's score against the setting `key`; for a grid, with the mean at each value."""
    grid_values = plan.grid.get(key)
    x = [grid_values.index(score.point[key]) if grid_values else score.point[key] for score in scores]
    y = [score.value or 0 for score in scores]
    traces = [build_line(x, y, COLORS[0], "trial", mode="markers", marker={"size": 7, "color": COLORS[0]}, opacity=0.7)]
    axis: dict[str, Any] = {"type": "log" if not grid_values and plan.search[key].is_logarithmic else "linear"}
    if grid_values:
        by_value = defaultdict(list)
        for position, value in sorted(zip(x, y, strict=True)):
            by_value[position].append(value)
        traces.append(build_line(list(by_value), list(map(statistics.fmean, by_value.values())), COLORS[5], "mean"))
        axis |= {
            "tickvals": list(range(len(grid_values))),
            "ticktext": [escape_label(format_setting_value(value)) for value in grid_values],
        }
    y_axis = {"tickformat": ".1%"} if not plan.goal and METRICS[plan.metric].is_percentage else {}
    return Chart(f"Effect of {key}", traces, {"xaxis": axis, "yaxis": y_axis})
