"""Benchmarks reading event files from other writers."""

import shutil
import subprocess
import time

from measure import PEERS_PYTHON, print_result, run_baseline
from tensorboard_data_server import server_binary

from logs import write_logs


def run(bench):
    def read_logdir(logdir, *, first):
        if first:
            shutil.rmtree(bench.scratch / "cache", ignore_errors=True)
        return run_baseline("../read_once.py", "traindeck", logdir)

    def get_microseconds_per_point(result):
        return result["seconds"] / result["points"] * 1e6

    million = write_logs(bench.scratch / "million", 20, 50_000)
    two_runs = write_logs(bench.scratch / "two", 2, 50_000)
    bench.compare_contenders(
        "First read of 1,000,000 points in 20 runs (tbparse reads two of the runs)",
        {
            "Traindeck": lambda: get_microseconds_per_point(read_logdir(million, first=True)),
            "tbparse": lambda: get_microseconds_per_point(
                run_baseline("../read_once.py", "tbparse", two_runs, PEERS_PYTHON)
            ),
        },
        "µs a point",
    )
    bench.compare_contenders(
        "Opening it again, in a new process",
        {
            "Traindeck": lambda: read_logdir(million, first=False)["seconds"],
            "TensorBoard's Rust loader": lambda: _time_rust_loader(million),
        },
    )
    sizes = {
        "1,000,000 points": million,
        "10,000,000 points": write_logs(bench.scratch / "ten", 20, 500_000),
        "1 GB of images around 5,000 points": write_logs(bench.scratch / "images", 20, 250, image_bytes=200_000),
    }
    for title, logdir in sizes.items():
        result = read_logdir(logdir, first=True)
        print_result(f"First read of {title}", f"{result['seconds']:.2f} s, {result['megabytes']:.0f} MB at the peak")


def _time_rust_loader(logdir):
    """Return the seconds that TensorBoard's Rust data server takes to load `logdir` once."""
    started = time.perf_counter()
    arguments = [server_binary(), f"--logdir={logdir}", "--port=0", "--reload=once", "--verbose"]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True) as loader:
        next(line for line in loader.stderr if "Finished load cycle" in line)
        loader.kill()
    return time.perf_counter() - started
