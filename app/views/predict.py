"""The Try page: what does the model say to this?"""

import base64
import csv
import io
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from os.path import expanduser
from pathlib import Path
from typing import Any

import numpy as np
import streamlit as st
from traindeck.core.arrays import Array
from traindeck.core.file_listing import FileSignature, get_file_signature, list_files
from traindeck.core.formatting import format_count, format_number, format_percent
from traindeck.evaluation import prediction
from traindeck.inference.input_reader import NamedInputs, read_example
from traindeck.inference.input_validation import describe_unfamiliar_cells
from traindeck.inference.prediction_rows import UNRECOGNIZED_WARNING
from traindeck.jobs import model_requests
from traindeck.modalities.base import FormField, Modality
from traindeck.rendering.tables import Table
from traindeck.rendering.threshold_descriptions import describe_decision
from traindeck.rendering.tiles import build_preview_tile
from traindeck.runs.run_snapshot import RunSnapshot
from traindeck.targets.target import Objective, Target

from .. import state
from ..components import downloads, elements, pickers, widgets
from ..components.elements import show, show_notice
from ..components.explanation import name_explained_output, render_explanation, render_prediction
from ..components.settings_form import escape_markdown

_PREDICTIONS_PER_PAGE = 50
_MAX_PREVIEW_ROWS = 100
_INPUT_MODE_TITLES = {"draw": "Draw", "upload": "Upload", "type": "Type", "many": "Table or directory"}
_NUMBER_FORMATS: dict[Objective, Sequence[Callable[[float], str]]] = {
    "softmax": [format_percent],
    "sigmoid": [],
    "squared_error": [format_number] * 3,
}
"""For the numeric columns of a prediction that precede any probabilities: the confidence, or the value and bounds."""
_MAX_FORM_FIELDS = 60
"""A wider row is edited in a table."""


def show_page() -> None:
    run = pickers.require_focused_run(model_requests.has_model)
    with (toolbar := pickers.create_toolbar()):
        pickers.show_run_picker(run)
    if run.status.is_live:
        pickers.watch_for_run_end(run)
    model_requests.require_model(run)
    modality = run.get_input_modality()
    fields = state.get_cached("form fields", (run.id, run.step), lambda: _get_form_fields(run))
    with toolbar:
        input_modes = ["upload", "many"] if fields[0].kind in ("picture", "drawing") else ["type", "many"]
        if "upload" in input_modes and not modality.schema.shrunk:  # nobody draws a photo
            input_modes.insert(0, "draw")
        input_mode = widgets.pick_segment(
            "Input",
            "input",
            input_modes,
            "upload" if fields[0].kind == "picture" else input_modes[0],
            format_option=_INPUT_MODE_TITLES.__getitem__,
        )
        _show_bundle_button(run)
    if run.probability_caveat:
        show("muted_text", run.probability_caveat)
    state.get_cached("preloaded model", run.id, lambda: model_requests.preload_model(run))
    if input_mode == "many":
        return _show_batch_predictions(run)
    left, right = st.columns([1, 3] if input_mode == "draw" else [2, 3], gap="large")
    examples: list[NamedInputs] = []
    with left, elements.catch_user_errors():
        examples = (
            _read_drawing(modality)
            if input_mode == "draw"
            else _read_uploads(modality)
            if input_mode == "upload"
            else _read_form(run, modality, fields)
        )
    with right:
        if not examples:
            show_notice("The model's answer will appear here.")
        if examples[1:]:
            with pickers.create_toolbar():
                show("heading", f"{len(examples):,} images")
                examples = examples[widgets.paginate(len(examples), _PREDICTIONS_PER_PAGE, "answers", len(examples))]
        for example in examples:
            with st.spinner("Asking the model"):
                _show_prediction(run, modality, example)


def _get_form_fields(run: RunSnapshot) -> list[FormField]:
    return run.get_modality().build_form_fields(
        run.load_preprocessor(), run.load_dataset().load_split(run.splits[0]).inputs[:1]
    )


