"""The one splitter: it makes the splits that a source lacks, and the folds of the train split.

Groups are ordered by a seeded hash of their ids within each stratum, so editing a few examples moves few others.
"""

from dataclasses import dataclass

import numpy as np

from traindeck.core.arrays import Array
from traindeck.core.digests import Digests, mix_digests
from traindeck.core.errors import UserError
from traindeck.datasets.info import SPLITS
from traindeck.modalities.options import DataOptions

FOLD_COUNT = 5
MIN_EXAMPLES_FOR_HOLDOUT = 100
"""A smaller dataset is scored by cross-validation, because its held-out splits would have under 15 examples."""

_TRAIN = SPLITS.index("train")
_DEFAULT_FRACTION = 0.15
_DEFAULT_MAX_EXAMPLES = {"validation": 5_000, "test": 10_000}


def get_holdout_fractions(split_indices: Array, options: DataOptions) -> dict[int, float]:
    """Return the fraction of the source's train split to hold out for each missing split, by index in `SPLITS`.

    `split_indices` has each example's split in the source, or -1 for an example that is not used.
    """
    if not (train_count := int((split_indices == _TRAIN).sum())):
        raise UserError("The data has no train split. Name one of its directories, files or arrays 'train'.")
    requested = {"validation": options.validation_fraction, "test": options.test_fraction}
    fractions = {
        SPLITS.index(name): fraction or min(_DEFAULT_FRACTION, _DEFAULT_MAX_EXAMPLES[name] / train_count)
        for name, fraction in requested.items()
        if fraction != 0 and not (split_indices == SPLITS.index(name)).any()
    }
    if sum(fractions.values()) >= 1:
        terms = " + ".join(f"{fraction:g}" for fraction in fractions.values())
        raise UserError(f"validation_fraction + test_fraction must be less than 1, got {terms}.")
    return fractions


@dataclass(frozen=True)
class Splitter:
    """Assigns examples to splits and folds. Each array has one element for each example."""

    strata: Array
    """Non-negative integers. Each stratum is divided in the same proportions, unless `times` is given."""
    groups: Digests
    """Examples with equal values share a fold, and share a split unless `times` is given."""
    times: Array | None
    """When each example happened, with NaN where that is unknown. None for a random split."""
    seed: int

    def assign_splits(self, fractions: dict[int, float]) -> Array:
        """Return each example's index in `SPLITS`. `fractions` has the held-out splits; the rest is train."""
        if self.times is None:
            return self._hold_out_random_groups(fractions)
        return _hold_out_latest(self.times, fractions)

    def assign_folds(self, fold_count: int = FOLD_COUNT) -> Array:
        """Return each example's fold index. With `times`, the folds are consecutive periods of about equal size."""
        group_indices, group_sizes, groups_by_stratum = self._shuffle_groups()
        group_folds = np.empty(len(group_sizes), np.int8)
        group_folds[np.concatenate(groups_by_stratum)] = np.arange(len(group_sizes)) % fold_count
        if self.times is not None:
            start_times = np.full(len(group_sizes), np.nan)
            np.fmin.at(start_times, group_indices, self.times)
            is_dated = ~np.isnan(start_times)
            time_indices = np.unique(start_times[is_dated], return_inverse=True)[1]
            counts = np.bincount(time_indices, group_sizes[is_dated])
            if len(counts) >= fold_count:
                quantiles = (np.cumsum(counts) - counts / 2) / counts.sum()
                group_folds[is_dated] = (quantiles * fold_count).astype(np.int8)[time_indices]
        return np.asarray(group_folds[group_indices])

    def _hold_out_random_groups(self, fractions: dict[int, float]) -> Array:
        """Hold out whole groups from each stratum, and leave at least one group of it in train."""
        group_indices, group_sizes, groups_by_stratum = self._shuffle_groups()
        group_splits = np.full(len(group_sizes), _TRAIN, np.int8)
        for remaining in groups_by_stratum:
            example_count = group_sizes[remaining].sum()
            for split_index, fraction in fractions.items():
                count = _count_groups_for_size(group_sizes[remaining], fraction * example_count)
                count = min(count, len(remaining) - 1)
                group_splits[remaining[:count]], remaining = split_index, remaining[count:]
        return np.asarray(group_splits[group_indices])

    def _shuffle_groups(self) -> tuple[Array, Array, list[Array]]:
        """Return each example's group index, each group's size, and each stratum's group indices in hash order.

        A group that spans strata belongs to the rarest of them.
        """
        _, group_indices, group_sizes = np.unique(
            mix_digests(self.groups, self.seed), return_inverse=True, return_counts=True
        )
        frequency_ranks = np.argsort(np.argsort(np.bincount(self.strata), kind="stable")).astype(np.int16)
        group_ranks = np.full(len(group_sizes), frequency_ranks.max(), np.int16)
        np.minimum.at(group_ranks, group_indices, frequency_ranks[self.strata])
        order = np.argsort(group_ranks, kind="stable")
        return group_indices, group_sizes, np.split(order, np.flatnonzero(np.diff(group_ranks[order])) + 1)


def _hold_out_latest(times: Array, fractions: dict[int, float]) -> Array:
    """Make the latest examples test, and those before them validation. Equal times share a split."""
    split_indices, dated = np.full(len(times), _TRAIN, np.int8), np.flatnonzero(~np.isnan(times))
    _, recency_ranks, counts = np.unique(-times[dated], return_inverse=True, return_counts=True)
    start = 0
    for split_index, fraction in sorted(fractions.items(), reverse=True):
        stop = max(start, min(start + _count_groups_for_size(counts[start:], fraction * len(times)), len(counts) - 1))
        split_indices[dated[(recency_ranks >= start) & (recency_ranks < stop)]] = split_index
        start = stop
    return split_indices


def _count_groups_for_size(group_sizes: Array, target_example_count: float) -> int:
    """Return how many leading groups have a total size nearest to `target_example_count`, and at least 1."""
    return max(1, int(np.searchsorted(np.cumsum(group_sizes) - group_sizes / 2, round(target_example_count))))
