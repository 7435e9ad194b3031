import os
import shutil
import statistics
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest
from samples import make_measurements, run_cli, run_cli_json, run_in_namespace, skip_unless_ci, wait_until, write_table

import traindeck
from traindeck import UserError
from traindeck.recipes.recipe import load_recipe
from traindeck.sweeps import control
from traindeck.sweeps.input_snapshot import InputSnapshot
from traindeck.sweeps.plan import plan_sweep
from traindeck.sweeps.ranking import rank_trials
from traindeck.sweeps.sweep import Sweep


@pytest.mark.slow
def test_a_grid_with_repeats_is_ranked_on_validation_and_outlives_a_failed_trial(logs, table):
    grid = "--grid", "learning_rate=1e30,0.001,0.3", "--grid", "hidden=[8,8]"
    runs = run_cli_json("sweep", "mlp", *grid, "--repeats", 2, "--set", "steps=40", "--data", table, "--logdir", logs)
    assert [run["status"] for run in runs] == ["finished"] * 4 + ["diverged"] * 2
    accuracies = [run["metrics"]["validation"]["accuracy"] for run in runs[:4]]
    assert accuracies == sorted(accuracies, reverse=True)
    assert {(run["config"]["seed"], tuple(run["config"]["hidden"])) for run in runs} == {(0, (8, 8)), (1, (8, 8))}
    sweep = Sweep(logs, runs[0]["sweep"])
    best = rank_trials(sweep.read_plan(), sweep.list_runs())[0]
    own = [run.selection_metrics.accuracy for run in best.runs]
    assert (best.point["learning_rate"], best.value, best.spread) == (
        0.3,
        statistics.fmean(own),
        statistics.stdev(own),
    )
    assert "learning_rate=0.3" in run_cli("sweeps", sweep.id, "--logdir", logs).stdout


@pytest.mark.slow
def test_a_search_stays_in_its_ranges_and_repeats_no_point(logs, table):
    search = {"learning_rate": (1e-4, 1), "batch_size": (4, 32)}
    runs = traindeck.sweep(
        "softmax", search=search, grid={"optimizer": ["sgd", "adam"]}, trials=6, steps=20, data=table, logdir=logs
    )
    assert len(runs[["learning_rate", "batch_size", "optimizer"]].drop_duplicates()) == 6
    assert runs.learning_rate.between(1e-4, 1).all() and runs.batch_size.between(4, 32).all()
    assert runs.validation_accuracy.is_monotonic_decreasing


@pytest.mark.slow
def test_a_sweep_is_stopped_and_resumed_as_a_whole(tmp_path, table):
    run_cli("queue", "--parallel", 1, "--logdir", tmp_path)
    settings = "--data", table, "--set", "steps=6000", "--set", "batch_size=8", "--set", "histogram_interval=0"
    run_cli("sweep", "softmax", "--repeats", 2, *settings, "--name", "seeds", "--detach", "--logdir", tmp_path)
    wait_until(lambda: traindeck.list_runs(tmp_path).step.any())
    assert {run["status"] for run in run_cli_json("stop", "seeds", "--logdir", tmp_path)} == {"stopped"}
    assert run_cli_json("sweeps", "--logdir", tmp_path)[0]["status"] == "stopped"
    assert [run["step"] for run in run_cli_json("resume", "seeds", "--logdir", tmp_path)] == [6_000] * 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            [
                "--grid",
                "seed=" + ",".join(map(str, range(50))),
                "--grid",
                "batch_size=" + ",".join(map(str, range(1, 51))),
            ],
            "2,500 runs",
        ),
        (["--grid", "learning_rate=0.1,-1"], "learning_rate cannot be '-1'"),
        (["--search", "optimizer=sgd:adam"], "--grid optimizer="),
        (["--search", "learning_rate=1:0.1"], "must be below"),
        ([], "nothing to sweep"),
    ],
)
def test_a_bad_sweep_is_refused_before_anything_is_made(tmp_path, options, message):
    assert message in run_cli("sweep", "mlp", *options, "--logdir", tmp_path / "logs", code=2).stderr
    assert not (tmp_path / "logs").exists()


