"""Imports data with the options that the user changed, leaving out those that make the import fail."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import streamlit as st
from traindeck.core.errors import UserError, describe_error, format_list
from traindeck.datasets.dataset import Dataset
from traindeck.modalities.options import DataOptions
from traindeck.modalities.schema import AmbiguousLabelError
from traindeck.targets.labels.source_labels import AmbiguousTargetError

from . import data_picker
from .elements import show_notice
from .settings_form import change_import_option

LABEL_CHANGE, TARGET_CHANGE = ("label_column", ""), ("target_type", "")
ChangeKey = tuple[str, str]
"""An option's name, and for `column_kinds` the column's name. Each column's kind is a change of its own."""


@dataclass(frozen=True)
class ImportPreview:
    """The result of an import with `start` and those of `changes` that have no entry in `errors`."""

    source: str
    start: DataOptions
    changes: Mapping[ChangeKey, str]
    dataset: Dataset | None = None
    label_question: AmbiguousLabelError | None = None
    target_question: AmbiguousTargetError | None = None
    errors: Mapping[ChangeKey, str] = field(default_factory=dict)

    @property
    def column_names(self) -> list[str]:
        if question := self.label_question or self.target_question:
            return question.columns
        return [column.name for column in self.dataset.info.columns] if self.dataset else []

    def save_changes(self, changes: Mapping[ChangeKey, str]) -> None:
        """Store `changes` among the page's choices, in place of `self.changes`."""
        options = _join_changes(self.start, changes)
        for name in dict.fromkeys(name for name, _ in (*self.changes, *changes)):
            change_import_option(self.source, self.start, name, options.get(name))


def preview_import(source: str, start: DataOptions, typed_options: Mapping[str, str]) -> ImportPreview:
    """Import `source` with `typed_options` over `start`. Raise `UserError` only if leaving some out does not help."""
    changes = _split_changes(start, typed_options)
    empty_preview = ImportPreview(source, start, changes)
    try:
        return _import_with(empty_preview, changes)
    except UserError as error:
        full_error = error
    preview, accepted, errors = None, dict[ChangeKey, str](), {}
    for key in sorted(changes, key=lambda key: (key != LABEL_CHANGE, key != TARGET_CHANGE)):
        try:
            preview = _import_with(empty_preview, accepted | {key: changes[key]})
            accepted[key] = changes[key]
        except UserError as error:
            errors[key] = describe_error(error)
    if not errors:
        raise full_error
    try:
        return replace(preview or _import_with(empty_preview, {}), errors=errors)
    except UserError:
        return replace(empty_preview, errors=errors)


def show_errors(preview: ImportPreview, keys: list[ChangeKey]) -> None:
    """Show the errors of the changes `keys`, with a button that undoes only those."""
    if not (failed_keys := [key for key in keys if key in preview.errors]):
        return
    names = format_list(column or option for option, column in failed_keys)
    remaining = {key: value for key, value in preview.changes.items() if key not in failed_keys}
    with st.container(horizontal=True, vertical_alignment="center"):
        show_notice("\n".join(dict.fromkeys(preview.errors[key] for key in failed_keys)), "error")
        label = "Undo these changes" if failed_keys[1:] else "Undo this change"
        st.button(label, f"undo-import-{names}", on_click=partial(preview.save_changes, remaining))


def _import_with(preview: ImportPreview, changes: Mapping[ChangeKey, str]) -> ImportPreview:
    options = DataOptions.parse(preview.start.model_dump() | _join_changes(preview.start, changes))
    try:
        return replace(preview, dataset=data_picker.load_preview_dataset(preview.source, options))
    except AmbiguousLabelError as question:
        return replace(preview, label_question=question)
    except AmbiguousTargetError as question:
        return replace(preview, target_question=question)


def _split_changes(start: DataOptions, typed_options: Mapping[str, str]) -> dict[ChangeKey, str]:
    changes = {}
    for name, text in typed_options.items():
        try:
            pairs = DataOptions.parse({name: text}).column_kinds if name == "column_kinds" else ()
        except UserError:
            pairs = ()
        kinds = {column: kind for column, _, kind in (pair.rpartition(":") for pair in pairs)}
        if not kinds or not kinds.keys() >= _get_start_kinds(start).keys():  # the text replaces those of `start`
            changes[name, ""] = text
        else:
            changes |= {(name, column): kind for column, kind in kinds.items()}
    return changes


def _join_changes(start: DataOptions, changes: Mapping[ChangeKey, str]) -> dict[str, str]:
    options = {name: text for (name, column), text in changes.items() if not column}
    if kinds := {column: kind for (_, column), kind in changes.items() if column}:
        base = options.get("column_kinds")
        kept_kinds = {} if base is not None else _get_start_kinds(start)
        pairs = [f"{column}:{kind}" for column, kind in (kept_kinds | kinds).items()]
        options["column_kinds"] = ",".join(filter(None, [base, *pairs]))
    return options


def _get_start_kinds(start: DataOptions) -> dict[str, str]:
    return {column: kind for column, _, kind in (pair.rpartition(":") for pair in start.column_kinds)}
