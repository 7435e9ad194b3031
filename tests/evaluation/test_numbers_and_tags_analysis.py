"""Slices, suspects, marks, comparisons, findings and thresholds of tracked regression and multilabel runs."""

import numpy as np
import pandas as pd
import pytest
from samples import run_cli, run_cli_json
from scipy.special import expit

import traindeck
from traindeck.modalities.analysis.slice_features import SliceFeature
from traindeck.statistics.slices import find_slices
from traindeck.targets.predictions import Predictions
from traindeck.targets.regression import Regression

ROW_COUNT = 1500
TAGS = ["garden", "pool", "view"]


def make_houses(seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "area": rng.uniform(500, 5000, ROW_COUNT).round(),
            "age": rng.integers(0, 100, ROW_COUNT),
            "district": rng.choice(["north", "south", "east", "west"], ROW_COUNT),
        }
    )


def sample_prices(houses, rng):
    values = 100 * houses.area.to_numpy() + 50_000
    return values + rng.normal(0, 10_000, len(houses)), values


def sample_tags(houses, rng):
    probabilities = expit(rng.choice([-4, 4], (len(houses), 3), p=[0.7, 0.3]) + rng.normal(size=(len(houses), 3)))
    return rng.random(probabilities.shape) < probabilities, probabilities


def track_run(logdir, target_type, edit=None):
    """Log a model that is right up to noise. `edit` may change the test split's labels or outputs in place."""
    is_number = target_type == "regression"
    with traindeck.start_run(target_type, logdir=logdir, target_type=target_type) as tracked:
        for seed, split in enumerate(("validation", "test")):
            houses = make_houses(seed)
            labels, outputs = (sample_prices if is_number else sample_tags)(houses, np.random.default_rng(seed + 10))
            if edit and split == "test":
                edit(houses, labels, outputs)
            tracked.log_predictions(split, houses, labels, outputs, classes=None if is_number else TAGS)
    return traindeck.open_run(tracked.id, logdir)


def underprice_large_houses(houses, labels, outputs):
    outputs[houses.area > 4000] *= 0.8


def miss_pools_in_the_east(houses, labels, outputs):
    outputs[houses.district == "east", 1] = 0.01


def test_a_planted_price_bias_is_the_first_slice_and_a_finding(tmp_path):
    run = track_run(tmp_path, "regression", underprice_large_houses)
    first = run.slices().iloc[0]
    assert "area" in first.description and first.error_pattern in ("predicted 19% too low", "predicted 20% too low")
    assert (make_houses(1).area[first.indices] > 4000).mean() > 0.9
    assert "too low" in {finding.kind: finding for finding in run.findings()}["weak_slice"].evidence


def test_a_planted_missing_tag_is_the_first_slice(tmp_path):
    first = track_run(tmp_path, "multilabel", miss_pools_in_the_east).slices().iloc[0]
    assert (first.description, first.error_pattern) == ("district is east", "mostly missing 'pool'")


def test_random_errors_raise_a_slice_in_at_most_five_percent_of_seeds():
    houses, false_alarm_count = make_houses(0), 0
    features = [SliceFeature(name, "number", houses[name].to_numpy(float), is_input=True) for name in ("area", "age")]
    for seed in range(100):
        labels, values = sample_prices(houses, np.random.default_rng(seed))
        target = Regression().bind_labels(labels)
        outputs = target.encode_dense(values)
        scores = target.compute_scores(outputs, target.fit_calibrator(outputs, labels, None, calibrate=True))
        errors = target.flag_slice_errors(Predictions(labels, scores, target))
        false_alarm_count += bool(find_slices(features, target.get_slice_scopes(labels), errors))
    assert false_alarm_count <= 5


def multiply_first_prices(houses, labels, outputs):
    labels[:20] *= 3


def invert_first_tags(houses, labels, outputs):
    labels[:20] = ~labels[:20]


@pytest.mark.parametrize(
    ("target_type", "edit", "min_found"),
    [("regression", multiply_first_prices, 20), ("multilabel", invert_first_tags, 18)],
)
def test_planted_wrong_labels_are_the_first_suspects(tmp_path, target_type, edit, min_found):
    run = track_run(tmp_path, target_type, edit)
    assert (traindeck.suspects(run, top=20, logdir=tmp_path)["index"] < 20).sum() >= min_found


@pytest.mark.parametrize(
    ("target_type", "edit", "metric"),
    [("regression", underprice_large_houses, "rmse"), ("multilabel", miss_pools_in_the_east, "f1")],
)
def test_compare_judges_by_the_primary_metric(tmp_path, target_type, edit, metric):
    worse, better = track_run(tmp_path, target_type, edit), track_run(tmp_path, target_type)
    result = traindeck.compare(worse, better, split="test", logdir=tmp_path)
    assert result["metric"] == metric and result["p_value"] < 0.01 and result["fixed"] > result["broke"]
    assert result["values"] == pytest.approx([run.evaluate("test")[metric] for run in (worse, better)])
    with pytest.raises(traindeck.UserError, match="accuracy"):
        traindeck.compare(worse, better, metric="accuracy", logdir=tmp_path)


def test_runs_with_different_targets_share_no_examples(tmp_path):
    runs = [track_run(tmp_path, target_type) for target_type in ("regression", "multilabel")]
    assert traindeck.compare(*runs, logdir=tmp_path)["shared"] == 0


def test_a_constant_prediction_is_a_finding(tmp_path):
    labels = np.random.default_rng(0).normal(50, 10, 200)
    with traindeck.start_run(logdir=tmp_path, target_type="regression") as tracked:
        tracked.log_predictions("validation", None, labels, np.full(200, labels.mean()))
    assert [finding.kind for finding in traindeck.open_run(tracked.id, tmp_path).findings()] == ["baseline"]


def test_each_tag_keeps_its_own_threshold(tmp_path):
    run = track_run(tmp_path, "multilabel")
    assert run.threshold("pool", recall=0.99)["validation"]["recall"] >= 0.99
    run.threshold("view", value=0.9)
    assert run.threshold("pool")["goal"] == {"recall": 0.99} and run.threshold("garden")["threshold"] == 0.5
    assert run.threshold("pool", clear=True)["goal"] is None and run.threshold("view")["threshold"] == 0.9
    with pytest.raises(traindeck.UserError, match="predicts a number"):
        track_run(tmp_path, "regression").threshold("pool", value=0.5)


@pytest.mark.parametrize(
    ("target_type", "typed", "stored", "heading"),
    [("regression", "125000.0", "125000", "RMSE"), ("multilabel", "View; pool;garden", "garden;pool;view", "micro F1")],
)
def test_commands_print_mark_and_import_labels(tmp_path, target_type, typed, stored, heading):
    run, options = track_run(tmp_path, target_type), ("--logdir", tmp_path)
    assert heading in run_cli("show", run.id, *options).stdout
    for command in ("mistakes", "suspects", "slices", "audit"):
        assert run_cli(command, run.id, *options).stdout
    worst = run_cli_json("mistakes", run.id, *options)[0]
    assert worst["label"] == run.predictions().label[worst["index"]] != worst["predicted"]
    run_cli("mark", run.id, 1, "wrong", "--label", typed, *options)
    (tmp_path / "marks.csv").write_text(run_cli("marks", *options).stdout)
    run.mark(1, "clear")
    assert traindeck.marks(import_file=tmp_path / "marks.csv", logdir=tmp_path).correction.tolist() == [stored]
