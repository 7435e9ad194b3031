"""The NumPy form of each training objective: its loss, its scalars, and how its raw outputs are read."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from traindeck.core.arrays import Array
from traindeck.targets.calibrator import Calibrator
from traindeck.targets.model_outputs import OutputKind
from traindeck.targets.target import Objective, Target


@dataclass(frozen=True)
class ObjectiveFunctions:
    compute_losses: Callable[[Array, Array], Array]
    """Maps (n, k) outputs and dense labels to each example's loss."""
    compute_gradients: Callable[[Array, Array], Array]
    """Maps the same to the (n, k) gradient of that loss."""
    select_outputs: Callable[[Array], Array]
    """Maps one example's scores to the (k,) weights of the outputs that an explanation attributes."""
    validation_metrics: tuple[str, ...]
    """The metrics that each validation logs, besides the loss and the primary metric."""
    saved_output_kind: OutputKind
    """What the last layer of a saved network gives. A number counts as `logits`, since it has no activation."""
    derive_scalars: Callable[[Array, Target], dict[str, Array]] = lambda losses, target: {}
    """Maps the training losses of some steps to other scalars of those steps, by tag."""


def _compute_log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max(axis=1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))


OBJECTIVES: dict[Objective, ObjectiveFunctions] = {
    "softmax": ObjectiveFunctions(
        compute_losses=lambda outputs, dense: -(dense * _compute_log_softmax(outputs)).sum(axis=1),
        compute_gradients=lambda outputs, dense: np.exp(_compute_log_softmax(outputs)) - dense,
        select_outputs=lambda scores: (np.arange(len(scores)) == scores.argmax()) - 1 / len(scores),
        validation_metrics=("accuracy",),
        saved_output_kind="softmax",
    ),
    "sigmoid": ObjectiveFunctions(
        compute_losses=lambda outputs, dense: (np.logaddexp(0, outputs) - dense * outputs).mean(axis=1),
        compute_gradients=lambda outputs, dense: (np.exp(-np.logaddexp(0, -outputs)) - dense) / dense.shape[1],
        select_outputs=lambda scores: np.arange(len(scores)) == scores.argmax(),
        validation_metrics=("f1", "micro_f1"),
        saved_output_kind="sigmoid",
    ),
    "squared_error": ObjectiveFunctions(
        compute_losses=lambda outputs, dense: (outputs[:, 0] - dense[:, 0]) ** 2,
        compute_gradients=lambda outputs, dense: 2 * (outputs - dense),
        select_outputs=lambda scores: np.ones(1),
        validation_metrics=("rmse", "mae", "r2"),
        saved_output_kind="logits",
        derive_scalars=lambda losses, target: {"rmse": np.sqrt(losses) * target.scale},
    ),
}


def compute_mean_loss(target: Target, outputs: Array, labels: Array, weights: Array | None = None) -> float:
    """Return the weighted mean of the target's training loss on raw `outputs`."""
    losses = OBJECTIVES[target.objective].compute_losses(outputs, target.encode_dense(labels))
    return float(np.average(losses, weights=weights))


def get_logit_transform(calibrator: Calibrator) -> tuple[Array, Array]:
    """Return the slopes and intercepts that calibrate raw outputs. They leave a standardized number unchanged."""
    return np.asarray(calibrator.slopes or 1.0) / calibrator.temperature, np.asarray(calibrator.intercepts or 0.0)


def get_output_transform(target: Target, calibrator: Calibrator) -> tuple[Array, Array]:
    """Return the slopes and intercepts from raw outputs to calibrated logits, or to a number in the label's unit."""
    slopes, intercepts = get_logit_transform(calibrator)
    return slopes * target.scale, intercepts * target.scale + target.mean
