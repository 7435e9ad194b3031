"""The Over time view of the Mistakes page: the confusion matrix at each validation step."""

from functools import partial

import streamlit as st
from traindeck.core.formatting import format_percent
from traindeck.evaluation.split_evaluation import SplitEvaluation, load_snapshots
from traindeck.rendering import tables
from traindeck.rendering.confusion_matrix import build_cells
from traindeck.targets import classification_report

from ... import state
from ...components import widgets
from ...components.elements import show, show_notice


def show_snapshots_view(evaluation: SplitEvaluation) -> None:
    predicted = load_snapshots(evaluation.run)
    if not predicted:
        return show_notice("This run has no snapshots. Runs of recipes take one at each validation.")
    labels, steps = evaluation.run.load_predictions("validation").labels, list(predicted)
    left, right = st.columns([3, 5], gap="medium")
    with right:
        step = next(
            (candidate_step for candidate_step in steps if str(candidate_step) == state.get_value("step")), steps[-1]
        )
        if steps[1:]:
            slider = partial(st.select_slider, "Step", steps, step)
            step = widgets.bind_widget(
                "step", step, slider, lambda new: state.choose(step=str(new)), lambda shown_step: (shown_step, steps)
            )
        matrix = classification_report.count_confusions(labels, predicted[step], len(evaluation.classes))
        show("heading", f"Validation at step {step:,}", f"{format_percent(matrix.trace() / matrix.sum())} right")
        pairs = [
            [evaluation.classes[pair.label], evaluation.classes[pair.predicted], f"{pair.count:,}"]
            for pair in classification_report.find_confused_pairs(matrix, 10)
        ]
        show("table", tables.Table(["label", "taken for", "times"], pairs))
    with left:
        show("confusion_matrix", build_cells(matrix), evaluation.classes)
