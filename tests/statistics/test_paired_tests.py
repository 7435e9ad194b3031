import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from traindeck.statistics.paired_tests import bootstrap_difference, compare_accuracies


@given(st.integers(0, 3000), st.integers(1, 3000))
def test_mcnemar_is_the_exact_binomial_test(fixed_count, broken_count):
    expected = stats.binomtest(fixed_count, fixed_count + broken_count).pvalue
    assert compare_accuracies(fixed_count, broken_count, 6000).p_value == pytest.approx(expected, rel=1e-6)


def test_the_accuracy_interval_covers_the_true_difference():
    counts = np.random.default_rng(0).multinomial(200, [0.08, 0.03, 0.89], 1000)
    intervals = np.array([compare_accuracies(fixed, broken, 200).interval for fixed, broken, _ in counts.tolist()])
    assert 0.93 < ((intervals[:, 0] <= 0.05) & (intervals[:, 1] >= 0.05)).mean() < 0.98


def test_the_bootstrap_of_a_mean_matches_a_t_test_of_the_group_means():
    group_values = np.random.default_rng(0).normal(0.3, 1, 40)
    values, groups = np.repeat(group_values, 25), np.repeat(np.arange(40), 25)
    actual = bootstrap_difference(lambda weights: weights @ values / weights.sum(axis=1), groups)
    expected = stats.ttest_1samp(group_values, 0)
    assert actual.interval == pytest.approx(tuple(expected.confidence_interval()), abs=0.02)
    assert actual.p_value == pytest.approx(expected.pvalue, abs=0.02)
