"""The Slices view of the Mistakes page: the groups of examples with a high error rate."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import streamlit as st
from traindeck.evaluation import slices
from traindeck.evaluation.split_evaluation import SplitEvaluation
from traindeck.rendering.analysis_tables import NO_SLICES_MESSAGE, format_loss_rise
from traindeck.statistics import example_ranking
from traindeck.statistics.slices import Slice

from ... import state
from ...components import elements, widgets
from ...components.elements import render, show_notice
from ...components.gallery import show_gallery

_MAX_SLICES = 200


def get_selected_slice_index(slice_count: int) -> int:
    text = state.get_value("slice") or ""
    return int(text) if text in map(str, range(slice_count)) else 0


def choose_slice(pick: str) -> None:
    state.choose(slice=pick.removeprefix("slice:"), example=None)


def sort_mistakes_first(evaluation: SplitEvaluation, indices: example_ranking.Indices) -> example_ranking.Indices:
    """Sort `indices` with the mistakes first, and then by their loss, descending."""
    predictions = evaluation.predictions
    return indices[np.lexsort((-predictions.losses[indices], ~predictions.is_wrong[indices]))]


def show_slice_view(evaluation: SplitEvaluation) -> None:
    left, right = st.columns([4, 5], gap="medium")
    with left:
        names = [*slices.list_feature_names(evaluation), slices.LABEL]
        options = {"": "The weak slices"} | {name: f"By {name}" for name in names}
        by = widgets.pick_menu_option("Slices", "by", options, width=280)
        with elements.show_progress() as on_progress:
            displayed_slices = _find_slices(evaluation, by, on_progress)[:_MAX_SLICES]
        selected_index = get_selected_slice_index(len(displayed_slices))
        if displayed_slices:
            target, predictions = evaluation.target, evaluation.predictions
            patterns = [target.describe_errors(predictions, entry.indices) for entry in displayed_slices]
            content = render("slice_table", displayed_slices, target, patterns, selected_index)
            elements.show_interactive(content, key="slices", on_pick=choose_slice)
        else:
            show_notice(f"{NO_SLICES_MESSAGE} The menu above breaks the mistakes down by any one property.")
    if displayed_slices:
        with right:
            indices = sort_mistakes_first(evaluation, displayed_slices[selected_index].indices)
            show_gallery(
                evaluation,
                indices,
                key="slice",
                title=f"In this slice, the {evaluation.target.error_noun}s first",
                columns=displayed_slices[selected_index].feature_names,
            )
    if slices.has_importance(evaluation) and not evaluation.run.directory.model_source_file.exists():
        with left, elements.catch_user_errors():
            rows = slices.compute_column_importance(evaluation)[:4]
            ranked = [(row["column"], format_loss_rise(row["loss_rise"])) for row in rows if row["loss_rise"] >= 0.0005]
            content = render("important_columns", ranked, by)
            elements.show_interactive(
                content, key="columns", on_pick=lambda pick: state.choose(by=pick.partition(":")[2])
            )


def _find_slices(evaluation: SplitEvaluation, by: str, on_progress: Callable[[str], object]) -> Sequence[Slice]:
    """Return the weak slices, or with `by` the partition of the examples by that feature."""
    if not by:
        return slices.find_weak_slices(evaluation, on_progress)
    version = evaluation.run.id, evaluation.split, evaluation.predictions.step, evaluation.predictions.fingerprint, by
    return state.get_cached("slices", version, partial(slices.slice_by_name, evaluation, by, on_progress))
