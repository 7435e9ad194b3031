"""Logs from threads and forked workers while a small disk fills and is freed. test_tracked_run.py runs it."""

import json
import multiprocessing
import subprocess
import sys
import threading
import warnings
from contextlib import suppress
from pathlib import Path

import traindeck
from traindeck.runs.run_snapshot import RunSnapshot

disk = Path(sys.argv[1])
subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", disk], check=True)


def log_values(tag):
    for value in range(500):
        run.log({tag: value})


def log_concurrently():
    threads = [threading.Thread(target=log_values, args=("thread",)) for _ in range(4)]
    workers = [multiprocessing.get_context("fork").Process(target=log_values, args=("worker",)) for _ in range(2)]
    for task in threads + workers:
        task.start()
    for task in threads + workers:
        task.join()
    assert [worker.exitcode for worker in workers] == [0, 0]


with warnings.catch_warnings(record=True) as caught, traindeck.start_run(logdir=disk) as run:
    warnings.simplefilter("always", UserWarning)
    log_concurrently()
    with suppress(OSError):
        (disk / "filler").write_bytes(bytes(2**22))
    log_concurrently()  # these workers end while the disk is full, and take their points with them
    run.log({"held_out": 1}, split="validation")
    run.log_predictions("test", None, [0, 1], [0.1, 0.9])
    (disk / "filler").unlink()
    log_concurrently()
    run.log({"held_out": 2}, split="validation")

saved = traindeck.open_run(run.path)
observations = {
    "warnings": [
        "The disk is full" if "disk is full" in str(w.message) else str(w.message)
        for w in caught
        if w.category is UserWarning
    ],
    "status": saved.status,
    "damage": RunSnapshot.read(run.path).read_events().warnings,
    "points": saved.scalars().tag.value_counts().to_dict(),
}
print(json.dumps(observations))
