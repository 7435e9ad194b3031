"""The Scatter and Residuals views of the Mistakes page, for a number. A lasso on either fills the gallery."""

from collections.abc import Sequence

import numpy as np
import streamlit as st
from traindeck.evaluation.slices import collect_slice_features
from traindeck.evaluation.split_evaluation import SplitEvaluation
from traindeck.modalities.analysis.slice_features import SliceFeature
from traindeck.rendering import scatter_plots
from traindeck.rendering.example_map import build_plot_data
from traindeck.statistics.map_layout import MAX_POINTS

from ... import state
from ...components import elements, lasso, pickers, widgets
from ...components.elements import render, show
from ...components.gallery import show_gallery

_MAX_FEATURES = 500


def show_scatter_view(evaluation: SplitEvaluation) -> None:
    plot = scatter_plots.build_prediction_plot(evaluation.predictions)
    left, right = st.columns(2, gap="medium")
    with left:
        with pickers.create_toolbar():
            show("heading", "Predicted against true", "Draw around some points to see their examples.")
        _show_plot(plot, "The dashed line is a perfect prediction.")
    with right:
        _show_selected_examples(evaluation, plot)


def show_residuals_view(evaluation: SplitEvaluation) -> None:
    version = evaluation.run.id, evaluation.split, evaluation.predictions.fingerprint
    features = state.get_cached("residual features", version, lambda: _collect_features(evaluation))
    left, right = st.columns(2, gap="medium")
    with left:
        with pickers.create_toolbar():
            options = {"": "By predicted value"} | {name: f"By {name}" for name in features}
            name = widgets.pick_menu_option("Residuals by", "against", options, width=280)
            show("muted_text", "Above zero, the prediction is too low.")
        plot = scatter_plots.build_residual_plot(evaluation.predictions, features.get(name))
        missing_count = len(evaluation.predictions) - len(plot.indices)
        remarks = ["The solid line is the mean."] if plot.trend_lines else []
        if missing_count:
            remarks.append(f"Left out for a missing value: {missing_count:,}.")
        _show_plot(plot, " ".join(remarks))
    with right:
        _show_selected_examples(evaluation, plot, [name] if name else [])


def _collect_features(evaluation: SplitEvaluation) -> dict[str, SliceFeature]:
    """Return the columns and properties that can be an x axis, by name."""
    features = [
        feature for feature in collect_slice_features(evaluation) if feature.kind in scatter_plots.PLOTTABLE_KINDS
    ]
    return {feature.name: feature for feature in features[:_MAX_FEATURES]}


def _show_plot(plot: scatter_plots.ScatterPlot, remark: str) -> None:
    drawing, description = build_plot_data(plot), f"{plot.y_axis.title} against {plot.x_axis.title}"
    elements.show_points(drawing, lasso.get_corners(), description, render("plot_axes", plot))
    if len(plot.indices) > MAX_POINTS:
        remark += " A sample is drawn, and the lasso selects from all."
    show("legend", drawing.legend, remark)


def _show_selected_examples(
    evaluation: SplitEvaluation, plot: scatter_plots.ScatterPlot, columns: Sequence[str] = ()
) -> None:
    """Show the examples in the lasso, or else all of them, with the largest errors first."""
    predictions, corners = evaluation.predictions, lasso.get_corners()
    indices, title = np.arange(len(predictions)), "The largest errors first"
    if corners is not None:
        indices, title = lasso.select_examples(plot.indices, plot.points, corners), "In the lasso"
        if len(indices):
            title += f", {evaluation.target.describe_errors(predictions, indices)}"
    show_gallery(
        evaluation,
        indices[np.argsort(-predictions.losses[indices], kind="stable")],
        key="gallery",
        title=title,
        show_controls=None if corners is None else lasso.show_clear_button,
        columns=columns,
    )
