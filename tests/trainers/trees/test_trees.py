import json
import subprocess
import sys

import lightgbm
import numpy as np
import pandas as pd
import pytest
from samples import get_public_data, kill_trainer, make_customers, run_cli, run_cli_json, wait_until
from sklearn import metrics
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from synthetic_tables import make_table
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from threadpoolctl import threadpool_limits
from traindeck.trainers.learner import TrainingContext
from traindeck.trainers.trees.learner import TreesLearner
from traindeck.trainers.trees.linear_model import fit_linear_model

import traindeck
from traindeck import UserError
from traindeck.datasets.in_memory import resolve_source
from traindeck.datasets.loading import load_dataset
from traindeck.modalities.options import DataOptions
from traindeck.recipes.recipe import load_recipe
from traindeck.runs.record import Runtime
from traindeck.runs.run_snapshot import RunSnapshot
from traindeck.targets.multiclass import Multiclass
from traindeck.targets.multilabel import Multilabel
from traindeck.targets.regression import Regression


@pytest.fixture(scope="module")
def churn(train):
    return train("auto", data=make_customers(400))


def make_interaction_table(row_count, class_count=3):
    """Return a table whose classes are not linearly separable."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(row_count, 4)), columns=list("abcd")).assign(
        kind=rng.choice(list("xyz"), row_count)
    )
    return frame.assign(label=((frame.a * frame.b > 0).astype(int) + (frame.kind == "x")) % class_count)


def make_learner(dataset, *, threads=2, **changes):
    runtime = Runtime(device="", threads=threads, precision="float32", xla=False)
    settings = load_recipe("trees").with_changes(changes).settings
    return TreesLearner(TrainingContext(settings, dataset.info, dataset.load_split("train"), runtime, dataset=dataset))


def fit_learner(dataset, **changes):
    learner = make_learner(dataset, **changes)
    learner.advance(0, learner.plan.total_steps)
    return learner


def compute_accuracy(learner, split):
    return (learner.evaluate(learner.prepare_split(split), split.labels).outputs.argmax(axis=1) == split.labels).mean()


def import_table(table, train_count, **options):
    splits = np.where(np.arange(len(table)) < train_count, "train", "validation")
    return load_dataset(resolve_source(table.assign(split=splits)), DataOptions(test_fraction=0, **options))


def test_columns_that_cannot_be_split_do_not_end_a_fold():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({name: (rng.permutation(1_500) < 12).astype(int) for name in ("flag_1", "flag_2")})
    table["a"] = rng.random(1_500)
    dataset = import_table(table.assign(label=np.sin(25 * table.a) > 0.3), 1_050)
    assert compute_accuracy(fit_learner(dataset), dataset.load_split("validation")) > 0.98


def test_interaction_of_the_only_two_columns_is_learned():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"sex": rng.choice(["m", "f"], 1_000), "dose": rng.normal(size=1_000)})
    dataset = import_table(table.assign(label=(table.sex == "m") == (table.dose > 0)), 700)
    assert compute_accuracy(fit_learner(dataset), dataset.load_split("validation")) >= 0.97


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "train_count", "noise_column_count", "class_count"),
    [
        ("linear", 300, 0, 2),
        ("linear", 600, 47, 2),
        ("wave", 300, 0, 2),
        ("wave", 600, 4, 3),
        ("product", 300, 0, 2),
        ("product", 600, 20, 2),
        ("triple_product", 400, 0, 2),
        ("triple_product", 800, 5, 2),
        ("category_product", 300, 0, 2),
        ("category_product", 600, 10, 2),
        ("ring", 400, 0, 2),
        ("ring", 800, 3, 3),
        ("rare_flags", 400, 0, 2),
        ("rare_flags", 1_000, 10, 2),
        ("many_categories", 400, 0, 2),
        ("many_categories", 1_200, 3, 3),
        ("category_slopes", 500, 0, 2),
        ("category_slopes", 1_200, 5, 2),
        ("missing_values", 300, 0, 2),
        ("missing_values", 600, 30, 2),
    ],
)
def test_accuracy_is_within_two_points_of_scikit_learn(kind, train_count, noise_column_count, class_count):
    table = make_table(kind, train_count + 2_000, noise_column_count, class_count=class_count)
    dataset, labels = import_table(table, train_count), table.pop("label")
    table = table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), "category"))
    with threadpool_limits(1):
        baseline = HistGradientBoostingClassifier().fit(table[:train_count], labels[:train_count])
        expected = baseline.score(table[train_count:], labels[train_count:])
    assert compute_accuracy(fit_learner(dataset), dataset.load_split("validation")) >= expected - 0.02


@pytest.mark.slow
def test_out_of_fold_accuracy_is_at_chance_on_random_labels():
    """Small folds gain the most from stopping on their own labels."""
    accuracies = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        table = pd.DataFrame(rng.normal(size=(102, 6))).add_prefix("column_").assign(label=np.arange(102) % 2)
        dataset = import_table(table, 100)
        predicted = fit_learner(dataset, learning_rate=0.3).predict_out_of_fold().argmax(axis=1)
        accuracies.append((predicted == dataset.load_split("train").labels).mean())
    assert np.mean(accuracies) < 0.5 + 2 * 0.5 / 1_200**0.5


def test_time_split_stops_on_the_later_validation_rows():
    """The rule reverses after the train period, so every round fits the folds better and validation worse."""
    signal, day = np.random.default_rng(0).normal(size=600), np.arange(600)
    table = pd.DataFrame({"day": day, "signal": signal, "label": (signal > 0) == (day < 500)})
    dataset = import_table(table, 500, time_column="day")
    learner, validation = fit_learner(dataset), dataset.load_split("validation")
    assert learner.evaluate(learner.prepare_split(validation), validation.labels).loss < 0.8


def test_auto_uses_trees_and_predictions_match_stored(churn):
    assert (churn.recipe, churn.status) == ("trees", "finished") and churn.evaluate()["accuracy"] > 0.88
    saved = RunSnapshot.read(churn.path)
    test = saved.load_dataset().load_split("test")
    rows = make_customers(400).iloc[[int(test.get_name(index).split()[1]) - 1 for index in range(len(test))]]
    assert churn.predict(rows).confidence.to_numpy() == pytest.approx(churn.probabilities().max(axis=1), abs=1e-5)
    assert churn.predict(rows[3:4]).confidence.item() == pytest.approx(churn.probabilities().max(axis=1)[3], abs=1e-5)
    explanation = churn.explain(0)
    assert (
        saved.get_modality().list_input_names([])[explanation.influence.argmax()] == "plan"
        and len(explanation.similar) == 6
    )


def test_run_files_load_in_lightgbm_and_tensorboard(churn):
    assert all(lightgbm.Booster(model_file=churn.path / f"model.{fold}.txt").num_trees() for fold in range(5))
    root, trained, held_out = (
        EventAccumulator(str(churn.path / part)).Reload().Tags() for part in ("", "train", "validation")
    )
    assert {"loss", "out_of_fold_loss"} <= set(trained["scalars"]) and "accuracy" in held_out["scalars"]
    assert trained["histograms"] and "confusion_matrix/test" in root["images"]


def test_train_suspects_need_no_extra_training(train):
    frame = make_interaction_table(900)
    frame.loc[::60, "label"] = (frame.label[::60] + 1) % 3
    run = train("trees", data=frame.assign(split=["train"] * 700 + ["val"] * 200), test_fraction=0)
    flipped = {f"row {index + 1}" for index in range(0, 700, 60)}
    assert len(flipped & set(traindeck.suspects(run, split="train", top=20).name)) >= 9
    assert run.evaluate("validation")["accuracy"] > 0.9


def test_restoring_and_step_grouping_do_not_change_result():
    dataset = load_dataset(resolve_source(make_interaction_table(500)))

    def make_with_threads(threads):
        return make_learner(dataset, threads=threads, learning_rate=0.3)

    uninterrupted, restored = make_with_threads(2), make_with_threads(1)
    while not uninterrupted.has_converged:
        uninterrupted.advance(0, 100)
    for count in (1, 7, 2, 12, 200):
        restored.advance(0, count)
        state, restored = restored.get_model_state(), make_with_threads(1)
        restored.restore(state)
    assert (
        restored.has_converged
        and np.abs(restored.predict_out_of_fold() - uninterrupted.predict_out_of_fold()).max() < 1e-6
    )


@pytest.mark.slow
def test_killed_run_resumes_to_the_uninterrupted_result(train):
    settings = {
        "data": make_interaction_table(600, class_count=2),
        "learning_rate": 0.01,
        "steps": 300,
        "checkpoint_seconds": 0.01,
    }
    uninterrupted, run = train("trees", **settings), train("trees", detach=True, **settings)
    wait_until((run.path / "checkpoint.npz").exists)
    kill_trainer(run)
    assert run.wait().status == "interrupted"
    np.testing.assert_allclose(run.resume().probabilities(), uninterrupted.probabilities(), atol=1e-6)


def load_trees(run_path):
    return lightgbm.Booster(model_file=f"{run_path}/model.0.txt").dump_model()["tree_info"]


def test_continued_run_keeps_its_trees_and_adds_more(train):
    parent = train("trees", data=make_interaction_table(300, class_count=2), steps=8)
    child = parent.resume(steps=3)
    assert len(load_trees(child.path)) > len(parent_trees := load_trees(parent.path))
    assert load_trees(child.path)[: len(parent_trees)] == parent_trees


def test_sweep_without_a_recipe_trains_trees_of_each_size(logs):
    runs = traindeck.sweep(data=make_interaction_table(300, 2), grid={"leaves": [2, 4]}, steps=10, logdir=logs)
    leaf_counts = {run.leaves: max(tree["num_leaves"] for tree in load_trees(run.path)) for run in runs.itertuples()}
    assert leaf_counts == {2: 2, 4: 4}


def test_network_setting_is_rejected(train):
    with pytest.raises(UserError, match="hidden has no effect on trees"):
        train("auto", data=make_customers(), hidden=8)


@pytest.mark.slow
@pytest.mark.parametrize("sizes", [[5, 5], [2, 2], [30, 30, 1], [3] * 40])
def test_tiny_and_imbalanced_tables_train(train, sizes):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    run = train("trees", data=pd.DataFrame({"size": labels * 10 + np.arange(len(labels)) % 5 / 4, "label": labels}))
    assert run.evaluate("train")["accuracy"] > 0.6


@pytest.mark.slow
def test_balanced_class_weights_detect_rare_class_and_add_caveat(train, logs):
    rng = np.random.default_rng(0)
    labels = (np.arange(3000) % 100 == 0).astype(int)
    data = rng.normal(size=(3000, 2)) + 1.5 * labels[:, None], labels
    for recipe, length in (("trees", {}), ("softmax", {"steps": 200})):
        unweighted, weighted = (
            train(recipe, data=data, class_weight=weight, test_fraction=0.4, **length) for weight in (None, "balanced")
        )
        assert weighted.evaluate()["balanced_accuracy"] > unweighted.evaluate()["balanced_accuracy"] + 0.1
    assert "assume that the classes are even" in RunSnapshot.read(weighted.path).probability_caveat
    assert "commonest class scores 99.00%" in run_cli("show", unweighted.id, "--logdir", logs).stdout


def test_logistic_regression_matches_scikit_learn():
    rng = np.random.default_rng(0)
    rows, labels, weights = rng.normal(size=(80, 3)), np.arange(80) % 3, rng.uniform(0.5, 2, 80)
    rows[:, 0] += labels
    expected = LogisticRegression(alpha=4.0, tol=1e-8).fit(rows, labels, weights)
    assert fit_linear_model(rows, Multiclass(tuple("abc")), labels, weights, 4.0)[:-1] == pytest.approx(
        expected.coef_.T, abs=0.01
    )


def test_linear_model_of_tags_is_a_logistic_regression_for_each():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(80, 3))
    tags = rows[:, :2] + rng.normal(size=(80, 2)) > 0.5
    expected = [LogisticRegression(alpha=4.0, tol=1e-8).fit(rows, tag).coef_[0] for tag in tags.T]
    assert (
        pytest.approx(np.array(expected), abs=0.01)
        == fit_linear_model(rows, Multilabel(("a", "b")), tags, None, 2.0)[:-1].T
    )


def test_linear_model_of_a_number_is_ridge_regression():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(80, 3))
    values = rows @ [1, -2, 0] + rng.normal(size=80)
    expected = Ridge(alpha=10).fit(rows, values).coef_
    assert fit_linear_model(rows, Regression(), values, None, 20.0)[:-1, 0] == pytest.approx(expected, abs=0.01)


WITHOUT_TENSORFLOW = """
import json, sys
from traindeck.trainers import loop, model_queries
from traindeck.jobs import launch
from traindeck.recipes.auto import resolve_recipe
from pathlib import Path
request = launch.prepare_request(resolve_recipe("auto", {}, sys.argv[1]).recipe)
directory, lock = launch.create_run(Path(sys.argv[2]), request)
loop.train(directory, trusted=False)
model_queries.preload_model(str(directory.path))
print(json.dumps([directory.read_record().status, "tensorflow" in sys.modules]))
"""


@pytest.mark.slow
def test_trees_do_not_import_tensorflow(table, tmp_path):
    printed = subprocess.run(
        [sys.executable, "-Pc", WITHOUT_TENSORFLOW, table, tmp_path], capture_output=True, text=True
    )
    assert json.loads(printed.stdout.splitlines()[-1]) == ["finished", False], printed.stderr


@pytest.mark.slow
def test_default_command_learns_telco_churn(tmp_path):
    run = run_cli_json("train", "--data", get_public_data("tables/telco-churn.csv"), "--logdir", tmp_path)
    saved, test_metrics = np.load(f"{run['path']}/predictions/test.npz"), run["metrics"]["test"]
    assert run["recipe"] == "trees" and test_metrics["loss"] < 0.45 and test_metrics["calibration_error"] < 0.05
    assert test_metrics["auc"] == pytest.approx(
        metrics.roc_auc_score(saved["label"], saved["probabilities"][:, 1]), abs=1e-4
    )
