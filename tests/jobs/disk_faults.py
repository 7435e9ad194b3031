"""Meets real disk faults, on a small file system in a mount namespace of its own. test_queue.py runs it."""

import json
import re
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import traindeck

disk = Path(sys.argv[1])
subprocess.run(["mount", "-t", "tmpfs", "-o", "size=40m", "tmpfs", disk], check=True)
neighbour = traindeck.train("graph", logdir=disk)
run = traindeck.train("softmax", logdir=disk, steps=10**6, checkpoint_seconds=0.2, detach=True)
while not (run.path / "checkpoint.npz").exists():
    time.sleep(0.05)

with (disk / "filler").open("wb", buffering=0) as filler:
    while run.status == "running":
        with suppress(OSError):
            filler.write(bytes(2**20))
seen = {"full": {"status": run.status, "error": run.error}}
before = set(disk.iterdir())
with (disk / "filler").open("ab", buffering=0) as filler, suppress(OSError):
    while filler.write(bytes(2**12)):
        pass
with suppress(OSError):
    traindeck.train("graph", logdir=disk)
seen["left_by_a_refused_run"] = [path.name for path in set(disk.iterdir()) - before]
(disk / "filler").unlink()

run.resume(detach=True)
while len(starts := re.findall(r"Training from step ([\d,]+)", (run.path / "output.log").read_text())) < 2:
    time.sleep(0.05)
subprocess.run(["mount", "--bind", "-o", "ro", run.path, run.path], check=True)
seen["unwritable"] = {"status": run.wait().status, "error": run.error}
print(json.dumps(seen | {"resumed_from": int(starts[1].replace(",", "")), "neighbour": neighbour.status}))
