"""Shapley values, which share credit among features that are redundant."""

import math
from collections.abc import Callable

import numpy as np
from traindeck.core.arrays import Array

ValueFunction = Callable[[Array], Array]
"""Maps boolean coalitions of shape (coalitions, features) to values of shape (coalitions,)."""


def compute_shapley_values(value_function: ValueFunction, feature_count: int, max_evaluations: int) -> Array:
    """Return each feature's share of the difference between the full and the empty coalition's value.

    The result is exact if all coalitions fit in `max_evaluations`. Otherwise it is estimated from seeded permutations,
    at least one and its reverse.
    """
    if feature_count == 0:
        return np.zeros(0)
    if 2**feature_count <= max_evaluations:
        return _compute_exact(value_function, feature_count)
    return _estimate_from_permutations(value_function, feature_count, max(1, max_evaluations // (2 * feature_count)))


def _compute_exact(value_function: ValueFunction, feature_count: int) -> Array:
    """Return exact Shapley values, by evaluating every coalition."""
    bit_masks, feature_bits = np.arange(2**feature_count)[:, None], 1 << np.arange(feature_count)
    coalitions = bit_masks & feature_bits > 0
    values = value_function(coalitions)
    size_weights = [0, *(1 / (size * math.comb(feature_count, size)) for size in range(1, feature_count + 1))]
    contributions = values[:, None] - values[bit_masks & ~feature_bits]  # 0 for a feature outside the coalition
    return np.asarray(np.array(size_weights)[coalitions.sum(axis=1)] @ contributions)


def _estimate_from_permutations(value_function: ValueFunction, feature_count: int, pair_count: int) -> Array:
    """Pair each permutation with its reverse, which is exact for interactions of two features."""
    ranks = np.random.default_rng(0).permuted(np.tile(np.arange(feature_count), (pair_count, 1)), axis=1)
    ranks = np.concatenate([ranks, feature_count - 1 - ranks])
    prefixes = ranks[:, None, :] < np.arange(feature_count + 1)[:, None]
    coalitions, inverse = np.unique(prefixes.reshape(-1, feature_count), axis=0, return_inverse=True)
    contributions = np.diff(value_function(coalitions)[inverse].reshape(len(ranks), -1), axis=1)
    return np.asarray(np.take_along_axis(contributions, ranks, axis=1).mean(axis=0))
