"""Chooses how closely the head fits its training labels.

The head's implicit steps approximate ridge regression with a penalty of 1 / (learning rate × epochs), so scaling the
learning rate down regularises it.
"""

import math
from collections.abc import Callable

import numpy as np
from traindeck.core.arrays import Array
from traindeck.recipes.plan import TrainingPlan
from traindeck.targets.target import Target

from ..objectives import compute_mean_loss, get_logit_transform
from .head import LINKS

RATE_SCALES = (1.0, 1 / 4, 1 / 16, 1 / 64, 1 / 256)
_MIN_HELD_OUT_COUNT = 2_000
"""Folds are held out only until they have this many examples, since each costs a training run of the head."""
_MIN_TRIAL_STEPS, _MAX_TRIAL_EPOCHS = 10, 6


def choose_rate_scale(
    predict_held_out: Callable[[float], Array], target: Target, labels: Array, weights: Array | None
) -> float:
    """Return the last of `RATE_SCALES` before the held-out loss stops falling.

    `predict_held_out` trains with a scale and returns raw outputs for the examples that have `labels`. They are
    calibrated before scoring, because a regularised head is underconfident even when it ranks better.
    """
    best_scale, best_loss = RATE_SCALES[0], math.inf
    for scale in RATE_SCALES:
        outputs = predict_held_out(scale)
        slopes, intercepts = get_logit_transform(target.fit_calibrator(outputs, labels, weights, calibrate=True))
        loss = compute_mean_loss(target, outputs * slopes + intercepts, labels, weights)
        if not loss < best_loss - LINKS[target.objective].loss_tolerance:
            break
        best_scale, best_loss = scale, loss
    return best_scale


def make_trial_plan(plan: TrainingPlan) -> TrainingPlan:
    """Return a plan of bounded length that fits as closely as `plan`: its learning rate × steps is the same."""
    step_count = min(plan.total_steps, max(_MIN_TRIAL_STEPS, _MAX_TRIAL_EPOCHS * plan.steps_per_epoch))
    learning_rate = plan.settings.learning_rate * plan.total_steps / step_count
    return TrainingPlan(
        plan.settings.with_changes({"steps": step_count, "learning_rate": learning_rate}), plan.example_count
    )


def select_scoring_folds(folds: Array) -> Array:
    """Return the fewest leading fold indices that hold `_MIN_HELD_OUT_COUNT` examples, or all of them."""
    fold_indices, counts = np.unique(folds, return_counts=True)
    return fold_indices[: np.searchsorted(np.cumsum(counts), _MIN_HELD_OUT_COUNT) + 1]
