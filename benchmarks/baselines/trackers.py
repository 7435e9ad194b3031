"""Logs five scalars per step with one tracker, to a local directory, with its telemetry and uploads off.

    python trackers.py TRACKER DIRECTORY CALLS

It prints the time to import and start, the time per call, and the time per call including the final flush.
"""

import json
import os
import sys
import time

tracker, directory, call_count = sys.argv[1], sys.argv[2], int(sys.argv[3])
os.environ |= {
    "DO_NOT_TRACK": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "GRADIO_ANALYTICS_ENABLED": "False",
    "TRACKIO_DIR": directory,
}
os.chdir(directory)


def start_traindeck():
    from traindeck import start_run

    run = start_run(config={"rate": 0.1}, logdir=f"{directory}/logs")
    return run.log, run.finish


def start_mlflow():
    import mlflow

    mlflow.set_tracking_uri(f"sqlite:///{directory}/mlflow.db")
    mlflow.start_run()
    return lambda values, step: mlflow.log_metrics(values, step, synchronous=False), mlflow.end_run


def start_aim():
    from aim import Run

    run = Run(repo=directory)
    return lambda values, step: run.track(values, step=step), run.close


def start_trackio():
    import trackio

    trackio.init(project="benchmark", config={"rate": 0.1})
    return trackio.log, trackio.finish


import_started = time.perf_counter()
starters = {"traindeck": start_traindeck, "mlflow": start_mlflow, "aim": start_aim, "trackio": start_trackio}
log, finish = starters[tracker]()
started = time.perf_counter()
for step in range(call_count):
    log({"loss": 1 / (step + 1), "accuracy": step / call_count, "rate": 0.1, "norm": 2.0, "speed": 3.0}, step)
logged = time.perf_counter()
finish()
times = {
    "start": started - import_started,
    "call": (logged - started) / call_count,
    "saved": (time.perf_counter() - started) / call_count,
}
print(f"\n{json.dumps(times)}", flush=True)
