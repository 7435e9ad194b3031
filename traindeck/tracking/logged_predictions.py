"""Validates and saves the predictions that a user's own loop passes to `log_predictions`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from traindeck.core import limits
from traindeck.core.arrays import Array
from traindeck.core.errors import UserError, format_list
from traindeck.datasets import identity
from traindeck.datasets.info import DataInfo
from traindeck.datasets.schema_inference.logged_inputs import infer_logged_inputs
from traindeck.datasets.split import NAME, Split
from traindeck.io.arrays import to_numpy_array
from traindeck.io.arrow_arrays import make_string_array
from traindeck.modalities.registry import create_modality
from traindeck.modalities.schema import Schema
from traindeck.runs import projector
from traindeck.runs.prediction_files import read_predictions, save_embeddings
from traindeck.runs.record import RunRecord
from traindeck.runs.run_directory import RunDirectory
from traindeck.runs.run_snapshot import open_run_dataset
from traindeck.targets.calibrator import Calibrator
from traindeck.targets.metric_definitions import TargetType
from traindeck.targets.predictions import Predictions
from traindeck.tracking.logged_outputs import LoggedOutputs, ParsedOutputs, check_row_count, parse_logged_outputs
from traindeck.tracking.results import save_results

_DEFAULT_TARGET_TYPE: TargetType = Schema.model_fields["target_type"].default


@dataclass(frozen=True)
class LoggedPredictions:
    """The arguments of `log_predictions`."""

    inputs: Any
    labels: Any
    probabilities: Any
    classes: Sequence[Any] | None = None
    names: Sequence[Any] | None = None
    outputs: str | None = None
    pixel_range: Any = None
    embeddings: Any = None
    metadata: Any = None
    target_type: TargetType | None = None


def save_logged_predictions(run_directory: RunDirectory, step: int, split: str, logged: LoggedPredictions) -> None:
    """Save one split's examples and predictions in the run.

    The first split decides the schema, the target and the kind of outputs. Logging it again, while it is the only one,
    decides them anew.
    """
    record = run_directory.read_record()
    other_splits = {name: info for name, info in record.data.splits.items() if name != split} if record.data else {}
    previous_schema = (
        Schema(**{key: getattr(record.data, key) for key in Schema.model_fields}) if other_splits else None
    )
    predictions, kind = _parse_predictions(logged, record, previous_schema, split, list(other_splits))
    labels, count = predictions.labels, len(predictions)
    vectors, metadata = _parse_embeddings(logged.embeddings, count), _parse_metadata(logged.metadata, count)
    content = infer_logged_inputs(logged.inputs, labels, split, previous_schema, logged.pixel_range)
    copy_numbers = identity.number_duplicates(content.id_digests)
    details = {} if logged.names is None else {NAME: make_string_array(map(str, logged.names))}
    groups = identity.compute_duplicate_keys(content, copy_numbers)
    examples = Split(content.inputs, labels, content.digests, copy_numbers, groups, details, content.ids)
    saved = examples.add_metadata(content.metadata | metadata).save(run_directory.data_directory)

    results, calibrator = {split: replace(predictions, fingerprint=saved.fingerprint, step=step)}, Calibrator()
    if fit_intervals := _INTERVAL_FITTERS.get(predictions.target.objective):
        stored = {name: read_predictions(run_directory.get_predictions_file(name)) for name in other_splits}
        results, calibrator = fit_intervals(stored | results, split)
    target = results[split].target
    schema = content.schema.with_target(target)
    info = DataInfo(**dict(schema), source="logged", splits=other_splits | {split: saved})
    dataset = open_run_dataset(run_directory, info)
    save_embeddings(vectors, run_directory.get_embeddings_file(split))
    if vectors is not None:
        projector.write_projector_files(
            run_directory, info, split, examples, results[split], lambda indices: vectors[indices]
        )
    metric = target.choose_default_metric(dataset.load_labels())
    preprocessor = create_modality(info).make_identity_preprocessor()
    save_results(
        run_directory, dataset, results, preprocessor, data=info, outputs=kind, metric=metric, calibrator=calibrator
    )
    for stale_file in set(run_directory.data_directory.iterdir()) - set(dataset.list_files()):
        stale_file.unlink()


def _parse_predictions(
    logged: LoggedPredictions, record: RunRecord, previous_schema: Schema | None, split: str, other_splits: list[str]
) -> ParsedOutputs:
    """Parse the labels and outputs of `logged`, and check them against its other arguments and `previous_schema`."""
    target_type = logged.target_type or (record.data.target_type if record.data else _DEFAULT_TARGET_TYPE)
    previous_target = previous_schema.target if previous_schema else None
    if previous_schema and previous_schema.target_type != target_type:
        raise UserError(
            f"target_type is {target_type} for {split}, but was {previous_schema.target_type} "
            f"for {format_list(other_splits)}. A run has one target."
        )
    outputs = LoggedOutputs(
        logged.labels, logged.probabilities, logged.classes, logged.outputs, record.outputs, previous_target
    )
    predictions, kind = parse_logged_outputs(target_type, outputs)
    limits.check_limit("examples", len(predictions), limits.EXAMPLES)
    for argument_name, values in {"inputs": logged.inputs, "names": logged.names}.items():
        if values is not None:
            check_row_count(argument_name, values, len(predictions))
    if previous_target and previous_target.classes != predictions.classes:
        raise UserError(
            f"The classes of {split} differ from those of {format_list(other_splits)}: "
            f"{format_list(previous_target.classes)}."
        )
    return predictions, kind


def _fit_intervals(splits: dict[str, Predictions], new_split: str) -> tuple[dict[str, Predictions], Calibrator]:
    """Fit intervals on the validation residuals, or without those on each split's own.

    Return the predictions that `new_split` changes, and the calibrator for new examples. The target's mean is that of
    train, or else of the split that was logged first.
    """
    target = splits[new_split].target
    if "train" in splits:
        target = target.bind_labels(splits["train"].labels)

    def fit_calibrator(name: str) -> Calibrator:
        reference = splits.get("validation", splits[name])
        outputs = target.encode_dense(reference.predicted)
        return target.fit_calibrator(outputs, reference.labels, None, calibrate=True)

    results = {}
    for name in splits if new_split in ("train", "validation") else [new_split]:
        values = splits[name].predicted
        scores = target.compute_scores(target.encode_dense(values), fit_calibrator(name))
        exact_scores = scores - scores[:, :1] + values[:, None]  # standardizing rounds the logged values
        results[name] = replace(splits[name], scores=exact_scores, target=target)
    return results, fit_calibrator("test" if "test" in splits else new_split)


_INTERVAL_FITTERS = {"squared_error": _fit_intervals}
"""By objective. Logged probabilities are stored as they are."""


def _parse_embeddings(embeddings: Any, example_count: int) -> Array | None:
    if embeddings is None:
        return None
    vectors = to_numpy_array(embeddings.toarray() if hasattr(embeddings, "toarray") else embeddings)
    if vectors.ndim < 2 or len(vectors) != example_count or not vectors.size or vectors.dtype.kind not in "biuf":
        raise UserError(
            f"embeddings needs a vector of numbers for each of {example_count:,} examples, not {vectors.shape}."
        )
    if not np.isfinite(vectors := vectors.reshape(example_count, -1).astype(np.float32)).all():
        raise UserError("embeddings must be finite numbers.")
    return vectors


def _parse_metadata(metadata: Any, example_count: int) -> dict[str, Any]:
    """Return Arrow columns by name, from a DataFrame, a dict of columns, a dict for each example, or a named Series."""
    if metadata is None:
        return {}
    import pandas as pd

    from traindeck.io.tables.typed_tables import convert_dataframe

    if isinstance(metadata, Mapping):
        metadata = {
            name: to_numpy_array(cells) if hasattr(cells, "shape") else cells for name, cells in metadata.items()
        }
    try:
        frame = pd.DataFrame(metadata)
    except (ValueError, TypeError) as error:
        raise UserError(f"metadata must be a DataFrame, or a dict of columns of one length: {error}.") from None
    if len(frame) != example_count:
        raise UserError(f"There are {example_count:,} rows of probabilities, but metadata has {len(frame):,}.")
    return dict(convert_dataframe(frame.reset_index(drop=True).rename(columns=str)).columns)
