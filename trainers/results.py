"""Evaluates a run that has ended, and saves its model, predictions and metrics, all from one step."""

from dataclasses import replace

import numpy as np
from traindeck.core.arrays import Array
from traindeck.datasets.info import CROSS_VALIDATION
from traindeck.modalities.base import Preprocessor
from traindeck.runs import projector
from traindeck.runs.prediction_files import OUT_OF_FOLD, save_predictions
from traindeck.runs.record import Status
from traindeck.runs.run_directory import RunDirectory
from traindeck.runs.run_snapshot import RunSnapshot
from traindeck.targets.calibrator import Calibrator
from traindeck.targets.predictions import Predictions
from traindeck.tracking.results import save_results

from .checkpoints import TrainingState
from .cross_validation import cross_validate
from .learner import Learner, TrainingContext
from .model_queries import get_max_embedding_dimension
from .objectives import OBJECTIVES
from .predictor import SavedModel
from .registry import get_predictor_type
from .scoring import build_predictions, check_finite


def finish_run(state: TrainingState, context: TrainingContext, status: Status) -> None:
    """Predict every split, calibrate, and save the model, predictions and metrics with the final `status`."""
    assert context.dataset and context.run_directory
    learner, run_directory, data_info = state.learner, RunDirectory(context.run_directory), context.schema
    step = state.restore_best()
    learner.finalize()
    splits = {name: context.dataset.load_split(name) for name in data_info.splits}
    outputs = {
        name: check_finite(learner.evaluate(learner.prepare_split(split), split.labels).outputs)
        for name, split in splits.items()
    }
    labels = {name: split.labels for name, split in splits.items()} | {OUT_OF_FOLD: context.train.labels}
    if (out_of_fold := _predict_out_of_fold(context, learner, step)) is not None:
        outputs[OUT_OF_FOLD] = check_finite(out_of_fold)
    calibrator = _fit_calibrator(context, learner, outputs, labels)
    fingerprints = {name: data_info.splits["train" if name == OUT_OF_FOLD else name].fingerprint for name in outputs}
    results = {
        name: build_predictions(context.target, outputs[name], labels[name], calibrator, fingerprints[name], step)
        for name in outputs
    }
    if data_info.is_cross_validated:
        results[CROSS_VALIDATION] = results[OUT_OF_FOLD]
    if OUT_OF_FOLD in results:
        save_predictions(results.pop(OUT_OF_FOLD), run_directory.get_predictions_file(OUT_OF_FOLD))
    state.save_snapshots(run_directory.snapshots_file)
    if save_error := learner.save_model(run_directory.path, calibrator):
        print(save_error)
    elif not context.model_source and not run_directory.read_record().trial:  # else it waits until the map is opened
        _write_projector(run_directory, context, learner.preprocessor, results)
    print(f"{status.capitalize()}. The results are those of step {step:,}.", flush=True)
    changes = {
        "status": status,
        "train_seconds": state.counters.seconds,
        "outputs": OBJECTIVES[context.target.objective].saved_output_kind,
        "calibrator": calibrator,
    }
    if learner.has_converged:
        changes["total_steps"] = state.counters.step
    save_results(run_directory, context.dataset, results, learner.preprocessor, **changes)


def _fit_calibrator(
    context: TrainingContext, learner: Learner, outputs: dict[str, Array], labels: dict[str, Array]
) -> Calibrator:
    """Fit the calibrator on the validation and out-of-fold `outputs`, whichever exist and represent new examples."""
    # Under a time split the folds' models have seen later rows, so they would understate the error.
    uses_folds = "validation" not in outputs or (not context.schema.time_column and learner.can_calibrate_on_folds)
    names = [name for name in (("validation", OUT_OF_FOLD) if uses_folds else ("validation",)) if name in outputs]
    held_out_labels = np.concatenate([labels[name] for name in names])
    calibrator = context.target.fit_calibrator(
        np.concatenate([outputs[name] for name in names]),
        held_out_labels,
        context.compute_sample_weights(held_out_labels),
        calibrate=context.settings.calibrate,
    )
    if calibrator.temperature != 1:
        print(f"Calibrated with a temperature of {calibrator.temperature:.3g}.")
    return calibrator


def _predict_out_of_fold(context: TrainingContext, learner: Learner, step: int) -> Array | None:
    """Return the learner's own out-of-fold outputs, unless they are to score the run.

    A learner may have made choices on its folds, which flatters a small dataset, so that is cross-validated anew.
    """
    if not context.schema.is_cross_validated:
        return learner.predict_out_of_fold()
    schedule_fraction = 1 if learner.has_converged else step / learner.plan.total_steps
    return cross_validate(replace(context, on_progress=lambda *_: None), context.folds, schedule_fraction)


def _write_projector(
    run_directory: RunDirectory, context: TrainingContext, preprocessor: Preprocessor, results: dict[str, Predictions]
) -> None:
    """Write the files of TensorBoard's Projector for the test split, or else for the selection split."""
    assert context.dataset
    name, max_dimension = (
        "test" if "test" in results else context.schema.selection_split,
        get_max_embedding_dimension(context.schema),
    )
    split, run = context.dataset.load_split(name), RunSnapshot.read(run_directory.path)
    saved_model = SavedModel(run_directory.path, context.schema, preprocessor)

    def compute_dense_embeddings(indices: Array) -> Array | None:
        """Return None for sparse embeddings, whose reduction takes seconds and is deferred to the map."""
        if run.record.encoders:
            return run.load_encoder_vectors(split[indices])
        vectors = get_predictor_type(context.settings.model)(saved_model).embed(split[indices].inputs, max_dimension)
        return vectors if isinstance(vectors, np.ndarray) else None

    projector.write_projector_files(run_directory, context.schema, name, split, results[name], compute_dense_embeddings)
