"""Logistic and ridge regression that equal scikit-learn's.

Importing `sklearn.linear_model` would add 0.45 s to every run on a table, about as much as a small one takes to train.
"""

from typing import Any

import numpy as np
from scipy import optimize
from traindeck.core.arrays import Array
from traindeck.targets.target import Target

from ..objectives import OBJECTIVES


def fit_linear_model(
    features: Any, target: Target, labels: Array, sample_weights: Array | None, penalty: float
) -> Array:
    """Return the (features + 1, outputs) coefficients with the lowest loss for `target`, with the biases last.

    The sum of the examples' losses is penalized by `penalty` / 2 times the sum of the squared coefficients.
    """
    objective, dense_labels = OBJECTIVES[target.objective], target.encode_dense(labels)
    features, shape = features.astype(np.float64), (features.shape[1] + 1, target.output_count)
    weights = (np.ones(len(labels)) if sample_weights is None else sample_weights) / len(labels)
    scaled_penalty = penalty / len(labels)

    def compute_loss_and_gradient(parameters: Array) -> tuple[float, Array]:
        kernel, biases = parameters.reshape(shape)[:-1], parameters.reshape(shape)[-1]
        outputs = features @ kernel + biases
        errors = objective.compute_gradients(outputs, dense_labels) * weights[:, None]
        gradient = np.vstack([features.T @ errors + scaled_penalty * kernel, errors.sum(axis=0)])
        loss = objective.compute_losses(outputs, dense_labels) @ weights + scaled_penalty * (kernel**2).sum() / 2
        return float(loss), gradient.ravel()

    options = {"maxiter": 100, "gtol": 2e-4}
    result = optimize.minimize(
        compute_loss_and_gradient, np.zeros(np.prod(shape)), jac=True, method="L-BFGS-B", options=options
    )
    return np.asarray(result.x.reshape(shape))
