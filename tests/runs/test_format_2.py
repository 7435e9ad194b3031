"""format_2/logs is a log directory as release 0.3.0 stored it, and expected.json is what that release said of it.

None of it may ever be made again.
"""

import json
import shutil
from pathlib import Path

import pytest
from samples import get_ids_by_split, run_cli_json, skip_unless_ci

import traindeck
from traindeck.recipes.downloads import WeightsUnavailableError, check_available
from traindeck.runs.run_snapshot import RunSnapshot

STORED = Path(__file__).parent / "format_2"
EXPECTED = json.loads((STORED / "expected.json").read_text("utf-8"))
EXPECTED_TREE_FOLDS = list(
    map(int, "342140200402422300014344220403131010421334112142101242333020104133124403210321431323")
)
"""What 0.3.0 drew for the run named trees."""


@pytest.fixture(scope="module")
def old_logs(tmp_path_factory):
    return shutil.copytree(STORED / "logs", tmp_path_factory.mktemp("old") / "logs")


def test_every_run_is_listed_and_shown_as_it_was(old_logs):
    runs_by_name = {run["name"]: run for run in run_cli_json("runs", "--logdir", old_logs)}
    assert runs_by_name.keys() == EXPECTED["runs"].keys()
    for name, expected in EXPECTED["runs"].items():
        assert all(metrics.pop("average_precision") is None for metrics in runs_by_name[name]["metrics"].values())
        assert {key: runs_by_name[name][key] for key in expected} == expected
        matrix = traindeck.open_run(name, old_logs).confusion("validation").to_numpy()
        assert matrix.trace() / matrix.sum() == pytest.approx(expected["metrics"]["validation"]["accuracy"])


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPECTED["predict"])
def test_model_gives_the_stored_predictions(old_logs, name):
    run, expected = traindeck.open_run(name, old_logs), EXPECTED["predict"][name]
    for encoder in (encoders := RunSnapshot.read(run.path).record.encoders):
        try:
            check_available(encoder)
        except WeightsUnavailableError as error:
            skip_unless_ci(str(error))
    predictions = run.predict(STORED / "inputs" / expected["file"])
    assert predictions.predicted.tolist() == [row["predicted"] for row in expected["answers"]]
    tolerance = 0.02 if encoders else 1e-5  # it was encoded in bfloat16, which this machine may lack
    assert predictions.probabilities.tolist() == [
        pytest.approx(row["probabilities"], abs=tolerance) for row in expected["answers"]
    ]


def test_a_mark_stays_on_its_example(old_logs):
    rows = traindeck.suspects("trees", top=100, logdir=old_logs)
    assert rows[rows["mark"] == "drop"]["index"].tolist() == [1]


def test_an_old_run_keeps_its_time_column_and_its_folds(old_logs):
    run = traindeck.open_run("trees", old_logs)
    assert run.config["time_column"] == "none"
    train = RunSnapshot.read(run.path).load_dataset().load_split("train")
    assert train.folds.tolist() == EXPECTED_TREE_FOLDS


@pytest.mark.slow
def test_a_continued_old_run_keeps_its_splits_and_folds_under_another_seed(old_logs, tmp_path):
    parent = traindeck.open_run("trees", shutil.copytree(old_logs, tmp_path / "logs"))
    child = parent.resume(seed=7, steps=5)
    assert child.status == "finished"
    assert get_ids_by_split(child) == get_ids_by_split(parent)
    assert RunSnapshot.read(child.path).load_dataset().load_split("train").folds.tolist() == EXPECTED_TREE_FOLDS
