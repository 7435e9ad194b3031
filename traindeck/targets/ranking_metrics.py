"""AUC and average precision of one class against the rest, as scikit-learn defines them, for many weightings at once.

Each takes `is_positive` (n,), `scores` (n,) and `weights` (resamples, n), and returns a value for each row of
`weights`, which is NaN where it is undefined. scikit-learn takes one row of weights a call, so a bootstrap with it
takes seconds, and importing it would slow every run by half a second.
"""

import numpy as np

from traindeck.core.arrays import Array


def compute_auc(is_positive: Array, scores: Array, weights: Array) -> Array:
    positives, negatives_from, negatives_tied, negative_total = _sum_by_threshold(is_positive, scores, weights)
    pairs_in_order = (positives * (negative_total[:, None] - negatives_from + negatives_tied / 2)).sum(axis=1)
    return np.asarray(pairs_in_order / (positives.sum(axis=1) * negative_total))


def compute_average_precision(is_positive: Array, scores: Array, weights: Array) -> Array:
    positives, negatives_from, _, _ = _sum_by_threshold(is_positive, scores, weights)
    true_positives = positives.cumsum(axis=1)
    precisions = np.nan_to_num(true_positives / (true_positives + negatives_from))
    return np.asarray((positives * precisions).sum(axis=1) / positives.sum(axis=1))


def sum_by_key(keys: Array, weights: Array, key_count: int) -> Array:
    """Return the (resamples, `key_count`) sums of each row of `weights` over the examples with each key."""
    return np.stack([np.bincount(keys, row, key_count) for row in weights])


def _sum_by_threshold(is_positive: Array, scores: Array, weights: Array) -> tuple[Array, Array, Array, Array]:
    """Return weight sums at each distinct score of the positives, from the highest score down.

    They are: the positives with that score, the negatives with at least it, the negatives with exactly it, and all
    negatives.
    """
    thresholds = np.unique(-scores[is_positive])
    # Even bins lie between thresholds, and odd bins on them.
    bins = np.searchsorted(thresholds, -scores) + np.searchsorted(thresholds, -scores, "right")
    bin_count = 2 * len(thresholds) + 1
    negatives, positives = np.split(sum_by_key(bins + bin_count * is_positive, weights, 2 * bin_count), 2, axis=1)
    return positives[:, 1::2], negatives.cumsum(axis=1)[:, 1::2], negatives[:, 1::2], negatives.sum(axis=1)
