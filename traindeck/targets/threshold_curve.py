"""Precision, recall and false positive rate of one class against the rest, at each threshold."""

from dataclasses import dataclass

import numpy as np

from traindeck.core.arrays import Array


@dataclass(frozen=True)
class ThresholdCurve:
    """Counts at each threshold, the highest first. A score of at least the threshold is predicted positive."""

    thresholds: Array
    true_positives: Array
    false_positives: Array
    positives: int
    negatives: int

    @property
    def recall(self) -> Array:
        return self.true_positives / max(self.positives, 1)

    @property
    def precision(self) -> Array:
        return np.asarray(self.true_positives / np.maximum(self.true_positives + self.false_positives, 1))

    @property
    def false_positive_rate(self) -> Array:
        return self.false_positives / max(self.negatives, 1)

    @property
    def auc(self) -> float:
        return float(np.trapezoid(np.append(0, self.recall), np.append(0, self.false_positive_rate)))

    @property
    def average_precision(self) -> float:
        return float(np.diff(self.recall, prepend=0) @ self.precision)


def compute_threshold_curve(is_positive: Array, scores: Array, thresholds: Array | None = None) -> ThresholdCurve:
    """Count true and false positives at `thresholds`, or by default at every distinct score."""
    scores = scores.astype(np.float64)
    thresholds = np.unique(scores)[::-1] if thresholds is None else thresholds
    true_positives, false_positives = (
        len(class_scores) - np.searchsorted(np.sort(class_scores), thresholds)
        for class_scores in (scores[is_positive], scores[~is_positive])
    )
    return ThresholdCurve(
        thresholds, true_positives, false_positives, int(is_positive.sum()), int((~is_positive).sum())
    )
