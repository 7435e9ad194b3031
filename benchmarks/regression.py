"""Times whole `traindeck train --data` commands on public regression tables, against AutoGluon.

The protocol is that of the suite `tables`. The three small tables predict a numeric column of a classification dataset.
"""

import statistics
from pathlib import Path

import numpy as np
import pandas as pd
from measure import print_result
from tables import run_autogluon, run_traindeck

TABLES = {
    "ames": ("ames.csv", "SalePrice"),
    "housing": ("housing.csv", "median_house_value"),
    "bike-hour": ("bike-hour.csv", "cnt", "--set=input_columns=-casual,-registered"),  # those two sum to the label
    "penguins": ("penguins.csv", "body_mass_g"),
    "credit": ("credit.csv", "amount"),
    "titanic": ("titanic/train.csv", "Fare"),
}


def run(bench):
    assert bench.options.public, "--public must name a directory that contains tables/."
    rmse_ratios = []
    for name in bench.options.rows.split(",") if bench.options.rows else TABLES:
        filename, label, *options = TABLES[name]
        source = _remove_unlabeled_rows(Path(bench.options.public, "tables", filename), label, bench.scratch)
        results, coverages = {}, []
        for seed in range(bench.rounds):
            snapshot, seconds = run_traindeck(bench, seed, source, f"--set=label_column={label}", *options)
            predictions = snapshot.load_predictions("test")
            coverages.append(predictions.compute_metric("interval_coverage"))
            results.setdefault("Traindeck", []).append((predictions.compute_metric("rmse"), seconds))
            if not bench.options.alone:
                reply = run_autogluon(snapshot, bench.scratch)
                rmse = np.sqrt(np.mean((reply["values"] - predictions.labels) ** 2))
                results.setdefault("AutoGluon", []).append((rmse, reply["wall"]))
        print(f"{name}: {len(predictions):,} test rows, interval coverage {statistics.fmean(coverages):.1%}")
        means = {contender: np.mean(rounds, axis=0) for contender, rounds in results.items()}
        for contender, (rmse, seconds) in means.items():
            print(
                f"  {contender:<12}RMSE {rmse:,.5g}  {seconds:.1f} s  x{seconds / means['Traindeck'][1]:.2f}",
                flush=True,
            )
        if not bench.options.alone:
            rmse_ratios.append(means["Traindeck"][0] / means["AutoGluon"][0])
    if rmse_ratios:
        print_result(
            "RMSE over AutoGluon's",
            f"{statistics.geometric_mean(rmse_ratios):.3f} in the geometric mean, and at most {max(rmse_ratios):.3f}",
        )


def _remove_unlabeled_rows(path, label, scratch):
    """Return `path`, or a copy in `scratch` without the rows whose `label` is NA, which the import would refuse."""
    table = pd.read_csv(path, dtype=str, keep_default_na=False)
    if not (is_unlabeled := table[label] == "NA").any():
        return path
    table[~is_unlabeled].to_csv(scratch / path.name, index=False)
    return scratch / path.name
