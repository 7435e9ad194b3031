"""A model's scores for every example of a split, with the labels."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from traindeck.core.arrays import Array
from traindeck.targets.metric_values import Metrics
from traindeck.targets.target import Target


@dataclass(frozen=True)
class Predictions:
    labels: Array
    scores: Array
    target: Target
    fingerprint: str = ""
    step: int = 0
    thresholds: Array | None = None
    """The probability from which each tag is predicted, where the run chose them."""

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.target.classes

    @cached_property
    def predicted(self) -> Array:
        """In the same form as `labels`."""
        return self.target.decode_scores(self.scores, self.thresholds)

    @cached_property
    def is_wrong(self) -> Array:
        return self.target.flag_errors(self)

    @cached_property
    def losses(self) -> Array:
        return self.target.compute_losses(self)

    def compute_weighted_metric(self, name: str, weights: Array) -> Array:
        """Return the metric `name` for each row of the (resamples, n) `weights`, with NaN where it is undefined."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.target.compute_metric(name, self, weights)

    def compute_metric(self, name: str) -> float | None:
        """Return one of the target's metrics, or None where it is undefined, as AUC is for a single class."""
        value = float(self.compute_weighted_metric(name, np.ones((1, len(self))))[0])
        return None if math.isnan(value) else value

    def compute_all_metrics(self) -> Metrics:
        return Metrics(**{name: self.compute_metric(name) for name in self.target.metrics})

    def select(self, indices: Array, classes: tuple[str, ...] | None = None) -> Predictions:
        """Return the examples at `indices`, with the classes or tags in the order of `classes` if that is given."""
        selected = replace(self, labels=self.labels[indices], scores=self.scores[indices])
        if classes is None or classes == self.classes:
            return selected
        order = np.array([self.classes.index(name) for name in classes])
        return replace(
            selected,
            labels=self.target.reorder_labels(selected.labels, order),
            scores=selected.scores[:, order],
            target=replace(self.target, classes=classes),
            thresholds=None if self.thresholds is None else self.thresholds[order],
        )
