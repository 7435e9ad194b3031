"""Detects duplicates and outliers from one nearest-neighbor graph."""

from dataclasses import dataclass

import numpy as np

from traindeck.core.arrays import Array
from traindeck.modalities.analysis.duplicate_detector import DuplicateDetector
from traindeck.statistics.neighbors import NeighborGraph, find_nearest_neighbors, normalize_embeddings, project_randomly

_NEIGHBOR_COUNT, _CANDIDATES_PER_EXAMPLE = 12, 5
_REFERENCE_NEIGHBOR_RANKS = [7, 9, 11]
"""The ranks of the more distant neighbors that a duplicate must be much closer than."""
_VERIFIED_PAIRS_PER_EXAMPLE = 0.3
_MIN_EXAMPLES_FOR_OUTLIERS, _MAX_OUTLIERS = 50, 50
_OUTLIER_THRESHOLDS = {False: (3, 1.5), True: (1, 1.2)}
"""An outlier's minimum distance, keyed by whether the embeddings are high-dimensional.

It is given in interquartile ranges above the upper quartile, and as a multiple of the median. High-dimensional
embeddings are compared by angle, which is bounded, so their threshold is lower.
"""
_MIN_HIGH_DIMENSION = 32
_SIGNATURE_WEIGHT = 0.8


@dataclass(frozen=True)
class DuplicateGroup:
    members: Array
    exact: bool


@dataclass(frozen=True)
class Outlier:
    index: int
    distance_ratio: float
    """Its mean distance to its neighbors, divided by the median example's."""


def find_duplicates_and_outliers(
    detector: DuplicateDetector, digests: Array, labels: Array, embeddings: Array | None = None
) -> tuple[list[DuplicateGroup], list[Outlier]]:
    """Return the groups of exact and near duplicates, and the outliers.

    The graph has one node for each distinct digest, so many exact duplicates cannot hide a near one or an outlier.
    """
    nodes, node_indices = np.unique(digests, return_index=True, return_inverse=True)[1:]
    vectors = detector.signatures[nodes]
    if embeddings is not None:
        vectors = np.hstack(
            [_SIGNATURE_WEIGHT * vectors, project_randomly(normalize_embeddings(embeddings), 256)[nodes]]
        )
    exact_candidates = np.flatnonzero(~detector.flag_chance_collisions())
    pairs, outliers = [np.stack([exact_candidates, nodes[node_indices[exact_candidates]]])], []
    if len(nodes) > 1:
        graph = find_nearest_neighbors(vectors, _NEIGHBOR_COUNT)
        pairs.append(_find_near_duplicates(detector, nodes, graph, labels))
        outliers = _find_outliers(
            graph, nodes, *_OUTLIER_THRESHOLDS[embeddings is not None and embeddings.shape[1] >= _MIN_HIGH_DIMENSION]
        )
    return _merge_pairs(np.hstack(pairs), digests), outliers


def _find_near_duplicates(detector: DuplicateDetector, nodes: Array, graph: NeighborGraph, labels: Array) -> Array:
    """Return near-duplicate pairs as a (2, n) array of example indices.

    Verification is slow, so only the pairs that are closest relative to their other neighbors get it.
    """
    contrast = graph.distances[:, :_CANDIDATES_PER_EXAMPLE] / graph.distances[:, -1:].clip(1e-9)
    rows, columns = np.unravel_index(np.argsort(contrast, axis=None, kind="stable"), contrast.shape)
    neighbors = graph.indices[rows, columns]
    first_occurrences = np.unique(
        np.minimum(rows, neighbors) * len(nodes) + np.maximum(rows, neighbors), return_index=True
    )[1]
    selected = np.sort(first_occurrences)[
        : max(detector.max_verified_pairs, int(_VERIFIED_PAIRS_PER_EXAMPLE * len(nodes)))
    ]
    rows, first, second = rows[selected], nodes[rows[selected]], nodes[neighbors[selected]]
    distances, is_duplicate = detector.compare_pairs(first, second)
    is_duplicate &= (labels[first] == labels[second]) | ~detector.can_change_label(distances)
    for rank in _REFERENCE_NEIGHBOR_RANKS if graph.indices.shape[1] > max(_REFERENCE_NEIGHBOR_RANKS) else ():
        reference_distances = detector.compare_pairs(
            first[is_duplicate], nodes[graph.indices[rows[is_duplicate], rank]]
        )[0]
        is_duplicate[is_duplicate] = distances[is_duplicate] < detector.max_distance_ratio * reference_distances
    return np.stack([first[is_duplicate], second[is_duplicate]])


def _merge_pairs(pairs: Array, digests: Array) -> list[DuplicateGroup]:
    """Merge the (2, n) index `pairs` into connected components."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    edges = coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), shape=(len(digests), len(digests)))
    cluster = connected_components(edges, directed=False)[1]
    members = np.flatnonzero(np.bincount(cluster)[cluster] > 1)
    members = members[np.argsort(cluster[members], kind="stable")]
    groups = np.split(members, np.flatnonzero(np.diff(cluster[members])) + 1) if len(members) else []
    return [DuplicateGroup(group, bool((digests[group] == digests[group[0]]).all())) for group in groups]


def _find_outliers(graph: NeighborGraph, nodes: Array, iqr_multiple: float, median_multiple: float) -> list[Outlier]:
    """Return the examples whose mean neighbor distance exceeds both an interquartile and a median threshold."""
    if len(nodes) < _MIN_EXAMPLES_FOR_OUTLIERS:
        return []
    mean_distances = graph.distances.mean(axis=1)
    low, median, high = np.quantile(mean_distances, [0.25, 0.5, 0.75])
    candidates = np.flatnonzero(
        mean_distances > max(high + iqr_multiple * (high - low), median_multiple * median, 1e-6)
    )
    farthest = candidates[
        np.argsort(-mean_distances[candidates], kind="stable")[: min(_MAX_OUTLIERS, len(nodes) // 20)]
    ]
    return [Outlier(int(nodes[index]), float(mean_distances[index] / max(median, 1e-6))) for index in farthest]
