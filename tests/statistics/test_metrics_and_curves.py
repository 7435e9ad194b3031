import numpy as np
import pandas as pd
import pytest
from samples import make_predictions, make_scalar_event, write_events
from scipy import stats
from scipy.special import softmax
from sklearn import metrics as reference
from sklearn.calibration import calibration_curve

from traindeck.rendering.curves import get_repeat_key
from traindeck.runs.logdir import find_runs
from traindeck.statistics import curves, example_ranking, model_comparison
from traindeck.targets import classification_report


def make_random_predictions(seed, labels=(0, 1, 2, 3), skill=2.0, count=300):
    rng = np.random.default_rng(seed)
    true_labels = np.resize(labels, count)
    return make_predictions(true_labels, softmax(rng.normal(size=(count, 4)) + skill * np.eye(4)[true_labels], axis=1))


CASES = {
    "ordinary": make_random_predictions(0),
    "an empty class": make_random_predictions(1, labels=(1, 2, 3)),
    "no mistakes": make_random_predictions(2, skill=40),
    "all wrong": make_random_predictions(3, skill=-40),
}


@pytest.mark.parametrize("case", CASES)
def test_metrics_match_scikit_learn_and_scipy(case):
    result, label_options = CASES[case], {"labels": range(4)}
    true_labels, predicted = result.labels, result.predicted
    assert (
        classification_report.compute_confusion_matrix(result)
        == reference.confusion_matrix(true_labels, predicted, **label_options)
    ).all()
    assert result.compute_all_metrics().accuracy == reference.accuracy_score(true_labels, predicted)
    assert result.compute_all_metrics().loss == pytest.approx(
        reference.log_loss(true_labels, result.scores, **label_options), abs=1e-5
    )
    actual = [
        (scores.precision, scores.recall, scores.f1, scores.support)
        for scores in classification_report.compute_class_scores(result)
    ]
    assert np.transpose(actual) == pytest.approx(
        np.array(
            reference.precision_recall_fscore_support(
                true_labels, predicted, average=None, zero_division=0, **label_options
            )
        )
    )
    interval = stats.binomtest(int((true_labels == predicted).sum()), len(true_labels)).proportion_ci(method="wilson")
    assert classification_report.compute_accuracy_interval(result) == pytest.approx(tuple(interval))
    accuracy, confidence = calibration_curve(
        true_labels == predicted, result.scores.max(axis=1), n_bins=10, pos_label=True, strategy="uniform"
    )
    calibration = classification_report.compute_calibration_curve(result)
    assert (calibration.accuracy, calibration.confidence) == (pytest.approx(accuracy), pytest.approx(confidence))
    assert calibration.error == pytest.approx(np.abs(accuracy - confidence) @ calibration.count / len(true_labels))


def test_fixed_and_broke_are_counted_example_by_example():
    first, second = make_random_predictions(0, skill=1), make_random_predictions(1, skill=3)
    result = model_comparison.find_prediction_changes(first, second)
    assert sorted(result.fixed) == np.flatnonzero(first.is_wrong & ~second.is_wrong).tolist()
    assert sorted(result.broke) == np.flatnonzero(~first.is_wrong & second.is_wrong).tolist()
    assert (
        sorted(model_comparison.find_common_mistakes([first, second]))
        == np.flatnonzero(first.is_wrong & second.is_wrong).tolist()
    )


def test_identical_runs_do_not_differ():
    result = model_comparison.find_prediction_changes(CASES["ordinary"], CASES["ordinary"])
    assert (len(result.fixed), len(result.broke)) == (0, 0)


def test_examples_are_ranked_as_worked_out_by_hand():
    result = make_predictions([0, 0, 0, 0], [[0.25, 0.7, 0.05], [0.02, 0.5, 0.48], [0.9, 0.1, 0], [0.5, 0.45, 0.05]])
    assert example_ranking.rank_mistakes(result).tolist() == [0, 1]
    assert example_ranking.rank_mistakes(result, order="loss").tolist() == [1, 0]
    assert example_ranking.rank_mistakes(result, predicted=2).tolist() == []
    assert example_ranking.rank_near_misses(result).tolist() == [3, 2]
    assert example_ranking.rank_suspects(result).tolist() == [1, 0, 3, 2]


def test_flipped_labels_rank_first_among_suspects(quick):
    rng, probabilities = np.random.default_rng(0), quick.probabilities("test").to_numpy()
    labels, flipped = np.load(quick.path / "predictions/test.npz")["label"], rng.choice(10_000, 100, replace=False)
    labels[flipped] = (labels[flipped] + rng.integers(1, 10, 100)) % 10
    assert np.isin(example_ranking.rank_suspects(make_predictions(labels, probabilities))[:100], flipped).mean() >= 0.85


def test_smoothing_is_tensorboards_debiased_average():
    assert curves.smooth_curve(np.array([1.0, np.nan, 4.0]), 0.5) == pytest.approx([1, np.nan, 3], nan_ok=True)


def test_smoothing_a_long_curve_agrees_with_pandas():
    values = np.random.default_rng(0).normal(size=5000)
    assert curves.smooth_curve(values, 0.97) == pytest.approx(pd.Series(values).ewm(alpha=0.03).mean().to_numpy())


def test_repeats_are_aggregated_only_within_their_range():
    x, mean, low, high = curves.aggregate_repeats(
        [(np.array([0.0, 2, 4]), np.array([0.0, 2, 4])), (np.array([0.0, 1, 2]), np.full(3, 2.0))]
    )
    assert [part.tolist() for part in (x, mean, low, high)] == [
        [0, 1, 2, 4],
        [1, 1.5, 2, 4],
        [0, 1, 2, 4],
        [2, 2, 2, 4],
    ]


@pytest.mark.parametrize(
    ("names", "repeats"),
    [("ppo_1 ppo_2", True), ("a/seed=7 a/seed=42", True), ("lr_0.1 lr_0.01", False), ("lr_1e-3 lr_1e-4", False)],
)
def test_only_a_counter_in_their_names_makes_runs_repeats(tmp_path, names, repeats):
    for name in names.split():
        write_events(tmp_path / name / "tfevents", [make_scalar_event(0, 1)])
    assert (len(set(map(get_repeat_key, find_runs(tmp_path)))) == 1) == repeats
