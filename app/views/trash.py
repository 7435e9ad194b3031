"""The deleted runs and sweeps, which can be restored or purged. It is a view of the Runs page."""

from collections.abc import Sequence
from functools import partial

import streamlit as st
from traindeck.core.errors import format_list
from traindeck.core.formatting import format_count
from traindeck.runs import editing
from traindeck.runs.run_snapshot import RunSnapshot
from traindeck.sweeps import editing as sweep_editing
from traindeck.sweeps.sweep import Sweep

from .. import state
from ..components import actions, elements, pickers, run_table, widgets
from ..server import catalog

_ROWS_PER_PAGE = 50


def show_trash_button() -> None:
    current = catalog.get_current()
    if item_count := len(current.trash) + len(current.deleted_sweeps):
        st.button(f"Trash ({item_count:,})", key="trash", type="tertiary", on_click=partial(state.choose, view="trash"))


def show_trash_view() -> None:
    current = catalog.get_current()
    trash, sweeps = current.trash, current.deleted_sweeps
    with pickers.create_toolbar():
        st.button("Back to the runs", icon=":material/arrow_back:", on_click=partial(state.choose, view=None))
        detail = f"{_count_items(len(trash), len(sweeps))}. They stay on disk until they are purged."
        elements.show("heading", "Trash", detail)
        runs = list(trash.values())[widgets.paginate(len(trash), _ROWS_PER_PAGE, "trash")]
        ask_for_all = partial(_ask_to_purge, list(trash), list(sweeps))
        st.button(
            "Empty the trash", icon=":material/delete_forever:", disabled=not (trash or sweeps), on_click=ask_for_all
        )
    actions.show_action_result()
    with st.container(horizontal=True, vertical_alignment="center"):
        _show_purge_question(current)
    if not trash and not sweeps:
        return elements.show_notice(
            "The trash is empty. A deleted run or sweep waits here until it is restored or purged."
        )
    columns = {
        name: column for name, column in run_table.build_columns(runs).items() if name in run_table.STANDARD_COLUMNS
    }
    trial_counts = {sweep_id: len(sweep.list_runs(list(trash.values()))) for sweep_id, sweep in sweeps.items()}
    table = elements.render("trash_table", run_table.build_rows(runs, columns), list(columns), trial_counts)
    elements.show_interactive(table, key="trashed", on_pick=_handle_pick)


def _count_items(run_count: int, sweep_count: int) -> str:
    if not sweep_count:
        return format_count(run_count, "run")
    return format_count(sweep_count, "sweep") + (f" and {format_count(run_count, 'run')}" if run_count else "")


def _show_purge_question(current: catalog.Catalog) -> None:
    run_ids, sweep_ids = st.session_state.get("purge_request", ([], []))
    runs = [current.trash[run_id] for run_id in run_ids if run_id in current.trash]
    sweeps = [current.deleted_sweeps[sweep_id] for sweep_id in sweep_ids if sweep_id in current.deleted_sweeps]
    if runs or sweeps:
        names = [*(f"the sweep {sweep.id}" for sweep in sweeps), *(run.name for run in runs)]
        elements.show_notice(f"Purge {format_list(names)}? This cannot be undone.", "warning")
        actions.show_action_button(
            f"Purge {_count_items(len(runs), len(sweeps))}", partial(_purge_items, runs, sweeps), type="primary"
        )
        st.button("Cancel", on_click=_ask_to_purge)


def _handle_pick(pick: str) -> None:
    action, _, target = pick.partition(":")
    current = catalog.get_current()
    run, sweep = current.trash.get(target), current.deleted_sweeps.get(target)
    _ask_to_purge()
    if action == "restore" and run:
        actions.run_action(partial(actions.restore_runs, [run]))
    elif action == "purge" and run:
        _ask_to_purge([run.id])
    elif action == "restore-sweep" and sweep:
        actions.run_action(partial(sweep_editing.restore_sweep, sweep))
    elif action == "purge-sweep" and sweep:
        _ask_to_purge([trial.id for trial in sweep.list_runs(list(current.trash.values()))], [sweep.id])


def _ask_to_purge(run_ids: Sequence[str] = (), sweep_ids: Sequence[str] = ()) -> None:
    st.session_state.purge_request = run_ids, sweep_ids


def _purge_items(runs: Sequence[RunSnapshot], sweeps: Sequence[Sweep]) -> None:
    _ask_to_purge()
    purged_ids = {run.id for sweep in sweeps for run in sweep_editing.purge_deleted_sweep(sweep)}
    for run in runs:
        if run.id not in purged_ids:
            editing.purge_run(catalog.get_logdir(), run)
