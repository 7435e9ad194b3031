import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics

from traindeck.targets.multiclass import Multiclass
from traindeck.targets.predictions import Predictions


def compute_with_scikit_learn(name, labels, probabilities, weights):
    predicted, options = probabilities.argmax(axis=1), {"sample_weight": weights}
    classes = np.unique(labels)
    if name == "average_precision" and len(classes) == 2:
        classes = [np.bincount(labels).argmin()]
    if name in ("auc", "average_precision"):
        function = metrics.roc_auc_score if name == "auc" else metrics.average_precision_score
        return np.mean([function(labels == index, probabilities[:, index], **options) for index in classes])
    if name == "loss":
        return metrics.log_loss(labels, probabilities, **options)
    if name == "f1":
        return metrics.f1_score(labels, predicted, average="macro", **options)
    return getattr(metrics, f"{name}_score")(labels, predicted, **options)


@pytest.mark.parametrize("name", ["accuracy", "balanced_accuracy", "f1", "auc", "average_precision", "loss"])
@pytest.mark.parametrize("class_fractions", [(0.9, 0.1), (0.2, 0.8), (0.6, 0.3, 0.05, 0.05)])
def test_weighted_metrics_with_ties_agree_with_scikit_learn(name, class_fractions):
    rng, class_count = np.random.default_rng(0), len(class_fractions)
    labels = rng.choice(class_count, 300, p=class_fractions)
    probabilities = softmax(rng.integers(0, 3, (300, class_count)) + np.eye(class_count)[labels], axis=1)
    weights = np.vstack([np.ones(300), rng.poisson(1, (2, 300))])
    expected = [compute_with_scikit_learn(name, labels, probabilities, row) for row in weights]
    predictions = Predictions(labels, probabilities, Multiclass(tuple(map(str, range(class_count)))))
    assert predictions.compute_weighted_metric(name, weights) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("class_counts", "expected"),
    [([80, 20], "accuracy"), ([19, 81], "average_precision"), ([90, 5, 5], "average_precision")],
)
def test_the_default_metric_changes_above_eighty_percent(class_counts, expected):
    assert Multiclass().choose_default_metric(np.repeat(range(len(class_counts)), class_counts)) == expected
