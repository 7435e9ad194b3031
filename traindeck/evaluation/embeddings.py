"""Provides an embedding for each example of a split, and their two-dimensional map."""

import json
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from traindeck.core.arrays import Array
from traindeck.core.errors import UserError
from traindeck.evaluation.result_cache import Arrays, ProgressCallback, compute_cached
from traindeck.evaluation.split_evaluation import SplitEvaluation
from traindeck.jobs import model_requests
from traindeck.jobs.worker_process import WorkerDiedError
from traindeck.runs import migrations, projector
from traindeck.runs.prediction_files import open_arrays
from traindeck.runs.run_directory import RECORD_FILE
from traindeck.statistics import map_layout

_MAX_INTERPRETABLE_COLUMNS = 100


@dataclass(frozen=True)
class EmbeddingMap:
    indices: Array
    points: Array
    """Coordinates from 0 to 1, with a row for each of `indices`."""


def load_logged_embeddings(evaluation: SplitEvaluation) -> Array | None:
    """Return the embeddings that a script logged for the split, if any."""
    if not (path := evaluation.run.directory.get_embeddings_file(evaluation.split)).exists():
        return None
    with open_arrays(path) as saved:
        vectors: Array = saved["vectors"]
    return (
        vectors if len(vectors) == len(evaluation.predictions.labels) else None
    )  # None while the split is being logged again


def has_interpretable_columns(evaluation: SplitEvaluation) -> bool:
    """Return whether the inputs are a few table columns, which describe slices better than embeddings do."""
    return 1 < len(evaluation.run.get_modality().list_feature_columns()) <= _MAX_INTERPRETABLE_COLUMNS


def compute_model_embeddings(evaluation: SplitEvaluation, on_progress: ProgressCallback = str) -> Array | None:
    """Return the model's embeddings, or None if there is no model or loading it would execute the user's code."""
    run = evaluation.run

    if run.record.encoders:
        return np.asarray(run.load_encoder_vectors(evaluation.examples), np.float32)

    def request_embeddings() -> Arrays:
        on_progress(f"Asking the model for the embeddings of {evaluation.split}")
        try:
            return {"vectors": np.nan_to_num(model_requests.compute_embeddings(run, evaluation.split))}
        except UserError as error:
            if isinstance(error, WorkerDiedError) or (
                run.record.kind == "recipe" and not run.directory.model_source_file.exists()
            ):
                raise
            return {}

    return (
        compute_cached(run, f"embeddings-{evaluation.split}", request_embeddings).get("vectors")
        if model_requests.has_model(run)
        else None
    )


def get_embeddings(evaluation: SplitEvaluation, on_progress: ProgressCallback = str) -> Array:
    """Return the logged embeddings, or else the model's, or else vectors computed from the inputs alone."""
    vectors = load_logged_embeddings(evaluation)
    vectors = compute_model_embeddings(evaluation, on_progress) if vectors is None else vectors
    if vectors is None and (
        detector := evaluation.run.get_modality().make_duplicate_detector([evaluation.examples.inputs])
    ):
        vectors = detector.signatures
    if vectors is None:
        raise UserError(
            f"'{evaluation.run.name}' logged neither inputs nor embeddings for {evaluation.split}. "
            "Pass embeddings= to log_predictions."
        )
    _write_missing_projector_files(evaluation, vectors)
    return vectors


def _write_missing_projector_files(evaluation: SplitEvaluation, vectors: Array) -> None:
    """Write the Projector's files, unless they exist or the run is read-only, live, or of an earlier format."""
    run = evaluation.run
    with suppress(OSError):
        if projector.has_projector_files(run.directory, evaluation.split) or run.status.is_live:
            return
        if migrations.is_current_format(json.loads((run.path / RECORD_FILE).read_bytes())):
            projector.write_projector_files(
                run.directory,
                evaluation.data,
                evaluation.split,
                evaluation.examples,
                evaluation.predictions,
                vectors.__getitem__,
            )


def compute_map(evaluation: SplitEvaluation, on_progress: ProgressCallback = str) -> EmbeddingMap:
    """Return the cached t-SNE layout of a sample of the split."""

    def compute_layout() -> Arrays:
        indices = map_layout.sample_with_mistakes(evaluation.predictions.is_wrong)
        vectors = get_embeddings(evaluation, on_progress)[indices]
        points = map_layout.compute_layout(
            vectors, lambda fraction: on_progress(f"Laying out {len(indices):,} examples: {fraction:.0%}")
        )
        return {"indices": indices, "points": points}

    return EmbeddingMap(**compute_cached(evaluation.run, f"map-{evaluation.split}", compute_layout))
