"""Slices, embeddings and audits of saved runs. Tracked runs stand in for trained ones wherever they can."""

import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from samples import get_public_data, run_cli, run_cli_json
from tensorboard.compat.proto.event_pb2 import Event

import traindeck
from traindeck import UserError

COUNT = 600
LABELS = np.arange(COUNT) % 2


def make_probabilities(wrong, labels=LABELS):
    return np.where((labels ^ wrong)[:, None] == [0, 1], 0.8, 0.2)


def plant_errors(weak, seed=0):
    return np.random.default_rng(seed).random(len(weak)) < np.where(weak, 0.8, 0.04)


def track_predictions(logdir, wrong, inputs=None, split="test", **more):
    with traindeck.start_run(logdir=logdir) as run:
        run.log_predictions(split, inputs, LABELS, make_probabilities(wrong), classes=["no", "yes"], **more)
    return traindeck.open_run("latest", logdir)


@pytest.fixture
def devices():
    return np.random.default_rng(1).choice(["phone", "tablet", "laptop", "kiosk"], COUNT)


def test_a_weak_value_of_metadata_is_the_first_slice_and_a_finding(tmp_path, devices):
    wrong = plant_errors(weak := devices == "kiosk")
    run = track_predictions(tmp_path, wrong, metadata={"device": devices, "noise": np.arange(COUNT) % 7})
    first = run_cli_json("slices", run.path)[0]
    assert first.pop("p_value") < 1e-20
    assert first == {
        "description": "device is kiosk",
        "label": None,
        "count": weak.sum(),
        "errors": wrong[weak].sum(),
        "error_rate": pytest.approx(wrong[weak].mean()),
        "rest_error_rate": pytest.approx(wrong[~weak].mean()),
        "error_pattern": "",
        "indices": np.flatnonzero(weak).tolist(),
    }
    assert [entry.title for entry in run.findings()] == ["Much worse where device is kiosk"]
    assert sorted(run.slices(by="Device").description) == [f"device is {name}" for name in sorted(set(devices))]
    with pytest.raises(UserError, match="Did you mean 'device'"):
        run.slices(by="devices")


def test_a_slice_within_a_class_raises_no_finding(tmp_path, devices):
    # Where one class is missed more, the other is missed less.
    rates = np.where(devices == "kiosk", np.where(LABELS, 0.6, 0), np.where(LABELS, 0.05, 0.45))
    run = track_predictions(
        tmp_path, np.random.default_rng(0).random(COUNT) < rates, metadata=pd.DataFrame({"device": devices})
    )
    assert ("device is kiosk", "yes") in zip(run.slices().description, run.slices().label, strict=True)
    assert not run.findings()


def test_a_weak_cluster_of_logged_embeddings_comes_first(tmp_path):
    rng = np.random.default_rng(0)
    cluster_indices = rng.integers(0, 6, COUNT)
    vectors = 3 * rng.normal(size=(6, 20))[cluster_indices] + rng.normal(size=(COUNT, 20))
    run = track_predictions(tmp_path, plant_errors(cluster_indices == 2), embeddings=vectors)
    assert run.slices().indices[0] == np.flatnonzero(cluster_indices == 2).tolist()
    np.testing.assert_allclose(run.embeddings("test"), vectors, rtol=1e-6)


def test_logging_again_replaces_embeddings_and_cached_slices(tmp_path, devices):
    with traindeck.start_run(logdir=tmp_path) as live:
        for device, vectors in (("kiosk", np.eye(COUNT, 3)), ("phone", None)):
            probabilities = make_probabilities(plant_errors(devices == device))
            live.log_predictions("test", None, LABELS, probabilities, embeddings=vectors, metadata={"on": devices})
            run = traindeck.open_run("latest", tmp_path)
            assert run.slices().description[0] == f"on is {device}"
    with pytest.raises(UserError, match="Pass embeddings="):
        run.embeddings()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"embeddings": np.ones((3, 2))}, "a vector of numbers for each of 600"),
        ({"embeddings": np.full((COUNT, 2), np.nan)}, "finite"),
        ({"metadata": {"a": [1, 2]}}, "metadata has 2"),
        ({"metadata": {"a": [1, 2], "b": [1]}}, "columns of one length"),
    ],
)
def test_embeddings_and_metadata_that_do_not_fit_are_refused(tmp_path, arguments, message):
    with pytest.raises(UserError, match=message):
        track_predictions(tmp_path, LABELS > 1, **arguments)


def test_compare_says_which_slices_gained_and_lost(tmp_path, devices):
    runs = [
        track_predictions(tmp_path, plant_errors(devices == weak), split="validation", metadata={"device": devices})
        for weak in ("kiosk", "phone")
    ]
    changes = {entry["description"]: entry["change"] for entry in traindeck.compare(*runs)["slices"]}
    assert changes == {"device is kiosk": "gained", "device is phone": "lost"}


