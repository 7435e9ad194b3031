"""Reads every scalar of a log directory in a separate process. Imports are not timed, for either reader."""

import json
import resource
import sys
import time
from pathlib import Path

reader, logdir, *peers = sys.argv[1:]
if reader == "tbparse":
    # TensorFlow is imported so that tbparse computes checksums in C.
    sys.path += map(str, Path(peers[0]).parents[1].glob("lib/*/site-packages"))
    import tensorflow  # noqa: F401
    from tbparse import SummaryReader

    started = time.perf_counter()
    summary_reader = SummaryReader(logdir)
    points = len(summary_reader.scalars) + len(summary_reader.tensors)
else:
    import traindeck.events.reader  # noqa: F401
    from traindeck.runs.logdir import find_runs

    started = time.perf_counter()
    points = sum(len(curve.values) for run in find_runs(Path(logdir)) for curve in run.read_events().curves.values())
seconds = time.perf_counter() - started
status = Path("/proc/self/status")
peak = (
    int(status.read_text().split("VmHWM:")[1].split()[0]) if status.exists() else resource.getrusage(0).ru_maxrss / 1024
)
print(json.dumps({"seconds": seconds, "points": points, "megabytes": peak / 1000}))
