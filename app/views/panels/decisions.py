"""The Decisions view of the Mistakes page: the precision and recall of a threshold."""

from functools import partial

import numpy as np
import streamlit as st
from traindeck.core.errors import UserError, describe_error
from traindeck.core.formatting import format_percent, format_setting_value
from traindeck.evaluation import threshold_selection
from traindeck.evaluation.split_evaluation import SplitEvaluation
from traindeck.rendering.charts import build_decision_charts
from traindeck.rendering.headline import Statistic, format_split
from traindeck.runs.run_snapshot import RunSnapshot
from traindeck.targets.threshold import Threshold
from traindeck.targets.threshold_curve import compute_threshold_curve

from ... import state
from ...components import actions, elements, pickers, widgets
from ...components.elements import show, show_notice

_GOAL_METRICS = ("recall", "precision")


def show_decision_view(evaluation: SplitEvaluation) -> None:
    run, target, classes, predictions = evaluation.run, evaluation.target, evaluation.classes, evaluation.predictions
    saved_by_class = {threshold.label: threshold for threshold in run.directory.read_annotations().thresholds}
    can_save, counts = not target.threshold_problem, target.count_labels(predictions.labels)
    rarer_class = min(counts, key=counts.__getitem__) if len(classes) == 2 else classes[0]
    default_class = next((name for name in saved_by_class if name in classes), rarer_class)
    # Saving a tag's threshold must not move the menu to another tag.
    default_class = state.get_cached("default class", (st.session_state.visit, run.id), lambda: default_class)
    goal_error = ""
    with pickers.create_toolbar():
        name = widgets.pick_menu_option(
            "Class", "class", {name: f"{name} against the rest" for name in (default_class, *classes)}, width=230
        )
        class_index, saved = classes.index(name), saved_by_class.get(name)
        trained_value = 0.5 if predictions.thresholds is None else float(predictions.thresholds[class_index])
        threshold = saved or Threshold(label=name, value=trained_value)
        if can_save and run.selection_split in run.splits:
            try:
                threshold = _pick_goal(run, threshold)
            except UserError as error:
                goal_error = describe_error(error)
        threshold = _pick_value(threshold)
        if can_save:
            save = partial(threshold_selection.save_threshold, run)
            is_disabled = threshold == saved or bool(goal_error)
            actions.show_action_button("Use it in predictions", partial(save, threshold), disabled=is_disabled)
            actions.show_action_button(
                "Clear", partial(threshold_selection.set_threshold, run, name, clear=True), disabled=saved is None
            )
    actions.show_action_result()
    with st.container():
        if goal_error:
            show_notice(goal_error, "error")
    positive, scores = target.flag_class(predictions.labels, class_index), predictions.scores[:, class_index]
    if positive.all() or not positive.any():
        return show_notice(
            f"The {evaluation.split} split needs examples with and without {name}. Choose another split."
        )
    point, split, statistics = (
        compute_threshold_curve(positive, scores, np.array([threshold.value])),
        format_split(evaluation.split),
        [],
    )
    if can_save and evaluation.split != run.selection_split and run.selection_split in run.splits:
        report = threshold_selection.report_threshold(run, threshold)[run.selection_split]
        selection_split = format_split(run.selection_split)
        statistics = [
            Statistic(f"{selection_split} {key}", format_percent(value), "to choose by")
            for key, value in report.items()
        ]
    statistics += [
        Statistic(
            f"{split} precision", format_percent(point.precision[0]), f"{point.false_positives[0]:,} false alarms"
        ),
        Statistic(
            f"{split} recall",
            format_percent(point.recall[0]),
            f"{point.true_positives[0]:,} of {point.positives:,} found",
        ),
    ]
    show("statistics", statistics)
    elements.show_charts(
        build_decision_charts(compute_threshold_curve(positive, scores), point), key="decisions", height=300
    )
    if saved:
        show("muted_text", f"{saved} That holds for predict, Try and bundles, and not for these pages' figures.")


def _pick_goal(run: RunSnapshot, default: Threshold) -> Threshold:
    """Show the fields for a recall or a precision, and return the threshold that meets it, or else `default`."""
    default_metric, default_value = next(iter((default.goal or {}).items()), (_GOAL_METRICS[0], None))
    metric = widgets.pick_segment(
        "Goal", "goal", _GOAL_METRICS, default_metric, format_option=lambda name: f"{name.capitalize()} ≥"
    )
    shows_default = metric == default_metric and default_value and not state.get_value("cut")
    text = state.get_value("minimum") or (format_setting_value(default_value) if shows_default else "")
    field = partial(st.text_input, f"Minimum {metric}", text, placeholder="Such as 0.9", width=140)
    text = widgets.bind_widget(
        "minimum", text, partial(field, label_visibility="collapsed"), lambda new: state.choose(minimum=new, cut=None)
    ).strip()
    if not text or not state.get_value("minimum"):
        return default
    minimum = _parse_fraction(text, metric)
    choose = partial(threshold_selection.choose_threshold, run, default.label, **{metric: minimum})
    return state.get_cached("goal threshold", (run.id, run.record, default.label, metric, minimum), choose)


def _parse_fraction(text: str, metric: str) -> float:
    try:
        fraction = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        fraction = 0
    if not 0 < fraction <= 1:
        raise UserError(f"The {metric} cannot be '{text}'. It allows a fraction up to 1, such as 0.9 or 90%.")
    return fraction


def _pick_value(default: Threshold) -> Threshold:
    """Show the slider. A value that the user dragged replaces `default` and its goal."""
    try:
        threshold = Threshold(label=default.label, value=float(state.get_value("cut") or ""))
    except ValueError:
        threshold = default
    slider = partial(st.slider, "Threshold", 0.0, 1.0, threshold.value, 0.001, "%.3f", label_visibility="collapsed")
    widgets.bind_widget(
        "cut", threshold.value, slider, lambda new: state.choose(cut=f"{new:.3f}", minimum=None), "{:.3f}".format
    )
    return threshold
