"""Benchmarks the overhead of tracking, the time that pruning saves a search, and sorting the table of runs."""

import random
import statistics
import sys
import tempfile
import threading
import time
from contextlib import closing
from functools import cache, partial

import numpy as np
import psutil
from browsing import create_page, launch_chromium, start_dashboard
from measure import BASELINES_DIRECTORY, PEERS_PYTHON, print_result, run_baseline, wait_until_idle

import traindeck
from traindeck.datasets.loading import load_dataset
from traindeck.events.writer import EventWriter

LOG_CALL_COUNT = 500
TRACKERS = {"Traindeck": "traindeck", "MLflow, asynchronous": "mlflow", "Aim": "aim", "Trackio": "trackio"}


def run(bench):
    time_logging(bench)
    measure_sampler_cpu(bench)
    measure_pruning(bench)
    time_sorting(bench)


def time_logging(bench):
    @cache
    def get_timings(tracker, _round):
        python = sys.executable if tracker == "traindeck" else PEERS_PYTHON
        return run_baseline("trackers.py", tracker, tempfile.mkdtemp(dir=bench.scratch), LOG_CALL_COUNT, python=python)

    def compare_trackers(title, key, unit, scale):
        def make_contender(tracker):
            rounds = iter(range(bench.rounds))
            return lambda: scale * get_timings(tracker, next(rounds))[key]

        bench.compare_contenders(title, {name: make_contender(tracker) for name, tracker in TRACKERS.items()}, unit)

    compare_trackers("Importing, and starting a run", "start", "s", 1)
    compare_trackers("A call that logs five numbers", "call", "µs", 1e6)
    compare_trackers(f"The same, with its share of the wait until all {LOG_CALL_COUNT} are saved", "saved", "µs", 1e6)


def measure_sampler_cpu(bench, seconds=10):
    """Print the CPU time of the system-load sampler's thread, which is too small to see in a loop's timing."""
    with traindeck.start_run(logdir=bench.scratch / "sampled"):
        time.sleep(seconds)
        sampler = next(thread for thread in threading.enumerate() if thread.name == "traindeck-load")
        cpu_seconds = time.clock_gettime(time.pthread_getcpuclockid(sampler.ident))
    process_count = len(psutil.pids())
    print_result(
        f"Sampling the load in a run's first {seconds} s, among {process_count} processes",
        f"{cpu_seconds / seconds:.2%} of a core",
    )


def measure_pruning(bench):
    """Compare a search with and without pruning. Each round is another seed of a script that trains on 9,000 digits."""
    results, digits = {True: [], False: []}, load_dataset("mnist").load_split("test")
    np.save(bench.scratch / "inputs.npy", digits.inputs.array.reshape(-1, 784).astype(np.float32) / 255)
    np.save(bench.scratch / "labels.npy", digits.labels)

    def time_search(prune):
        script = [sys.executable, BASELINES_DIRECTORY / "swept_script.py", bench.scratch, len(results[prune])]
        started = time.perf_counter()
        runs = traindeck.sweep(
            command=[*script, "{rate}", "{width}", "{decay}"],
            search={"rate": (0.003, 1.0), "width": (16, 64), "decay": (1e-5, 0.03)},
            trials=30,
            goal="min:val_loss",
            prune=prune,
            logdir=tempfile.mkdtemp(dir=bench.scratch),
        )
        results[prune].append((runs.score[0], (runs.step + 1).sum()))
        return time.perf_counter() - started

    bench.compare_contenders(
        "A search of 30 trials", {"with --prune": partial(time_search, True), "without": partial(time_search, False)}
    )
    for prune, rounds in results.items():
        losses, epochs = zip(*rounds, strict=True)
        formatted_losses = ", ".join(f"{loss:.4f}" for loss in losses)
        print_result(
            f"  {'With' if prune else 'Without'}",
            f"best loss {formatted_losses}; {statistics.fmean(epochs):.0f} epochs",
        )


def time_sorting(bench, run_count=1000, metric_count=50):
    logdir, rng = bench.scratch / "thousand", random.Random(0)
    for index in range(run_count):
        with closing(EventWriter(logdir / f"run-{index}")) as writer:
            values = {f"metric_{tag}": [rng.random() for _ in range(20)] for tag in range(metric_count)}
            writer.write_series(range(20), [time.time()] * 20, values)
    traindeck.list_runs(logdir)
    # Timed in the browser, from the click until the table's first row changes.
    click_script = """async (column) => {
      const first = () => document.querySelector(".td-runs .td-link").textContent;
      const [before, began] = [first(), performance.now()];
      document.querySelector(`[data-pick="sort:last metric_${column}"]`).click();
      while (first() === before) await new Promise(requestAnimationFrame);
      return (performance.now() - began) / 1000;
    }"""
    with launch_chromium() as browser, start_dashboard(logdir) as (link, server), create_page(browser) as page:
        page.goto(link + "?" + "&".join(f"columns=last:metric_{tag}" for tag in range(metric_count)))
        page.wait_for_selector(".js-plotly-plot")
        wait_until_idle(server.pid)
        click_seconds = sorted(
            page.wait_for_timeout(1300) or page.evaluate(click_script, column) for column in range(10)
        )
    print_result(
        f"Sorting {run_count:,} runs, with all {metric_count} metrics as columns",
        f"{statistics.median(click_seconds):.2f} s ({click_seconds[0]:.2f} to {click_seconds[-1]:.2f})",
    )
