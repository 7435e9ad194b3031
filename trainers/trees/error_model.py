"""Estimates a regression's absolute error from each row and its prediction, so that intervals vary in width."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import lightgbm
import numpy as np
from traindeck.core.arrays import Array

from .boosters import LOG_LINK_PARAMETERS
from .ensemble import append_columns

MIN_ROW_COUNT = 300
_MAX_ROUNDS, _PATIENCE = 200, 10
_MIN_RELATIVE_ERROR = 0.05
"""Smaller errors are raised to this fraction of the mean error, so that no interval collapses to a point."""


@dataclass(frozen=True)
class ErrorModel:
    boosters: list[Any]
    out_of_fold_estimates: Array


def fit_error_model(
    features: Any,
    outputs: Array,
    absolute_errors: Array,
    folds: Sequence[tuple[Array, Array]],
    parameters: dict[str, Any],
    categorical_features: list[int],
    executor: Executor,
) -> ErrorModel:
    """Fit the `absolute_errors` of out-of-fold `outputs`, on each of `folds`: (training, held-out) rows."""
    features = append_columns(features, outputs)
    labels = absolute_errors.clip(max(_MIN_RELATIVE_ERROR * absolute_errors.mean(), 1e-6))
    parameters = parameters | LOG_LINK_PARAMETERS | {"learning_rate": 0.15, "num_leaves": 8, "min_data_in_leaf": 40}
    parameters |= {"early_stopping_round": _PATIENCE, "min_data_per_group": 100}

    def fit_fold(fold: tuple[Array, Array]) -> Any:
        training_rows, held_out_rows = fold
        options = {"categorical_feature": categorical_features, "params": parameters}
        training = lightgbm.Dataset(features[training_rows], labels[training_rows], **options)
        held_out = lightgbm.Dataset(features[held_out_rows], labels[held_out_rows], training, **options)
        return lightgbm.train(parameters, training, _MAX_ROUNDS, [held_out])

    boosters, estimates = list(executor.map(fit_fold, folds)), np.empty(len(labels))
    for booster, (_, held_out_rows) in zip(boosters, folds, strict=True):
        estimates[held_out_rows] = booster.predict(features[held_out_rows])
    return ErrorModel(boosters, estimates)
