"""Sweeps on a real Ray cluster of two nodes, and kills one. test_sweeps.py runs it with no network but loopback."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import ray
from ray.cluster_utils import Cluster

import traindeck

subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"

logdir, data = sys.argv[1:]
os.environ["RAY_TMPDIR"] = tempfile.gettempdir()  # the paths of its sockets must be short
scratch = Path(f"{logdir}-scratch")
scratch.mkdir()
os.environ["TMPDIR"] = str(scratch)
node = {"num_cpus": 1, "num_gpus": 1, "object_store_memory": 10**8, "node_ip_address": "127.0.0.1"}
cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
second = cluster.add_node(**node)

sweep = [sys.executable, "-m", "traindeck", "sweep", "softmax", "--data", data, "--repeats", "2"]
sweep += ["--set", "steps=16000", "--set", "checkpoint_seconds=0.5"]
unreachable = subprocess.run(
    [*sweep, "--ray", "127.0.0.1:1", "--logdir", f"{logdir}-not"], capture_output=True, text=True
)
process = subprocess.Popen([*sweep, "--ray", cluster.address, "--logdir", logdir], stdout=sys.stderr)


def list_training_runs():
    runs = traindeck.list_runs(logdir)
    return runs[(runs.status == "running") & (runs.step > 3_000)]


while len(both := list_training_runs()) < 2:
    assert process.poll() is None
    time.sleep(0.2)
live_points = len(traindeck.open_run(both.path.iloc[0]).scalars())
ray.init(address=cluster.address)
assert ray.available_resources().get("GPU", 0) == 0  # the GPUs are only logical, and each trial has reserved one
ray.shutdown()
cluster.remove_node(second, allow_graceful=False)
assert process.wait() == 0
left_behind = [str(file) for file in scratch.glob("traindeck-*/*/data")]
cluster.shutdown()
print(json.dumps({"live_points": live_points, "unreachable": unreachable.stderr, "left_behind": left_behind}))
