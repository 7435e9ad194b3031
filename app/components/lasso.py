"""The lasso that selects examples on the map or on a scatter plot."""

import re

import numpy as np
import streamlit as st
from traindeck.core.arrays import Array
from traindeck.rendering.example_map import CANVAS_SIZE
from traindeck.statistics.map_layout import flag_points_in_polygon

from .. import state

_LASSO_PATTERN = re.compile(r"([0-9]{1,4}_[0-9]{1,4},?){3,200}")


def get_corners() -> Array | None:
    """Return the (n, 2) corners of the choice `lasso`, in canvas units, or None if it is missing or malformed."""
    text = state.get_value("lasso") or ""
    return np.array(re.findall(r"(\d{1,4})_(\d{1,4})", text), int) if _LASSO_PATTERN.fullmatch(text) else None


def select_examples(indices: Array, points: Array, corners: Array) -> Array:
    """Return those of `indices` whose `points`, from 0 to 1, lie inside `corners`."""
    return np.asarray(indices[flag_points_in_polygon(points, corners / CANVAS_SIZE)])


def show_clear_button() -> None:
    st.button("Clear", on_click=state.choose, kwargs={"lasso": None})
