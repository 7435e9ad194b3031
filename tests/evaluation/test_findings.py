"""Each finding is provoked in a real run, or in one that a script logs."""

import numpy as np
import pytest
from samples import make_scalar_event, write_events

import traindeck
from traindeck.datasets.loading import load_dataset

PLAIN = {"loss": "cross_entropy", "init": "glorot", "bias_std": 0}


def get_finding_kinds(run):
    return {finding.kind for finding in run.findings()}


@pytest.fixture(scope="module")
def few_digits():
    digits = load_dataset("mnist").load_split("train")
    return digits.inputs.array[:4000], digits.labels[:4000]


@pytest.mark.parametrize(
    ("kind", "recipe", "settings"),
    [
        ("diverged", "mlp", {"learning_rate": 1e20, "steps": 50}),
        ("not_learning", "mlp", PLAIN | {"init": "zeros", "steps": 300}),
        ("still_improving", "softmax", {"learning_rate": 0.01, "steps": 200, "validation_interval": 20}),
        ("dead_units", "mlp", PLAIN | {"optimizer": "adam", "learning_rate": 0.2, "hidden": 50, "steps": 500}),
        ("vanishing_gradients", "mlp", PLAIN | {"activation": "sigmoid", "hidden": [30] * 8, "steps": 200}),
        ("exploding_gradients", "mlp", PLAIN | {"learning_rate": 30, "hidden": [100] * 3, "steps": 50}),
    ],
)
def test_provoked_training_problem_raises_its_finding(train, few_digits, kind, recipe, settings):
    assert kind in get_finding_kinds(train(recipe, data=few_digits, **settings))


def test_overfitting_is_dated_from_the_lowest_validation_loss(train, tmp_path):
    digits = load_dataset("mnist").load_split("train")
    noisy = np.where(np.arange(600) % 3, digits.labels[:600], np.arange(600) % 10)
    np.savez(tmp_path / "few.npz", x=digits.inputs.array[:600], y=noisy)
    run = train("mlp", data=tmp_path / "few.npz", optimizer="adam", learning_rate=0.002, epochs=60, **PLAIN)
    losses = run.scalars().query("tag == 'loss' and run.str.endswith('validation')")
    assert f"Overfitting since step {losses.step[losses.value.idxmin()]}" in [
        finding.title for finding in run.findings()
    ]


def test_healthy_runs_have_no_findings(softmax, mlp, quick, topics, train):
    assert [get_finding_kinds(run) for run in (softmax, mlp, quick, topics, train("graph"))] == [set()] * 5


def track_predictions(tmp_path, classes, **splits):
    """A run that logs only its predictions: each split is its labels and what was predicted."""
    with traindeck.start_run(logdir=tmp_path, classes=[f"c{number}" for number in range(classes)]) as run:
        for split, (labels, predicted) in splits.items():
            run.log_predictions(split, None, labels, np.eye(classes)[predicted])
    return traindeck.open_run(logdir=tmp_path)


def make_predictions_with_accuracy(accuracy, count=300, classes=2):
    labels = np.arange(count) % classes
    return labels, np.where(np.arange(count) < round(accuracy * count), labels, (labels + 1) % classes)


def test_constant_prediction_raises_the_commonest_class_finding(tmp_path):
    labels = (np.arange(1000) < 30).astype(int)
    (finding,) = track_predictions(tmp_path, 2, validation=(labels, labels * 0)).findings()
    assert finding.title == "No better than naming the commonest class"
    assert "97.0%" in finding.evidence and "c0" in finding.evidence


@pytest.mark.parametrize(("true_positives", "false_positives"), [(24, 3), (28, 40)])
def test_model_that_recalls_the_rare_class_has_no_findings(tmp_path, true_positives, false_positives):
    labels, predicted = (np.arange(1000) < 30).astype(int), np.zeros(1000, int)
    predicted[:true_positives] = predicted[100 : 100 + false_positives] = 1
    assert not track_predictions(tmp_path, 2, validation=(labels, predicted)).findings()


def test_a_gap_between_train_and_validation_is_overfitting(tmp_path):
    (finding,) = track_predictions(
        tmp_path, 2, train=make_predictions_with_accuracy(1), validation=make_predictions_with_accuracy(0.66)
    ).findings()
    assert finding.kind == "overfitting" and all(part in finding.evidence for part in ("100.0%", "66.0%", "34 points"))


def test_accuracy_gap_within_sampling_error_is_not_overfitting(tmp_path):
    assert not track_predictions(
        tmp_path, 2, train=make_predictions_with_accuracy(1), validation=make_predictions_with_accuracy(5 / 6, 6)
    ).findings()


def test_accuracy_gap_is_found_in_external_curves(tmp_path):
    final_values = {"accuracy": 1, "val_accuracy": 0.66}
    write_events(
        tmp_path / "run/tfevents",
        [make_scalar_event(step, end, tag) for step in range(9) for tag, end in final_values.items()],
    )
    assert get_finding_kinds(traindeck.open_run("run", tmp_path)) == {"overfitting"}


@pytest.mark.parametrize(("accuracy", "expected"), [(0.06, set()), (0.001, {"not_learning"})])
def test_learning_is_judged_against_the_chance_of_that_many_classes(tmp_path, accuracy, expected):
    labels, predicted = make_predictions_with_accuracy(accuracy, 1000, 1000)
    with traindeck.start_run(logdir=tmp_path, classes=list(map(str, range(1000)))) as run:
        for step in range(20):
            run.log({"loss": 7.0, "accuracy": accuracy}, step)
        run.log_predictions("validation", None, labels, np.eye(1000)[predicted])
    assert get_finding_kinds(traindeck.open_run(logdir=tmp_path)) == expected


def test_twenty_examples_at_chance_are_no_evidence_for_a_finding(tmp_path):
    assert not track_predictions(tmp_path, 2, validation=make_predictions_with_accuracy(0.5, 20)).findings()
