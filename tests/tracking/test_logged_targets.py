"""Tracked runs of regression and multilabel models."""

import html
import io
import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn import metrics
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import traindeck
from traindeck import UserError
from traindeck.rendering.headline import build_headline
from traindeck.rendering.report import render_report
from traindeck.runs.run_snapshot import RunSnapshot

TAG_SCORES = [[0.9, 0.8, 0.1], [0.2, 0.1, 0.3], [0.1, 0.7, 0.6]]


def make_prices(seed, count=1_000, noise=10):
    rng = np.random.default_rng(seed)
    predicted = rng.uniform(100, 500, count)
    return predicted + rng.normal(0, noise, count), predicted


def read_summaries(run):
    return EventAccumulator(str(run.path)).Reload()


@pytest.fixture(scope="module")
def prices(tmp_path_factory):
    """Its test split is logged before validation, and has three times the noise."""
    splits = {"test": make_prices(0, noise=30), "validation": make_prices(1), "train": make_prices(2)}
    with traindeck.start_run(target_type="regression", logdir=tmp_path_factory.mktemp("prices")) as run:
        for split, (labels, predicted) in splits.items():
            run.log_predictions(split, pd.DataFrame({"size": predicted.round(), "age": labels % 7}), labels, predicted)
    return RunSnapshot.read(run.path), splits


def test_regression_keeps_its_values_and_matches_scikit_learn(prices):
    run, splits = prices
    for split, (labels, predicted) in splits.items():
        assert run.load_predictions(split).predicted.tolist() == predicted.tolist()
        assert run.record.metrics[split].rmse == pytest.approx(metrics.root_mean_squared_error(labels, predicted))
        assert run.record.metrics[split].r2 == pytest.approx(metrics.r2_score(labels, predicted))
    assert run.primary_metric.name == "rmse"


def test_intervals_come_from_validation_in_any_logging_order(prices):
    coverages = {split: values.interval_coverage for split, values in prices[0].record.metrics.items()}
    assert coverages == pytest.approx({"validation": 0.9, "train": 0.9, "test": 0.42}, abs=0.04)


def test_without_validation_a_split_gets_its_own_interval(tmp_path):
    with traindeck.start_run(logdir=tmp_path) as run:
        run.log_predictions("test", None, *make_prices(0, noise=30), target_type="regression")
    assert RunSnapshot.read(run.path).record.metrics["test"].interval_coverage == pytest.approx(0.9, abs=0.01)


def test_headline_has_the_error_of_predicting_the_train_mean(prices):
    run, splits = prices
    expected = np.sqrt(np.mean((splits["test"][0] - splits["train"][0].mean()) ** 2))
    assert ("baseline RMSE", f"{expected:.4g}", "always predicting the mean") in build_headline(run)


def test_regression_logs_residuals_and_a_scatter_image(prices):
    run, splits = prices
    summaries, residuals = read_summaries(run), np.subtract(*splits["test"])
    histogram = summaries.Histograms("residuals/test")[-1].histogram_value
    assert (histogram.num, histogram.min, histogram.max) == pytest.approx((1_000, residuals.min(), residuals.max()))
    png = summaries.Images("predicted_against_true/validation")[-1].encoded_image_string
    pixels = np.asarray(Image.open(io.BytesIO(png)), int)
    rows, columns = np.nonzero(pixels[..., 2] - pixels[..., 0] > 80)
    assert np.corrcoef(rows, columns)[0, 1] < -0.98  # the blue points rise along the diagonal


def test_regression_report_has_both_plots_and_the_largest_error_first(prices):
    run, splits = prices
    report = render_report([run], "test")
    assert report.count("<circle") == 2 * 1_000
    largest_index = abs(np.subtract(*splits["test"])).argmax()
    assert re.search(r'td-caption">#(\d+) ', report)[1] == str(largest_index)


