"""The interface for deciding whether two examples are duplicates. It uses no model, so all runs agree."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from traindeck.core.arrays import Array


class DuplicateDetector(ABC):
    """Compares a dataset's examples, which are indexed across its concatenated splits."""

    max_distance_ratio: ClassVar[float]
    """A duplicate's maximum distance, as a fraction of the distance to an example's farther neighbors.

    Where many examples are similar, as with a template or the digit 1, similarity is no evidence.
    """
    difference_description: ClassVar[str]
    """How near duplicates may differ, in words."""
    max_verified_pairs: ClassVar[int] = 100_000
    """The number of pairs that `compare_pairs` handles in about a second."""
    signatures: Array
    """A vector of about unit length for each example. A duplicate's is among the nearest."""

    @abstractmethod
    def compare_pairs(self, first: Array, second: Array) -> tuple[Array, Array]:
        """Return the distance of each pair of example indices, and whether the pair is close enough for duplicates."""

    def flag_chance_collisions(self) -> Array:
        """Return whether another example could equal each one by chance, without being its duplicate."""
        return np.zeros(len(self.signatures), bool)

    def can_change_label(self, distances: Array) -> Array:
        """Return whether each of `distances` is large enough to justify a different label."""
        return np.zeros(len(distances), bool)


def normalize_rows(vectors: Array) -> Array:
    """Return `vectors` with each row L2-normalized, as float32."""
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    return np.asarray(vectors / lengths.clip(1e-12)[:, None], np.float32)


class EmbeddingDuplicateDetector(DuplicateDetector):
    """For a script that logged embeddings but no inputs."""

    max_distance_ratio = 0.02
    difference_description = "their embeddings are all but equal"

    def __init__(self, embeddings: Array) -> None:
        self.signatures = normalize_rows(embeddings - embeddings.mean(axis=0))

    def compare_pairs(self, first: Array, second: Array) -> tuple[Array, Array]:
        pair_distances = ((self.signatures[first] - self.signatures[second]) ** 2).sum(axis=1) / 2
        return pair_distances, pair_distances < (0.01 if self.signatures.shape[1] >= 16 else 1e-12)

    def flag_chance_collisions(self) -> Array:
        return np.ones(len(self.signatures), bool)  # without an input, a digest stands only for an index
