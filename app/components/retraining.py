"""The offer to train a run again with the corrections that it has not used."""

from functools import partial

import streamlit as st
from traindeck.core.formatting import format_count
from traindeck.evaluation import corrections
from traindeck.jobs import control, execution_grants
from traindeck.runs.run_snapshot import RunSnapshot

from .. import state
from . import actions, elements


def show_retrain_offer(run: RunSnapshot) -> None:
    """Show a button that leads to the comparison of `run` with its retrained copy, if it has unused corrections."""
    with elements.catch_user_errors():
        if not (correction_count := corrections.count_unused_corrections(run)):
            return
        train_count = corrections.count_unused_corrections(run, "train")
        with st.container(horizontal=True, vertical_alignment="center", width="content"):
            if not train_count:
                _show_train_suspects_offer(run)
            _show_retrain_button(run, correction_count, is_primary=bool(train_count))


def _show_retrain_button(run: RunSnapshot, correction_count: int, *, is_primary: bool) -> None:
    label = f"Retrain with {format_count(correction_count, 'correction')}"
    if execution_grants.needs_user_code(run.record):  # Launch shows which code will run
        if st.button(label, type="primary" if is_primary else "secondary"):
            state.navigate_to("launch", again=run.id, set="corrections=true")
    elif new_id := actions.show_start_button(label, lambda: control.retrain_run(run).id, is_primary=is_primary):
        state.navigate_to("compare", runs=[run.id, new_id], run=new_id)


def _show_train_suspects_offer(run: RunSnapshot) -> None:
    elements.show("train_only_note")
    choices = {"run": run.id, "split": "train", "view": "suspects"}
    if st.session_state.page != "Mistakes":
        if st.button("See the train suspects", type="primary"):
            state.navigate_to("mistakes", **choices)
    elif (state.get_value("split"), state.get_value("view")) != ("train", "suspects"):
        st.button("See the train suspects", type="primary", on_click=partial(state.choose, **choices))
