from itertools import permutations

import numpy as np
import pytest
from traindeck.trainers.pretrained.shapley import compute_shapley_values


def test_exact_values_equal_the_mean_over_all_permutations():
    values = np.random.default_rng(0).normal(size=16)
    expected = np.zeros(4)
    for order in permutations(range(4)):
        coalition = 0
        for feature in order:
            expected[feature] += (values[coalition | 1 << feature] - values[coalition]) / 24
            coalition |= 1 << feature
    actual = compute_shapley_values(lambda coalitions: values[coalitions @ [1, 2, 4, 8]], 4, max_evaluations=16)
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize("max_evaluations", [1, 200, 5_000])
def test_two_redundant_features_share_the_credit(max_evaluations):
    def evaluate(coalitions):
        return 4.0 * coalitions[:, :2].any(axis=1) - coalitions[:, 2]

    assert compute_shapley_values(evaluate, 12, max_evaluations) == pytest.approx([2, 2, -1, *[0] * 9])
