"""The page of an empty log directory: train on MNIST, or on the user's own data."""

from os.path import expanduser

import streamlit as st
from traindeck.core.file_listing import get_file_signature
from traindeck.datasets import summary
from traindeck.jobs import launch
from traindeck.modalities.options import DataOptions
from traindeck.recipes import auto

from .. import state
from ..components import actions, column_picker, data_picker, elements
from ..components.elements import show, show_notice
from ..components.import_preview import preview_import, show_errors
from ..components.settings_form import get_typed_import_options
from ..server import catalog
from . import trash


def show_first_page() -> None:
    show("welcome", catalog.get_logdir())
    _, mnist_column, custom_column, _ = st.columns([1, 4, 7, 1], gap="medium")
    with mnist_column, st.container(border=True):
        show("heading", "Try it on digits")
        show("muted_text", "MNIST is included. In a few seconds you will be looking at the mistakes of a 99% model.")
        _show_train_button("Train a digit classifier", "mnist", {})
        trash.show_trash_button()
    with custom_column, st.container(border=True), elements.catch_user_errors():
        show("heading", "Train on your own data", "Photos or texts in class directories, or a table")
        if source := data_picker.pick_custom_source():
            _show_source_preview(source)


def _show_source_preview(source: str) -> None:
    changes = get_typed_import_options(source)
    # This page runs every second, and a large directory takes as long to look through.
    version = source, changes, get_file_signature(expanduser(source))  # noqa: PTH111 (Path raises for an unknown ~user)
    preview = state.get_cached("import preview", version, lambda: preview_import(source, DataOptions(), changes))
    dataset = None if preview.errors else preview.dataset
    column_picker.show_question(preview)
    if dataset:
        data_picker.show_samples(dataset)
        show(
            "muted_text",
            state.get_cached(
                "recipe explanation", version, lambda: auto.choose_recipe(dataset).format_explanation(dataset)
            ),
        )
    if dataset or preview.column_names:
        with st.container(horizontal=True, vertical_alignment="bottom"):
            _show_train_button("Train on it", source, changes, disabled=dataset is None)
            column_picker.show_target_pickers(preview)
    show_errors(preview, list(preview.errors))
    if dataset and (warnings := summary.list_import_warnings(dataset)):
        with st.expander(f"Notes on the import: {len(warnings)}"):
            show_notice("\n".join(warnings), "warning")


def _show_train_button(label: str, source: str, changes: dict[str, str], *, disabled: bool = False) -> None:
    def start_training() -> str:
        return launch.launch_run(
            catalog.get_logdir(), launch.prepare_request(auto.resolve_recipe(auto.AUTO, changes, source).recipe)
        ).id

    if run_id := actions.show_start_button(label, start_training, disabled=disabled):
        st.session_state.first_run_id = run_id
        state.navigate_to("run", run=run_id)
