"""The Compare page: is B really better than A?"""

from functools import partial

import numpy as np
import streamlit as st
from traindeck.evaluation.comparison import Comparison, compare_runs, get_common_splits
from traindeck.rendering import tables
from traindeck.rendering.analysis_tables import build_slice_changes_table
from traindeck.rendering.confusion_matrix import build_cells
from traindeck.runs.run_snapshot import RunSnapshot
from traindeck.targets.classification_report import compute_confusion_matrix
from traindeck.targets.metric_definitions import METRICS, METRICS_BY_TARGET, Metric

from .. import state
from ..components import actions, elements, pickers, widgets
from ..components.curve_panel import show_curve_panel
from ..components.elements import show, show_notice
from ..components.gallery import show_gallery
from ..components.source_panel import show_source_comparison
from ..server import catalog
from .panels.slices import choose_slice, get_selected_slice_index


def show_page() -> None:
    all_runs = list(catalog.get_current().runs.values())
    actions.show_missing_runs(state.get_values("runs") or state.get_defaults().get("runs", []))
    actions.show_action_result()
    if len(all_runs) < 2:
        pickers.stop_with_launch_button("A comparison needs two runs.")
    evaluated_runs = [run for run in all_runs if run.splits]
    newest_ids = (
        []
        if state.get_value("empty")
        else [run.id for run in (evaluated_runs if evaluated_runs[1:] else all_runs)[1::-1]]
    )
    runs = state.load_current_runs(pickers.fix_default("runs", newest_ids))
    with pickers.create_toolbar():
        pickers.show_runs_picker(runs, "Choose two or more runs")
        common_splits = get_common_splits(runs) if runs else []
        splits = [split for split in runs[0].splits if split in common_splits] if runs else []
        # The choice of split is its own here: looking at test mistakes must not lead to choosing on test.
        split = pickers.pick_split("on", splits, common_splits[0]) if splits else None
        comparison = _get_comparison(runs, split) if runs[1:] else None
        if comparison and not comparison.reason:
            _pick_metric(comparison)
        views = ["curves", *_list_prediction_views(comparison)]
        if any(run.directory.source_file.exists() for run in runs):
            views.append("source")
        view = widgets.pick_segment("View", "view", views) if comparison and views[1:] else "curves"
        actions.show_report_button(runs, split, comparison.requested_metric if comparison else None)
    if comparison is None:
        return show_notice("Add a second run above." if runs else "Choose two or more runs above.")
    if view == "source":
        return show_source_comparison(runs)
    if view == "curves":
        return _show_curves(runs, split)
    show_notice(comparison.verdict)
    if live_run := next((run for run in runs if run.status.is_live), None):
        pickers.watch_for_run_end(live_run)
    if view == "examples":
        _show_changed_examples(comparison)
    elif view == "slices":
        _show_slice_changes(comparison)
    else:
        _show_matrix_difference(comparison)


def _list_prediction_views(comparison: Comparison | None) -> list[str]:
    if comparison is None or comparison.reason:
        return []
    has_matrix = "confusion" in comparison.original_evaluations[0].target.panels
    return ["examples", "slices", "matrix"] if has_matrix else ["examples", "slices"]


def _list_metrics(run: RunSnapshot) -> dict[str, Metric]:
    """Return the metrics that can judge a comparison with `run`, by name."""
    metrics = METRICS_BY_TARGET[run.target_type] if run.target_type else METRICS
    return {name: metric for name, metric in metrics.items() if metric.can_rank}


def _get_comparison(runs: list[RunSnapshot], split: str | None) -> Comparison:
    metric = state.get_value("metric") if state.get_value("metric") in _list_metrics(runs[0]) else None
    version = [(run.id, run.name, run.record, run.progress, run.cached_metrics) for run in runs], split, metric
    return state.get_cached("comparison", version, lambda: compare_runs(runs, split, metric))


def _pick_metric(comparison: Comparison) -> None:
    titles = {name: f"By {metric.title}" for name, metric in _list_metrics(comparison.runs[0]).items()}
    names, name = list(titles), comparison.metric.name
    widget = partial(
        st.selectbox, "Metric", names, names.index(name), titles.__getitem__, label_visibility="collapsed", width=200
    )
    widgets.bind_widget("metric", name, widget, lambda new: state.choose(metric=new))


@st.fragment(run_every=1)
def _show_curves(initial_runs: list[RunSnapshot], split: str | None) -> None:
    """Show the verdict, the table and the curves, which all follow the runs' logs."""
    runs = state.load_current_runs(run.id for run in initial_runs)
    if [(run.name, run.splits) for run in runs] != [(run.name, run.splits) for run in initial_runs]:
        st.rerun()  # the toolbar has other names, splits and views to offer
    comparison = _get_comparison(runs, split)
    show_notice(comparison.verdict)
    table = state.get_cached(
        "comparison table",
        (comparison.runs, split, comparison.metric),
        lambda: tables.build_comparison_table(comparison),
    )
    elements.show_interactive(elements.render("short_table", table), key="side-by-side")
    show_curve_panel(runs, height=200)


def _show_changed_examples(comparison: Comparison) -> None:
    first, second, *_ = comparison.evaluations
    show("muted_text", comparison.ensemble_text)
    fixed_column, broken_column, missed_column = st.columns(3, gap="medium")
    with fixed_column:
        show_gallery(first, comparison.changes.fixed, key="fixed", title="The second fixed")
    with broken_column:
        show_gallery(second, comparison.changes.broke, key="broke", title="The second broke")
    with missed_column:
        show_gallery(comparison.average_evaluation, comparison.missed_by_all, key="missed", title="All miss")


def _show_slice_changes(comparison: Comparison) -> None:
    version = [
        (evaluation.run.id, evaluation.predictions.fingerprint, evaluation.predictions.step)
        for evaluation in comparison.original_evaluations
    ]
    if not (changes := state.get_cached("slice changes", version, lambda: comparison.slice_changes)):
        return show_notice("Neither run has a weak slice, so there is none to follow. Look at the examples instead.")
    left, right = st.columns([5, 5], gap="medium")
    selected_index, difference = get_selected_slice_index(len(changes)), comparison.changes
    with left:
        show("heading", "The weak slices of either run")
        content = elements.render("slice_changes", build_slice_changes_table(comparison, changes), selected_index)
        elements.show_interactive(content, key="slices", on_pick=choose_slice)
    slice_indices, columns = changes[selected_index].slice.indices, changes[selected_index].slice.feature_names
    first, second, *_ = comparison.evaluations
    with right:
        if changes[selected_index].error_rates[1] <= changes[selected_index].error_rates[0]:
            fixed = difference.fixed[np.isin(difference.fixed, slice_indices)]
            show_gallery(first, fixed, key="fixed", title="In this slice, the second fixed", columns=columns)
        else:
            second_run_indices = comparison.shared_indices[1][np.isin(comparison.shared_indices[0], slice_indices)]
            broke = difference.broke[np.isin(difference.broke, second_run_indices)]
            show_gallery(second, broke, key="broke", title="In this slice, the second broke", columns=columns)


def _show_matrix_difference(comparison: Comparison) -> None:
    show("heading", "The second run's matrix minus the first's", "Blue is better, and orange is worse.")
    first, second = map(compute_confusion_matrix, comparison.shared_predictions[:2])
    show("confusion_matrix", build_cells(second - first), comparison.evaluations[0].classes, signed=True)
