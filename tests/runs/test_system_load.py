import subprocess
import sys
from types import SimpleNamespace

import pynvml
from samples import wait_until

import traindeck
from traindeck.runs import system_load
from traindeck.runs.run_directory import RunDirectory

BUSY = "held = b'x' * 2**28\nprint(flush=True)\nwhile True: pass"


def test_the_load_of_a_process_counts_its_workers(tmp_path):
    directory = RunDirectory(tmp_path)
    parent = (
        f"import subprocess, sys\nworker = subprocess.Popen([sys.executable, '-c', {BUSY!r}])\ninput()\nworker.kill()"
    )
    with subprocess.Popen([sys.executable, "-c", parent], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        with system_load.sample_system_load(directory, process.pid):
            first, *_ = wait_until(lambda: system_load.read_load_samples(directory))
        process.stdin.write(b"\n")
    assert 2**28 < first.memory < 2**28 + 2**26 and first.cpu > 0


def test_a_tracked_run_has_its_gpus_load_and_no_more_metrics_than_it_logged(tmp_path, monkeypatch):
    """With stand-ins for the calls of NVIDIA's driver."""
    monkeypatch.setattr(system_load, "_find_gpus", lambda: ["card"])
    monkeypatch.setattr(pynvml, "nvmlDeviceGetMemoryInfo", lambda *_: SimpleNamespace(used=3 * 2**30))
    monkeypatch.setattr(pynvml, "nvmlDeviceGetUtilizationRates", lambda _: SimpleNamespace(gpu=80))
    with traindeck.start_run(logdir=tmp_path) as run:
        run.log({"loss": 1})
        wait_until(lambda: system_load.read_load_samples(run.run_directory))
    saved = traindeck.open_run("latest", tmp_path)
    assert saved.system_load().loc[0, ["gpu0_percent", "gpu0_memory_gib"]].tolist() == [80, 3]
    assert saved.scalars().tag.tolist() == ["loss"]
