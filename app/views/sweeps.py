"""The Sweeps page: which settings did best?"""

from functools import partial

import streamlit as st
from traindeck.core.errors import format_list
from traindeck.core.formatting import format_count
from traindeck.rendering import sweep_charts
from traindeck.rendering.status import STOPPING
from traindeck.rendering.tables import (
    build_ranking_table,
    describe_close_ranking,
    describe_failures,
    format_repeat_command,
    format_score,
)
from traindeck.runs.editing import read_deleted_metrics
from traindeck.runs.record import Status
from traindeck.runs.run_snapshot import RunSnapshot
from traindeck.sweeps import control, editing
from traindeck.sweeps.plan import SweepPlan
from traindeck.sweeps.ranking import TrialScore, rank_trials
from traindeck.sweeps.sweep import Sweep, find_sweeps

from .. import state
from ..components import actions, elements, pickers, widgets
from ..components.elements import show, show_notice
from ..server import catalog


@st.fragment(run_every=1)
def show_page() -> None:
    sweeps = {sweep.id: (sweep, plan) for sweep, plan in find_sweeps(catalog.get_logdir()).items()}
    sweep_id = next(iter(pickers.fix_default("sweep", list(sweeps)[:1])), None)
    deleted_sweeps = catalog.get_current().deleted_sweeps
    with st.container():
        _offer_restore(
            deleted_sweeps.get(sweep_id or "") or deleted_sweeps.get(st.session_state.get("deleted_sweep_id", ""))
        )
    if not sweeps:
        actions.show_action_result()
        return _show_empty_state(len(deleted_sweeps))
    if sweep_id not in sweeps:
        _show_sweep_picker(list(sweeps), None)
        actions.show_action_result()
        if sweep_id not in deleted_sweeps:
            show_notice(f"There is no sweep {sweep_id} in {catalog.get_logdir()}. Choose another.", "warning")
        return
    sweep, plan = sweeps[sweep_id]
    runs = sweep.list_runs(list(catalog.get_current().runs.values()))
    status, scores = sweep.determine_status(runs), rank_trials(plan, runs)
    scored = [score for score in scores if score.value is not None]
    status_label = STOPPING if status.is_live and sweep.get_file("stop").exists() else status
    with pickers.create_toolbar():
        _show_sweep_picker(list(sweeps), sweep.id)
        show(
            "heading",
            plan.name,
            f"{status_label}, {sum(not run.status.is_live for run in runs)} of {plan.trials * plan.repeats} runs ended",
        )
        actions.show_action_button(
            "Stop", partial(control.stop_sweep, sweep), icon=":material/stop:", disabled=not status.is_live
        )
        resumable = not status.is_live and status != Status.FINISHED
        actions.show_action_button(
            "Resume", partial(control.resume_sweep, sweep), icon=":material/play_arrow:", disabled=not resumable
        )
        if st.button("Curves", icon=":material/show_chart:", disabled=not runs):
            state.navigate_to("runs", runs=[run.id for score in scores for run in score.runs][:50])
        actions.show_action_button(
            "Delete", partial(_delete_sweep, sweep), sweep.id, icon=":material/delete:", disabled=status.is_live
        )
        if not plan.script and st.button("Run the best again", type="primary", disabled=not scored):
            state.navigate_to("launch", again=scored[0].runs[0].id)
    actions.show_action_result()
    with st.container():
        _show_deleted_trials(sweep, plan, runs, scored)
    if plan.error:
        show_notice(plan.error, "error")
    for failure in describe_failures([run for run in runs if run.status == Status.FAILED])[:2]:
        show_notice(failure, "error")
    table = elements.render("short_table", build_ranking_table(plan, scores), [score.runs[0].id for score in scores])
    if pick := elements.show_interactive(table, key="ranking"):
        state.navigate_to("run", run=pick)
    repeat_hint = f"To run the best again: {format_repeat_command(plan, scored[0])}" if plan.script and scored else ""
    show("muted_text", repeat_hint or describe_close_ranking(scores))
    if scored and plan.keys:
        effects = [sweep_charts.build_effect_chart(plan, scored, key) for key in plan.keys]
        elements.show_charts(
            [sweep_charts.build_parallel_coordinates(plan, scored), *effects], key="sweep-charts", height=290
        )


