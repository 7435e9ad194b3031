"""Buttons that act on runs, and the notices that report their result."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import streamlit as st
from traindeck.core.errors import UserError, describe_error, format_list
from traindeck.core.formatting import format_count
from traindeck.jobs import control
from traindeck.runs import editing
from traindeck.runs.run_snapshot import RunSnapshot
from traindeck.sweeps import editing as sweep_editing
from traindeck.targets.metric_definitions import Metric

from .. import state
from ..server import catalog
from . import downloads
from .elements import show_notice


def run_action(action: Callable[[], object]) -> None:
    """Call `action` from a widget's callback, and keep any error for `show_action_result`."""
    st.session_state.action_error = None
    try:
        action()
    except (UserError, OSError) as error:
        st.session_state.action_error = st.session_state.page, describe_error(error)
    catalog.invalidate()


def show_action_button(label: str, action: Callable[[], object], key: str = "", **options: Any) -> None:
    """Show a button that calls `action` once for each press, even if a live update makes the browser send it twice.

    `key` identifies the action's target, so that a late press never reaches a different one.
    """
    press_counts: Counter[str] = st.session_state.setdefault("press_counts", Counter())
    name = f"{label}-{key}"
    press_count = press_counts[name]

    def handle_press() -> None:
        if press_counts[name] == press_count:
            press_counts[name] += 1
            run_action(action)

    st.button(label, f"{name}-{press_count}", on_click=handle_press, **options)


def show_start_button(label: str, start: Callable[[], str], *, is_primary: bool = True, **options: Any) -> str | None:
    """Show a button that calls `start`, and return the id that it gave, or None. Repeated presses start only one."""
    lock, started_ids = st.session_state.setdefault(f"started-{label}", (threading.Lock(), []))
    is_pressed = st.button(
        label, icon=":material/play_arrow:", type="primary" if is_primary else "secondary", **options
    )
    # A second press runs the page in a second thread, while the first may still be in `start`.
    with lock:
        if not is_pressed:
            started_ids.clear()
        elif not started_ids:
            started_ids.append(start())
            catalog.invalidate()
        return next(iter(started_ids), None)


def show_run_buttons(runs: Sequence[RunSnapshot], *, keep_focus: bool = False) -> None:
    """Show Stop, Resume, Run again, Edit and Delete for `runs`.

    With `keep_focus`, a deleted run stays the page's run.
    """
    live_runs, resumable = [run for run in runs if run.status.is_live], list(filter(control.can_resume, runs))
    managed_runs = [run for run in runs if not run.is_external]
    single_run = runs[0] if len(runs) == 1 else None
    show_action_button("Stop", partial(control.stop_runs, live_runs), icon=":material/stop:", disabled=not live_runs)
    show_action_button(
        "Resume", lambda: list(map(control.resume_run, resumable)), icon=":material/play_arrow:", disabled=not resumable
    )
    if (
        st.button(
            "Run again", icon=":material/replay:", disabled=not (single_run and single_run.record.kind == "recipe")
        )
        and single_run
    ):
        state.navigate_to("launch", again=single_run.id)
    with st.popover("Edit", icon=":material/edit:", disabled=single_run is None):
        if single_run:
            _show_edit_form(single_run)
    deletable = [run for run in managed_runs if not run.status.is_live]
    show_action_button(
        f"Delete {format_count(len(deletable), 'run')}" if deletable and not keep_focus else "Delete",
        partial(_delete_runs, deletable, keep_focus=keep_focus),
        str(hash(tuple(run.id for run in deletable))),
        icon=":material/delete:",
        disabled=not deletable,
    )


def show_report_button(runs: Sequence[RunSnapshot], split: str | None = None, metric: Metric | None = None) -> None:
    def render_content(colors: dict[str, str], overlay: list[str]) -> str:
        from traindeck.rendering.report import render_report

        return render_report(runs, split, colors, overlay, metric.name if metric else None)

    build_content = partial(render_content, catalog.get_current().colors, state.get_values("overlay"))
    downloads.show_download_button("Report", "report.html", build_content, icon="description", disabled=not runs)