def _read_drawing(modality: Modality) -> list[NamedInputs]:
    drawing = elements.show_drawing_pad()
    return [read_example(modality, base64.b64decode(drawing.partition(",")[2]), "The drawing")] if drawing else []


def _read_uploads(modality: Modality) -> list[NamedInputs]:
    examples = []
    for file in st.file_uploader("Pictures", accept_multiple_files=True):
        with elements.catch_user_errors():
            examples.append(read_example(modality, file.getvalue(), file.name))
    return examples


def _read_form(run: RunSnapshot, modality: Modality, fields: Sequence[FormField]) -> list[NamedInputs]:
    if fields[0].kind == "passage":
        filled = {fields[0].name: st.text_area("Type or paste a text", height=260)}
        st.button("Classify" if modality.schema.classes else "Predict", type="primary")
    elif len(fields) > _MAX_FORM_FIELDS:
        cells = {"column": [field.name for field in fields], "value": [field.initial_value for field in fields]}
        edited = st.data_editor(cells, disabled=["column"], hide_index=True, key=f"row-{run.id}")
        filled = dict(zip(edited["column"], edited["value"], strict=True))
    else:
        grid = st.grid(3 if len(fields) > 12 else 2, min_column_width=120)
        filled = {field.name: _show_field(grid, field, f"field-{run.id}-{index}") for index, field in enumerate(fields)}
    has_values = any(str(value).strip() for value in filled.values() if value is not None)
    return [NamedInputs([""], modality.read_form(filled))] if has_values else []


def _show_field(grid: Any, field: FormField, key: str) -> Any:
    label = escape_markdown(field.name)
    if field.kind == "number":
        # Streamlit puts a `value` back when the field is cleared, so the first number goes in through the key.
        st.session_state.setdefault(key, float(field.initial_value) if field.initial_value else None)
        return grid.number_input(label, value=None, format="%g", placeholder="(none)", key=key)
    if field.kind == "choice":
        options = list(dict.fromkeys([field.initial_value, *field.choices, ""]))
        return grid.selectbox(
            label, options, format_func=lambda option: option or "(none)", accept_new_options=True, key=key
        )
    return grid.text_input(label, field.initial_value, key=key)


def _show_prediction(run: RunSnapshot, modality: Modality, example: NamedInputs) -> None:
    with model_requests.open_predictor(run) as predict:
        (scores,), (is_recognized,) = predict(example.inputs)
    if not is_recognized:
        show_notice(UNRECOGNIZED_WARNING, "warning")
    tile = build_preview_tile(
        modality.build_preview(example.inputs, 0, 2_000), "What the model received.", name=example.names[0]
    )
    target, thresholds = modality.schema.target, run.annotations.thresholds
    (predicted,) = target.predict_labels(scores[None], run.record.calibrator, thresholds)
    left, right = st.columns([3, 2], gap="medium")
    with right:
        st.html(render_prediction(target, scores, predicted, thresholds=_get_tag_thresholds(run, target)))
        for threshold in thresholds:
            if description := describe_decision(threshold, target, scores, predicted):
                show_notice(description)
        if findings := modality.find_unfamiliar_cells(example.inputs, run.load_preprocessor):
            show_notice(describe_unfamiliar_cells(findings), "warning")
    with left:
        explanation = model_requests.explain_example(run, example.inputs, similar_count=0)
        subject = name_explained_output(target, scores)
        if "confusion" in target.panels and predicted != scores.argmax():
            # A threshold chose the less likely of two classes. What speaks for one speaks against the other.
            explanation = replace(explanation, influence=-explanation.influence)
            subject = target.format_label(predicted)
        st.html(render_explanation(modality, example.inputs, tile, explanation, f"the answer {subject}"))


def _get_tag_thresholds(run: RunSnapshot, target: Target) -> Array | None:
    """Return each tag's threshold, the saved one or else the one from training, if the run has those."""
    if not run.record.calibrator.thresholds:
        return None
    saved = {threshold.label: threshold.value for threshold in run.annotations.thresholds}
    return np.array(list(map(saved.get, target.classes, run.record.calibrator.thresholds, strict=True)))


