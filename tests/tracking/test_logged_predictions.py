from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from samples import run_cli_json

import traindeck
from traindeck import UserError
from traindeck.rendering.report import render_report
from traindeck.runs.run_snapshot import RunSnapshot


@pytest.mark.parametrize(
    ("labels", "outputs", "classes"),
    [
        (["z", "b"], pd.DataFrame(np.eye(2), columns=["z", "b"]), None),
        (["z", "b"], pd.DataFrame(np.eye(2), columns=["z", "b"])[["b", "z"]], ["z", "b"]),
        ([0, 1], np.eye(2), {"b": 1, "z": 0}),
        ([0, 1], np.eye(2), {1: "b", 0: "z"}),
        ([False, True], [0.1, 0.9], ["z", "b"]),
        (pd.get_dummies(["z", "b"])[["z", "b"]], np.eye(2), None),
    ],
)
def test_class_names_are_accepted_in_common_forms(tmp_path, labels, outputs, classes):
    rows = pd.DataFrame({"size": [0.5, 1.5], "ripe": [True, False]})
    with traindeck.start_run(logdir=tmp_path) as run:
        run.log_predictions("test", rows, labels, outputs, classes=classes)
    assert traindeck.open_run("latest", tmp_path).confusion().to_dict() == {
        "z": {"z": 1, "b": 0},
        "b": {"z": 0, "b": 1},
    }


class TensorWithGradient:
    """Like a PyTorch tensor that requires a gradient, it gives its numbers only once it is detached."""

    def __init__(self, values):
        is_detached = SimpleNamespace(is_floating_point=lambda: False, numpy=lambda: np.array(values))
        self.detach = lambda: SimpleNamespace(cpu=lambda: is_detached)


@pytest.mark.parametrize(
    "outputs", [TensorWithGradient([[0, 3], [0, 2]]), [TensorWithGradient([0, 3]), TensorWithGradient([0, 2])]]
)
def test_tensors_with_gradients_are_accepted_whole_or_by_row(tmp_path, outputs):
    with traindeck.start_run(logdir=tmp_path) as run:
        run.log_predictions("test", None, [0, 1], outputs)
    assert traindeck.open_run("latest", tmp_path).confusion().to_numpy().tolist() == [[0, 1], [0, 1]]


def test_tracked_run_is_live_and_keeps_empty_class(tmp_path):
    with traindeck.start_run("mine", {"rate": np.float32(0.5), "where": tmp_path}, logdir=tmp_path) as run:
        run.log({"loss": np.float32(0.25)}, step=1)
        opened = traindeck.open_run("mine", tmp_path)
        assert (opened.status, opened.scalars().value.tolist()) == ("running", [0.25])
        run.log_predictions("test", ["b", "<b>a</b>"], [2, 10], [[0, 9, 0], [0, 9, 1]], classes=[1, 2, 10])
    summary = run_cli_json("show", "mine", "--logdir", tmp_path)
    assert (summary["classes"], summary["confusion"]) == (["1", "2", "10"], [[0, 0, 0], [0, 1, 0], [0, 1, 0]])
    assert summary["per_class"]["1"] == {"precision": 0, "recall": 0, "f1": 0, "support": 0}
    assert (summary["status"], summary["config"]) == ("finished", {"rate": 0.5, "where": str(tmp_path)})
    assert "&lt;b&gt;a&lt;/b&gt;" in render_report([RunSnapshot.read(run.path)])


@pytest.mark.parametrize(
    ("inputs", "labels", "outputs", "message"),
    [
        (None, [0, 1, 0], np.eye(2), "2 rows of probabilities, but labels has 3"),
        (None, ["a", "a"], np.eye(2), "Give classes="),
        (None, [0, 2], [0, 2], "class numbers"),
        (None, [0, 1], [[np.nan, 1], [0, 1]], "must be finite"),
    ],
)
def test_inconsistent_predictions_are_rejected(tmp_path, inputs, labels, outputs, message):
    with pytest.raises(UserError, match=message), traindeck.start_run(logdir=tmp_path) as run:
        run.log_predictions("test", inputs, labels, outputs)
    assert traindeck.open_run("latest", tmp_path).status == "failed"