def _show_edit_form(run: RunSnapshot) -> None:
    # The fields start afresh when the run is changed elsewhere, or saving would undo that change.
    keys = {
        field: f"edit-{field}-{run.id}-{hash(repr(run.annotations))}" for field in ("name", "tags", "note", "hidden")
    }

    def save_annotations() -> None:
        name, tags, note, hidden = (st.session_state[key] for key in keys.values())
        editing.annotate_run(run, name=name, tags=tags.split(","), note=note, hidden=hidden)

    with st.form(f"edit-{run.id}", border=False, width=340):
        st.text_input("Name", run.name, key=keys["name"])
        st.text_input("Tags, with commas", ", ".join(run.annotations.tags), key=keys["tags"])
        st.text_area("Note", run.annotations.note, key=keys["note"])
        st.checkbox("Hide it from the list of runs", run.annotations.hidden, key=keys["hidden"])
        st.form_submit_button("Save", type="primary", on_click=run_action, args=(save_annotations,))


def _delete_runs(runs: Sequence[RunSnapshot], *, keep_focus: bool) -> None:
    run_ids = [run.id for run in runs]
    st.session_state.deleted_run_ids = [] if keep_focus else run_ids
    for run in runs:
        editing.delete_run(catalog.get_logdir(), run)
    remaining_ids = {
        key: [run_id for run_id in state.get_values(key) if run_id not in run_ids] for key in ("runs", "run")
    }
    state.choose(runs=remaining_ids["runs"], run=run_ids if keep_focus else remaining_ids["run"])


def restore_runs(runs: Sequence[RunSnapshot]) -> None:
    for run in runs:
        sweep_editing.restore_run(catalog.get_logdir(), run)


def show_missing_runs(run_ids: Sequence[str]) -> bool:
    """Show a notice for those of `run_ids` that are in the trash or do not exist, and return whether there are any."""
    current_catalog = catalog.get_current()
    missing_ids = [run_id for run_id in dict.fromkeys(run_ids) if run_id not in current_catalog.runs]
    if deleted := [current_catalog.trash[run_id] for run_id in missing_ids if run_id in current_catalog.trash]:
        with st.container(horizontal=True, vertical_alignment="center"):
            show_notice(f"In the trash: {format_list(run.name for run in deleted)}.", "warning")
            show_action_button(
                "Restore", partial(restore_runs, deleted), str(missing_ids), icon=":material/restore_from_trash:"
            )
    if unknown_ids := [run_id for run_id in missing_ids if run_id not in current_catalog.trash]:
        show_notice(
            f"There is no run {format_list(unknown_ids)} in {catalog.get_logdir()}. "
            "It was moved or purged: choose another.",
            "warning",
        )
    return bool(missing_ids)


def show_action_result() -> None:
    """Show the last action's error, or the offer to undo a deletion."""
    page, error_message = st.session_state.get("action_error") or (None, "")
    trash = catalog.get_current().trash if st.session_state.page == "Runs" else {}
    deleted = [trash[run_id] for run_id in st.session_state.get("deleted_run_ids", []) if run_id in trash]
    # The placeholder always exists, so that the elements after it keep their positions and are not remounted.
    placeholder, has_error = st.empty(), page == st.session_state.page
    if not has_error and not deleted:
        return
    with placeholder.container(horizontal=True, vertical_alignment="center"):
        if has_error:
            show_notice(error_message, "error")
        else:
            show_notice(f"Moved to the trash: {format_list(run.name for run in deleted)}.")
            show_action_button("Undo", partial(restore_runs, deleted))
        st.button(
            "Dismiss", type="tertiary", on_click=lambda: st.session_state.update(action_error=None, deleted_run_ids=[])
        )
