"""The target that is exactly one of several classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from traindeck.core.arrays import Array
from traindeck.targets.calibration import fit_temperature
from traindeck.targets.calibrator import Calibrator
from traindeck.targets.multiclass_metrics import METRIC_FUNCTIONS, compute_losses
from traindeck.targets.target import Target
from traindeck.targets.threshold import Threshold

if TYPE_CHECKING:
    from traindeck.targets.predictions import Predictions

_MAX_MAJORITY_FOR_ACCURACY = 0.8
_MIN_IMBALANCE_RATIO = 1.5
_TYPICAL_QUANTILE = 0.7


@dataclass(frozen=True)
class Multiclass(Target):
    type, objective, panels = "multiclass", "softmax", ("confusion", "calibration", "decisions", "snapshots")

    def describe(self) -> str:
        return f"one of {len(self.classes):,} classes"

    def parse_label(self, value: object) -> int:
        return self.resolve_class(value)

    def to_json_label(self, label: Any) -> str:
        return self.classes[int(label)]

    def format_label(self, label: Any) -> str:
        return self.classes[int(label)]

    def get_strata(self, labels: Array) -> Array:
        return labels

    def count_labels(self, labels: Array) -> dict[str, int]:
        return dict(zip(self.classes, np.bincount(labels, minlength=len(self.classes)).tolist(), strict=True))

    def flag_class(self, labels: Array, class_index: int) -> Array:
        return np.asarray(labels == class_index)

    def reorder_labels(self, labels: Array, order: Array) -> Array:
        return np.asarray(np.argsort(order)[labels])

    def get_slice_scopes(self, labels: Array) -> Array:
        return labels

    def encode_dense(self, labels: Array) -> Array:
        return np.asarray(labels[:, None] == np.arange(len(self.classes)), np.float32)

    def compute_sample_weights(self, labels: Array, train_labels: Array) -> Array:
        counts = np.bincount(train_labels, minlength=len(self.classes))
        return np.asarray(counts.sum() / np.count_nonzero(counts) / counts.clip(1), np.float32)[labels]

    def fit_calibrator(self, outputs: Array, labels: Array, weights: Array | None, *, calibrate: bool) -> Calibrator:
        if not calibrate:
            return Calibrator()
        return Calibrator(temperature=fit_temperature(self.compute_scores(outputs, Calibrator()), labels, weights))

    def compute_scores(self, outputs: Array, calibrator: Calibrator) -> Array:
        powers = np.exp((outputs - outputs.max(axis=1, keepdims=True)) / calibrator.temperature)
        return np.asarray(powers / powers.sum(axis=1, keepdims=True), np.float32)

    def choose_default_metric(self, labels: Array) -> str:
        """Where one class has over 80% of the examples, accuracy rewards a model that finds nothing else."""
        is_imbalanced = np.bincount(labels).max() > _MAX_MAJORITY_FOR_ACCURACY * len(labels)
        return "average_precision" if is_imbalanced else "accuracy"

    def compute_metric(self, name: str, predictions: Predictions, weights: Array) -> Array:
        return METRIC_FUNCTIONS[name](predictions.labels, predictions.scores, weights)

    def describe_baseline(self, labels: Array) -> tuple[str, str, float] | None:
        counts = np.bincount(labels)
        if counts.max() < _MIN_IMBALANCE_RATIO * counts[counts > 0].min():
            return None
        return "always naming the commonest class", "accuracy", float(counts.max() / counts.sum())

    def decode_scores(self, scores: Array, thresholds: Array | None = None) -> Array:
        return np.asarray(scores.argmax(axis=1))

    def compute_losses(self, predictions: Predictions) -> Array:
        return compute_losses(predictions.labels, predictions.scores)

    def flag_errors(self, predictions: Predictions) -> Array:
        return np.asarray(predictions.predicted != predictions.labels)

    def compute_uncertainty(self, scores: Array, thresholds: Array | None = None) -> Array:
        """1 minus the margin between the two likeliest classes."""
        top_two = np.partition(scores, -2, axis=1)[:, -2:].astype(float)
        return np.asarray(1 - (top_two[:, 1] - top_two[:, 0]))

    def compute_error_severity(self, predictions: Predictions) -> Array:
        return np.asarray(predictions.scores.max(axis=1))

    def compute_label_quality(self, predictions: Predictions) -> Array:
        """As in confident learning, each probability is divided by a typical one of its class's own examples.

        So the members of a rare or hard class are not suspected just for belonging to it. The typical one is an upper
        quantile, since wrong labels lower the mean. It is shrunk toward 0.5, by one example, for classes with few.
        """
        labels, label_probabilities = predictions.labels, self.get_label_probabilities(predictions)
        counts = np.bincount(labels, minlength=len(self.classes))
        sorted_by_class = np.append(label_probabilities[np.lexsort((label_probabilities, labels))], 0)
        quantiles = sorted_by_class[np.cumsum(counts) - counts + (_TYPICAL_QUANTILE * counts).astype(int)]
        scales = (counts + 1) / (counts * quantiles + 0.5)
        return np.asarray(label_probabilities * scales[labels] / (predictions.scores @ scales.astype(np.float32)))

    def count_class_outcomes(self, predictions: Predictions) -> tuple[Array, Array, Array]:
        labels, count = predictions.labels, partial(np.bincount, minlength=len(self.classes))
        return count(labels[~predictions.is_wrong]), count(predictions.predicted), count(labels)

    def get_label_probabilities(self, predictions: Predictions) -> Array:
        return np.asarray(predictions.scores[np.arange(len(predictions)), predictions.labels])

    @property
    def threshold_problem(self) -> str | None:
        if len(self.classes) == 2:
            return None
        return f"A threshold parts two classes, and this run has {len(self.classes):,}."

    def predict_labels(self, scores: Array, calibrator: Calibrator, thresholds: Sequence[Threshold] = ()) -> Array:
        if self.threshold_problem or not thresholds or thresholds[-1].label not in self.classes:
            return self.decode_scores(scores)
        index = self.classes.index(thresholds[-1].label)
        return np.where(scores[:, index].astype(float) >= thresholds[-1].value, index, 1 - index)

    def build_output_columns(self, scores: Array, predicted: Array) -> dict[str, list[Any]]:
        return {
            "predicted": [self.classes[index] for index in predicted.tolist()],
            "confidence": scores[np.arange(len(scores)), predicted].tolist(),
            "probabilities": [dict(zip(self.classes, row, strict=True)) for row in scores.tolist()],
        }
