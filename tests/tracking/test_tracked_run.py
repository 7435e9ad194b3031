import subprocess
import sys
import threading
import time
import warnings
from pathlib import Path

import psutil
import pytest
from samples import run_in_namespace

import traindeck
from traindeck.jobs import control
from traindeck.runs.run_snapshot import RunSnapshot


def open_latest_run(logdir):
    return traindeck.open_run("latest", logdir)


def run_script(logdir, code):
    return [
        sys.executable,
        "-c",
        f"import os, sys, time, traindeck\nos.environ['TRAINDECK_LOGDIR'] = {str(logdir)!r}\n{code}",
    ]


def log_for_duration(run, seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        run.log({"loss": 1})
        time.sleep(0.02)


def test_held_out_values_without_step_are_all_kept(tmp_path):
    with traindeck.start_run(logdir=tmp_path) as run:
        for value in (1, 2, 3):
            run.log({"loss": value}, split="validation")
            run.log({"accuracy": value}, split="validation")
    assert traindeck.open_run("latest", tmp_path).scalars().step.tolist() == [0, 1, 2] * 2


def test_step_advances_when_tag_repeats(tmp_path):
    with traindeck.start_run(logdir=tmp_path) as run:
        for _ in range(100):
            run.log_histograms({"weights": [1, 2]})
            run.log({"loss": 1})
            run.log({"accuracy": 1})
            run.log({"loss": 1}, split="validation")
    assert open_latest_run(tmp_path).scalars().step.tolist() == list(range(100)) * 3


def test_threads_lose_no_points(tmp_path):
    with traindeck.start_run(logdir=tmp_path) as run:
        threads = [threading.Thread(target=lambda: [run.log({"x": index}) for index in range(1250)]) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert open_latest_run(tmp_path).scalars().step.tolist() == list(range(5000))


@pytest.mark.parametrize("steps", [[index // 10 for index in range(30)], [index % 10 for index in range(30)]])
def test_steps_that_repeat_or_go_back_replace_nothing(tmp_path, steps):
    with traindeck.start_run(logdir=tmp_path) as run:
        for value, step in enumerate(steps):
            run.log({"loss": value}, step)
    points = open_latest_run(tmp_path).scalars()
    assert (points.step.tolist(), points.value.tolist()) == (steps, list(range(30)))
    assert traindeck.export(output=tmp_path / "all.csv", logdir=tmp_path) == 30


def test_stop_interrupts_loop_and_cleanup_can_log(tmp_path):
    reached = []
    with traindeck.start_run(logdir=tmp_path) as run:
        log_for_duration(run, 0.4)
        control.stop_run(RunSnapshot.read(run.path))
        try:
            log_for_duration(run, 2)
            reached.append("the loop's end")
        finally:
            log_for_duration(run, 0.4)
            reached.append("the cleanup's end")
    assert (reached, open_latest_run(tmp_path).status) == (["the cleanup's end"], "stopped")


def test_script_that_reads_stop_requested_is_not_interrupted(tmp_path):
    with traindeck.start_run(logdir=tmp_path) as run:
        assert not run.stop_requested
        control.stop_run(RunSnapshot.read(run.path))
        log_for_duration(run, 0.4)
        asked = run.stop_requested
    assert (asked, open_latest_run(tmp_path).status) == (True, "stopped")


def test_moved_logdir_warns_once_and_loses_no_points(tmp_path):
    with warnings.catch_warnings(record=True) as caught_warnings, traindeck.start_run(logdir=tmp_path / "logs") as run:
        warnings.simplefilter("always")
        run.log({"x": 0})
        (tmp_path / "logs").rename(tmp_path / "moved")
        log_for_duration(run, 0.6)
        run.log({"x": 1})
        run.log({"accuracy": 1}, split="validation")
        run.log_predictions("test", None, [0, 1], [0.1, 0.9])
    assert len(caught_warnings) == 1 and not (tmp_path / "logs").exists()
    moved = open_latest_run(tmp_path / "moved")
    assert (moved.status, moved.scalars().query("tag == 'x'").value.tolist()) == ("finished", [0, 1])


def test_orphaned_workers_do_not_keep_a_terminated_run_alive(tmp_path):
    code = (
        "with traindeck.start_run():\n    if not os.fork():\n        print(os.getpid(), flush=True)\n    time.sleep(99)"
    )
    with subprocess.Popen(run_script(tmp_path, code), stdout=subprocess.PIPE) as parent:
        worker = psutil.Process(int(parent.stdout.readline()))
        try:
            assert open_latest_run(tmp_path).status == "running"
            parent.terminate()
            parent.wait()
            assert open_latest_run(tmp_path).status == "interrupted"
        finally:
            parent.kill()
            worker.kill()


def test_forked_worker_does_not_end_run_or_change_its_curves(tmp_path):
    code = """
with traindeck.start_run() as run:
    run.log({"loss": 1})
    if not os.fork():
        run.log({"loss": 9})
        sys.exit(1)
    os.wait()
    print(traindeck.open_run().status)
    run.log({"loss": 2})
"""
    assert subprocess.check_output(run_script(tmp_path, code), text=True).strip() == "running"
    run = open_latest_run(tmp_path)
    assert run.scalars().groupby("run").value.agg(list).tolist() == [[1, 2], [9]]
    assert (run.status, run.metrics["train"]["loss"]) == ("finished", 2)


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("sys.exit(3)", "failed"),
        ("raise SystemExit(3)", "interrupted"),
        ("sys.exit(0)", "finished"),
        ("try: sys.exit(3)\nexcept SystemExit: pass", "finished"),
        ("class Refused(Exception): code = None\nraise Refused", "failed"),
    ],
)
def test_run_without_context_manager_gets_script_exit_status(tmp_path, ending, status):
    subprocess.run(run_script(tmp_path, f"traindeck.start_run()\n{ending}"), capture_output=True)
    assert open_latest_run(tmp_path).status == status


def test_secrets_never_enter_the_log_directory(tmp_path):
    config = {"api_key": "swordfish", "db": "postgres://u:marlin@h/d", "max_tokens": 512, "tokenizer": "bert"}
    with pytest.raises(RuntimeError), traindeck.start_run(config=config, logdir=tmp_path):
        raise RuntimeError(f"{config['api_key']} was refused by {config['db']}")
    stored = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert b"swordfish" not in stored and b"marlin" not in stored
    assert open_latest_run(tmp_path).config == config | {"api_key": "[hidden]", "db": "postgres://u:[hidden]@h/d"}


def test_threads_workers_and_a_full_disk_lose_nothing(tmp_path):
    observations = run_in_namespace(["--mount"], Path(__file__).with_name("full_disk.py"), tmp_path)
    assert (
        observations["warnings"] == ["The disk is full"]
        and observations["status"] == "finished"
        and not observations["damage"]
    )
    assert observations["points"] == {"thread": 3 * 4 * 500, "worker": 2 * 2 * 500, "held_out": 2}
