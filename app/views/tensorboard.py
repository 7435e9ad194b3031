"""The TensorBoard page: what happened inside?"""

import json
import time
from collections.abc import Sequence
from urllib.parse import urlencode

import streamlit as st
from traindeck.events.tags import parse_metric_key
from traindeck.runs.run_snapshot import RunSnapshot
from traindeck.targets.metric_definitions import METRICS_BY_TARGET

from .. import state
from ..components import actions, elements, pickers
from ..components.curve_panel import get_event_signatures
from ..server import catalog
from ..tensorboard.run_filter import build_filtered_path
from ..tensorboard.wsgi_app import URL_PREFIX

_MAX_PINNED_TAGS = 8
_MAX_DEFAULT_RUNS = 10
"""How many runs are shown with no selection. Drawing hundreds blocks the whole tab for seconds."""
_REFRESH_TAIL_SECONDS = 6
"""How long refreshing continues after the event files' last change, since the data provider lags behind them."""


def show_page() -> None:
    current_catalog = catalog.get_current()
    all_runs = list(current_catalog.runs.values())
    # Selecting a run clears the opened run, so an opened run outside the selection is the more recent choice.
    selected_ids = state.get_values("runs" if {*state.get_values("run")} <= {*state.get_values("runs")} else "run")
    with st.container():
        actions.show_missing_runs(selected_ids)
        actions.show_action_result()
    runs = state.load_current_runs(selected_ids)
    visible_runs = [run for run in all_runs if not run.annotations.hidden]
    if not runs and not state.get_value("empty") and len(all_runs) > min(len(visible_runs), _MAX_DEFAULT_RUNS):
        runs = visible_runs[:_MAX_DEFAULT_RUNS]
    # A new URL reloads TensorBoard, so the pinned tags change only when its runs do.
    run_ids = [run.id for run in runs]
    url = state.get_cached(
        "tensorboard url",
        (st.session_state.visit, run_ids),
        lambda: _build_url(runs, (runs or all_runs)[:_MAX_DEFAULT_RUNS]),
    )
    with pickers.create_toolbar():
        pickers.show_runs_picker(runs, "All runs")
        _show_refresh_status(runs, current_catalog.names)
        if not all_runs and st.button("Launch a run", type="primary"):
            state.navigate_to("launch")
        st.link_button("Open alone", url, icon=":material/open_in_new:")
    elements.show_tensorboard(url, repr((selected_ids, state.get_value("empty"))))


def _build_url(runs: Sequence[RunSnapshot], pin_source_runs: Sequence[RunSnapshot]) -> str:
    """Return the URL of TensorBoard with only `runs` (all runs if empty), and with the loss and main metrics pinned."""
    external_keys = (key for run in pin_source_runs if run.is_external for key in run.read_events().curves)
    primary_tags = [next(iter(METRICS_BY_TARGET[run.target_type])) for run in pin_source_runs if run.target_type]
    if not primary_tags or not all(run.target_type for run in pin_source_runs):
        primary_tags.insert(0, "accuracy")
    tags = dict.fromkeys(["loss", *primary_tags, *(key[1] for key in external_keys if parse_metric_key(key))])
    pinned = json.dumps([{"plugin": "scalars", "tag": tag} for tag in list(tags)[:_MAX_PINNED_TAGS]])
    locations = [run.location for run in runs]
    path = build_filtered_path(locations) if locations else "/"
    return f"{URL_PREFIX}{path}?{urlencode({'pinnedCards': pinned})}"


@st.fragment(run_every=1)
def _show_refresh_status(runs: Sequence[RunSnapshot], names: dict[str, str]) -> None:
    """Show whether the logs are changing, which makes assets/board.js reload.

    Rerun the page if the run names change.
    """
    if catalog.get_current().names != names:
        st.rerun()
    watched = runs or list(catalog.get_current().runs.values())[:_MAX_DEFAULT_RUNS]
    last_change_time = state.get_cached("logs-changed", get_event_signatures(watched), time.monotonic)
    is_refreshing = time.monotonic() - last_change_time < _REFRESH_TAIL_SECONDS
    with st.container(width=90):
        elements.show("tensorboard_status", "Refreshing" if is_refreshing else "Up to date", is_refreshing)
