"""Nearest neighbors, projections and clusters of vectors."""

import math
import warnings
from dataclasses import dataclass

import numpy as np

from traindeck.core.arrays import Array
from traindeck.modalities.analysis.duplicate_detector import normalize_rows

_MAX_EXACT_SEARCH = 25_000
_EXACT_BUDGET = 3e10
"""Multiplications, for comparing every vector with every other."""
_MIN_WIDTH = 96
_CELLS_SEARCHED = 8
_MAX_PCA_SAMPLES = 10_000
_MAX_BLOCK_SIZE = 2**21
"""The number of distances that are held at once."""


@dataclass(frozen=True)
class NeighborGraph:
    """A row for each example: the indices of its nearest neighbors, the nearest first, and their distances."""

    indices: Array
    distances: Array


def normalize_embeddings(embeddings: Array) -> Array:
    """Mean-center `embeddings`, and L2-normalize each row if there are 8 or more columns.

    Narrower ones are scaled to a total variance of 1, since their lengths carry information.
    """
    centered = np.asarray(embeddings, np.float32) - embeddings.mean(axis=0, dtype=np.float32)
    if centered.shape[1] >= 8:
        return normalize_rows(centered)
    return np.asarray(centered / (np.sqrt(centered.var(axis=0).sum()) or 1), np.float32)


def find_nearest_neighbors(vectors: Array, count: int) -> NeighborGraph:
    """Return the `count` nearest neighbors of each vector, or as many as there are.

    Many wide vectors are first projected at random. Above `_MAX_EXACT_SEARCH` vectors, only nearby k-means cells are
    searched. Both miss a few neighbors.
    """
    size, count = len(vectors), min(count, len(vectors) - 1)
    vectors = np.asarray(project_randomly(vectors, max(_MIN_WIDTH, int(_EXACT_BUDGET / size**2))), np.float32)
    indices, squared_distances = (
        _search_cells(vectors, count + 1) if size > _MAX_EXACT_SEARCH else _search(vectors, vectors, count + 1)
    )
    # Among equal vectors, a query need not be its own first match, or a match at all.
    order = np.argsort(indices == np.arange(size)[:, None], axis=1, kind="stable")[:, :count]
    return NeighborGraph(
        np.take_along_axis(indices, order, 1), np.sqrt(np.take_along_axis(squared_distances, order, 1))
    )


def _search_cells(vectors: Array, count: int) -> tuple[Array, Array]:
    """Like `_search` of `vectors` among themselves, but within the `_CELLS_SEARCHED` nearest k-means cells of each."""
    cell_count = 2 * math.isqrt(len(vectors))
    centers = _fit_centers(vectors, cell_count, samples_per_center=50, max_iter=5, n_init=1)
    probed_cells = _search(vectors, centers, _CELLS_SEARCHED)[0]
    indices, squared_distances = (
        np.zeros((len(vectors), count), np.int64),
        np.full((len(vectors), count), np.inf, np.float32),
    )
    for cell in np.unique(probed_cells[:, 0]):
        probes = np.flatnonzero(probed_cells.ravel() == cell)
        queries, probe_ranks = np.divmod(probes, probed_cells.shape[1])
        members = queries[probe_ranks == 0]
        matches, match_squares = _search(vectors[queries], vectors[members], count)
        merged_squares = np.hstack([squared_distances[queries], match_squares])
        order = np.argsort(merged_squares, axis=1, kind="stable")[:, :count]
        indices[queries] = np.take_along_axis(np.hstack([indices[queries], members[matches]]), order, 1)
        squared_distances[queries] = np.take_along_axis(merged_squares, order, 1)
    incomplete = np.isinf(squared_distances[:, -1])  # the probed cells hold fewer than `count` vectors
    indices[incomplete], squared_distances[incomplete] = _search(vectors[incomplete], vectors, count)
    return indices, squared_distances


def _search(queries: Array, candidates: Array, count: int) -> tuple[Array, Array]:
    """Return the indices and squared distances of each query's `count` nearest candidates, the nearest first."""
    count, block_rows = min(count, len(candidates)), max(1, _MAX_BLOCK_SIZE // len(candidates))
    candidate_norms, scaled_candidates = (candidates**2).sum(axis=1), -2 * candidates.T
    indices, squared_distances = np.empty((len(queries), count), np.int64), np.empty((len(queries), count), np.float32)
    for start in range(0, len(queries), block_rows):
        rows = slice(start, start + block_rows)
        scores = queries[rows] @ scaled_candidates
        scores += candidate_norms
        best = scores.argmin(axis=1)[:, None] if count == 1 else scores.argpartition(count - 1, axis=1)[:, :count]
        best_scores = np.take_along_axis(scores, best, 1)
        order = np.lexsort((best, best_scores))
        indices[rows], squared_distances[rows] = (
            np.take_along_axis(best, order, 1),
            np.take_along_axis(best_scores, order, 1),
        )
    return indices, (squared_distances + (queries**2).sum(axis=1, keepdims=True)).clip(0)


def _fit_centers(vectors: Array, count: int, *, samples_per_center: int, **options: int) -> Array:
    """Return k-means centres of a random sample of `vectors`. `options` go to `KMeans`."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    sample = vectors[np.random.default_rng(0).permutation(len(vectors))[: samples_per_center * count]]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # fewer distinct vectors than centres
        return np.asarray(KMeans(count, init="random", random_state=0, **options).fit(sample).cluster_centers_)


def project_randomly(vectors: Array, max_width: int) -> Array:
    """Reduce `vectors` to `max_width` columns by a random projection, which nearly preserves distances."""
    if vectors.shape[1] <= max_width:
        return vectors
    projection = np.random.default_rng(0).standard_normal((vectors.shape[1], max_width), np.float32)
    return np.asarray(vectors @ (projection / np.float32(max_width**0.5)))


def project_on_principal_components(vectors: Array, max_width: int) -> Array:
    """Project mean-centered `vectors` on their first `max_width` principal components."""
    sample = vectors[:: len(vectors) // _MAX_PCA_SAMPLES + 1]
    return np.asarray(vectors @ np.linalg.eigh(sample.T @ sample)[1][:, : -max_width - 1 : -1], np.float32)


def cluster_vectors(vectors: Array, count: int) -> tuple[Array, Array]:
    """Run k-means. Return each vector's cluster index, and the index of each cluster's most central vector."""
    vectors = np.asarray(vectors, np.float32)
    centers = _fit_centers(vectors, count, samples_per_center=256, max_iter=15, n_init=3)
    cluster_indices, squared_distances = (part[:, 0] for part in _search(vectors, centers, 1))
    order = np.argsort(squared_distances, kind="stable")
    present, first = np.unique(cluster_indices[order], return_index=True)
    return np.searchsorted(present, cluster_indices), order[first]