def _show_batch_predictions(run: RunSnapshot) -> None:
    """Show the predictions for a whole table, archive or directory, with a CSV to download."""
    left, right = st.columns([2, 3], gap="large")
    with left:
        upload = st.file_uploader("A table, or a zip of images or texts", key="many")
        path = widgets.show_text_field("Or the path of a table or a directory", "path").strip().strip("\"'")
        path = expanduser(path)  # noqa: PTH111 (Path raises for an unknown ~user)
        allow_unknown = widgets.show_toggle("Accept a column of unknown values", "unknown")
        if path and not upload:
            st.button("Predict again", on_click=_count_prediction_request)
            _watch_path(path, get_file_signature(path))

    def predict_batch() -> tuple[int, bytes, list[str]]:
        file, problems = io.BytesIO(), list[str]()
        if upload:
            count = prediction.predict_upload(
                run, upload.name, upload.getvalue(), file, problems.append, allow_unknown=allow_unknown
            )
        else:
            count = prediction.write_predictions(
                run, [Path(path)], file, ".csv", problems.append, allow_unknown=allow_unknown
            )
        return count, file.getvalue(), problems

    with right, elements.catch_user_errors():
        if not upload and not path:
            return show_notice("The answers will appear here, with a file to download.")
        with st.spinner("Asking the model"):
            source_version = upload.file_id if upload else (path, _get_tree_signatures(Path(path)))
            version = (
                run.id,
                run.step,
                run.annotations.thresholds,
                source_version,
                allow_unknown,
                st.session_state.get("predict_count"),
            )
            count, content, problems = state.get_cached("batch predictions", version, predict_batch)
        with pickers.create_toolbar():
            detail = f"The first {_MAX_PREVIEW_ROWS} are below." if count > _MAX_PREVIEW_ROWS else ""
            show("heading", f"{format_count(count, 'answer')} for {upload.name if upload else Path(path).name}", detail)
            downloads.show_download_button("Answers as CSV", "predictions.csv", lambda: content)
        if run.annotations.thresholds:
            show_notice("\n".join(map(str, run.annotations.thresholds)))
        if problems:
            remainder = [f"And {len(problems) - 10:,} more."] if len(problems) > 10 else []
            show_notice("\n".join(problems[:10] + remainder), "warning")
        show("scrolling_table", _build_preview_table(content, run.get_modality().schema.target))


def _build_preview_table(csv_content: bytes, target: Target) -> Table:
    """Return the first rows of the predictions' file, without each class's probability and with rounded numbers."""
    header, *rows = islice(csv.reader(io.TextIOWrapper(io.BytesIO(csv_content), "utf-8")), _MAX_PREVIEW_ROWS + 1)
    column_count, formats = len(header) - len(target.classes), _NUMBER_FORMATS[target.objective]
    text_count = column_count - len(formats)

    def format_row(row: list[str]) -> list[str]:
        pairs = zip(formats, row[text_count:column_count], strict=True)
        return [*row[:text_count], *(format_value(float(cell)) for format_value, cell in pairs)]

    return Table(header[:column_count], list(map(format_row, rows)))


def _get_tree_signatures(path: Path) -> dict[str, FileSignature]:
    """Return the signature of the file `path`, or of every file below the directory `path`, by relative name."""
    return {name: get_file_signature(path / name) for name in (list_files(path) if path.is_dir() else [""])}


def _count_prediction_request() -> None:
    st.session_state.predict_count = st.session_state.get("predict_count", 0) + 1


@st.fragment(run_every=1)
def _watch_path(path: str, signature: object) -> None:
    """Rerun the page once the signature of `path` differs from `signature`."""
    if get_file_signature(path) != signature:
        st.rerun()


def _show_bundle_button(run: RunSnapshot) -> None:
    st.space("stretch")
    downloads.show_download_button(
        "Bundle", f"{run.path.name}.zip", partial(prediction.zip_bundle, run), icon="package_2"
    )
