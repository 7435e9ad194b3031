import numpy as np
import pytest
from scipy.special import expit
from sklearn import metrics

from traindeck.core.errors import UserError
from traindeck.targets.multilabel import Multilabel
from traindeck.targets.predictions import Predictions

TARGET = Multilabel(("action", "comedy", "noir"))


def sample_tags(count, seed):
    """Return logits with ties, and tags that are drawn from their probabilities. The last tag is rare."""
    rng = np.random.default_rng(seed)
    logits = (rng.normal(size=(count, 3)) * 1.5 + [0, -1, -3.5]).round(1)
    return logits, rng.random(logits.shape) < expit(logits)


def compute_with_scikit_learn(name, predictions, weights):
    labels, options = predictions.labels, {"sample_weight": weights}
    if name == "loss":
        return np.mean([metrics.log_loss(labels[:, tag], predictions.scores[:, tag], **options) for tag in range(3)])
    if name.endswith("f1"):
        return metrics.f1_score(labels, predictions.predicted, average="macro" if name == "f1" else "micro", **options)
    function = metrics.roc_auc_score if name == "auc" else metrics.average_precision_score
    return function(labels, predictions.scores, **options)


@pytest.mark.parametrize("name", TARGET.metrics)
def test_weighted_metrics_agree_with_scikit_learn(name):
    logits, labels = sample_tags(500, seed=0)
    predictions = Predictions(labels, expit(logits), TARGET, thresholds=np.array([0.5, 0.4, 0.2]))
    weights = np.vstack([np.ones(500), np.random.default_rng(0).poisson(1, (2, 500))])
    expected = [compute_with_scikit_learn(name, predictions, row) for row in weights]
    assert predictions.compute_weighted_metric(name, weights) == pytest.approx(expected)


def test_calibration_undoes_a_known_distortion():
    logits, labels = sample_tags(20_000, seed=0)
    calibrator = TARGET.fit_calibrator(2 * logits + 1, labels, None, calibrate=True)
    assert TARGET.compute_scores(2 * logits + 1, calibrator) == pytest.approx(expit(logits), abs=0.03)


def test_fitted_thresholds_beat_one_half_on_new_examples():
    calibrator = TARGET.fit_calibrator(*sample_tags(3000, seed=0), None, calibrate=True)
    logits, labels = sample_tags(10_000, seed=1)
    scores = TARGET.compute_scores(logits, calibrator)
    fitted = Predictions(labels, scores, TARGET, thresholds=np.array(calibrator.thresholds))
    assert fitted.compute_metric("f1") > Predictions(labels, scores, TARGET).compute_metric("f1") + 0.04


def test_every_set_of_tags_parses_back_from_its_text():
    for label in np.ndindex(2, 2, 2):
        assert TARGET.parse_label(TARGET.format_label(np.array(label))).tolist() == list(label)
    assert TARGET.parse_label(" Noir ; action").tolist() == [True, False, True]
    with pytest.raises(UserError, match="comedy"):
        TARGET.parse_label("action;comdy")


def test_a_rare_tag_that_is_not_learned_is_not_predicted_everywhere():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        logits, labels = rng.normal(-5, 1, (2000, 3)), rng.random((2000, 3)) < 0.005
        calibrator = TARGET.fit_calibrator(logits, labels, None, calibrate=True)
        assert TARGET.predict_labels(TARGET.compute_scores(logits, calibrator), calibrator).mean(axis=0).max() < 0.05
