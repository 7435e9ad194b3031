"""The Map view of the Mistakes page: the examples' embeddings in two dimensions, with a lasso."""

import streamlit as st
from traindeck.core.formatting import format_count
from traindeck.evaluation.embeddings import compute_map
from traindeck.evaluation.split_evaluation import SplitEvaluation
from traindeck.rendering.example_map import COLOR_MODES, build_map_data
from traindeck.statistics import example_ranking

from ...components import elements, lasso, pickers, widgets
from ...components.elements import show
from ...components.gallery import show_gallery
from .slices import sort_mistakes_first


def show_map_view(evaluation: SplitEvaluation) -> None:
    with elements.show_progress() as on_progress:
        projection = compute_map(evaluation, on_progress)
    corners = lasso.get_corners()
    left, right = st.columns(2, gap="medium")
    with left:
        sample_count, example_count = len(projection.indices), len(evaluation.predictions.labels)
        with pickers.create_toolbar():
            color_by = widgets.pick_segment("Colour", "colour", COLOR_MODES)
            sample_note = f" This is a sample of {sample_count:,}." if sample_count < example_count else ""
            show("muted_text", f"Draw around some examples.{sample_note}")
        map_data = build_map_data(evaluation.predictions, projection, color_by)
        elements.show_points(map_data, corners, "The map of the examples")
        show("legend", map_data.legend, map_data.remark)

    noun = evaluation.target.error_noun
    with right:
        if corners is None:
            indices = example_ranking.rank_mistakes(evaluation.predictions)
            show_gallery(evaluation, indices, key="map", title=f"{noun.capitalize()}s")
        else:
            indices = sort_mistakes_first(
                evaluation, lasso.select_examples(projection.indices, projection.points, corners)
            )
            title = f"In the lasso, {format_count(int(evaluation.predictions.is_wrong[indices].sum()), noun)}"
            show_gallery(evaluation, indices, key="map", title=title, show_controls=lasso.show_clear_button)
