import numpy as np
import pytest
from sklearn.manifold import trustworthiness

from traindeck.statistics import map_layout, neighbors, tsne


@pytest.mark.parametrize("scale", [0.01, 1, 5])
def test_grid_repulsion_approximates_the_exact_sum(scale):
    points = (scale * np.random.default_rng(0).normal(size=(800, 2)) @ [1, 1j]).astype(np.complex64)
    expected = tsne._compute_exact_repulsion(points)
    assert np.linalg.norm(tsne._compute_grid_repulsion(points) - expected) < 0.15 * np.linalg.norm(expected)


def test_map_keeps_neighbourhoods_that_principal_components_lose():
    rng = np.random.default_rng(0)
    vectors = 2 * rng.normal(size=(20, 30))[np.arange(600) % 20] + rng.normal(size=(600, 30))
    assert trustworthiness(vectors, neighbors.project_on_principal_components(vectors - vectors.mean(axis=0), 2)) < 0.97
    assert trustworthiness(vectors, map_layout.compute_layout(vectors)) > 0.98


def test_cell_search_returns_distinct_other_vectors_when_cells_are_small(monkeypatch):
    monkeypatch.setattr(neighbors, "_MAX_EXACT_SEARCH", 10)
    vectors = np.random.default_rng(0).integers(0, 5, (100, 2)).astype(np.float32)
    graph = neighbors.find_nearest_neighbors(vectors, 60)
    assert all(len({*row, index}) == 61 for index, row in enumerate(graph.indices))
    assert graph.distances == pytest.approx(np.linalg.norm(vectors[:, None] - vectors[graph.indices], axis=2))
