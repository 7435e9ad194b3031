import io

import numpy as np
import pytest
from PIL import Image
from sklearn.neighbors import NearestNeighbors

from traindeck.core.digests import compute_digests
from traindeck.io.arrow_arrays import make_string_array
from traindeck.io.images import letterbox_image
from traindeck.io.inputs import Inputs
from traindeck.modalities.analysis.duplicate_detector import EmbeddingDuplicateDetector
from traindeck.modalities.analysis.image_duplicates import ImageDuplicateDetector
from traindeck.modalities.analysis.row_duplicates import RowDuplicateDetector
from traindeck.modalities.analysis.slice_features import SliceFeature
from traindeck.modalities.analysis.text_duplicates import TextDuplicateDetector
from traindeck.statistics import map_layout, neighbors
from traindeck.statistics.data_issues import find_duplicates_and_outliers
from traindeck.statistics.shortcuts import find_shortcuts
from traindeck.targets.multiclass import Multiclass


def find_duplicate_groups(detector, contents, labels=None):
    labels = np.zeros(len(contents), int) if labels is None else np.array(labels)
    return sorted(
        entry.members.tolist() for entry in find_duplicates_and_outliers(detector, compute_digests(contents), labels)[0]
    )


def find_text_duplicates(texts, labels=None):
    return find_duplicate_groups(
        TextDuplicateDetector([Inputs.from_texts(make_string_array(texts))]), [text.encode() for text in texts], labels
    )


def make_sentences(count, words=12):
    rng = np.random.default_rng(0)
    return [" ".join(f"w{index}" for index in rng.integers(0, 300, words)) for _ in range(count)]


def test_resized_recompressed_and_cropped_images_are_duplicates():
    rng = np.random.default_rng(0)
    photos = [Image.fromarray(rng.integers(0, 255, (12, 16, 3), np.uint8)).resize((160, 120)) for _ in range(40)]
    photos[1].save(jpeg := io.BytesIO(), "JPEG", quality=30)
    photos += [photos[0].resize((70, 52)), Image.open(jpeg), photos[2].crop((10, 0, 160, 114))]
    images = np.stack([letterbox_image(photo, (64, 64, 3)) for photo in photos])
    assert find_duplicate_groups(ImageDuplicateDetector([Inputs(images)]), [p.tobytes() for p in images]) == [
        [0, 40],
        [1, 41],
        [2, 42],
    ]


def test_text_with_one_word_changed_added_or_recased_is_a_duplicate():
    texts = make_sentences(60)
    texts += ["other " + texts[0].partition(" ")[2], texts[1] + " please", texts[2].upper() + "!", texts[3], texts[3]]
    assert find_text_duplicates(texts) == [[0, 60], [1, 61], [2, 62], [3, 63, 64]]


def test_texts_from_one_template_are_not_duplicates():
    assert not find_text_duplicates([f"my order number {index} has still not come" for index in range(60)])


def test_short_texts_with_different_labels_are_not_duplicates():
    texts = [*make_sentences(30), "this film is really very good", "this film is really very bad"]
    assert not find_text_duplicates(texts, [0] * 31 + [1])


def test_rows_equal_by_chance_are_not_duplicates():
    rows = np.random.default_rng(0).integers(0, 2, (200, 3)).astype(float)
    assert not find_duplicate_groups(RowDuplicateDetector([Inputs(rows)]), [row.tobytes() for row in rows])


def test_rounded_rows_are_duplicates_and_a_misplaced_decimal_point_is_an_outlier():
    rows = np.random.default_rng(0).normal(5, 1, (300, 6))
    rows[298], rows[299], rows[7, 2] = rows[0], rows[1].round(2), 500
    digests = compute_digests(row.tobytes() for row in rows)
    copies, outliers = find_duplicates_and_outliers(RowDuplicateDetector([Inputs(rows)]), digests, np.zeros(300, int))
    assert [(entry.members.tolist(), entry.exact) for entry in copies] == [([0, 298], True), ([1, 299], False)]
    assert outliers[0].index == 7


def test_an_embedding_from_no_cluster_is_an_outlier():
    rng = np.random.default_rng(0)
    embeddings = rng.normal(size=(5, 64))[np.arange(300) % 5] + rng.normal(size=(300, 64))
    embeddings[9] = rng.normal(size=64)
    outliers = find_duplicates_and_outliers(
        EmbeddingDuplicateDetector(embeddings), np.arange(300), np.zeros(300, int), embeddings
    )[1]
    assert [entry.index for entry in outliers] == [9]


def test_only_columns_that_leak_the_label_are_shortcuts():
    rng = np.random.default_rng(0)
    labels = (rng.random(1_000) < 0.04).astype(int)
    properties = [
        SliceFeature("refund", "number", np.where(labels, rng.uniform(1, 9, 1_000), np.nan), is_input=True),
        SliceFeature("status", "category", labels, ["open", "closed"], is_input=True),
        SliceFeature("helpful", "number", labels + rng.normal(size=1_000), is_input=True),
        SliceFeature("unique", "category", np.arange(1_000), list(map(str, range(1_000))), is_input=True),
        SliceFeature("unused", "number", labels * 1.0),
    ]
    assert [entry.columns for entry in find_shortcuts(properties, labels, Multiclass())] == [("refund",), ("status",)]


@pytest.mark.parametrize(("max_exact", "fraction"), [(10_000, 1), (100, 0.85)])
def test_nearest_neighbors_match_scikit_learn(monkeypatch, max_exact, fraction):
    monkeypatch.setattr(neighbors, "_MAX_EXACT_SEARCH", max_exact)
    vectors = np.random.default_rng(0).normal(size=(1_000, 6)).astype(np.float32)
    expected = NearestNeighbors(n_neighbors=3).fit(vectors).kneighbors(return_distance=False)
    assert (neighbors.find_nearest_neighbors(vectors, 3).indices == expected).mean() >= fraction


def test_the_map_keeps_clusters_apart():
    rng = np.random.default_rng(0)
    labels = np.arange(150) % 5
    points = map_layout.compute_layout(5 * rng.normal(size=(5, 30))[labels] + rng.normal(size=(150, 30)))
    assert (labels[NearestNeighbors(n_neighbors=5).fit(points).kneighbors()[1]] == labels[:, None]).all()


@pytest.mark.parametrize("shape", [(1, 4), (3, 1), (40, 1), (40, 9)])
def test_few_or_equal_vectors_get_finite_coordinates(shape):
    for vectors in (np.ones(shape), np.arange(np.prod(shape)).reshape(shape) % 2):
        points = map_layout.compute_layout(vectors)
        assert points.shape == (shape[0], 2) and ((points >= 0) & (points <= 1)).all()


def test_map_sample_contains_every_mistake():
    wrong = np.arange(1_000) % 10 == 0
    indices = map_layout.sample_with_mistakes(wrong, 200)
    assert (len(set(indices)), wrong[indices].sum()) == (200, 100)


def test_concave_polygon_excludes_points_in_its_notch():
    corners = np.array([[0, 0], [4, 0], [4, 4], [2, 1], [0, 4]])
    assert map_layout.flag_points_in_polygon(np.array([[0.5, 2], [2, 3], [3.5, 2], [5, 2]]), corners).tolist() == [
        1,
        0,
        1,
        0,
    ]
