"""Picks the metrics that the table of runs shows, and the one that ranks it."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import streamlit as st
from traindeck.core.cache import ensure_private_parent, get_cache_path
from traindeck.core.files import write_atomic

from .. import state
from ..server import catalog
from . import widgets
from .run_table import format_metric_title

_NO_COLUMNS = "none"
"""The URL's value for a choice of no columns, which differs from having made no choice."""


def _get_saved_columns_path() -> Path:
    return get_cache_path("columns", str(catalog.get_logdir()))


def get_chosen_columns() -> list[str]:
    """Return the metric columns in the URL, or else those last chosen for this log directory."""
    if "saved_columns" not in st.session_state:
        st.session_state.saved_columns = []
        with suppress(OSError, ValueError):
            st.session_state.saved_columns = json.loads(_get_saved_columns_path().read_bytes())
    return [
        column
        for column in state.get_values("columns") or st.session_state.saved_columns
        if format_metric_title(column)
    ]


def get_chosen_goal() -> str | None:
    goal = state.get_value("goal") or ""
    return goal if format_metric_title(goal) and not goal.startswith("last:") else None


def show_metric_picker(metrics: Sequence[str]) -> None:
    columns, goal = get_chosen_columns(), get_chosen_goal()

    def list_options(kinds: Sequence[str], current_options: Sequence[str]) -> list[str]:
        return list(dict.fromkeys([*(f"{kind}:{name}" for name in metrics for kind in kinds), *current_options]))

    with st.popover("Metrics", icon=":material/view_column:", disabled=not (metrics or columns or goal)):
        goals = list_options(("min", "max"), [goal] if goal else [])
        selectbox = partial(
            st.selectbox, "Rank by", goals, None, format_metric_title, placeholder="Choose a goal", width=380
        )
        widgets.bind_widget(
            "goal",
            goal,
            partial(_show_clearable_selectbox, selectbox, goal),
            lambda new: state.choose(goal=new, sort=None),
        )
        widget = partial(
            st.multiselect,
            "Columns",
            list_options(("last", "min", "max"), columns),
            columns,
            format_metric_title,
            placeholder="Choose metrics",
            width=380,
        )
        widgets.bind_widget("columns", columns, widget, _save_columns)


def _show_clearable_selectbox(selectbox: Callable[..., Any], value: str | None, *, key: str, **options: object) -> Any:
    """Show `selectbox` with `value` set through its key: Streamlit allows clearing only if the default is None."""
    st.session_state.setdefault(key, value)
    return selectbox(key=key, **options)


def _save_columns(columns: list[str]) -> None:
    state.choose(columns=columns or [_NO_COLUMNS])
    with suppress(OSError):
        write_atomic(ensure_private_parent(_get_saved_columns_path()), json.dumps(columns), durable=False)
