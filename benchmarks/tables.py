"""Times whole `traindeck train --data` commands on public tables, against AutoGluon's medium-quality preset.

Each round has a different seed, different splits and an empty cache. AutoGluon gets the same columns of the train and
validation rows together, and is evaluated on the same test rows. It runs without its two PyTorch networks.
"""

import shutil
import statistics
import time
from pathlib import Path

import numpy as np
import pandas as pd
from measure import AUTOGLUON_PYTHON, run_baseline, run_command_json
from samples import make_predictions

from traindeck.runs.run_snapshot import RunSnapshot
from traindeck.targets.classification_report import compute_calibration_curve


def run(bench):
    assert bench.options.public, "--public must name a directory that contains tables/."
    root = Path(bench.options.public, "tables")
    housing = pd.read_csv(root / "housing.csv")
    housing["label"] = pd.qcut(housing.pop("median_house_value"), 4, labels=False)
    housing.to_csv(bench.scratch / "housing.csv", index=False)
    sources = {
        "titanic": [root / "titanic"],
        "telco-churn": [root / "telco-churn.csv"],
        "adult": [root / "adult"],
        "housing": [bench.scratch / "housing.csv"],
    }
    for name in bench.options.rows.split(",") if bench.options.rows else sources:
        results = {}
        for seed in range(bench.rounds):
            snapshot, seconds = run_traindeck(bench, seed, *sources[name])
            predictions = snapshot.load_predictions("test")
            results.setdefault("Traindeck", []).append((predictions, seconds))
            if not bench.options.alone:
                reply = run_autogluon(snapshot, bench.scratch)
                baseline_predictions = make_predictions(predictions.labels, reply["probabilities"])
                results.setdefault("AutoGluon", []).append((baseline_predictions, reply["wall"]))
        _print_comparison(name, results)


def run_traindeck(bench, seed, source, *options):
    """Import `source` anew and train on it in a new process. Return the run and the command's wall time."""
    shutil.rmtree(bench.scratch / "cache" / "datasets", ignore_errors=True)
    seeds, started = [f"--set=seed={seed}", f"--set=split_seed={seed}"], time.perf_counter()
    trained = run_command_json("train", "--data", source, *options, *seeds, "--logdir", bench.scratch / "logs")
    seconds = time.perf_counter() - started
    return RunSnapshot.read(Path(trained["path"])), seconds


def run_autogluon(snapshot, scratch):
    """Train AutoGluon on the splits of `snapshot`, and return its reply for the test split."""
    frames = {name: _build_frame(snapshot, name) for name in snapshot.splits}
    pd.concat([frames["train"], frames["validation"]]).to_csv(scratch / "train.csv", index=False)
    frames["test"].drop(columns="label").to_csv(scratch / "test.csv", index=False)
    return run_baseline("autogluon_fit.py", scratch, snapshot.record.data.target_type, python=AUTOGLUON_PYTHON)


def _build_frame(snapshot, split_name):
    """Return the input columns and labels of one split as a DataFrame."""
    split, columns = snapshot.load_dataset().load_split(split_name), snapshot.record.data.inputs
    numbers, strings = iter(split.inputs.array.T), (column.to_pylist() for column in split.inputs.strings)
    cells = {column.name: next(numbers if column.kind in ("number", "date") else strings) for column in columns}
    return pd.DataFrame(cells).assign(label=split.labels)


def _print_comparison(name, results):
    print(name)
    traindeck_seconds = statistics.median(seconds for _, seconds in results["Traindeck"])
    for contender, rounds in results.items():
        losses = [
            -np.log(result.scores[np.arange(len(result.labels)), result.labels].clip(1e-15)) for result, _ in rounds
        ]
        accuracy = statistics.fmean((result.predicted == result.labels).mean() for result, _ in rounds)
        error = statistics.fmean(compute_calibration_curve(result).error for result, _ in rounds)
        seconds = statistics.median(seconds for _, seconds in rounds)
        print(
            f"  {contender:<12}log loss {np.mean([result.mean() for result in losses]):.4f}  accuracy {accuracy:.2%}  "
            f"calibration error {error:.2%}  {seconds:.1f} s  x{seconds / traindeck_seconds:.2f}",
            flush=True,
        )
