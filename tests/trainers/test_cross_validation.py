import numpy as np
import pandas as pd
import pytest
import tiny_encoders
from samples import run_cli, run_cli_json

import traindeck
from traindeck import UserError

pytestmark = pytest.mark.slow


def make_random_table(row_count, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(row_count, 12))).add_prefix("column_")
    return table.assign(label=rng.permutation(np.arange(row_count) % 2))


def load_out_of_fold(run):
    stored = np.load(run.path / "predictions" / "train.folds.npz")
    return stored["label"], stored["probabilities"]


def compute_out_of_fold_accuracy(run):
    labels, probabilities = load_out_of_fold(run)
    return (probabilities.argmax(axis=1) == labels).mean()


@pytest.mark.parametrize("recipe", ["trees", "pretrained", "mlp"])
def test_out_of_fold_scores_stay_at_chance_on_random_labels_also_after_a_resume(train, recipe, tmp_path):
    table, settings = make_random_table(600), {}
    if recipe == "pretrained":
        words = np.random.default_rng(0).choice([f"word{index}" for index in range(500)], (600, 6))
        table = table[["label"]].assign(text=list(map(" ".join, words)))
        settings = {
            "encoder": str(tiny_encoders.write_text_encoder(tmp_path / "bert")),
            "hidden": 256,
            "batch_size": 64,
        }
    elif recipe == "mlp":
        settings = {"optimizer": "adam", "learning_rate": 0.01, "hidden": 64, "steps": 200}
    else:
        table["label"] = np.where(np.arange(600) % 5, table.label, table.column_0 > 0)  # or no tree would be kept
    run = train(recipe, data=table, **settings).resume(seed=1, steps=40)
    if recipe == "mlp":
        traindeck.suspects(run, folds=2)
    chance = 0.6 if recipe == "trees" else 0.5
    assert compute_out_of_fold_accuracy(run) < chance + 3 * 0.5 / 420**0.5


def test_a_resume_with_another_seed_does_not_raise_the_out_of_fold_score(train):
    table = make_random_table(1500)
    table["label"] = table.column_0 + np.random.default_rng(1).normal(0, 1.5, 1500) > 0
    parent = train("trees", data=table, learning_rate=0.3, leaves=31)
    child = parent.resume(seed=1, steps=200)
    assert compute_out_of_fold_accuracy(child) < compute_out_of_fold_accuracy(parent) + 0.02


def test_the_folds_of_a_calibrated_run_are_calibrated(train):
    table = make_random_table(600)
    table["label"] = table.column_0 > 0
    run = train("softmax", data=table, label_smoothing=0.5, calibrate=True, steps=100)
    traindeck.suspects(run, folds=2)
    expected = run.probabilities("validation").max(axis=1).mean()
    assert load_out_of_fold(run)[1].max(axis=1).mean() == pytest.approx(expected, abs=0.06)


def test_folds_that_score_far_below_their_run_are_refused_and_not_stored(train):
    """With two folds, each model sees one group, in which the label is the opposite of the other group's."""
    rng, site = np.random.default_rng(0), np.arange(600) % 2
    signal = rng.choice([-1.0, 1.0], 600) + rng.normal(0, 0.1, 600)
    table = pd.DataFrame({"site": site, "first": signal * site, "second": signal * (1 - site), "label": signal > 0})
    table["split"] = np.repeat(["train", "validation"], [500, 100])
    with pytest.warns(UserWarning):
        run = train("softmax", data=table, group_column="site", test_fraction=0, steps=100)
    with pytest.raises(UserError, match="were not stored"):
        traindeck.suspects(run, folds=2)
    assert not (run.path / "predictions" / "train.folds.npz").exists()


@pytest.mark.parametrize("recipe", ["trees", "softmax"])
def test_small_data_is_scored_by_cross_validation_and_all_of_it_trains(recipe, logs, tmp_path):
    table = make_random_table(20).iloc[:, -4:]
    table.assign(column_11=table.column_11 + 6 * table.label).to_csv(tmp_path / "small.csv", index=False)
    stdout = run_cli("train", recipe, "--data", tmp_path / "small.csv", "--set", "steps=50", "--logdir", logs).stdout
    assert "Cross-validation" in stdout
    assert "95%: " in stdout
    summary = run_cli_json("show", "latest", "--logdir", logs)
    assert summary["metrics"].keys() == {"train", "cross_validation"}
    assert (summary["split"], np.sum(summary["confusion"])) == ("cross_validation", 20)
    assert summary["metrics"]["cross_validation"]["accuracy"] >= 0.85
    run = traindeck.open_run(summary["path"])
    assert len(run.probabilities("train")) == 20
    assert len(traindeck.suspects(run)) == 20
    assert run.explain(0).similar
    assert "leak" not in set(run.audit().kind)
    assert run.threshold("1", recall=0.9)["cross_validation"]["recall"] >= 0.9
    assert traindeck.compare(run, run)["split"] == "cross_validation"


def test_small_data_with_random_labels_scores_at_chance_with_no_finding_of_failure(train):
    runs = [train("trees", data=make_random_table(20, seed)) for seed in range(8)]
    assert np.mean([run.metrics["cross_validation"]["accuracy"] for run in runs]) < 0.5 + 2 * 0.5 / 160**0.5
    assert not any(finding.kind == "commonest_class" for run in runs for finding in run.findings())


def test_a_sweep_on_small_data_is_ranked_by_cross_validation(logs):
    table = make_random_table(40)
    table["label"] = table.column_0 > 0
    runs = traindeck.sweep("trees", data=table, grid={"input_columns": ["column_1", "column_0"]}, logdir=logs)
    assert runs.input_columns.tolist() == [["column_0"], ["column_1"]]
