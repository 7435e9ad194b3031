"""The Matrix view of the Mistakes page: the confusion matrix, whose cells open the gallery."""

import streamlit as st
from traindeck.evaluation.split_evaluation import SplitEvaluation
from traindeck.rendering import tables
from traindeck.rendering.confusion_matrix import MAX_CLASSES, build_cells
from traindeck.rendering.threshold_descriptions import describe_effect
from traindeck.statistics import example_ranking
from traindeck.targets import classification_report

from ... import state
from ...components import elements, widgets
from ...components.elements import render, show, show_notice
from ...components.gallery import show_gallery

_ORDERS = {"confidence": "Most confident", "loss": "Highest loss", "near": "Near misses"}


def _get_selected_cell(evaluation: SplitEvaluation) -> tuple[int, int] | None:
    """Return the (label, predicted) class indices of the selected matrix cell, or None."""
    label, _, predicted = (state.get_value("cell") or "").partition("-")
    class_indices = [
        int(part) for part in (label, predicted) if part.isdecimal() and int(part) < len(evaluation.classes)
    ]
    return (class_indices[0], class_indices[1]) if len(class_indices) == 2 else None


def toggle_cell(pick: str) -> None:
    cell = pick.removeprefix("cell:")
    state.choose(cell=None if cell == state.get_value("cell") else cell)


def show_matrix_view(evaluation: SplitEvaluation) -> None:
    cell, matrix, has_many_classes = (
        _get_selected_cell(evaluation),
        classification_report.compute_confusion_matrix(evaluation.predictions),
        len(evaluation.classes) > MAX_CLASSES,
    )
    left, right = st.columns([4 if len(matrix) > 12 else 3, 5], gap="medium")
    with left:
        show_fractions = widgets.show_toggle("Row percentages", "shares")
        grid = render(
            "confusion_matrix",
            build_cells(matrix),
            evaluation.classes,
            show_fractions=show_fractions,
            selected=cell,
            clickable=True,
        )
        pairs = render(
            "confused_pairs",
            classification_report.find_confused_pairs(matrix, 10 if has_many_classes else 6),
            evaluation.classes,
            cell,
        )
        elements.show_interactive(pairs + grid if has_many_classes else grid + pairs, key="matrix", on_pick=toggle_cell)
        if not has_many_classes:
            show("table", tables.build_per_class_table(evaluation))
        show("muted_text", describe_effect(evaluation))
    with right:
        show_mistake_gallery(evaluation, cell)


def show_mistake_gallery(evaluation: SplitEvaluation, cell: tuple[int, int] | None = None) -> None:
    """Show all mistakes, or the examples of the matrix's (label, predicted) `cell`, with the menu of their order."""
    label, predicted = cell or (None, None)
    order = state.get_value("order")
    if (cell and label == predicted) or (not cell and order == "near"):
        indices = example_ranking.rank_near_misses(evaluation.predictions, label=label)
        title = f"{evaluation.classes[cell[0]]}, answered rightly" if cell else "Right, but nearest to wrong"
    else:
        indices = example_ranking.rank_mistakes(
            evaluation.predictions, label=label, predicted=predicted, order="loss" if order == "loss" else "confidence"
        )
        title = f"{evaluation.classes[cell[0]]} taken for {evaluation.classes[cell[1]]}" if cell else "Mistakes"

    def show_controls() -> None:
        if cell:
            st.button("Show all", on_click=state.choose, kwargs={"cell": None})
        widgets.pick_menu_option("Order", "order", _ORDERS, width=160)

    show_gallery(evaluation, indices, key="gallery", title=title, show_controls=show_controls)
    if not len(indices):
        show_notice("There are no mistakes here. Try the near misses, or another split.")