@pytest.mark.parametrize(
    ("labels", "outputs", "classes"),
    [
        ([[1, 0, 0], [0, 0, 0], [0, 1, 1]], TAG_SCORES, ["a", "b", "c"]),
        ([["a"], [], ["c", "b"]], TAG_SCORES, None),
        (["a", "", "b; c"], TAG_SCORES, None),
        ([[0], [], [1, 2]], TAG_SCORES, {"c": 2, "a": 0, "b": 1}),
        (pd.Series([{"a"}, (), np.array(["b", "c"])]), np.log(TAG_SCORES) - np.log1p(-np.array(TAG_SCORES)), None),
        (
            pd.DataFrame({"c": [0, 0, 1], "a": [1, 0, 0], "b": [False, False, True]}),
            pd.DataFrame(TAG_SCORES, columns=["a", "b", "c"]),
            None,
        ),
    ],
)
def test_tags_are_accepted_in_common_forms_and_stay_independent(tmp_path, labels, outputs, classes):
    with traindeck.start_run(logdir=tmp_path, classes=classes, target_type="multilabel") as run:
        run.log_predictions("test", None, labels, outputs)
    predictions = RunSnapshot.read(run.path).load_predictions("test")
    assert predictions.classes == ("a", "b", "c")
    assert predictions.labels.tolist() == [[1, 0, 0], [0, 0, 0], [0, 1, 1]]
    np.testing.assert_allclose(predictions.scores, TAG_SCORES, atol=1e-6)
    assert predictions.is_wrong.tolist() == [True, False, False]


def test_every_tag_gets_a_pr_curve_and_a_row_in_the_report(tmp_path):
    rng, tags = np.random.default_rng(0), [f"<i>{index}" for index in range(24)] + ["猫"]
    labels, scores = rng.random((60, 25)) < 0.2, rng.random((60, 25))
    with traindeck.start_run(logdir=tmp_path) as run:
        texts = [f"text number {index}" for index in range(60)]
        run.log_predictions("test", texts, labels, scores, classes=tags, target_type="multilabel")
    snapshot = RunSnapshot.read(run.path)
    assert snapshot.record.metrics["test"].f1 == pytest.approx(metrics.f1_score(labels, scores >= 0.5, average="macro"))
    assert set(read_summaries(run).PluginTagToContent("pr_curves")) == {f"precision_recall_test/{tag}" for tag in tags}
    report = render_report([snapshot])
    assert all(f"<td>{html.escape(tag)}</td>" in report for tag in tags)


@pytest.mark.parametrize(
    ("target_type", "labels", "outputs", "message"),
    [
        (None, [1.5, 2.5], [1.4, 2.2], "add target_type='regression'"),
        (None, [[1, 1], [0, 0]], np.eye(2), "add target_type='multilabel'"),
        (None, [["a"], []], np.eye(2), "add target_type='multilabel'"),
        ("numbers", [1, 2], [1, 2], "target_type"),
        ("regression", ["3", "<5"], [1, 2], "must be numbers.*<5"),
        ("regression", [1, np.inf], [1, 2], "must be finite, got inf at index 1"),
        ("regression", [1, 2], np.eye(2), "one number for each example"),
        ("regression", [1, 2, 3], [1, 2], "2 predictions, but labels has 3"),
        ("multilabel", np.array([[0, 2], [1, 0]]), np.eye(2), "a 0 or a 1 for each of the 2 tags"),
        ("multilabel", [["a"], ["a"]], np.eye(2), "Give classes="),
        ("multilabel", [["a", "b"], None], np.eye(2), "must be a list of its tags"),
    ],
)
def test_labels_that_do_not_fit_the_target_are_rejected(tmp_path, target_type, labels, outputs, message):
    with pytest.raises(UserError, match=message), traindeck.start_run(logdir=tmp_path) as run:
        run.log_predictions("test", None, labels, outputs, target_type=target_type)


def test_later_split_inherits_the_target_and_cannot_change_it(tmp_path):
    with traindeck.start_run(logdir=tmp_path) as run:
        run.log_predictions("validation", None, [1.5, 2.5], [1, 2], target_type="regression")
        run.log_predictions("test", None, [3.5, 4.5], [3, 4])
        with pytest.raises(UserError, match="multiclass for train, but was regression"):
            run.log_predictions("train", None, [0, 1], np.eye(2), target_type="multiclass")
    assert RunSnapshot.read(run.path).record.metrics["test"].mae == 0.5