@pytest.mark.slow
def test_a_ray_sweep_loses_a_node_and_still_finishes(tmp_path, table):
    if not find_spec("ray") or not shutil.which("ip"):
        skip_unless_ci("this needs the extra ray, and iproute2")
    seen = run_in_namespace(["--net"], Path(__file__).with_name("two_nodes.py"), tmp_path, table)
    assert seen["left_behind"] == []
    assert seen["live_points"] > 0 and "no Ray cluster" in seen["unreachable"]
    runs = [traindeck.open_run(path) for path in traindeck.list_runs(tmp_path).path]
    assert [run.status for run in runs] == ["finished"] * 2
    assert sum("Trying again" in (run.path / "output.log").read_text() for run in runs) == 1
    for run in runs:
        assert run.scalars().query("tag == 'gradient_norm'").step.tolist() == list(range(1, run.step + 1))
        assert run.confusion().to_numpy().sum() and len(run.predict([1.0, 2.0])) == 1


@pytest.mark.slow
def test_a_killed_sweep_resumes_with_the_model_and_data_of_its_launch(tmp_path):
    data, model = write_table(tmp_path / "rows.csv", make_measurements()), tmp_path / "net.py"
    code = "import keras\ndef build(shape, classes):\n    return keras.Sequential([keras.layers.Dense(classes)])\n"
    model.write_text(code)
    recipe = load_recipe("softmax").with_changes({"model": f"{model}:build", "steps": 2}, data=data)
    plan = plan_sweep(recipe, grid={"split_seed": [1, 2]}, search={})
    sweep = control.start_sweep(tmp_path / "logs", plan)
    ours = [one for one in psutil.process_iter(["ppid", "cmdline"]) if one.info["ppid"] == os.getpid()]
    (driver,) = [one for one in ours if sweep.id in (one.info["cmdline"] or ())]
    driver.kill()
    wait_until(lambda: not sweep.has_driver)
    model.write_text("raise SystemExit")
    write_table(data, make_measurements(30))

    control.resume_sweep(sweep, trust_code=True)
    wait_until(lambda: len(sweep.list_runs()) == 2)
    control.stop_sweep(sweep)
    control.wait_for_sweep(sweep)
    assert not sweep.snapshot.path.exists()
    for run in sweep.list_runs():
        assert run.directory.model_source_file.read_text() == code
        assert sum(len(run.load_dataset().load_split(name).labels) for name in run.load_dataset().info.splits) == 90


def test_a_search_over_how_data_is_imported_ends_if_the_data_changes(tmp_path):
    data = write_table(tmp_path / "rows.csv", make_measurements())
    recipe = load_recipe("softmax").with_changes({}, data=data)
    inputs = InputSnapshot(tmp_path / "snapshot", tmp_path / "logs")
    inputs.capture(plan_sweep(recipe, grid={}, search={"split_seed": "0:99"}))
    assert inputs.prepare_request(recipe.with_changes({"split_seed": 5})).dataset
    write_table(data, make_measurements(30))
    with pytest.raises(UserError, match="has changed"):
        inputs.prepare_request(recipe.with_changes({"split_seed": 6}))


def test_a_killed_ray_trials_copy_of_the_data_is_removed(tmp_path):
    code = (
        "from traindeck.sweeps import scratch; s = scratch.ScratchDirectory(); (s.path / 'data').touch(); "
        "print(s.path); input()"
    )
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": os.environ | {"TMPDIR": str(tmp_path)}}
    abandoned = tmp_path / "traindeck-trial-of-a-lost-node"
    abandoned.mkdir()
    (abandoned / "taken").touch()
    with subprocess.Popen([sys.executable, "-uc", code], text=True, **options) as trial:
        assert Path(trial.stdout.readline().strip(), "data").exists() and not abandoned.exists()
        for process in [*psutil.Process(trial.pid).children(recursive=True), trial]:
            process.kill()
    wait_until(lambda: not list(tmp_path.iterdir()))
