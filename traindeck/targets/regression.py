"""The target that is a number, predicted with a 90% interval."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from traindeck.core.arrays import Array
from traindeck.core.errors import UserError
from traindeck.core.formatting import format_number
from traindeck.targets.calibrator import Calibrator
from traindeck.targets.target import Target

if TYPE_CHECKING:
    from traindeck.targets.predictions import Predictions

COVERAGE = 0.9
_MAX_BINS = 10
_MIN_EXAMPLES_PER_STRATUM = 20
_MIN_EXAMPLES_PER_KNOT = 100
_MIN_RELATIVE_SPREAD = 0.05


@dataclass(frozen=True)
class Regression(Target):
    """Its outputs may have a second column: the learner's estimate of each absolute error, standardized too."""

    type, objective, panels = "regression", "squared_error", ("scatter", "residuals")
    error_noun = "large error"

    def describe(self) -> str:
        return "a number"

    def parse_label(self, value: object) -> float:
        try:
            number = float(str(value))
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise UserError(f"The label must be a finite number, such as 12.5, got '{value}'.")
        return number

    def to_json_label(self, label: Any) -> float:
        return float(label)

    def format_label(self, label: Any) -> str:
        return repr(float(label) + 0.0).removesuffix(".0")

    def format_short_label(self, label: Any) -> str:
        return format_number(float(label))

    def get_strata(self, labels: Array) -> Array:
        return _assign_quantile_bins(labels, _MIN_EXAMPLES_PER_STRATUM)

    def count_labels(self, labels: Array) -> dict[str, int]:
        """The ranges depend only on `mean` and `scale`, so that they are the same in every split."""
        unit = 10.0 ** math.floor(math.log10(self.scale / 2))
        step = unit * max(multiple for multiple in (1, 2, 5) if multiple * unit <= self.scale / 2)
        edges = (round(self.mean / step) + np.arange(-6, 7)) * step
        edge_texts = [f"{edge:,.10g}" for edge in edges]
        names = [f"under {edge_texts[0]}", *map(" to ".join, pairwise(edge_texts)), f"{edge_texts[-1]} or more"]
        counts = np.bincount(np.searchsorted(edges, labels, "right"), minlength=len(names))
        return dict(zip(names, counts.tolist(), strict=True))

    def resolve_class(self, name: object) -> int:
        raise UserError(f"This run predicts a number, so it has no class '{name}'.")

    def flag_class(self, labels: Array, class_index: int) -> Array:
        return np.zeros(len(labels), bool)

    @property
    def output_count(self) -> int:
        return 1

    def encode_dense(self, labels: Array) -> Array:
        return np.asarray(self._standardize(labels)[:, None], np.float32)

    def bind_labels(self, labels: Array) -> Self:
        return replace(self, mean=float(labels.mean()), scale=float(labels.std()) or 1.0)

    def compute_sample_weights(self, labels: Array, train_labels: Array) -> Array:
        return np.ones(len(labels), np.float32)

    def fit_calibrator(self, outputs: Array, labels: Array, weights: Array | None, *, calibrate: bool) -> Calibrator:
        """Fit a split-conformal interval on residuals that are divided by their typical size."""
        residuals, calibrator = self._standardize(labels) - outputs[:, 0], Calibrator()
        if outputs.shape[1] == 1:
            bins = np.unique(_assign_quantile_bins(outputs[:, 0], _MIN_EXAMPLES_PER_KNOT), return_inverse=True)[1]
            knots, spreads = (
                np.bincount(bins, values) / np.bincount(bins) for values in (outputs[:, 0], abs(residuals))
            )
            spreads = spreads.clip(max(_MIN_RELATIVE_SPREAD * abs(residuals).mean(), 1e-9))
            calibrator = Calibrator(knots=knots.tolist(), spreads=spreads.tolist())
        ratios = np.sort(residuals / _get_spreads(outputs, calibrator))
        tail_count = round((1 - COVERAGE) / 2 * (len(ratios) + 1))
        if tail_count < 3:  # too few to estimate each tail, so the interval is symmetric
            bound = np.sort(abs(ratios))[min(math.ceil(COVERAGE * (len(ratios) + 1)), len(ratios)) - 1]
            return calibrator.model_copy(update={"quantiles": (-float(bound), float(bound))})
        quantiles = min(float(ratios[tail_count - 1]), 0.0), max(float(ratios[-tail_count]), 0.0)
        return calibrator.model_copy(update={"quantiles": quantiles})

    def compute_scores(self, outputs: Array, calibrator: Calibrator) -> Array:
        offsets = _get_spreads(outputs, calibrator)[:, None] * np.array([0, *calibrator.quantiles])
        return np.asarray((outputs[:, :1].astype(float) + offsets) * self.scale + self.mean)

    def compute_metric(self, name: str, predictions: Predictions, weights: Array) -> Array:
        labels, totals = predictions.labels, weights.sum(axis=1)
        errors = predictions.predicted - labels
        if name == "r2":
            centered = labels - labels.mean()
            variances = weights @ centered**2 - (weights @ centered) ** 2 / totals
            return np.where(variances > 0, 1 - weights @ errors**2 / variances, np.nan)
        terms = {"rmse": errors**2, "mae": abs(errors), "interval_coverage": ~predictions.is_wrong}[name]
        return np.asarray((weights @ terms / totals) ** (0.5 if name == "rmse" else 1))

    def describe_baseline(self, labels: Array) -> tuple[str, str, float]:
        return "always predicting the mean", "rmse", float(np.sqrt(np.mean((labels - self.mean) ** 2)))

    def decode_scores(self, scores: Array, thresholds: Array | None = None) -> Array:
        return scores[:, 0]

    def compute_losses(self, predictions: Predictions) -> Array:
        return np.asarray(abs(predictions.predicted - predictions.labels))

    def flag_errors(self, predictions: Predictions) -> Array:
        return np.asarray(
            (predictions.labels < predictions.scores[:, 1]) | (predictions.labels > predictions.scores[:, 2])
        )

    def flag_slice_errors(self, predictions: Predictions) -> Array:
        """Also flag the largest tenth of the errors among similar predictions.

        A learner that widens its intervals on a noisy group covers that group well, but is still worse on it.
        """
        errors, is_error = self.compute_losses(predictions), predictions.is_wrong.copy()
        bins = _assign_quantile_bins(predictions.predicted, _MIN_EXAMPLES_PER_KNOT)
        for in_bin in (bins == index for index in np.unique(bins)):
            is_error[in_bin] |= errors[in_bin] > np.quantile(errors[in_bin], COVERAGE)
        return is_error

    def describe_errors(self, predictions: Predictions, indices: Array) -> str:
        labels = predictions.labels[indices]
        errors = predictions.predicted[indices] - labels
        bias, mean_error = float(errors.mean()), float(abs(errors).mean())
        if abs(bias) <= max(mean_error / 2, 2 * errors.std() / len(errors) ** 0.5):
            return f"off by {format_number(mean_error)} on average"
        size = f"{abs(bias) / labels.mean():.0%}" if (predictions.labels >= 0).all() and labels.any() else None
        return f"predicted {size or format_number(abs(bias))} too {'high' if bias > 0 else 'low'}"

    def compute_uncertainty(self, scores: Array, thresholds: Array | None = None) -> Array:
        return np.asarray(scores[:, 2] - scores[:, 1])

    def compute_error_severity(self, predictions: Predictions) -> Array:
        return self.compute_losses(predictions)

    def compute_label_quality(self, predictions: Predictions) -> Array:
        """The error is relative to the example's interval width, averaged with the median width.

        Wrong labels in training widen the intervals around them, which alone would hide them.
        """
        widths = self.compute_uncertainty(predictions.scores)
        widths = ((widths + np.median(widths)) / 2).clip(1e-9 * self.scale)
        return np.asarray(1 / (1 + self.compute_losses(predictions) / widths))

    @property
    def threshold_problem(self) -> str:
        return "A threshold is for a class or a tag, and this run predicts a number."

    def build_output_columns(self, scores: Array, predicted: Array) -> dict[str, list[Any]]:
        return {"predicted": predicted.tolist(), "lower": scores[:, 1].tolist(), "upper": scores[:, 2].tolist()}

    def _standardize(self, labels: Array) -> Array:
        return np.asarray((labels - self.mean) / self.scale)


def _get_spreads(outputs: Array, calibrator: Calibrator) -> Array:
    """Return each example's typical absolute error: the learner's own estimate, or else that of its predicted value."""
    if outputs.shape[1] > 1:
        return np.asarray(outputs[:, 1].astype(float).clip(1e-9))
    if not calibrator.knots:
        return np.ones(len(outputs))
    return np.asarray(np.interp(outputs[:, 0], calibrator.knots, calibrator.spreads))


def _assign_quantile_bins(values: Array, min_bin_size: int) -> Array:
    """Return each value's index among up to ten bins of about equal size. Equal values share a bin."""
    bin_count = int(np.clip(len(values) // min_bin_size, 1, _MAX_BINS))
    return np.searchsorted(np.quantile(values, np.arange(1, bin_count) / bin_count), values, "right")
