"""The metrics of single-label classification, as scikit-learn defines them.

Each takes `labels` (n,), `probabilities` (n, classes) and `weights` (resamples, n), and returns a value for each row of
`weights`, which is NaN where it is undefined.
"""

from collections.abc import Callable

import numpy as np

from traindeck.core.arrays import Array
from traindeck.targets.ranking_metrics import compute_auc, compute_average_precision, sum_by_key
from traindeck.targets.target import average_defined

_CALIBRATION_BIN_EDGES = np.linspace(0, 1, 11)[1:-1]


def compute_losses(labels: Array, probabilities: Array) -> Array:
    """Return each example's cross-entropy, clipped as scikit-learn's `log_loss` clips it."""
    epsilon = float(np.finfo(np.float32).eps)
    return np.asarray(-np.log(probabilities[np.arange(len(labels)), labels].astype(float).clip(epsilon, 1 - epsilon)))


def assign_calibration_bins(confidences: Array) -> Array:
    """Return the tenth of the range 0 to 1 that each confidence is in."""
    return np.searchsorted(_CALIBRATION_BIN_EDGES, confidences)


def _compute_accuracy(labels: Array, probabilities: Array, weights: Array) -> Array:
    return np.asarray(weights @ (probabilities.argmax(axis=1) == labels) / weights.sum(axis=1))


def _compute_loss(labels: Array, probabilities: Array, weights: Array) -> Array:
    return np.asarray(weights @ compute_losses(labels, probabilities) / weights.sum(axis=1))


def _compute_balanced_accuracy(labels: Array, probabilities: Array, weights: Array) -> Array:
    true_positives, actual, _ = _count_by_class(labels, probabilities, weights)
    return average_defined(true_positives / actual)


def _compute_f1(labels: Array, probabilities: Array, weights: Array) -> Array:
    true_positives, actual, predicted = _count_by_class(labels, probabilities, weights)
    return average_defined(2 * true_positives / (actual + predicted))


def _compute_auc(labels: Array, probabilities: Array, weights: Array) -> Array:
    areas = [compute_auc(labels == index, probabilities[:, index], weights) for index in np.unique(labels)]
    return average_defined(np.stack(areas, axis=1))


def _compute_average_precision(labels: Array, probabilities: Array, weights: Array) -> Array:
    """Of the rarer of two classes, or else the mean over the classes that occur."""
    classes = np.unique(labels)
    if probabilities.shape[1] == 2:
        classes = np.array([int(2 * labels.sum() <= len(labels))])
    values = [compute_average_precision(labels == index, probabilities[:, index], weights) for index in classes]
    return average_defined(np.stack(values, axis=1))


def _compute_calibration_error(labels: Array, probabilities: Array, weights: Array) -> Array:
    confidences = probabilities.max(axis=1)
    gaps = confidences.astype(float) - (probabilities.argmax(axis=1) == labels)
    gap_sums = sum_by_key(assign_calibration_bins(confidences), weights * gaps, len(_CALIBRATION_BIN_EDGES) + 1)
    return np.asarray(np.abs(gap_sums).sum(axis=1) / weights.sum(axis=1))


def _count_by_class(labels: Array, probabilities: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Return the weight of each class's true positives, of its examples, and of its predictions."""
    predicted, class_count = probabilities.argmax(axis=1), probabilities.shape[1]
    return (
        sum_by_key(labels, weights * (predicted == labels), class_count),
        sum_by_key(labels, weights, class_count),
        sum_by_key(predicted, weights, class_count),
    )


METRIC_FUNCTIONS: dict[str, Callable[[Array, Array, Array], Array]] = {
    "accuracy": _compute_accuracy,
    "average_precision": _compute_average_precision,
    "balanced_accuracy": _compute_balanced_accuracy,
    "f1": _compute_f1,
    "auc": _compute_auc,
    "loss": _compute_loss,
    "calibration_error": _compute_calibration_error,
}
