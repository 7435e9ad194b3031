"""Assigns each run a color, from Okabe and Ito's and Paul Tol's colorblind-safe palettes."""

import colorsys
from collections.abc import Iterator, Mapping, Sequence
from itertools import count

from traindeck.runs.run_snapshot import RunSnapshot

COLORS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#7B68D9", "#999933", "#AA4499", "#888888")


def assign_colors(runs: Sequence[RunSnapshot]) -> dict[str, str]:
    """Return a color by run id, for all `runs` of a log directory, newest first. A new run changes no other's color."""
    return {run.id: COLORS[index % len(COLORS)] for index, run in enumerate(reversed(runs))}


def assign_distinct_colors(runs: Sequence[RunSnapshot], default_colors: Mapping[str, str]) -> dict[str, str]:
    """Return a different color for each of `runs`. The first run with a given color in `default_colors` keeps it."""
    owners = {default_colors[run.id]: run.id for run in reversed(runs) if run.id in default_colors}
    retained_colors = {owner: color for color, owner in owners.items()}
    unused_colors = (color for color in iter_colors() if color not in owners)
    return {run.id: retained_colors.get(run.id) or next(unused_colors) for run in runs}


def iter_colors() -> Iterator[str]:
    """Yield the palette, and then hues at the golden angle that are visible on light and dark backgrounds."""
    yield from COLORS
    for index in count():
        channels = colorsys.hls_to_rgb(index * 0.381966 % 1, (0.42, 0.62, 0.52)[index % 3], 0.7)
        yield "#" + "".join(f"{round(255 * channel):02X}" for channel in channels)
