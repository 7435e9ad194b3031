"""Controls that several pages share, each bound to a choice in the URL."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import streamlit as st
from traindeck.rendering.headline import format_split
from traindeck.runs.run_snapshot import RunSnapshot

from .. import state
from ..server import catalog
from . import actions, elements, widgets
from .elements import show_notice


def create_toolbar() -> Any:
    """Return a horizontal container whose items are centered vertically."""
    return st.container(horizontal=True, vertical_alignment="center")


def show_run_picker(run: RunSnapshot | None) -> None:
    names = dict(catalog.get_current().names)
    if run:
        names.setdefault(run.id, run.name)
    index = list(names).index(run.id) if run else None
    widget = partial(
        st.selectbox,
        "Run",
        list(names),
        index,
        names.__getitem__,
        placeholder="Choose a run",
        label_visibility="collapsed",
        width=280,
    )

    def save_choice(new: str | None) -> None:
        if new in names:  # a run that was renamed meanwhile arrives as its old name
            state.choose(run=new)

    widgets.bind_widget(
        "run", run.id if run else None, widget, save_choice, lambda run_id: (run_id, names.get(run_id or ""))
    )


def show_runs_picker(runs: Sequence[RunSnapshot], placeholder: str) -> None:
    """Show the multiselect of runs. Emptying it sets the choice `empty`, so that no default replaces the selection."""
    names = catalog.get_current().names
    ids = [run.id for run in runs if run.id in names]
    widget = partial(
        st.multiselect,
        "Runs",
        list(names),
        ids,
        names.__getitem__,
        placeholder=placeholder,
        label_visibility="collapsed",
        wrap=False,
    )

    def save_choice(new: list[str]) -> None:
        if names.keys() >= set(new):  # a run that was renamed meanwhile arrives as its old name
            state.choose(runs=new, run=None, empty=None if new else "on")

    widgets.bind_widget(
        "runs", ids, widget, save_choice, lambda run_ids: [(run_id, names.get(run_id)) for run_id in run_ids]
    )


def pick_split(choice: str, splits: Sequence[str], default: str | None = None) -> str:
    return widgets.pick_segment(
        "Split", choice, splits, default, format_option=lambda split: format_split(split).capitalize()
    )


def fix_default(key: str, default: Sequence[str]) -> list[str]:
    """Return `state.fix_default(key, default)`, and put it into the URL. A page calls this once."""
    values = state.fix_default(key, default)
    elements.add_defaults_to_address()
    return values


def require_focused_run(is_suitable: Callable[[RunSnapshot], object] = bool) -> RunSnapshot:
    """Return the run that the page is about. If it is gone, or there are no runs, say so and stop the page."""
    default_run = (
        None if state.get_value("run") or "run" in state.get_defaults() else state.choose_focused_run(is_suitable)
    )
    if not (run_ids := fix_default("run", [default_run.id] if default_run else [])[:1]):
        stop_with_launch_button("There are no runs yet.")
    if not (runs := state.load_current_runs(run_ids)):
        show_run_picker(None)
        actions.show_missing_runs(run_ids)
        actions.show_action_result()
        st.stop()
    return runs[0]


def stop_with_launch_button(reason: str) -> NoReturn:
    """Show `reason` and a button that opens Launch, and stop the page."""
    show_notice(reason)
    if st.button("Launch a run", type="primary"):
        state.navigate_to("launch")
    st.stop()


@st.fragment(run_every=1)
def watch_for_run_end(run: RunSnapshot) -> None:
    """Poll `run` every second, and rerun the page once it is no longer live."""
    if not run.reread().status.is_live:
        catalog.invalidate()
        st.rerun()
