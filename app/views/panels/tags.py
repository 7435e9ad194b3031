"""The Tags view of the Mistakes page: a row for each tag, whose misses and false alarms open the gallery."""

import numpy as np
import streamlit as st
from traindeck.evaluation.split_evaluation import SplitEvaluation
from traindeck.rendering.tables import build_tag_rows
from traindeck.rendering.threshold_descriptions import describe_effect
from traindeck.statistics import example_ranking
from traindeck.targets.predictions import Predictions

from ... import state
from ...components import elements
from ...components.elements import render, show
from ...components.gallery import show_gallery
from .matrix import show_mistake_gallery, toggle_cell


def show_tags_view(evaluation: SplitEvaluation) -> None:
    predictions, cell = evaluation.predictions, state.get_value("cell") or ""
    left, right = st.columns(2, gap="medium")
    with left:
        table = render("tag_table", build_tag_rows(predictions), cell, clickable=True)
        elements.show_interactive(table, key="tags", on_pick=toggle_cell)
        show("muted_text", describe_effect(evaluation))
    kind, _, index_text = cell.partition("-")
    with right:
        if kind not in ("missed", "false") or index_text not in map(str, range(len(evaluation.classes))):
            return show_mistake_gallery(evaluation)
        tag_index, is_missed = int(index_text), kind == "missed"
        tag = evaluation.classes[tag_index]
        show_gallery(
            evaluation,
            _rank_tag_errors(predictions, tag_index, is_missed=is_missed),
            key="gallery",
            title=f"{tag}, missed" if is_missed else f"{tag}, false alarms",
            show_controls=lambda: st.button("Show all", on_click=state.choose, kwargs={"cell": None}),
        )


def _rank_tag_errors(predictions: Predictions, tag_index: int, *, is_missed: bool) -> example_ranking.Indices:
    """Return the tag's misses or false alarms, ordered by how sure the model was about that tag."""
    probabilities = predictions.scores[:, tag_index]
    if is_missed:
        indices = example_ranking.rank_mistakes(predictions, label=tag_index)
        return indices[np.argsort(probabilities[indices], kind="stable")]
    indices = example_ranking.rank_mistakes(predictions, predicted=tag_index)
    return indices[np.argsort(-probabilities[indices], kind="stable")]
