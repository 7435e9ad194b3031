import numpy as np
import pytest
from sklearn import metrics

from traindeck.targets.threshold_curve import compute_threshold_curve

RANDOM = np.random.default_rng(0)
POSITIVE = RANDOM.random(500) < 0.3
SCORES = (0.3 * POSITIVE + 0.7 * RANDOM.random(500)).round(2)
CURVE = compute_threshold_curve(POSITIVE, SCORES)


def test_auc_and_average_precision_match_scikit_learn():
    assert CURVE.auc == pytest.approx(metrics.roc_auc_score(POSITIVE, SCORES))
    assert CURVE.average_precision == pytest.approx(metrics.average_precision_score(POSITIVE, SCORES))
