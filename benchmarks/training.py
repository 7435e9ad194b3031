"""Compares train_seconds with that of other frameworks, with all of Traindeck's logging on."""

import statistics
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial

import psutil
from measure import PEERS_PYTHON, find_processes, print_result, run_baseline, run_command_json, sum_rss_megabytes

import traindeck
from traindeck.jobs.launch import launch_run, prepare_request
from traindeck.recipes.recipe import load_recipe

CNN_STEPS = 550
SEEDS = range(100, 110)
"""One for each round of `quick`. None of them was used to tune its settings."""


def run(bench):
    def time_cold(recipe, *options):
        return run_command_json("train", recipe, *options, "--logdir", bench.scratch / "cold")["train_seconds"]

    def time_cold_quick():
        options = f"--set=precision={precision}", f"--set=seed={SEEDS[len(test_metrics)]}"
        result = run_command_json("train", "quick", *options, "--logdir", bench.scratch / "cold")
        test_metrics.append(result["metrics"]["test"])
        return result["train_seconds"]

    def time_warm(recipe, **settings):
        traindeck.train(recipe, logdir=bench.scratch / "warm", **settings | {"steps": 3})
        return traindeck.train(recipe, logdir=bench.scratch / "warm", **settings).train_seconds

    def make_baseline_timer(script, *arguments, **options):
        return lambda: run_baseline(script, *arguments, **options)["train_seconds"]

    logs, rows = bench.scratch / "theirs", (bench.options.rows or "quick,mlp,cnn,text,profile").split(",")
    precision, test_metrics = "float32" if bench.options.avx2 else "auto", []
    # A shortened cnn run, with the logging intervals of the full recipe.
    short_cnn_settings = {"steps": CNN_STEPS, "histogram_interval": 200, "validation_interval": 500}
    contenders_by_recipe = {
        "quick": {
            "Traindeck, in a new process": time_cold_quick,
            "Traindeck, warm": partial(time_warm, "quick", precision=precision),
            "PyTorch": make_baseline_timer("pytorch_fast.py", python=PEERS_PYTHON),
        },
        "mlp": {
            "Traindeck": partial(time_warm, "mlp"),
            "Traindeck, in a new process": partial(time_cold, "mlp"),
            "TF1 script": make_baseline_timer("tf1_script.py", "mlp", logs),
            "Keras, tuned": make_baseline_timer("keras_fit.py", "mlp", "tuned", logs),
        },
        "cnn": {
            f"Traindeck, {CNN_STEPS} steps": partial(time_warm, "cnn", **short_cnn_settings),
            "Keras, tuned": make_baseline_timer("keras_fit.py", "cnn", "tuned", logs, CNN_STEPS),
        },
    }
    for name, contenders in contenders_by_recipe.items():
        if name in rows:
            replace(bench, rounds=len(SEEDS) if name == "quick" else bench.rounds).compare_contenders(name, contenders)
    if test_metrics:
        print_result(
            "quick, test accuracy by seed", ", ".join(f"{metrics['accuracy']:.2%}" for metrics in test_metrics)
        )
        print_result(
            "quick, calibration error",
            f"{statistics.fmean(metrics['calibration_error'] for metrics in test_metrics):.2%}",
        )
    if bench.news and "text" in rows:
        traindeck_timers = {"Traindeck, in a new process": partial(time_cold, "text", "--data", bench.news)}
        bench.compare_contenders(
            "text", traindeck_timers | {"TF1 script": make_baseline_timer("tf1_script.py", "text", logs, bench.news)}
        )
        print_result("text, the trainer's peak memory", f"{_measure_peak_memory(bench):.0f} MB")
    if "profile" in rows:
        for title, value in run_baseline("../where_time_goes.py", bench.scratch).items():
            if title != "wall":
                print_result(title, value)


def _measure_peak_memory(bench):
    """Return the trainer's peak resident memory in megabytes while it trains the recipe `text`."""
    existing_workers, peak = set(find_processes("trainers.worker")), 0
    run = traindeck.Run(
        launch_run(bench.scratch / "memory", prepare_request(load_recipe("text").with_changes({}, data=bench.news)))
    )
    while run.status in ("queued", "running"):
        with suppress(psutil.Error):
            peak = max(peak, sum_rss_megabytes(set(find_processes("trainers.worker")) - existing_workers))
        time.sleep(0.02)
    return peak
