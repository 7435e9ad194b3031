"""Times whole `traindeck train --data` commands on public photos and texts, against fine-tuning in PyTorch.

Each round has a different seed, and different splits if Traindeck draws them. It starts with the weights downloaded,
and with no dataset or embedding cached. A baseline trains on Traindeck's train and validation splits together, and is
evaluated on the same test split. With fewer than three rounds, more seeds are trained on the cached embeddings, for the
accuracy only. The row `many` has no baseline: it measures the memory used for 100,000 photos.
"""

import json
import shutil
import statistics
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from measure import PEERS_PYTHON, find_processes, print_result, run_baseline, run_command_json, time_call
from PIL import Image
from samples import build_command, make_predictions

import traindeck
from traindeck.core import cache
from traindeck.datasets.split import ORIGINAL
from traindeck.jobs.launch import prepare_request
from traindeck.recipes import auto
from traindeck.recipes.downloads import fetch_weights
from traindeck.runs.run_snapshot import RunSnapshot
from traindeck.targets.classification_report import compute_calibration_curve

DATASET_PATHS = {
    "ants-bees": "photos/ants-bees.zip",
    "trashnet": "photos/trashnet.zip",
    "banking77": "texts/banking77",
    "sst2": "texts/sst2",
    "hotel-reviews": "texts/hotel-reviews-zh.csv",
}


def run(bench):
    options = bench.options
    for row in options.rows.split(",") if options.rows else DATASET_PATHS:
        if row == "many":
            measure_photo_memory(bench)
        else:
            assert options.public, "--public must name a directory with " + ", ".join(DATASET_PATHS.values())
            compare_with_baseline(
                bench, row, prepare_source(Path(options.public, DATASET_PATHS[row]), bench.scratch / row)
            )


def prepare_source(path, output_directory):
    """Return `path`, or `output_directory` after extracting the archive at `path` into it.

    A directory `val` is renamed to `test`, so that it is not used for model selection.
    """
    if path.suffix != ".zip":
        return path
    shutil.unpack_archive(path, output_directory)
    for held_out in list(output_directory.rglob("val")):
        held_out.rename(held_out.with_name("test"))
    return output_directory


def compare_with_baseline(bench, row, data):
    """Train Traindeck and the baseline on `data` in each round, and print their accuracy and time."""
    settings, results = {"precision": "float32"} if bench.options.avx2 else {}, {}
    for record in prepare_request(auto.resolve_recipe("auto", {}, data).recipe).encoders:
        fetch_weights(record)
    for seed in range(bench.rounds):
        settings |= {"seed": seed, "split_seed": seed}
        for entry in cache.DATASETS.list_entries() + cache.VECTORS.list_entries():
            cache.remove_entry(entry)
        set_options, started = [f"--set={key}={value}" for key, value in settings.items()], time.perf_counter()
        trained = run_command_json("train", "--data", data, *set_options, "--logdir", bench.scratch / "logs")
        seconds, snapshot = time.perf_counter() - started, RunSnapshot.read(Path(trained["path"]))
        results.setdefault("Traindeck", []).append((snapshot.load_predictions("test"), seconds))
        if not bench.options.alone:
            name, *result = run_fine_tuning_baseline(snapshot, bench.scratch / "examples.json", seed)
            results.setdefault(name, []).append(result)
    for seed in range(bench.rounds, 3):
        trained = traindeck.train(
            data=data, logdir=bench.scratch / "logs", **settings | {"seed": seed, "split_seed": seed}
        )
        results["Traindeck"].append((RunSnapshot.read(trained.path).load_predictions("test"), None))
    print_comparison(row, results)
    if snapshot.record.reads_originals:
        rerun_seconds = [
            time_call(traindeck.train, data=data, logdir=bench.scratch / f"{row}-again", **settings) for _ in range(2)
        ]
        print_result(
            "  a second run, in a new trainer and in a warm one", "{:.1f} s and {:.1f} s".format(*rerun_seconds)
        )


def run_fine_tuning_baseline(snapshot, examples_path, seed):
    """Fine-tune a baseline on the splits of `snapshot`, and return its name, test predictions and wall time."""
    is_photos, examples = snapshot.record.reads_originals, {}
    for name in snapshot.splits:
        split = snapshot.load_dataset().load_split(name)
        inputs = (split.details[ORIGINAL] if is_photos else split.inputs.strings[0]).to_pylist()
        examples.setdefault("test" if name == "test" else "train", []).extend(
            zip(inputs, split.labels.tolist(), strict=True)
        )
    encoder = snapshot.record.encoders[0]
    examples_path.write_text(json.dumps(examples | {"seed": seed, "encoder": encoder.model_dump()}))
    script = "fastai_fine_tune.py" if is_photos else "pytorch_fine_tune.py"
    if seed == 0:
        run_baseline(script, examples_path, 20, python=PEERS_PYTHON)  # downloads its weights
    reply = run_baseline(script, examples_path, python=PEERS_PYTHON)
    name = "fastai, ResNet-18" if is_photos else f"PyTorch, {encoder.name[:24]}"
    return name, make_predictions(snapshot.load_predictions("test").labels, reply["probabilities"]), reply["wall"]


def print_comparison(row, results):
    print(row)
    traindeck_seconds = statistics.median(seconds for _, seconds in results["Traindeck"] if seconds)
    for name, rounds in results.items():
        accuracies = [(result.predicted == result.labels).mean() for result, _ in rounds]
        error = statistics.fmean(compute_calibration_curve(result).error for result, _ in rounds)
        accuracy, seconds = statistics.fmean(accuracies), statistics.median(seconds for _, seconds in rounds if seconds)
        standard_error = (accuracy * (1 - accuracy) / len(rounds[0][0].labels)) ** 0.5
        print(
            f"  {name:<34}{accuracy:.2%} ± {standard_error:.2%} "
            f"({', '.join(f'{result:.1%}' for result in accuracies)})  "
            f"calibration error {error:.2%}  {seconds:.1f} s  x{seconds / traindeck_seconds:.2f}",
            flush=True,
        )


def measure_photo_memory(bench, count=100_000):
    """Print the peak memory and the time of training on `count` generated photos.

    A small encoder_size saves half an hour. The encoder holds only a hundred images at a time, whatever their size.
    """
    random, data = np.random.default_rng(0), bench.scratch / "many"
    for label, pattern in enumerate(random.integers(0, 200, (10, 3, 4, 3))):
        (data / str(label)).mkdir(parents=True)
        for index in range(count // 10):
            pixels = (pattern + random.integers(0, 56, pattern.shape)).astype(np.uint8)
            Image.fromarray(pixels).resize((96, 72)).save(data / str(label) / f"{index}.jpg")
    arguments = build_command("train", "--data", data, "--set=encoder_size=28", "--logdir", bench.scratch / "logs")
    peak, started = 0, time.perf_counter()
    with subprocess.Popen(arguments) as training:
        while training.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(process.memory_info().rss for process in find_processes("")))
            time.sleep(0.2)
    assert training.returncode == 0
    print_result(
        f"{count:,} photos", f"{peak / 1e9:.2f} GB in all its processes, and {time.perf_counter() - started:.0f} s"
    )
