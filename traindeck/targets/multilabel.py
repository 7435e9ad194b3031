"""The target that is any set of tags, with a probability and a threshold for each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from traindeck.core.arrays import Array
from traindeck.targets.calibrator import Calibrator
from traindeck.targets.ranking_metrics import compute_auc, compute_average_precision
from traindeck.targets.target import Target, average_defined
from traindeck.targets.threshold import Threshold
from traindeck.targets.threshold_curve import compute_threshold_curve

if TYPE_CHECKING:
    from traindeck.targets.predictions import Predictions

NO_TAGS = "(none)"
"""The text of a label with no tags."""
DEFAULT_THRESHOLD = 0.5
_MAX_CALIBRATION_ROWS = 50_000
_PRIOR_WEIGHT = 1.0
"""How strongly Platt scaling is pulled toward the identity, which matters for a tag with few examples."""
_F1_TOLERANCE = 0.02
_MIN_PRECISION = 0.1
"""Without this, the best F1 of a tag that was not learned comes from predicting it for most examples."""


@dataclass(frozen=True)
class Multilabel(Target):
    type, objective, panels = "multilabel", "sigmoid", ("label_table", "decisions")
    has_threshold_per_class = True

    def describe(self) -> str:
        return f"any of {len(self.classes):,} tags"

    def parse_label(self, value: object) -> Array:
        if isinstance(value, list | tuple | set):
            names = list(value)
        else:
            names = [value] if value in self.classes else str(value).split(";")
        label = np.zeros(len(self.classes), bool)
        for name in (str(name).strip() for name in names):
            if name in self.classes or name not in ("", NO_TAGS):
                label[self.resolve_class(name)] = True
        return label

    def to_json_label(self, label: Any) -> list[str]:
        return [self.classes[index] for index in np.flatnonzero(label).tolist()]

    def format_label(self, label: Any) -> str:
        return ";".join(self.to_json_label(label)) or NO_TAGS

    def get_strata(self, labels: Array) -> Array:
        """An example's stratum is its rarest tag, so that every tag reaches every split. No tags is the last."""
        order = np.argsort(labels.sum(axis=0), kind="stable")
        return np.where(labels.any(axis=1), order[labels[:, order].argmax(axis=1)], len(self.classes))

    def count_labels(self, labels: Array) -> dict[str, int]:
        return dict(zip(self.classes, labels.sum(axis=0).tolist(), strict=True))

    def flag_class(self, labels: Array, class_index: int) -> Array:
        return labels[:, class_index]

    def reorder_labels(self, labels: Array, order: Array) -> Array:
        return labels[:, order]

    def encode_dense(self, labels: Array) -> Array:
        return labels.astype(np.float32)

    def compute_sample_weights(self, labels: Array, train_labels: Array) -> Array:
        """An example weighs the inverse frequency of its rarest tag."""
        counts = np.append(train_labels.sum(axis=0), (~train_labels.any(axis=1)).sum()).clip(1)

        def weigh(rows: Array) -> Array:
            return np.asarray(
                1 / np.where(rows.any(axis=1), np.where(rows, counts[:-1], np.inf).min(axis=1), counts[-1])
            )

        return np.asarray(weigh(labels) / weigh(train_labels).mean(), np.float32)

    def fit_calibrator(self, outputs: Array, labels: Array, weights: Array | None, *, calibrate: bool) -> Calibrator:
        """Fit Platt scaling for each tag if `calibrate`, and then the threshold with the best F1."""
        stride = len(labels) // _MAX_CALIBRATION_ROWS + 1
        outputs, labels, calibrator = outputs[::stride], labels[::stride], Calibrator()
        if calibrate:
            slopes, intercepts = zip(*map(_fit_platt_scaling, outputs.T, labels.T, strict=True), strict=True)
            calibrator = Calibrator(slopes=slopes, intercepts=intercepts)
        scores = self.compute_scores(outputs, calibrator)
        return calibrator.model_copy(
            update={"thresholds": tuple(map(_choose_threshold, scores.T, labels.T, strict=True))}
        )

    def compute_scores(self, outputs: Array, calibrator: Calibrator) -> Array:
        logits = outputs * calibrator.slopes + calibrator.intercepts if calibrator.slopes else outputs
        return np.asarray(np.exp(-np.logaddexp(0, -logits)), np.float32)

    def compute_metric(self, name: str, predictions: Predictions, weights: Array) -> Array:
        labels = predictions.labels
        if name == "loss":
            return np.asarray(weights @ self.compute_losses(predictions) / weights.sum(axis=1))
        if name in ("auc", "average_precision"):
            compute = compute_auc if name == "auc" else compute_average_precision
            values = [compute(labels[:, tag], predictions.scores[:, tag], weights) for tag in range(labels.shape[1])]
            return average_defined(np.stack(values, axis=1))
        true_positives = weights @ (labels & predictions.predicted)
        totals = weights @ labels + weights @ predictions.predicted
        if name == "micro_f1":
            return np.asarray(2 * true_positives.sum(axis=1) / totals.sum(axis=1))
        return np.asarray(np.nan_to_num(2 * true_positives / totals).mean(axis=1))

    def describe_baseline(self, labels: Array) -> tuple[str, str, float]:
        fractions = labels.mean(axis=0)
        return "always predicting every tag", "f1", float(np.mean(2 * fractions / (1 + fractions)))

    def decode_scores(self, scores: Array, thresholds: Array | None = None) -> Array:
        return np.asarray(scores.astype(float) >= (DEFAULT_THRESHOLD if thresholds is None else thresholds))

    def compute_losses(self, predictions: Predictions) -> Array:
        """The mean over the tags of the binary cross-entropy, clipped as scikit-learn's `log_loss` clips it."""
        epsilon, scores = float(np.finfo(np.float32).eps), predictions.scores.astype(float)
        return np.asarray(
            -np.log(np.where(predictions.labels, scores, 1 - scores).clip(epsilon, 1 - epsilon)).mean(axis=1)
        )

    def flag_errors(self, predictions: Predictions) -> Array:
        return np.asarray((predictions.predicted != predictions.labels).any(axis=1))

    def describe_errors(self, predictions: Predictions, indices: Array) -> str:
        labels, predicted = predictions.labels[indices], predictions.predicted[indices]
        counts = np.stack([(labels & ~predicted).sum(axis=0), (~labels & predicted).sum(axis=0)])
        is_false_alarm, tag = divmod(int(counts.argmax()), len(self.classes))
        if counts.max() < predictions.is_wrong[indices].sum() / 2 or not counts.any():
            return ""
        return f"mostly {'a false' if is_false_alarm else 'missing'} '{self.classes[tag]}'"

    def compute_uncertainty(self, scores: Array, thresholds: Array | None = None) -> Array:
        return np.asarray(1 - abs(scores - (DEFAULT_THRESHOLD if thresholds is None else thresholds)).min(axis=1))

    def compute_error_severity(self, predictions: Predictions) -> Array:
        """The highest probability that the model gave against the label on any tag that it got wrong."""
        against_label = np.where(predictions.labels, 1 - predictions.scores, predictions.scores)
        return np.asarray((against_label * (predictions.predicted != predictions.labels)).max(axis=1))

    def compute_label_quality(self, predictions: Predictions) -> Array:
        """From the odds of the label against the likeliest other set of tags.

        Each tag is judged as two classes by confident learning. The other set inverts every tag that the model
        disagrees with, or else the one that it is least sure of.
        """
        labels, scores = predictions.labels, predictions.scores
        present = scores * (labels.sum(axis=0) + 1) / ((scores * labels).sum(axis=0) + 0.5)
        absent = (1 - scores) * ((~labels).sum(axis=0) + 1) / (((1 - scores) * ~labels).sum(axis=0) + 0.5)
        log_odds = (np.log(present + 1e-12) - np.log(absent + 1e-12)) * np.where(labels, 1, -1)
        total = np.where((log_odds < 0).any(axis=1), log_odds.clip(max=0).sum(axis=1), log_odds.min(axis=1))
        return np.asarray(np.exp(-np.logaddexp(0, -total)))

    def count_class_outcomes(self, predictions: Predictions) -> tuple[Array, Array, Array]:
        labels, predicted = predictions.labels, predictions.predicted
        return (labels & predicted).sum(axis=0), predicted.sum(axis=0), labels.sum(axis=0)

    def get_label_probabilities(self, predictions: Predictions) -> Array:
        """Of the tag on which the model disagrees most."""
        return np.asarray(np.where(predictions.labels, predictions.scores, 1 - predictions.scores).min(axis=1))

    def predict_labels(self, scores: Array, calibrator: Calibrator, thresholds: Sequence[Threshold] = ()) -> Array:
        defaults = calibrator.thresholds or [DEFAULT_THRESHOLD] * len(self.classes)
        requested = {threshold.label: threshold.value for threshold in thresholds}
        return self.decode_scores(scores, np.array(list(map(requested.get, self.classes, defaults, strict=True))))

    def build_output_columns(self, scores: Array, predicted: Array) -> dict[str, list[Any]]:
        probabilities = [dict(zip(self.classes, row, strict=True)) for row in scores.tolist()]
        return {"predicted": list(map(self.to_json_label, predicted)), "probabilities": probabilities}


