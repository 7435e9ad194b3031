"""Temperature scaling: one divisor of the logits that calibrates the confidence and changes no predicted class."""

import numpy as np
from numpy.typing import NDArray

MIN_TEMPERATURE, MAX_TEMPERATURE = 0.1, 10.0
_MAX_PROBABILITIES = 2_000_000
"""Larger inputs are subsampled, since fitting one parameter needs no more."""


def fit_temperature(
    probabilities: NDArray[np.float32], labels: NDArray[np.int64], sample_weights: NDArray[np.float32] | None = None
) -> float:
    """Return the temperature with the lowest cross-entropy on these held-out predictions.

    As in Platt scaling, the labels are smoothed a little, or a few correct predictions would drive it to zero.
    """
    stride = probabilities.size // _MAX_PROBABILITIES + 1
    logits, labels = np.log(probabilities[::stride].astype(np.float64).clip(1e-38)), labels[::stride]
    logits -= logits.max(axis=1, keepdims=True)
    smoothing = 1 / (len(labels) + 2)
    target_logits = (1 - smoothing) * logits[np.arange(len(labels)), labels] + smoothing * logits.mean(axis=1)
    weights = None if sample_weights is None else sample_weights[::stride]
    low, high = MIN_TEMPERATURE, MAX_TEMPERATURE
    for _ in range(14):  # the loss is convex in 1 / temperature, so its derivative has one zero
        midpoint = (low * high) ** 0.5
        powers = np.exp(logits / midpoint)
        is_overconfident = (
            np.average((powers * logits).sum(axis=1) / powers.sum(axis=1) - target_logits, weights=weights) > 0
        )
        low, high = (midpoint, high) if is_overconfident else (low, midpoint)
    return float((low * high) ** 0.5)
