"""Verdicts on data with 3% positives, where accuracy rewards a model that finds none."""

import numpy as np
import pytest
from samples import make_rare_class_table, run_cli, run_cli_json
from sklearn.metrics import average_precision_score

import traindeck

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def plain(train):
    return train("trees", data=make_rare_class_table(), name="plain")


@pytest.fixture(scope="module")
def balanced(train):
    return train("trees", data=make_rare_class_table(), name="balanced", class_weight="balanced")


def test_a_model_that_finds_nothing_does_not_win(plain, balanced):
    result = traindeck.compare(plain, balanced)
    assert not result["verdict"].startswith("plain is better")
    assert result["metric"] == "average_precision"
    expected = [run.metrics["validation"]["average_precision"] for run in (plain, balanced)]
    assert result["difference"] == pytest.approx(expected[1] - expected[0])
    assert result["interval"][0] < 0 < result["interval"][1]


def test_a_requested_metric_decides_the_verdict(plain, balanced):
    by_accuracy = run_cli_json("compare", plain.path, balanced.path, "--metric", "accuracy")
    assert by_accuracy["verdict"].startswith("plain is better")
    by_recall = traindeck.compare(plain, balanced, metric="balanced_accuracy")
    assert (by_recall["metric"], by_recall["difference"] > 0.05) == ("balanced_accuracy", True)
    assert "Choose from" in run_cli("compare", plain.path, balanced.path, "--metric", "speed", code=2).stderr


def test_the_primary_metric_is_the_average_precision_of_the_rare_class(plain, logs):
    stored = np.load(plain.path / "predictions" / "validation.npz")
    expected = average_precision_score(stored["label"], stored["probabilities"][:, 1])
    assert plain.metrics["validation"]["average_precision"] == pytest.approx(expected)
    assert f"{expected:.4g}  average precision" in run_cli("runs", "--logdir", logs).stdout


@pytest.mark.parametrize(
    ("settings", "metric", "sign"), [({}, "average_precision", -1), ({"metric": "loss"}, "loss", 1)]
)
def test_a_sweep_is_ranked_by_the_primary_metric(logs, settings, metric, sign):
    grid = {"class_weight": ["none", "balanced"], "input_columns": ["a", "a,b,c"]}
    runs = traindeck.sweep("trees", data=make_rare_class_table(1500), grid=grid, steps=10, logdir=logs, **settings)
    assert (sign * runs[f"validation_{metric}"]).is_monotonic_increasing


def test_the_finding_points_to_threshold_until_one_is_set(plain):
    (finding,) = plain.findings()
    assert "traindeck threshold" in finding.advice
    plain.threshold("yes", recall=0.8)
    assert "needs_threshold" not in [finding.kind for finding in plain.findings()]


def test_suspects_are_judged_against_their_own_class(plain):
    assert (traindeck.suspects(plain, split="train", top=100).label == "yes").mean() < 0.6
