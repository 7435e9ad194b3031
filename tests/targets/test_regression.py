import numpy as np
import pytest
from sklearn import metrics

from traindeck.core.errors import UserError
from traindeck.targets.predictions import Predictions
from traindeck.targets.regression import Regression


def sample_prices(count, seed):
    """Return true values, and labels whose noise grows with the value."""
    rng = np.random.default_rng(seed)
    values = rng.uniform(100, 1000, count)
    return values, values + rng.standard_t(5, count) * values / 20


def predict_with_intervals(calibration_count, seed):
    values, labels = sample_prices(calibration_count, seed)
    target = Regression().bind_labels(labels)
    calibrator = target.fit_calibrator(target.encode_dense(values), labels, None, calibrate=True)
    values, labels = sample_prices(4000, seed + 1000)
    return Predictions(labels, target.compute_scores(target.encode_dense(values), calibrator), target)


@pytest.mark.parametrize(
    ("name", "reference"),
    [("rmse", metrics.root_mean_squared_error), ("mae", metrics.mean_absolute_error), ("r2", metrics.r2_score)],
)
def test_weighted_metrics_agree_with_scikit_learn(name, reference):
    predictions = predict_with_intervals(500, seed=0)
    weights = np.vstack([np.ones(len(predictions)), np.random.default_rng(0).poisson(1, (2, len(predictions)))])
    expected = [reference(predictions.labels, predictions.predicted, sample_weight=row) for row in weights]
    assert predictions.compute_weighted_metric(name, weights) == pytest.approx(expected)


@pytest.mark.parametrize("calibration_count", [30, 200, 3000])
def test_intervals_cover_ninety_percent_of_new_labels(calibration_count):
    coverages = [
        predict_with_intervals(calibration_count, seed).compute_metric("interval_coverage") for seed in range(20)
    ]
    assert 0.87 <= np.mean(coverages) <= 0.93


def test_intervals_are_wider_where_the_noise_is_larger():
    predictions = predict_with_intervals(3000, seed=0)
    widths, values = predictions.scores[:, 2] - predictions.scores[:, 1], predictions.predicted
    assert widths[values > 800].mean() > 3 * widths[values < 300].mean()


def test_the_baseline_predicts_the_train_mean():
    target = Regression().bind_labels(np.array([0.0, 10.0]))
    assert target.describe_baseline(np.array([8.0, 1.0]))[1:] == ("rmse", pytest.approx(12.5**0.5))


def test_a_formatted_label_parses_back_exactly():
    rng = np.random.default_rng(0)
    labels = [0.0, -0.0, 1e22, 215000.0, *(rng.normal(size=200) * 10.0 ** rng.integers(-20, 20, 200))]
    assert [Regression().parse_label(Regression().format_label(label)) for label in labels] == labels


@pytest.mark.parametrize("text", ["n/a", "<5", "inf", "nan", ""])
def test_a_label_that_is_no_finite_number_is_refused(text):
    with pytest.raises(UserError, match="finite number"):
        Regression().parse_label(text)
