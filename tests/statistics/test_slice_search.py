import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.stats import fisher_exact

from traindeck.io.arrow_arrays import make_string_array
from traindeck.modalities.analysis.slice_features import (
    SliceFeature,
    make_date_features,
    make_image_features,
    make_metadata_features,
    make_text_features,
)
from traindeck.statistics.slice_conditions import round_threshold
from traindeck.statistics.slices import find_slices, slice_by_feature

COUNT = 3_000


def make_features(rng, count=COUNT):
    return [
        SliceFeature("age", "number", rng.integers(18, 90, count).astype(float)),
        SliceFeature("region", "category", rng.integers(0, 5, count), ["north", "south", "east", "west", "centre"]),
        *(SliceFeature(f"noise{index}", "number", rng.normal(size=count)) for index in range(4)),
    ]


def plant_errors(properties, weak, labels=None):
    rng = np.random.default_rng(1)
    wrong = rng.random(len(weak)) < np.where(weak, 0.7, 0.05)
    return find_slices(properties, rng.integers(0, 2, len(weak)) if labels is None else labels, wrong)


def compute_overlap(weak_slice, weak):
    return weak[weak_slice.indices].sum() / len(np.union1d(weak_slice.indices, np.flatnonzero(weak)))


def test_a_planted_category_is_the_one_slice():
    properties = make_features(np.random.default_rng(0))
    assert [weak_slice.description for weak_slice in plant_errors(properties, properties[1].values == 2)] == [
        "region is east"
    ]


def test_two_planted_conditions_rank_first_with_their_threshold():
    age, region, *_ = properties = make_features(np.random.default_rng(0))
    first = plant_errors(properties, (age.values >= 67) & (region.values == 0))[0]
    assert (first.description, first.label) == ("age ≥ 67 and region is north", None)


def test_a_planted_range_is_found():
    properties = make_features(np.random.default_rng(0))
    weak = (properties[0].values >= 40) & (properties[0].values < 50)
    assert plant_errors(properties, weak)[0].description == "age is from 40 to under 50"


def test_a_group_within_a_class_is_measured_against_that_class():
    rng = np.random.default_rng(0)
    properties, labels = make_features(rng), (rng.random(COUNT) < 0.2).astype(int)
    west = properties[1].values == 3
    # Over the whole split, the west is no worse than the rest.
    wrong = rng.random(COUNT) < np.select([west & (labels == 1), west, labels == 1], [0.9, 0.0, 0.3], 0.15)
    (only,) = (weak_slice for weak_slice in find_slices(properties, labels, wrong) if weak_slice.label == 1)
    assert only.description == "region is west"
    assert only.rest_error_rate == pytest.approx(wrong[~west & (labels == 1)].mean())


def test_random_errors_raise_a_slice_for_at_most_one_seed_in_twenty():
    properties, raised = make_features(np.random.default_rng(0), 600), 0
    for rng in map(np.random.default_rng, range(100)):
        raised += bool(find_slices(properties, np.zeros(600, int), rng.random(600) < 0.2))
    assert raised <= 5


@pytest.mark.parametrize(("word", "gap"), [("refund", " "), ("退", "")])
def test_a_planted_word_comes_first(word, gap):
    rng = np.random.default_rng(0)
    weak, other_texts = (
        rng.random(COUNT) < 0.06,
        list("房间很好不错") if not gap else ["my", "card", "is", "lost", "new"],
    )
    texts = [
        gap.join([*rng.choice(other_texts, rng.integers(3, 20)), word.upper() if has else other_texts[0]]) + "?"
        for has in weak
    ]
    assert (
        plant_errors(make_text_features(make_string_array(texts)), weak)[0].description == f"text has the word '{word}'"
    )


def test_dark_images_rank_first_regardless_of_padding():
    rng = np.random.default_rng(0)
    weak = rng.random(600) < 0.15
    images = (rng.uniform(0, 50, (600, 16, 16, 3)) + np.where(weak, 40, 150)[:, None, None, None]).astype(np.uint8)
    images[::2, :5] = images[::2, -5:] = 0
    first = plant_errors(make_image_features(images), weak)[0]
    assert first.description.startswith("brightness <") and compute_overlap(first, weak) > 0.95


def test_late_dates_are_described_as_dates():
    seconds = (np.datetime64("2024-01-01") + np.arange(COUNT) % 100).astype("datetime64[s]").astype(float)
    first = plant_errors(make_date_features("sent", seconds), np.arange(COUNT) % 100 >= 91)[0]
    assert first.description == "sent is on or after 2024-04-01"


@pytest.mark.parametrize(
    ("cells", "kind"),
    [(["1.5", "", "2"], "number"), (["2024-01-31", "2024-02-01"], "date"), (["a", "b", "n/a"], "category")],
)
def test_the_cells_of_metadata_decide_its_kind(cells, kind):
    assert make_metadata_features("about", make_string_array(cells))[0].kind == kind


def test_slices_by_a_column_cover_every_example_once_with_fishers_p_value():
    rng = np.random.default_rng(0)
    values = np.where(rng.random(500) < 0.1, np.nan, rng.normal(size=500))
    wrong = rng.random(500) < np.where(np.isnan(values), 0.5, 0.1)
    first, *_ = slices = slice_by_feature(SliceFeature("x", "number", values), wrong)
    assert sorted(np.concatenate([weak_slice.indices for weak_slice in slices])) == list(range(500))
    counts = [[(wrong == bad)[np.isnan(values) == inside].sum() for bad in (True, False)] for inside in (True, False)]
    assert first.description == "x is missing"
    assert first.p_value == pytest.approx(len(slices) * fisher_exact(counts, "greater").pvalue)


@given(st.floats(-1e15, 1e15), st.floats(-1e15, 1e15), st.sampled_from(["number", "date"]))
def test_rounded_threshold_separates_its_two_bounds(below, above, kind):
    assume(below < above)
    assert below < round_threshold(SliceFeature("x", kind, None), below, above) <= above
