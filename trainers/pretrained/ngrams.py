"""TF-IDF of words, word pairs and character n-grams, which NumPy hashes in bulk.

On 10,000 short texts it takes 0.56 s, where scikit-learn's `TfidfVectorizer` takes 1.1 s after a 0.6 s import. Saved
models store these hashes, and predict without scikit-learn.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self
from zlib import crc32

import numpy as np
from scipy import sparse
from traindeck.core.arrays import Array
from traindeck.core.digests import mix_digests
from traindeck.modalities.text.tokenizer import normalize_text, tokenize_text

_MAX_CHARACTER_NGRAM_LENGTH = 5
_MAX_CHARACTERS = 1_000
"""Character n-grams come from this prefix of a text, and words from a prefix twenty times as long."""
_BATCH_SIZE = 1_024
_VOCABULARY_SAMPLE_SIZE = 20_000
_HASH_BITS = np.uint64(48)
"""The lowest bit of a hash is 0 for words and 1 for characters. A key has the text's index above these bits."""


@dataclass(frozen=True)
class NgramVectorizer:
    hashes: Array
    idf: Array

    @classmethod
    def fit(cls, texts: Sequence[str], max_ngrams: int) -> Self:
        """Fit a vocabulary of the `max_ngrams` most frequent n-grams that occur in at least two `texts`."""
        sample = texts[:: len(texts) // _VOCABULARY_SAMPLE_SIZE + 1]
        hashes, counts = np.unique(np.concatenate([batch[2] for batch in _count_ngrams(sample)]), return_counts=True)
        selected = np.sort(np.argsort(-counts, kind="stable")[: max(1, min(max_ngrams, int((counts > 1).sum())))])
        return cls(hashes[selected], (1 + np.log((1 + len(sample)) / (1 + counts[selected]))).astype(np.float32))

    def transform(self, texts: Sequence[str]) -> Any:
        """Return sparse TF-IDF rows, in which the word part and the character part each have unit length."""
        batches = []
        for text_count, rows, hashes, term_counts in _count_ngrams(texts):
            columns = np.searchsorted(self.hashes, hashes).clip(max=len(self.hashes) - 1)
            is_known = self.hashes[columns] == hashes
            rows, columns = rows[is_known], columns[is_known].astype(np.int32)
            values, norm_groups = (
                (1 + np.log(term_counts[is_known])) * self.idf[columns],
                2 * rows + (hashes[is_known] & 1).astype(int),
            )
            values /= np.sqrt(np.bincount(norm_groups, values**2))[norm_groups]
            row_offsets = np.searchsorted(rows, np.arange(text_count + 1)).astype(np.int32)
            batches.append(
                sparse.csr_array((values.astype(np.float32), columns, row_offsets), (text_count, len(self.hashes)))
            )
        return sparse.vstack(batches, format="csr")


def _count_ngrams(texts: Sequence[str]) -> Iterator[tuple[int, Array, Array, Array]]:
    """Yield, for each batch of `texts`, its size and the text index, hash and count of each n-gram."""
    for start in range(0, len(texts), _BATCH_SIZE):
        batch = [text[: 20 * _MAX_CHARACTERS] for text in texts[start : start + _BATCH_SIZE]]
        token_lists = (tokenize_text(text, "punctuation") for text in batch)
        word_hashes = [np.fromiter(map(crc32, map(str.encode, tokens)), np.uint32) for tokens in token_lists]
        spaced = (f" {' '.join(normalize_text(text)[:_MAX_CHARACTERS].split())} " for text in batch)
        characters = [np.frombuffer(text.encode("utf-32-le"), np.uint32) for text in spaced]
        keys, term_counts = np.unique(
            np.concatenate(
                [*_hash_ngrams(word_hashes, 2, kind=0), *_hash_ngrams(characters, _MAX_CHARACTER_NGRAM_LENGTH, kind=1)]
            ),
            return_counts=True,
        )
        yield len(batch), (keys >> _HASH_BITS).astype(int), keys & ((1 << _HASH_BITS) - 1), term_counts


def _hash_ngrams(sequences: list[Array], max_length: int, kind: int) -> Iterator[Array]:
    """Yield the keys of all n-grams in `sequences`, for each length up to `max_length`. `kind` is the lowest bit."""
    symbols = np.concatenate(sequences).astype(np.uint64)
    rows = np.repeat(np.arange(len(sequences), dtype=np.uint64), [len(sequence) for sequence in sequences])
    hashes = np.zeros(len(symbols), np.uint64)
    for offset in range(min(max_length, len(symbols))):
        count = len(symbols) - offset
        hashes = mix_digests(hashes[:count], symbols[offset:])
        keys = rows[:count] << _HASH_BITS | hashes >> (65 - _HASH_BITS) << 1 | kind
        yield keys[rows[:count] == rows[offset:]]
