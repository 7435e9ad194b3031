"""Lays out embeddings in two dimensions by t-SNE, and selects the points inside a lasso."""

from collections.abc import Callable

import numpy as np

from traindeck.core.arrays import Array
from traindeck.statistics.neighbors import (
    find_nearest_neighbors,
    normalize_embeddings,
    project_on_principal_components,
    project_randomly,
)

MAX_POINTS = 20_000
_MIN_POINTS_FOR_TSNE = 20
_NEIGHBOR_COUNT = 15


def sample_with_mistakes(is_wrong: Array, max_points: int = MAX_POINTS) -> Array:
    """Return up to `max_points` sorted indices: the mistakes, up to three quarters of them, and random others."""
    order = np.random.default_rng(0).permutation(len(is_wrong))
    mistakes, correct = order[is_wrong[order]], order[~is_wrong[order]]
    mistakes = mistakes[: max(max_points * 3 // 4, max_points - len(correct))]
    return np.sort(np.concatenate([mistakes, correct[: max_points - len(mistakes)]]))


def compute_layout(embeddings: Array, on_progress: Callable[[float], object] = float) -> Array:
    """Return (n, 2) coordinates from 0 to 1, by t-SNE or for few points by PCA.

    `on_progress` gets the fraction done.
    """
    vectors = project_on_principal_components(project_randomly(normalize_embeddings(embeddings), 512), 50)
    points = np.pad(vectors, ((0, 0), (0, 2)))[:, :2].astype(float)
    if len(vectors) >= _MIN_POINTS_FOR_TSNE and points.any():
        from traindeck.statistics.tsne import compute_tsne

        points = compute_tsne(
            find_nearest_neighbors(vectors, min(_NEIGHBOR_COUNT, len(vectors) // 4)).indices, points, on_progress
        )
    low, extent = points.min(axis=0), np.ptp(points, axis=0)
    return np.asarray(0.5 + 0.96 * (points - low - extent / 2) / np.where(extent > 0, extent, 1), np.float32)


def flag_points_in_polygon(points: Array, corners: Array) -> Array:
    """Return whether each point is inside the polygon `corners`, by the even-odd rule."""
    (x, y), crossings = points.T, np.zeros(len(points), bool)
    for (x0, y0), (x1, y1) in zip(corners, np.roll(corners, 1, axis=0), strict=True):
        if y0 != y1:
            crossings ^= ((y0 > y) != (y1 > y)) & (x < x0 + (y - y0) * (x1 - x0) / (y1 - y0))
    return crossings
