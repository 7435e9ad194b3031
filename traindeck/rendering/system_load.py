"""Charts of a run's CPU, memory and GPU use."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from traindeck.rendering.charts import Chart, build_line
from traindeck.runs.system_load import LoadSample
from traindeck.statistics.curves import downsample_curve

_MAX_POINTS = 400


def build_system_charts(samples: Sequence[LoadSample], color: str) -> list[Chart]:
    series = defaultdict(list)
    for sample in samples:
        for name, value in sample.to_dict().items():
            series[name].append((round(sample.wall_time - samples[0].wall_time, 1), value))
    charts = []
    for name, points in series.items():
        x, y = np.array(points).T
        indices, (resource, _, unit) = downsample_curve(y, _MAX_POINTS), name.rpartition("_")
        title = resource.replace("cpu", "CPU").replace("gpu", "GPU ").replace("_", " ")
        trace = build_line(x[indices], y[indices], color, title, mode="lines+markers" if len(x) <= 30 else "lines")
        axis = {"ticksuffix": "%", "range": [0, 104]} if unit == "percent" else {"ticksuffix": " GiB"}
        layout = {"xaxis": {"ticksuffix": " s"}, "yaxis": axis | {"rangemode": "tozero"}}
        charts.append(Chart(title[0].upper() + title[1:], [trace], layout))
    return charts
