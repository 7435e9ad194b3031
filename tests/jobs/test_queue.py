import os
import random
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import numpy as np
import psutil
import pytest
from samples import build_command, run_cli, run_cli_json, run_in_namespace, wait_until

import traindeck
from traindeck import UserError
from traindeck.datasets.loading import load_dataset
from traindeck.jobs import launch
from traindeck.jobs.queue import Queue
from traindeck.recipes.recipe import load_recipe
from traindeck.runs.record import Trial

LONG = {"steps": 1_000_000, "validation_interval": 500}
RESUMABLE = {
    "dropout": 0.2,
    "augmentation": 0.5,
    "optimizer": "adam",
    "learning_rate": 0.002,
    "hidden": 40,
    "schedule": "cosine",
}
"""Everything that has state, or that depends on the step."""


def find_runner(run):
    """The process that holds the run's lock."""
    for process in psutil.process_iter(["cmdline"]):
        if str(run.path.parent) in (process.info["cmdline"] or ()):
            try:
                if any(file.path == str(run.path / "run.lock") for file in process.open_files()):
                    return process
            except psutil.Error:
                pass
    return None


@pytest.fixture(scope="module")
def small_digits():
    """1,000 digits, for tests that validate or restart often."""
    split = load_dataset("mnist").load_split("train")
    return np.array(split.inputs.array[:1_000]), split.labels[:1_000]


def read_curves(run):
    points = run.scalars().query("tag in ('loss', 'accuracy', 'learning_rate')")
    return points.assign(run=points.run.str.split("/").str[1]).drop(columns="wall_time").reset_index(drop=True)


@pytest.mark.slow
def test_stop_halts_within_a_second_and_the_run_is_evaluated(train):
    run = train("mlp", detach=True, **LONG)
    wait_until(lambda: run.step > 1000)
    asked = time.time()
    assert run.stop().status == "stopped"
    trained = run.scalars().query("tag == 'loss'")
    assert trained.wall_time.max() - asked < 1 and trained.step.max() == run.step
    assert run.confusion().to_numpy().trace() > 9000


@pytest.mark.slow
def test_a_stopped_run_resumes_to_the_unbroken_result_with_one_curve(train, small_digits):
    settings = RESUMABLE | {"data": small_digits, "steps": 1_000, "batch_size": 16}
    unbroken, run = train("mlp", **settings), train("mlp", detach=True, **settings)
    wait_until(lambda: run.step > 1)
    assert 0 < run.stop().step < 1_000
    assert run.resume().probabilities().equals(unbroken.probabilities())
    assert read_curves(run).equals(read_curves(unbroken))


@pytest.mark.slow
def test_runs_killed_at_random_moments_resume_to_the_unbroken_predictions(train, small_digits):
    """Checkpoints are written almost all of the time here, so many kills land inside one."""
    chance, kills, expected = random.Random(0), 0, int(os.environ.get("TRAINDECK_TEST_KILLS", "3"))
    settings = RESUMABLE | {"steps": 240, "checkpoint_seconds": 0.001, "histogram_interval": 3, "hidden": 300}
    settings |= {"data": small_digits, "batch_size": 16}
    unbroken, in_a_write = train("mlp", **settings), 0
    while kills < expected:
        run = train("mlp", detach=True, **settings)
        while kills < expected and run.status != "finished":
            before = len(run.scalars(include_replaced=True))
            wait_until(lambda run=run: run.status != "queued")
            if chance.random() < 0.85:  # otherwise while it starts
                wait_until(
                    lambda run=run, before=before: (
                        len(run.scalars(include_replaced=True)) > before or run.status == "finished"
                    )
                )
            time.sleep(chance.uniform(0, 0.3))
            with suppress(psutil.NoSuchProcess):  # the run may just have finished
                if runner := find_runner(run):
                    chance.choice([runner, *runner.children()]).kill()
            wait_until(lambda run=run: run.status != "running", 5)
            if run.status != "finished":
                assert run.status == "interrupted"
                kills, in_a_write = kills + 1, in_a_write + any(run.path.glob("*.partial"))
                run.resume(detach=True)
        assert run.wait().probabilities().equals(unbroken.probabilities())
        assert read_curves(run).equals(read_curves(unbroken))
    print(f"{kills} kills, {in_a_write} of them while a file was being written")


@pytest.mark.slow
def test_killed_trainer_records_its_cause_and_the_queue_continues(train, logs):
    run_cli("queue", "--parallel", 1, "--logdir", logs)
    run, waiting, cancelled = (train("softmax", detach=True, **settings) for settings in (LONG, {}, {}))
    wait_until(lambda: run.step)
    assert run_cli_json("queue", "--logdir", logs)["waiting"] == [waiting.id, cancelled.id]
    assert (cancelled.stop().status, cancelled.step) == ("stopped", 0)
    find_runner(run).children()[0].kill()
    assert waiting.wait().status == "finished"
    assert run.status == "interrupted" and "SIGKILL" in run.error and "memory" in run.error
    run_cli("delete", run.id, "--logdir", logs)


