"""Sweeps of the user's own command, through the real driver, queue and runners."""

import signal
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from samples import run_cli, run_cli_json, wait_until

import traindeck
from traindeck.jobs.queue import Queue
from traindeck.runs.logdir import find_runs
from traindeck.sweeps import control
from traindeck.sweeps.scripts import plan_script_sweep
from traindeck.sweeps.sweep import find_sweeps

WRITER = """
import os, signal, sys, time
from pathlib import Path
from tensorboard.compat.proto import event_pb2
from tensorboard.summary.writer.record_writer import RecordWriter

how, directory = sys.argv[1], Path(os.environ["TENSORBOARD_LOGDIR"])
assert sys.argv[2:] in ([], [str(directory), '{"a": {b}}', "--api-key", "abc123xyz"])
if how == "raises":
    raise ValueError("no such layer")
if how == "faults":
    os.kill(os.getpid(), signal.SIGSEGV)
if how == "silent":
    sys.exit()
directory /= f"version_{len(list(directory.glob('version_*')))}"
directory.mkdir()
with open(directory / "events.out.tfevents.1", "wb", buffering=0) as file:
    for step in range(10):
        value = {"tag": "wer", "simple_value": float(how) + abs(step - 8)}
        event = event_pb2.Event(wall_time=time.time(), step=step, summary={"value": [value]})
        RecordWriter(file).write(event.SerializeToString())
        while step == 1 and Path(f"hold-{how}").exists():
            time.sleep(0.02)
"""


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.py").write_text(WRITER)
    return [sys.executable, "train.py", "{how}"]


def make_plan(command, **options):
    return plan_script_sweep(command, **{"goal": "min:wer", "grid": {}, "search": {}} | options)


@pytest.mark.slow
def test_a_script_is_ranked_by_its_events_and_each_failure_says_why(script, tmp_path):
    command = [*script, "{logdir}", '{"a": {b}}', "--api-key", "abc123xyz"]
    runs = run_cli_json(
        "sweep", "--goal", "min:wer", "--grid", "how=0.5,raises,faults,silent,25e-2,nan", "--", *command
    )
    assert [(run["config"], run["score"]) for run in runs[:2]] == [({"how": 0.25}, 0.25), ({"how": 0.5}, 0.5)]
    ended = {run["config"]["how"]: f"{run['status']} {run['error']}" for run in runs}
    assert ended["raises"].startswith("failed The command exited with code 1. ValueError: no such layer")
    assert ended["faults"].startswith("failed The command was killed (SIGSEGV)")
    assert ended["silent"].startswith("failed The script never logged wer") and "TENSORBOARD_LOGDIR" in ended["silent"]
    assert ended["nan"].startswith("diverged")
    assert traindeck.open_run(runs[0]["id"]).packages["tensorboard"]
    assert not any(b"abc123xyz" in file.read_bytes() for file in (tmp_path / "logs").rglob("*") if file.is_file())


@pytest.mark.slow
def test_a_script_that_uses_start_run_joins_its_trial(script, tmp_path):
    (tmp_path / "train.py").write_text(
        "import sys, traindeck\n"
        "with traindeck.start_run('mine', {'how': 'x', 'own': 1}, goal='max:other') as run:\n"
        "    run.log({'wer': float(sys.argv[1]) + int(sys.argv[2])}, split='validation')\n"
    )
    runs = traindeck.sweep(command=[*script, "{seed}"], grid={"how": [0.5]}, repeats=2, goal="min:validation/wer")
    assert runs.config.tolist() == [{"how": 0.5, "own": 1, "seed": seed} for seed in (0, 1)]
    assert runs.score.tolist() == [0.5, 1.5] and len(traindeck.list_runs()) == 2


@pytest.mark.slow
def test_poor_trial_is_pruned_and_the_sweep_finishes(script, tmp_path):
    (tmp_path / "hold-9").touch()
    Queue(tmp_path / "logs").set_parallel(1)
    before = signal.signal(signal.SIGINT, signal.SIG_IGN)  # as in a shell's background job
    try:
        runs = traindeck.sweep(command=script, grid={"how": [1, 2, 9, 0]}, goal="min:wer", prune=True)
    finally:
        signal.signal(signal.SIGINT, before)
    assert "KeyboardInterrupt" in Path(runs.path[3], "output.log").read_text()
    assert runs.how.tolist() == [0, 1, 2, 9] and runs.status.tolist() == ["finished"] * 3 + ["pruned"]
    (sweep,) = find_sweeps(tmp_path / "logs")
    assert sweep.determine_status(sweep.list_runs()) == "finished"


@pytest.mark.slow
def test_a_sweep_whose_every_process_was_killed_loses_no_trial(script, tmp_path):
    (hold := tmp_path / "hold-2").touch()
    Queue(logdir := tmp_path / "logs").set_parallel(1)
    sweep = control.start_sweep(logdir, make_plan(script, grid={"how": [3, 2, 1]}), script)
    wait_until(
        lambda: [run for run in find_runs(logdir) if run.record.config == {"how": 2} and run.read_events().curves]
    )
    processes = psutil.Process().children(recursive=True)
    for process in processes:
        with suppress(psutil.Error):
            if str(logdir) in process.cmdline() or "train.py" in process.cmdline():
                process.kill()
    wait_until(lambda: not sweep.has_driver and "interrupted" in {run.status for run in sweep.list_runs()})
    hold.unlink()
    assert "--trust-code" in run_cli("resume", sweep.id, code=2).stderr
    runs = run_cli_json("resume", sweep.id, "--trust-code")
    assert [(run["status"], run["score"]) for run in runs] == [("finished", score) for score in (1, 2, 3)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": {"how": "1,2", "lr": "1,2"}}, r"never uses \{lr\}"),
        ({"grid": {"how": "1,2"}, "repeats": 2}, r"never uses \{seed\}"),
        ({"grid": {"how": "1,2"}, "goal": None}, "needs a goal"),
        ({"grid": {"logdir": "a,b"}}, "trial's directory"),
        ({"grid": {"api_key": "abc,def"}}, "secret"),
        ({"search": {"how": "a:b"}}, "not a number"),
        ({}, "nothing to sweep"),
    ],
)
def test_invalid_script_sweep_is_refused(script, options, message):
    with pytest.raises(traindeck.UserError, match=message):
        make_plan(script, **options)


@pytest.mark.parametrize("words", ["1e-3,007,true,a b;c,{how},[1,2]", "1.1,1.10", "1,true"])
def test_the_command_gets_each_value_as_it_was_typed(script, words):
    planned = make_plan(script, grid={"how": words})
    assert ",".join(planned.build_command(point)[-1] for point in planned.points) == words


@pytest.mark.parametrize(("bounds", "is_integer"), [("1:8", True), ("0:1", False), ("1e-4:1", False), ("1.0:8", False)])
def test_range_with_integer_bounds_yields_integers(script, bounds, is_integer):
    assert make_plan(script, search={"how": bounds}).search["how"].whole == is_integer


@pytest.mark.parametrize("keys", [("batch_size=1,2", "batch_size=3"), ("batch_size=1,2", "batch-size=3")])
def test_duplicate_key_is_refused(tmp_path, keys):
    refusal = run_cli("sweep", "softmax", "--grid", keys[0], "--grid", keys[1], "--logdir", tmp_path, code=2)
    assert "all of its values in one" in refusal.stderr
