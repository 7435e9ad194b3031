"""Pickers for a table's label column, its target type, and each column's kind."""

from collections.abc import Sequence
from functools import partial

import streamlit as st
from traindeck.core.errors import format_list
from traindeck.modalities.schema import Column
from traindeck.targets.titles import TARGET_TITLES

from . import pickers, widgets
from .elements import show, show_notice
from .import_preview import LABEL_CHANGE, TARGET_CHANGE, ChangeKey, ImportPreview, show_errors
from .settings_form import escape_markdown

_COLUMNS_PER_PAGE = 24
_KINDS = ("number", "category", "date", "text", "group", "ignored")


def show_question(preview: ImportPreview) -> None:
    """Ask for the label column or for its type, if the import could not decide."""
    if preview.label_question and LABEL_CHANGE not in preview.errors:
        show_notice(f"Which column holds the labels? It could be {format_list(preview.label_question.candidates)}.")
    elif preview.target_question and TARGET_CHANGE not in preview.errors:
        name = preview.target_question.label_column
        subject = f"'{name}'" if name else "the label"
        show_notice(f"Is {subject} a number to estimate, or is each value a class? Choose under Predict.")


def show_target_pickers(preview: ImportPreview) -> None:
    """Show the pickers of the label column and of its type, if the data has columns. They keep a refused choice."""
    names, info = preview.column_names, preview.dataset.info if preview.dataset else None
    label = info.label_column if info else preview.target_question.label_column if preview.target_question else None
    if LABEL_CHANGE in preview.errors:
        label = preview.changes[LABEL_CHANGE]
    if not names or not (label or preview.label_question):
        return
    index = names.index(label) if label in names else None
    widget = partial(st.selectbox, "Label column", names, index, placeholder="Choose the labels", width=200)
    widgets.bind_widget("label", label if label in names else None, widget, partial(_save_label, preview))
    if label:
        _show_target_type_picker(preview)


def _show_target_type_picker(preview: ImportPreview) -> None:
    inferred_type = preview.dataset.info.target_type if preview.dataset and LABEL_CHANGE not in preview.errors else None
    target_type, types = preview.changes.get(TARGET_CHANGE), list(TARGET_TITLES)
    if target_type not in types:
        target_type = inferred_type
    index = types.index(target_type) if target_type else None
    widget = partial(st.selectbox, "Predict", types, index, TARGET_TITLES.get, placeholder="Choose", width=150)
    widgets.bind_widget("target-type", target_type, widget, partial(_save_change, preview, TARGET_CHANGE))


def _save_label(preview: ImportPreview, label: str | None) -> None:
    """Store the label column, and forget the type that was chosen for the previous one."""
    if label is not None:
        other_changes = {key: text for key, text in preview.changes.items() if key != TARGET_CHANGE}
        preview.save_changes(other_changes | {LABEL_CHANGE: label})


def show_kind_pickers(preview: ImportPreview, columns: Sequence[Column]) -> None:
    columns = [column for column in columns if column.kind != "label"]
    keys = [("column_kinds", column.name) for column in columns]
    with pickers.create_toolbar():
        show("heading", "Columns", "What each was taken for")
        page = widgets.paginate(len(columns), _COLUMNS_PER_PAGE, "columns", preview.source)
    grid = st.grid(6, min_column_width=130)
    for column, key in zip(columns[page], keys[page], strict=True):
        kind = preview.changes[key] if key in preview.errors else column.kind
        kinds = list(dict.fromkeys((*_KINDS, column.kind, kind)))
        reason = column.reason and escape_markdown(f"Left out: {column.reason}.")
        label = (":material/error: " if key in preview.errors else "") + escape_markdown(column.name)
        widget = partial(grid.selectbox, label, kinds, kinds.index(kind), help=reason)
        widgets.bind_widget(f"kind-{column.name}", kind, widget, partial(_save_change, preview, key))
    show_errors(preview, keys)


def _save_change(preview: ImportPreview, key: ChangeKey, value: str | None) -> None:
    """Store the change last, so that a conflict with an earlier one is reported on it."""
    if value is not None:
        other_changes = {other_key: text for other_key, text in preview.changes.items() if other_key != key}
        preview.save_changes(other_changes | {key: value})