def test_a_finished_run_is_extended_as_a_new_linked_one(softmax, logs):
    before = {file: file.read_bytes() for file in softmax.path.rglob("*") if file.is_file()}
    with pytest.raises(UserError, match="--set epochs=N"):
        softmax.resume()
    with pytest.raises(UserError, match="cannot change hidden"):
        softmax.resume(hidden=5)
    longer = run_cli_json("resume", softmax.id, "--set", "epochs=1", "--logdir", logs)
    assert (longer["parent"], longer["step"]) == (softmax.id, 550)
    assert traindeck.open_run(longer["path"]).scalars().query("tag == 'loss'").value.iloc[0] < 0.7
    assert before == {file: file.read_bytes() for file in softmax.path.rglob("*") if file.is_file()}


@pytest.mark.slow
def test_ctrl_c_in_the_foreground_is_stop(tmp_path):
    arguments = build_command("train", "softmax", "--set", "steps=1000000", "--logdir", tmp_path)
    with subprocess.Popen(arguments, start_new_session=True, stdout=subprocess.PIPE, text=True) as process:
        wait_until(lambda: traindeck.list_runs(tmp_path).step.any())
        os.killpg(process.pid, signal.SIGINT)
        assert "stopped at step" in process.communicate(timeout=60)[0]
    assert traindeck.open_run("latest", tmp_path).evaluate()["accuracy"] > 0.8
    wait_until(
        lambda: not any(str(tmp_path) in (entry.info["cmdline"] or ()) for entry in psutil.process_iter(["cmdline"])),
        10,
    )


LAUNCH_TWENTY = """
import os, sys, traindeck.cli, traindeck.jobs.launch
for seed in range(20):
    if not os.fork():
        settings = ["--set", f"seed={seed}", "--set", "steps=300", "--set", "classes=0,1"]
        os._exit(traindeck.cli.run_command(["train", "softmax", "--detach", *settings, "--logdir", sys.argv[1]]) or 0)
assert [os.wait()[1] for _ in range(20)] == [0] * 20
"""


@pytest.mark.slow
def test_twenty_launches_at_once_each_train_once_and_within_the_limit(tmp_path):
    """The launchers fork from one process, which spares each of them the imports."""
    run_cli("queue", "--parallel", 2, "--logdir", tmp_path)
    subprocess.run([sys.executable, "-Pc", LAUNCH_TWENTY, tmp_path], check=True, stdout=subprocess.DEVNULL)
    wait_until(lambda: (traindeck.list_runs(tmp_path).status == "finished").sum() == 20, 180)
    moments = []
    for path in traindeck.list_runs(tmp_path).path:
        points = traindeck.open_run(path).scalars(include_replaced=True)
        assert len(list(Path(path, "train").iterdir())) == 1 and not points.replaced.any()
        moments += [(points.wall_time.min(), 1), (points.wall_time.max(), -1)]
    assert max(accumulate(change for _, change in sorted(moments))) == 2


@pytest.mark.slow
def test_full_or_read_only_disk_leaves_an_accurate_status_and_the_checkpoint(tmp_path):
    seen = run_in_namespace(["--mount"], Path(__file__).with_name("disk_faults.py"), tmp_path)
    assert seen["full"]["status"] == "failed" and "disk is full" in seen["full"]["error"]
    assert seen["unwritable"]["status"] == "failed" and "Read-only" in seen["unwritable"]["error"]
    assert seen["left_by_a_refused_run"] == []
    assert seen["resumed_from"] > 0 and seen["neighbour"] == "finished"


def test_two_trials_share_the_slots_of_one_run_by_default(tmp_path, monkeypatch):
    monkeypatch.setattr("traindeck.jobs.queue.count_cores", lambda: 4)
    order, queue = launch.prepare_request(load_recipe("softmax")), Queue(tmp_path)
    trial = replace(order, trial=Trial(sweep="sweep", number=0, repeat=0))
    for entry in (trial, trial, order, trial, trial):
        launch.enqueue_run(*launch.create_run(tmp_path, entry), start_runners=False)

    def threads_of_all_that_start():
        claims = list(iter(queue.claim, None))
        for claim in claims:
            claim.release()
        return [claim.threads for claim in claims]

    assert [threads_of_all_that_start(), threads_of_all_that_start()] == [[2, 2], [4]]
    monkeypatch.setattr(Queue, "start_runners", lambda _: None)
    queue.set_parallel(1)
    assert threads_of_all_that_start() == [4]
