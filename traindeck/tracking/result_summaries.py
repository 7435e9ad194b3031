"""Writes a run's final metrics, its worst mistakes, and its target's panels as TensorBoard summaries."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import closing

import numpy as np
from PIL import Image

from traindeck.core.terminal import escape_control_characters
from traindeck.datasets.dataset import Dataset
from traindeck.events.writer import EventWriter
from traindeck.modalities.registry import create_modality
from traindeck.rendering import summary_images
from traindeck.rendering.confusion_matrix import MAX_CLASSES
from traindeck.rendering.images import encode_png
from traindeck.rendering.scatter_plots import build_prediction_plot
from traindeck.runs.run_directory import RunDirectory
from traindeck.statistics import example_ranking
from traindeck.targets.metric_values import Metrics
from traindeck.targets.predictions import Predictions
from traindeck.targets.target import Panel
from traindeck.targets.threshold_curve import compute_threshold_curve

_MAX_TILES = 30


def write_result_summaries(
    run_directory: RunDirectory, dataset: Dataset, results: Mapping[str, Predictions], metrics: Mapping[str, Metrics]
) -> None:
    with closing(EventWriter(run_directory.path)) as writer:
        for split, predictions in results.items():
            values = metrics[split].model_dump(exclude_none=True)
            writer.write_scalars(predictions.step, {f"final/{split}_{name}": value for name, value in values.items()})
            if split == "train":
                continue
            for panel in predictions.target.panels:
                if write_panel := _PANEL_WRITERS.get(panel):
                    write_panel(writer, split, predictions)
            _write_worst_mistakes(writer, split, predictions, dataset)


def _write_image(writer: EventWriter, step: int, tag: str, image: Image.Image) -> None:
    writer.write_image(step, tag, encode_png(image), image.size)


def _write_worst_mistakes(writer: EventWriter, split: str, predictions: Predictions, dataset: Dataset) -> None:
    modality = create_modality(dataset.info)
    previews = {
        index: modality.build_preview(dataset.load_split(split).inputs, index, 400)
        for index in example_ranking.rank_mistakes(predictions)[:_MAX_TILES].tolist()
    }
    if any(preview.image is not None or preview.text for preview in previews.values()):
        image = summary_images.draw_mistakes(predictions, previews)
        _write_image(writer, predictions.step, f"worst_mistakes/{split}", image)


def _write_pr_curves(writer: EventWriter, split: str, predictions: Predictions, class_indices: Iterable[int]) -> None:
    """Write the one-vs-rest PR curve of each class or tag in `class_indices`, in TensorBoard's (6, n) format."""
    for index in class_indices:
        is_positive = predictions.target.flag_class(predictions.labels, index)
        curve = compute_threshold_curve(is_positive, predictions.scores[:, index], np.linspace(0, 1, 101))
        negatives = curve.negatives - curve.false_positives, curve.positives - curve.true_positives
        rows = np.stack([curve.true_positives, curve.false_positives, *negatives, curve.precision, curve.recall])
        name = escape_control_characters(predictions.classes[index])
        writer.write_pr_curve(predictions.step, f"precision_recall_{split}/{name}", rows)


def _write_confusion(writer: EventWriter, split: str, predictions: Predictions) -> None:
    """Write the confusion matrix, and the PR curves of the classes with the most mistakes."""
    error_counts = np.bincount(predictions.labels, predictions.is_wrong, len(predictions.classes))
    _write_pr_curves(writer, split, predictions, np.argsort(-error_counts, kind="stable")[:MAX_CLASSES].tolist())
    image = summary_images.draw_confusion_matrix(predictions)
    _write_image(writer, predictions.step, f"confusion_matrix/{split}", image)


def _write_tag_curves(writer: EventWriter, split: str, predictions: Predictions) -> None:
    _write_pr_curves(writer, split, predictions, range(len(predictions.classes)))


def _write_scatter_plot(writer: EventWriter, split: str, predictions: Predictions) -> None:
    image = summary_images.draw_scatter_plot(build_prediction_plot(predictions))
    _write_image(writer, predictions.step, f"predicted_against_true/{split}", image)


def _write_residuals(writer: EventWriter, split: str, predictions: Predictions) -> None:
    writer.write_histograms(predictions.step, {f"residuals/{split}": predictions.labels - predictions.predicted})


_PANEL_WRITERS: dict[Panel, Callable[[EventWriter, str, Predictions], None]] = {
    "confusion": _write_confusion,
    "label_table": _write_tag_curves,
    "scatter": _write_scatter_plot,
    "residuals": _write_residuals,
}
