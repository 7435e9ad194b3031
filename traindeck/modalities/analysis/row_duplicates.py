"""Rows are duplicates if their strings are equal, and their numbers are closer than chance explains."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from traindeck.core.arrays import Array
from traindeck.core.digests import mix_digests
from traindeck.io.inputs import Inputs
from traindeck.modalities.analysis.duplicate_detector import DuplicateDetector
from traindeck.modalities.tabular.row_identity import digest_cells, digest_rows, flag_chance_collisions

_TOLERANCE = 0.03
"""The largest difference between duplicates, in standard deviations of the column."""
_MAX_CHANCE_PAIRS = 0.05
_STRING_HASH_WIDTH = 48


class RowDuplicateDetector(DuplicateDetector):
    max_distance_ratio = 0.25
    difference_description = "their numbers differ only slightly"

    def __init__(self, parts: Sequence[Inputs]) -> None:
        rows = Inputs.concatenate(parts)
        self._raw_numbers = np.asarray(rows.array, np.float64)
        self._string_digests = [digest_cells(column.dictionary_encode()) for column in rows.strings]
        numbers = np.ma.masked_invalid(self._raw_numbers)
        self._numbers = np.ma.filled((numbers - numbers.mean(axis=0)) / numbers.std(axis=0), 0).astype(np.float32)
        hashed_strings = np.zeros((len(rows), _STRING_HASH_WIDTH if self._string_digests else 0), np.float32)
        for column, digests in enumerate(self._string_digests):
            for salt in (2 * column, 2 * column + 1):
                buckets = (mix_digests(digests, salt) % (2 * _STRING_HASH_WIDTH)).astype(int)
                hashed_strings[np.arange(len(rows)), buckets // 2] += np.where(buckets % 2, 0.5, -0.5)
        self.signatures = (
            np.hstack([self._numbers, hashed_strings]) / np.float32(numbers.shape[1] + len(self._string_digests)) ** 0.5
        )

    def compare_pairs(self, first: Array, second: Array) -> tuple[Array, Array]:
        pair_distances = np.abs(self._numbers[first] - self._numbers[second]).max(axis=1, initial=0)
        for digests in self._string_digests:
            pair_distances = np.maximum(pair_distances, digests[first] != digests[second])
        is_close = pair_distances <= _TOLERANCE
        expected = np.full(is_close.sum(), float(len(self._numbers)) ** 2)
        for column in self._numbers.T[:100] if is_close.any() else ():
            bounds = np.searchsorted(np.sort(column), column[first[is_close]] + [[-_TOLERANCE], [_TOLERANCE]])
            expected *= (bounds[1] - bounds[0]) / len(column)
        is_close[is_close] = expected <= _MAX_CHANCE_PAIRS
        return pair_distances, is_close | ((pair_distances == 0) & ~self._by_chance[first])

    def flag_chance_collisions(self) -> Array:
        return self._by_chance

    @cached_property
    def _by_chance(self) -> Array:
        columns = [*map(digest_cells, self._raw_numbers.T), *self._string_digests]
        row_digests = digest_rows({str(index): cells for index, cells in enumerate(columns)}, len(self._raw_numbers))
        return flag_chance_collisions(row_digests, columns)