def test_the_audit_sorts_clusters_into_kinds_and_scores_without_leaks(tmp_path):
    rng = np.random.default_rng(0)
    train, test = ([" ".join(f"w{index}" for index in rng.integers(0, 500, 12)) for _ in range(40)] for _ in range(2))
    train[2], train[5], test[0], test[1] = train[0], train[4], train[6] + " please", train[8]
    labels, wrong = LABELS[:40], np.arange(40) >= 30
    with traindeck.start_run(logdir=tmp_path) as run:
        for split, texts in {"train": train, "test": test}.items():
            run.log_predictions(split, texts, labels, make_probabilities(wrong, labels))
    rows = run_cli_json("audit", "latest", "--logdir", tmp_path)
    assert sorted((row["kind"], [(entry["split"], entry["index"]) for entry in row["examples"]]) for row in rows) == [
        ("conflict", [("train", 4), ("train", 5)]),
        ("conflict", [("train", 8), ("test", 1)]),
        ("copy", [("train", 0), ("train", 2)]),
        ("leak", [("train", 6), ("test", 0)]),
        ("leak", [("train", 8), ("test", 1)]),
    ]
    assert traindeck.open_run("latest", tmp_path).audit().attrs["accuracy_without_leaks"] == {"test": 28 / 38}


def test_without_inputs_only_equal_embeddings_are_copies(tmp_path):
    vectors = np.random.default_rng(0).normal(size=(2, COUNT, 32))
    vectors[1, 7] = vectors[0, 3]
    with traindeck.start_run(logdir=tmp_path) as run:
        for split, own in zip(("train", "test"), vectors, strict=True):
            run.log_predictions(split, None, LABELS, make_probabilities(LABELS > 1), embeddings=own)
    (leak,) = traindeck.open_run("latest", tmp_path).audit().itertuples()
    assert (leak.kind, [entry["index"] for entry in leak.examples]) == ("leak", [3, 7])


def test_label_leaking_column_is_a_shortcut_and_ranks_first_in_importance(train):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(COUNT, 3)), columns=list("abc"))
    run = train("trees", data=table.assign(refund=np.array(["none due", "paid"])[LABELS], label=LABELS))
    assert run.audit().query("kind == 'shortcut'").column.tolist() == ["refund"]
    assert run.importance().column[0] == "refund"


def read_events(file):
    content = file.read_bytes()
    while content:
        size = int.from_bytes(content[:8], "little")
        yield Event.FromString(content[12 : 12 + size])
        content = content[16 + size :]


def test_pr_curves_are_counted_at_each_threshold(tmp_path):
    run = track_predictions(tmp_path, wrong := np.arange(COUNT) < 100)
    events = (event for file in run.path.glob("*tfevents*") for event in read_events(file))
    (value,) = (entry for event in events for entry in event.summary.value if entry.tag == "precision_recall_test/yes")
    assert value.metadata.plugin_data.plugin_name == "pr_curves"
    true_positives = (~wrong & (LABELS == 1)).sum()
    np.testing.assert_allclose(
        np.frombuffer(value.tensor.tensor_content, "<f4").reshape(6, 101)[:, 50],
        [true_positives, 50, 250, 50, true_positives / 300, true_positives / 300],
    )


@pytest.mark.slow
def test_a_recipes_projector_has_the_maps_vectors_and_every_mistake(softmax):
    rows = pd.read_csv(softmax.path / "projector" / "test.tsv", sep="\t")
    vectors = np.fromfile(softmax.path / "projector" / "test.bytes", np.float32).reshape(len(rows), -1)
    np.testing.assert_allclose(vectors, softmax.embeddings("test")[rows["index"]], rtol=1e-3, atol=1e-3)
    assert set(rows.query("answer == 'wrong'")["index"]) == set(softmax.mistakes()["index"])


@pytest.mark.slow
def test_cached_analysis_starts_no_trainer_and_writes_projector_files(topics, tmp_path):
    copy = shutil.copytree(topics.path, tmp_path / "old", ignore=shutil.ignore_patterns("projector*"))
    assert len(topics.embeddings()) == len(topics.probabilities())
    script = f"import psutil, traindeck; traindeck.open_run('{copy}').embeddings(); print(psutil.Process().children())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
    assert (copy / "projector_config.pbtxt").exists()


@pytest.mark.slow
def test_churners_on_long_contracts_are_nearly_all_missed(train):
    run = train("trees", data=get_public_data("tables/telco-churn.csv"))
    churners = run.slices().query("label == 'Yes' and error_rate > 0.9")
    assert any(text.startswith("Contract is") and "year" in text for text in churners.description)
    assert "Contract" in run_cli("slices", run.path).stdout.partition("shuffled")[2]
