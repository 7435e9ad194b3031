import numpy as np
import pytest
from samples import make_predictions
from scipy.special import softmax
from sklearn import metrics as reference

from traindeck.targets.calibration import fit_temperature
from traindeck.targets.calibrator import Calibrator
from traindeck.targets.multiclass import Multiclass


def apply_temperature(probabilities, temperature):
    return Multiclass().compute_scores(np.log(probabilities), Calibrator(temperature=temperature))


def sample_predictions(count):
    """Logits, and labels that are drawn from their own probabilities."""
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(count, 4)) * 2 + [1.5, 0, 0, 0]
    return logits, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


@pytest.mark.parametrize("temperature", [0.4, 1, 3])
def test_a_known_temperature_is_found_and_undone(temperature):
    logits, labels = sample_predictions(20_000)
    predictions = softmax(logits * temperature, axis=1).astype(np.float32)
    assert (fitted := fit_temperature(predictions, labels)) == pytest.approx(temperature, rel=0.03)
    assert apply_temperature(predictions, fitted) == pytest.approx(softmax(logits, axis=1), abs=0.02)


def test_few_correct_predictions_do_not_drive_the_temperature_to_zero():
    predictions = np.array([[0.7, 0.3]] * 8, np.float32)
    assert 0.85 < apply_temperature(predictions, fit_temperature(predictions, np.zeros(8, int)))[0, 0] < 0.97


def test_metrics_for_imbalanced_classes_match_scikit_learn():
    logits, labels = sample_predictions(500)
    probabilities = softmax(logits.round(), axis=1)  # with ties
    actual, predicted = (
        make_predictions(labels, probabilities).compute_all_metrics(),
        probabilities.argmax(axis=1),
    )
    assert actual.balanced_accuracy == pytest.approx(reference.balanced_accuracy_score(labels, predicted))
    assert actual.f1 == pytest.approx(reference.f1_score(labels, predicted, average="macro"))
    assert actual.auc == pytest.approx(reference.roc_auc_score(labels, probabilities, multi_class="ovr"), abs=1e-3)
    assert make_predictions([1, 1], [[0.2, 0.8]] * 2).compute_all_metrics().auc is None