def _show_empty_state(deleted_count: int) -> None:
    show_notice(
        "There are no sweeps yet. A sweep trains a recipe, or your own script, with many settings and ranks them."
    )
    with pickers.create_toolbar():
        if st.button("Launch a sweep", type="primary"):
            state.navigate_to("launch", mode="sweep")
        if deleted_count and st.button(f"Trash ({format_count(deleted_count, 'sweep')})", type="tertiary"):
            state.navigate_to("runs", view="trash")


def _delete_sweep(sweep: Sweep) -> None:
    editing.delete_sweep(sweep)
    st.session_state.deleted_sweep_id = sweep.id
    state.choose(sweep=None)


def _offer_restore(sweep: Sweep | None) -> None:
    """Offer to restore a sweep that was just deleted, or that the link names."""
    if sweep is None:
        return
    with pickers.create_toolbar():
        if st.session_state.get("deleted_sweep_id") == sweep.id:
            show_notice(f"Moved the sweep {sweep.id} and its trials to the trash.")
            actions.show_action_button("Undo", partial(editing.restore_sweep, sweep), sweep.id)
            st.button(
                "Dismiss", "dismiss-sweep", type="tertiary", on_click=lambda: st.session_state.pop("deleted_sweep_id")
            )
        else:
            show_notice(f"In the trash: the sweep {sweep.id}.", "warning")
            actions.show_action_button(
                "Restore", partial(editing.restore_sweep, sweep), sweep.id, icon=":material/restore_from_trash:"
            )


def _show_deleted_trials(sweep: Sweep, plan: SweepPlan, runs: list[RunSnapshot], scored: list[TrialScore]) -> None:
    """Say which runs the ranking lacks, and whether one of them was the best."""
    deleted_runs = sweep.list_runs(list(catalog.get_current().trash.values()))
    sentences = []
    if deleted_runs:
        names = format_list(run.name for run in deleted_runs)
        sentences.append(f"The ranking leaves out {format_count(len(deleted_runs), 'deleted run')}: {names}.")
        version = [run.path for run in deleted_runs]
        readable_runs = state.get_cached(
            "deleted trials", version, lambda: list(map(read_deleted_metrics, deleted_runs))
        )
        best = rank_trials(plan, [*runs, *readable_runs])[:1]
        if best and best[0].value is not None and (not scored or best[0].number != scored[0].number):
            sentences.append(f"The best was {best[0].runs[0].name}, at {format_score(plan, best[0].value)}.")
    purged_count = len(plan.points) * plan.repeats - len(runs) - len(deleted_runs)
    if purged_count > 0 and not plan.trials_to_come and not sweep.has_driver:
        sentences.append(f"The ranking leaves out {format_count(purged_count, 'run')} purged or moved elsewhere.")
    if sentences:
        with pickers.create_toolbar():
            show_notice(" ".join(sentences), "warning")
            if deleted_runs:
                restore = partial(actions.restore_runs, deleted_runs)
                actions.show_action_button(
                    "Restore", restore, f"trials-{sweep.id}", icon=":material/restore_from_trash:"
                )


def _show_sweep_picker(sweep_ids: list[str], selected_id: str | None) -> None:
    index = sweep_ids.index(selected_id) if selected_id else None
    widget = partial(
        st.selectbox, "Sweep", sweep_ids, index, placeholder="Choose a sweep", label_visibility="collapsed", width=280
    )
    widgets.bind_widget("sweep", selected_id, widget, lambda new: state.choose(sweep=new))
