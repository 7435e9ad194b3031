"""The zoomed range of each chart. Among the choices, a zoom has the form X0_X1,Y0_Y1,TITLE."""

import math
from typing import NamedTuple

from .. import state

Bounds = tuple[float, float]


class Zoom(NamedTuple):
    title: str
    x: Bounds | None
    y: Bounds | None


def _parse_bounds(text: str) -> Bounds | None:
    try:
        low, high = sorted(map(float, text.split("_")))
    except ValueError:
        return None
    return (low, high) if math.isfinite(high - low) and low < high else None


def _parse_zoom(text: str) -> Zoom:
    x, y, title, *_ = *text.split(",", 2), "", ""
    return Zoom(title, _parse_bounds(x), _parse_bounds(y))


def get_zooms() -> list[Zoom]:
    return [_parse_zoom(text) for text in state.get_values("zoom")]


def set_zoom(text: str) -> None:
    """Store the zoom `text` in place of its chart's earlier one. A zoom with no range resets the chart."""
    new_zoom = _parse_zoom(text)
    other_texts = [
        other_text for other_text in state.get_values("zoom") if _parse_zoom(other_text).title != new_zoom.title
    ]
    state.choose(zoom=[*other_texts, text] if new_zoom.x or new_zoom.y else other_texts)
