"""The one writer of a run's results, for trainers and for users' scripts alike."""

from collections.abc import Mapping
from typing import Any

from traindeck.core.files import write_atomic
from traindeck.datasets.dataset import Dataset
from traindeck.evaluation.threshold_selection import refit_threshold
from traindeck.modalities.base import Preprocessor
from traindeck.runs.prediction_files import save_predictions
from traindeck.runs.run_directory import RunDirectory
from traindeck.targets.predictions import Predictions
from traindeck.tracking.result_summaries import write_result_summaries


def save_results(
    run_directory: RunDirectory,
    dataset: Dataset,
    results: Mapping[str, Predictions],
    preprocessor: Preprocessor | None,
    **changes: Any,
) -> None:
    """Save the predictions in `results`, their metrics and summaries.

    The record, with any other `changes`, is written last, because readers look at nothing before it lists it.
    """
    for split, predictions in results.items():
        save_predictions(predictions, run_directory.get_predictions_file(split))
    if preprocessor:
        write_atomic(run_directory.preprocessor_file, preprocessor.model_dump_json())
    if results.keys() - {"train", "test"}:
        refit_threshold(run_directory, dataset.info)
    metrics = {split: predictions.compute_all_metrics() for split, predictions in results.items()}
    write_result_summaries(run_directory, dataset, results, metrics)
    step = max(predictions.step for predictions in results.values())
    run_directory.update_record(step=step, metrics=run_directory.read_record().metrics | metrics, **changes)
