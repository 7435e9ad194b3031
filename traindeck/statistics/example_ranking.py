"""Orders examples for review: mistakes, near misses and suspected label errors."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from traindeck.core.arrays import Array
from traindeck.targets.predictions import Predictions

Indices = NDArray[np.int64]
MistakeOrder = Literal["confidence", "loss"]


def _sort_selected(is_selected: NDArray[np.bool_], key: Array) -> Indices:
    indices = np.flatnonzero(is_selected)
    return indices[np.argsort(key[indices], kind="stable")]


def rank_mistakes(
    predictions: Predictions,
    *,
    label: int | None = None,
    predicted: int | None = None,
    order: MistakeOrder = "confidence",
) -> Indices:
    """Return the indices of wrong predictions, the worst first by `order`.

    `label` selects the examples in which that class or tag was missed, and `predicted` those in which it was predicted
    wrongly.
    """
    target, is_selected = predictions.target, predictions.is_wrong.copy()
    for class_index, including, excluding in (
        (label, predictions.labels, predictions.predicted),
        (predicted, predictions.predicted, predictions.labels),
    ):
        if class_index is not None:
            is_selected &= target.flag_class(including, class_index) & ~target.flag_class(excluding, class_index)
    severities = target.compute_error_severity(predictions) if order == "confidence" else predictions.losses
    return _sort_selected(is_selected, -severities)


def rank_near_misses(predictions: Predictions, *, label: int | None = None) -> Indices:
    """Return the indices of correct predictions, the least certain first. `label` selects one class or tag."""
    target, is_selected = predictions.target, ~predictions.is_wrong
    if label is not None:
        is_selected &= target.flag_class(predictions.labels, label)
    return _sort_selected(is_selected, -target.compute_uncertainty(predictions.scores, predictions.thresholds))


def rank_suspects(predictions: Predictions) -> Indices:
    """Return every example's index, the most likely mislabeled first."""
    return np.argsort(predictions.target.compute_label_quality(predictions), kind="stable")


def average_predictions(predictions_by_run: Sequence[Predictions]) -> Predictions:
    """Return the mean of several runs' scores and thresholds for the same examples."""
    first, *others = predictions_by_run
    scores = sum((predictions.scores for predictions in others), first.scores) / len(predictions_by_run)
    thresholds = [predictions.thresholds for predictions in predictions_by_run if predictions.thresholds is not None]
    return replace(first, scores=scores, thresholds=np.mean(thresholds, axis=0) if thresholds else None)