def _fit_platt_scaling(logits: Array, is_positive: Array) -> tuple[float, float]:
    """Return the positive slope and the intercept with the lowest cross-entropy, under a weak prior."""
    from scipy.optimize import minimize

    logits, identity = logits.astype(float), np.array([1.0, 0.0])

    def compute_loss_and_gradient(parameters: Array) -> tuple[float, Array]:
        scaled, offset = parameters[0] * logits + parameters[1], parameters - identity
        softplus = np.logaddexp(0, scaled)
        errors = np.exp(scaled - softplus) - is_positive
        loss = softplus.sum() - scaled @ is_positive + _PRIOR_WEIGHT * offset @ offset / 2
        return float(loss), np.array([errors @ logits, errors.sum()]) + _PRIOR_WEIGHT * offset

    slope, intercept = minimize(compute_loss_and_gradient, identity, jac=True, bounds=[(0.01, None), (None, None)]).x
    return float(slope), float(intercept)


def _choose_threshold(scores: Array, is_positive: Array) -> float:
    """Return the median of the thresholds whose F1 is within 2% of the best, which generalizes better than the best."""
    if not is_positive.any():
        return DEFAULT_THRESHOLD
    curve = compute_threshold_curve(is_positive, scores)
    f1 = 2 * curve.true_positives / (curve.true_positives + curve.false_positives + curve.positives)
    f1[curve.precision < _MIN_PRECISION] = 0
    if not f1.any():
        return DEFAULT_THRESHOLD
    candidates = np.flatnonzero(f1 >= (1 - _F1_TOLERANCE * (f1.max() < 1)) * f1.max())
    index = int(candidates[len(candidates) // 2])
    return float(curve.thresholds[index : index + 2].mean())
