"""The Mistakes page: what does it get wrong?"""

from collections.abc import Callable
from typing import NamedTuple

import streamlit as st
from traindeck.core.formatting import format_percent
from traindeck.evaluation.corrections import describe_lapsed_marks
from traindeck.evaluation.split_evaluation import SplitEvaluation, evaluate_split
from traindeck.rendering.headline import build_baseline_statistics, format_other_metrics, format_split
from traindeck.runs.run_snapshot import RunSnapshot
from traindeck.targets import classification_report
from traindeck.targets.target import Panel

from .. import state
from ..components import actions, elements, pickers, widgets
from ..components.elements import show, show_notice
from ..components.retraining import show_retrain_offer
from .panels import classes, decisions, example_map, matrix, scatter, slices, snapshots, suspects, tags


class _View(NamedTuple):
    show: Callable[[SplitEvaluation], None]
    panel: Panel | None = None
    """The panel that a target must list to get this view. Every target gets a view without one."""


_VIEWS = {
    "matrix": _View(matrix.show_matrix_view, "confusion"),
    "tags": _View(tags.show_tags_view, "label_table"),
    "scatter": _View(scatter.show_scatter_view, "scatter"),
    "residuals": _View(scatter.show_residuals_view, "residuals"),
    "slices": _View(slices.show_slice_view),
    "map": _View(example_map.show_map_view),
    "classes": _View(classes.show_classes_view, "calibration"),
    "decisions": _View(decisions.show_decision_view, "decisions"),
    "suspects": _View(suspects.show_suspects_view),
    "over time": _View(snapshots.show_snapshots_view, "snapshots"),
}
"""By their names in the URL, in the toolbar's order."""


@st.fragment
def show_page() -> None:
    run = pickers.require_focused_run(lambda run: run.splits)
    with pickers.create_toolbar():
        pickers.show_run_picker(run)
        if run.splits:
            views = _list_views(run)
            if state.get_value("view") == "over time" and "over time" in views:
                split = pickers.pick_split("snapshots", ("validation",))
            else:
                split = pickers.pick_split("split", run.splits, run.resolve_split(None))
            view = widgets.pick_segment("View", "view", views)
            st.space("stretch")
            actions.show_report_button([run], split)
    if not run.splits:
        show_notice(run.explain_missing_predictions())
        if run.status.is_live:
            pickers.watch_for_run_end(run)
        return
    evaluation = evaluate_split(run, split)
    with pickers.create_toolbar():
        _show_headline(evaluation, is_suspects_view=view == "suspects")
        st.space("stretch")
        show_retrain_offer(run)
    with st.container(), elements.catch_user_errors():
        show("muted_text", describe_lapsed_marks(run))
    with elements.catch_user_errors():
        _VIEWS[view].show(evaluation)


def _list_views(run: RunSnapshot) -> list[str]:
    panels = set(run.record.data.target.panels if run.record.data else ())
    if "validation" not in run.splits:  # the only split with snapshots
        panels.discard("snapshots")
    return [name for name, view in _VIEWS.items() if view.panel is None or view.panel in panels]


def _show_headline(evaluation: SplitEvaluation, *, is_suspects_view: bool) -> None:
    if is_suspects_view:
        return show(
            "heading",
            f"Which {format_split(evaluation.split)} labels may be wrong?",
            "Open one to correct it. Your files are never changed.",
        )
    run, predictions, split = evaluation.run, evaluation.predictions, format_split(evaluation.split)
    metric, metrics = run.primary_metric, run.record.metrics[evaluation.split]
    value = getattr(metrics, metric.name)
    title = f"{metric.title[0].upper()}{metric.title[1:]} {metric.format_value(value) or 'undefined'} on {split}"
    details = format_other_metrics(run, metrics, 2)
    if "accuracy" in evaluation.target.metrics:
        accuracy = format_percent(predictions.compute_metric("accuracy"))
        details = [f"accuracy {accuracy}"]
        if metric.name == "accuracy" or value is None:
            low, high = map(format_percent, classification_report.compute_accuracy_interval(predictions))
            title, details = f"{accuracy} right on {split}", [f"95% interval {low} to {high}"]
    version = run.id, predictions.fingerprint, predictions.step, metrics
    statistics = state.get_cached("baseline statistics", version, lambda: build_baseline_statistics(predictions))
    details += [f"{statistic.label} {statistic.value} ({statistic.detail})" for statistic in statistics]
    show("heading", title, " · ".join(details))
