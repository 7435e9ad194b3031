"""Confusion matrices, per-class scores and calibration curves of stored predictions."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from traindeck.targets.multiclass_metrics import assign_calibration_bins
from traindeck.targets.predictions import Predictions

_Z95 = 1.959963984540054


@dataclass(frozen=True)
class ClassScore:
    name: str
    precision: float
    recall: float
    f1: float
    support: int


@dataclass(frozen=True)
class ConfusedPair:
    label: int
    predicted: int
    count: int


@dataclass(frozen=True)
class CalibrationCurve:
    """The mean confidence, accuracy and example count of each non-empty confidence bin, and the overall error."""

    confidence: list[float]
    accuracy: list[float]
    count: list[int]
    error: float


def compute_accuracy_interval(predictions: Predictions) -> tuple[float, float]:
    return compute_wilson_interval(int((~predictions.is_wrong).sum()), len(predictions.labels))


def compute_wilson_interval(correct_count: float, total_count: int) -> tuple[float, float]:
    """Return Wilson's 95% interval for a proportion, which is valid also at 0% and 100%."""
    center = correct_count + _Z95**2 / 2
    margin = _Z95 * math.sqrt(correct_count * (total_count - correct_count) / total_count + _Z95**2 / 4)
    return max(0.0, (center - margin) / (total_count + _Z95**2)), min(1.0, (center + margin) / (total_count + _Z95**2))


def count_confusions(labels: NDArray[np.int64], predicted: NDArray[np.int64], class_count: int) -> NDArray[np.int64]:
    return np.bincount(labels * class_count + predicted, minlength=class_count**2).reshape(class_count, class_count)


def compute_confusion_matrix(predictions: Predictions) -> NDArray[np.int64]:
    """Return the matrix of counts, with a row for each label and a column for each predicted class."""
    return count_confusions(predictions.labels, predictions.predicted, len(predictions.classes))


def compute_class_scores(predictions: Predictions) -> list[ClassScore]:
    """Return each class's or tag's precision, recall, F1 and support. A score with a zero denominator is 0."""
    counts = predictions.target.count_class_outcomes(predictions)
    rows = zip(predictions.classes, *(column.tolist() for column in counts), strict=True)
    return [
        ClassScore(
            name,
            true_positives / max(predicted_count, 1),
            true_positives / max(support, 1),
            2 * true_positives / max(predicted_count + support, 1),
            support,
        )
        for name, true_positives, predicted_count, support in rows
    ]


def find_confused_pairs(matrix: NDArray[np.int64], max_pairs: int) -> list[ConfusedPair]:
    """Return the off-diagonal cells of `matrix` with the largest absolute values."""
    errors = np.abs(matrix)
    np.fill_diagonal(errors, 0)
    cells = np.flatnonzero(errors)
    largest = cells[np.argsort(-errors.flat[cells], kind="stable")[:max_pairs]].tolist()
    return [ConfusedPair(cell // len(matrix), cell % len(matrix), int(matrix.flat[cell])) for cell in largest]


def compute_calibration_curve(predictions: Predictions) -> CalibrationCurve:
    confidences = predictions.scores.max(axis=1)
    bins = assign_calibration_bins(confidences)
    count = np.bincount(bins)
    is_nonempty = count > 0
    confidence = np.bincount(bins, confidences)[is_nonempty] / count[is_nonempty]
    accuracy = np.bincount(bins, ~predictions.is_wrong)[is_nonempty] / count[is_nonempty]
    error = predictions.compute_metric("calibration_error") or 0.0
    return CalibrationCurve(confidence.tolist(), accuracy.tolist(), count[is_nonempty].tolist(), error)
