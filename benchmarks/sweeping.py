"""Times the whole command for a grid sweep of 24 one-epoch runs of mlp, and measures a sweep's memory."""

import subprocess
import tempfile
import time
from contextlib import suppress

import psutil
from measure import find_processes, print_result, run_baseline, run_command, sum_rss_megabytes, time_call
from samples import build_command

GRID = (
    "mlp",
    "--set",
    "epochs=1",
    "--grid",
    "learning_rate=0.02,0.05,0.1,0.2,0.3,0.5",
    "--grid",
    "hidden=50,100,200,300",
)


def run(bench):
    def time_sweep():
        return time_call(run_command, "sweep", *GRID, "--logdir", tempfile.mkdtemp(dir=bench.scratch))

    def make_keras_timer(tuning):
        return lambda: run_baseline("keras_fit.py", "grid", tuning, bench.scratch / "theirs")["wall"]

    bench.compare_contenders(
        "24 trials",
        {
            "Traindeck": time_sweep,
            "Keras in a loop": make_keras_timer("plain"),
            "Keras in a loop, tuned": make_keras_timer("tuned"),
        },
    )

    logdir, peaks = bench.scratch / "memory", {}
    with subprocess.Popen(
        build_command("sweep", *GRID, "--repeats", 4, "--logdir", logdir),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as sweep:
        while sweep.poll() is None:
            quarter = min(3, len(list(logdir.glob("*/model.keras"))) // 24)
            with suppress(psutil.Error):
                peaks[quarter] = max(peaks.get(quarter, 0), sum_rss_megabytes(find_processes("traindeck")))
            time.sleep(0.1)
    print_result(
        "Peak memory of all processes, in each quarter of 96 trials",
        ", ".join(f"{peak:.0f} MB" for peak in peaks.values()),
    )
