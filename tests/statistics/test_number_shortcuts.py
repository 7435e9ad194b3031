import numpy as np
import pytest

from traindeck.modalities.analysis.slice_features import SliceFeature
from traindeck.statistics.shortcuts import find_shortcuts
from traindeck.targets.multilabel import Multilabel
from traindeck.targets.regression import Regression


def find_columns(columns, labels, target=None):
    features = [SliceFeature(name, "number", values, is_input=True) for name, values in columns.items()]
    return [shortcut.columns for shortcut in find_shortcuts(features, labels, target or Regression())]


@pytest.fixture
def columns():
    return dict(zip("abcdefgh", np.random.default_rng(0).uniform(1, 10, (8, 2000)), strict=True))


@pytest.mark.parametrize(
    ("compute_label", "expected"),
    [
        (lambda c: c["b"] + c["e"], [("b", "e")]),
        (lambda c: c["a"] + 2 * c["c"] - c["d"] + c["h"], [("a", "c", "d", "h")]),
        (lambda c: c["a"] * c["g"], [("a", "g")]),
        (lambda c: np.exp(c["f"]), [("f",)]),
        (lambda c: c["a"] + c["b"] + np.sin(1000 * c["c"]) / 3, []),
    ],
)
def test_only_columns_that_determine_the_label_are_shortcuts(columns, compute_label, expected):
    assert find_columns(columns, compute_label(columns)) == expected


def test_a_small_difference_of_two_columns_is_found(columns):
    durations = np.random.default_rng(1).uniform(0, 0.1, 2000)
    assert find_columns(columns | {"end": columns["d"] + durations}, durations) == [("d", "end")]


def test_a_column_that_gives_away_one_tag_is_found(columns):
    labels = np.column_stack([np.random.default_rng(1).random(2000) < 0.4, columns["c"] > 8])
    assert find_columns(columns, labels, Multilabel(("x", "y"))) == [("c",)]
