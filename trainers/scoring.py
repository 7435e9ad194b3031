"""Turns a learner's raw outputs into predictions."""

import numpy as np
from traindeck.core.arrays import Array
from traindeck.targets.calibrator import Calibrator
from traindeck.targets.predictions import Predictions
from traindeck.targets.target import Target


class DivergenceError(Exception):
    """The loss, a gradient or an output is not finite."""


def check_finite(outputs: Array) -> Array:
    """Return `outputs`, or raise `DivergenceError` if any is infinite or NaN."""
    if not np.isfinite(outputs).all():
        raise DivergenceError
    return outputs


def build_predictions(
    target: Target, outputs: Array, labels: Array, calibrator: Calibrator, fingerprint: str = "", step: int = 0
) -> Predictions:
    """Return the calibrated scores of `outputs`, with the calibrator's thresholds if it has any."""
    thresholds = np.array(calibrator.thresholds) if calibrator.thresholds else None
    return Predictions(labels, target.compute_scores(outputs, calibrator), target, fingerprint, step, thresholds)
