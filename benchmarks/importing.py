"""Benchmarks importing users' images and tables, and logging from a user's training loop."""

import shutil
import warnings
from functools import partial

import numpy as np
import pandas as pd
from measure import print_result, run_baseline, run_command, time_call
from PIL import Image
from samples import make_customers

import traindeck
from traindeck.datasets.loading import load_dataset


def run(bench):
    warnings.filterwarnings("ignore", "Identical examples")
    for title, size, suffix in (("JPEG photos of about 500x375", 500, "jpg"), ("PNG files of about 40x30", 40, "png")):
        directory = _write_images(bench.scratch / suffix, 10_000, size, suffix)

        wall_times = []

        def time_traindeck(directory=directory, *, loaded):
            shutil.rmtree(bench.scratch / "cache" / "datasets", ignore_errors=True)
            if loaded:
                return time_call(traindeck.train, "quick", data=directory, epochs=1, logdir=bench.scratch / "warm")
            return time_call(
                run_command,
                "train",
                "quick",
                "--data",
                directory,
                "--set",
                "epochs=1",
                "--logdir",
                bench.scratch / "cold",
            )

        def time_keras(directory=directory, wall_times=wall_times):
            result = run_baseline("keras_folder.py", directory, bench.scratch / "theirs")
            wall_times.append(result["wall"])
            return result["train_seconds"]

        traindeck.train("quick", steps=1, logdir=bench.scratch / "warm")
        bench.compare_contenders(
            f"10,000 {title} and one epoch, with TensorFlow loaded",
            {"Traindeck": partial(time_traindeck, loaded=True), "Keras": time_keras},
        )
        bench.compare_contenders(
            "  The same as whole commands",
            {"Traindeck": partial(time_traindeck, loaded=False), "Keras": wall_times.pop},
        )
        print_result("  Importing them again", f"{time_call(load_dataset, directory):.2f} s")

    _time_numeric_tables(bench)
    _time_mixed_tables(bench)

    def time_logging():
        with traindeck.start_run(logdir=bench.scratch / "logs") as tracked:
            return time_call(lambda: [tracked.log({"loss": 0.3}, step) for step in range(10_000)]) * 100

    baselines = {"tf.summary.scalar": lambda: run_baseline("tf_summary.py", bench.scratch / "theirs")["microseconds"]}
    bench.compare_contenders("Logging one scalar", {"run.log": time_logging} | baselines, "µs")


def _time_numeric_tables(bench):
    random = np.random.default_rng(0)
    for row_count in (30_000, 300_000):
        table = pd.DataFrame(random.normal(size=(row_count, 30))).add_prefix("measure ")
        table["label"] = random.integers(0, 10, row_count)
        for suffix, save in (("csv", table.to_csv), ("parquet", table.to_parquet)):
            save(path := bench.scratch / f"{row_count}.{suffix}", index=False)
            seconds = []
            for _ in range(bench.rounds):
                shutil.rmtree(bench.scratch / "cache" / "datasets", ignore_errors=True)
                seconds.append(time_call(run_command, "data", path))
            print_result(
                f"The command data on {row_count:,} rows of 30 numbers, as {suffix}", f"{np.median(seconds):.2f} s"
            )


def _time_mixed_tables(bench):
    """Compare the time to import a table of mixed column types with that of `pandas.read_csv`."""
    for row_count in (30_000, 300_000):
        make_customers(row_count).to_csv(path := bench.scratch / f"mixed{row_count}.csv", index=False)

        def time_import(path=path):
            shutil.rmtree(bench.scratch / "cache" / "datasets", ignore_errors=True)
            return time_call(load_dataset, path)

        time_import()  # imports its libraries
        bench.compare_contenders(
            f"Importing {row_count:,} mixed rows",
            {"Traindeck": time_import, "read_csv": partial(time_call, pd.read_csv, path)},
        )


def _write_images(root, count, size, suffix):
    """Write `count` images in ten class directories under `root`, and return `root`.

    They are smooth shapes with noise, which compress about as photos do. The first 200 are generated, and the rest are
    copies.
    """
    random = np.random.default_rng(0)
    for index in range(count):
        path = root / f"class{index % 10}" / f"{index}.{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        if index >= 200:
            shutil.copyfile(path.with_stem(str(index % 200)), path)
            continue
        width, height = (round(size * scale * random.uniform(0.8, 1.2)) for scale in (1, 0.75))
        shapes = Image.fromarray(random.integers(0, 256, (12, 16, 3), np.uint8)).resize(
            (width, height), Image.Resampling.BICUBIC
        )
        Image.fromarray((shapes + random.normal(0, 8, (height, width, 1))).clip(0, 255).astype(np.uint8)).save(
            path, quality=85
        )
    return root
