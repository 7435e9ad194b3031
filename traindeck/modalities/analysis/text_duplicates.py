"""Texts are duplicates if they differ by one word, or by one word in twenty if they are long."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from traindeck.core.arrays import Array
from traindeck.core.digests import mix_digests
from traindeck.io.inputs import Inputs
from traindeck.modalities.analysis.duplicate_detector import DuplicateDetector, normalize_rows
from traindeck.modalities.text.tokenizer import index_words

_HASH_WIDTH = 256
_MIN_WORD_COUNT = 5
"""In a shorter text, one changed word makes a different text."""
_MAX_CHANGED_FRACTION = 0.05
_LABEL_CHANGING_FRACTION = 0.1


class TextDuplicateDetector(DuplicateDetector):
    max_distance_ratio = 0.7
    difference_description = "they differ by a word or so"

    def __init__(self, parts: Sequence[Inputs]) -> None:
        texts = Inputs.concatenate(parts).strings[0]
        tokens, count = index_words(texts), len(texts)
        self._lengths = np.bincount(tokens.text_indices, minlength=count)
        # With a 0 before and after each text, changing any one word changes two pairs of words.
        line = np.zeros(len(tokens.codes) + count + 1, np.int64)
        line[np.arange(len(tokens.codes)) + tokens.text_indices + 1] = tokens.codes + 1
        pairs = np.unique(line[:-1] * (len(tokens.vocabulary) + 1) + line[1:], return_inverse=True)[1]
        self._pairs = _count_tokens(np.repeat(np.arange(count), self._lengths + 1), pairs, count)
        self.signatures = normalize_rows(_hash_features(_count_tokens(tokens.text_indices, tokens.codes, count)))

    def compare_pairs(self, first: Array, second: Array) -> tuple[Array, Array]:
        longer = np.maximum(self._lengths[first], self._lengths[second])
        changed = (longer + 1 - self._pairs[first].minimum(self._pairs[second]).sum(axis=1)) / 2
        allowed = np.maximum(longer >= _MIN_WORD_COUNT, _MAX_CHANGED_FRACTION * longer)
        return changed / longer.clip(1), (changed <= allowed) & (longer > 0)

    def can_change_label(self, distances: Array) -> Array:
        return distances > _LABEL_CHANGING_FRACTION


def _count_tokens(text_indices: Array, codes: Array, count: int) -> sparse.csr_array:
    """Return a sparse (texts, vocabulary) matrix of token counts."""
    return sparse.csr_array((np.ones(len(codes), np.float32), (text_indices, codes)), (count, codes.max(initial=0) + 1))


def _hash_features(counts: sparse.csr_array) -> Array:
    """Project each text's set of words to a few signed sums. Rare words weigh slightly more."""
    vocabulary_size, present = counts.shape[1], counts.sign()
    rarity = np.sqrt(1 + np.log((1 + counts.shape[0]) / (1 + present.sum(axis=0))))
    buckets = np.concatenate(
        [mix_digests(np.arange(vocabulary_size, dtype=np.uint64), salt) % (2 * _HASH_WIDTH) for salt in range(3)]
    )
    weights = np.tile(rarity, 3) * np.where(buckets % 2, 1, -1)
    folding = sparse.csr_array(
        (weights, (np.tile(np.arange(vocabulary_size), 3), buckets // 2)), (vocabulary_size, _HASH_WIDTH), np.float32
    )
    return np.asarray((present @ folding).toarray())
