"""format_1/logs is a log directory as release 0.2.0 stored it, and expected.json is what that release said of it.

from_0.1.0 has a run of the first release. None of it may ever be made again.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from samples import run_cli, run_cli_json

import traindeck
from traindeck.rendering.source import build_source_table
from traindeck.runs.run_snapshot import RunSnapshot

STORED = Path(__file__).parent / "format_1"
EXPECTED = json.loads((STORED / "expected.json").read_text("utf-8"))


def read_all_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def old_logs(tmp_path_factory):
    """A copy that its tests only read."""
    copy = shutil.copytree(STORED / "logs", tmp_path_factory.mktemp("old") / "logs")
    yield copy
    assert read_all_files(copy) == read_all_files(STORED / "logs")


def test_every_run_is_listed_as_it_was(old_logs):
    runs_by_name = {run["name"]: run for run in run_cli_json("runs", "--logdir", old_logs)}
    assert runs_by_name.keys() == EXPECTED["runs"].keys()
    for name, expected in EXPECTED["runs"].items():
        assert all(runs_by_name[name][key] == expected[key] for key in ("id", "status", "step"))
        assert all(
            metrics.items() <= runs_by_name[name]["metrics"][split].items()
            for split, metrics in expected["metrics"].items()
        )


@pytest.mark.parametrize("name", EXPECTED["mistakes"])
def test_a_run_shows_the_same_examples(old_logs, tmp_path, name):
    rows = {row["index"]: row for row in traindeck.suspects(name, top=100, logdir=old_logs).to_dict("records")}
    for expected in EXPECTED["mistakes"][name]:
        assert all(
            rows[expected["index"]][key] == expected[key] for key in ("label", "predicted", "confidence", "name")
        )
    traindeck.report(name, output=tmp_path / "report.html", logdir=old_logs)
    assert name in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize("name", EXPECTED["predict"])
def test_model_gives_the_stored_predictions(old_logs, name):
    expected = EXPECTED["predict"][name]
    predictions = traindeck.open_run(name, old_logs).predict(STORED / "inputs" / expected["file"])
    assert predictions.probabilities.tolist() == [pytest.approx(row, abs=1e-5) for row in expected["probabilities"]]


@pytest.mark.parametrize("name", ["paints", "topics", "flowers"])
def test_a_mark_stays_on_its_example(old_logs, name):
    rows = traindeck.suspects(name, top=100, logdir=old_logs)
    assert rows[rows["mark"] == "wrong"]["index"].tolist() == [1]


def test_reading_an_old_run_changes_no_file(old_logs):
    """The fixture compares the files."""
    for name in EXPECTED["mistakes"]:
        run = traindeck.open_run(name, old_logs)
        assert len(run.embeddings()) == len(run.probabilities()) == run.slices(by="label")["count"].sum()
        assert set(run.audit().kind) <= {"copy", "conflict", "leak", "outlier", "shortcut"}


def test_a_secret_that_an_old_run_stored_is_not_shown(tmp_path):
    stored = next(path for path in (STORED / "logs").glob("*/run.json") if '"tracked"' in path.read_text("utf-8"))
    secret = {"config": {"api_key": "open-sesame"}, "command": ["python", "train.py", "--password", "open-sesame"]}
    copy = shutil.copytree(stored.parent, tmp_path / "run")
    (copy / "run.json").write_text(json.dumps(json.loads(stored.read_bytes()) | secret))
    traindeck.report(copy, output=tmp_path / "report.html")
    assert traindeck.open_run(copy).config == {"api_key": "[hidden]"}
    assert "open-sesame" not in (tmp_path / "report.html").read_text("utf-8") + str(
        build_source_table(RunSnapshot.read(copy))
    )


def test_the_sweep_is_ranked(old_logs):
    assert [sweep["status"] for sweep in run_cli_json("sweeps", "--logdir", old_logs)] == ["finished"]
    ranked = run_cli_json("sweeps", "rates", "--logdir", old_logs)
    assert sorted(run["config"]["learning_rate"] for run in ranked) == [0.1, 0.5]


def test_the_deleted_run_is_restored(tmp_path):
    logs = shutil.copytree(STORED / "logs", tmp_path / "logs")
    run_cli("restore", "deleted", "--logdir", logs)
    assert len(traindeck.open_run("deleted", logs).scalars().query("tag == 'gradient_norm'")) == 4


def test_the_interrupted_run_resumes_to_the_result_of_an_unbroken_one(logs):
    stored = STORED / "logs" / EXPECTED["runs"]["killed"]["id"]
    run = traindeck.open_run(shutil.copytree(stored, logs / stored.name), logs).resume()
    assert (run.status, run.step) == ("finished", 600)
    np.testing.assert_allclose(run.probabilities("test"), EXPECTED["resumed"], atol=1e-3)


def test_a_run_of_the_first_release_opens_whole_and_trains_on(logs):
    (stored,) = (STORED / "from_0.1.0").iterdir()
    run = traindeck.open_run(shutil.copytree(stored, logs / stored.name))
    assert (run.status, run.step, run.classes) == ("finished", 20, ["café", "NA", "setosa"])
    assert run.confusion().to_numpy().trace() / 12 == run.metrics["test"]["accuracy"]
    assert run.mistakes("train").name.str.startswith("row ").all() and len(run.mistakes("train"))
    assert len(run.scalars().query("tag == 'gradient_norm'")) == 20
    test = json.loads((stored / "run.json").read_bytes())["data"]["splits"]["test"]
    rows = np.load(stored / "data" / f"{test['fingerprint']}.npy")
    assert run.predict(rows).confidence.tolist() == pytest.approx(run.probabilities().max(axis=1).tolist(), abs=1e-5)
    assert traindeck.compare(run, run.resume(steps=5))["p_value"] is not None
