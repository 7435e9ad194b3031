"""Flips 100 of the 10,000 test labels, twenty times, and counts the flipped ones among the first 100 suspects."""

from dataclasses import replace

import numpy as np
from measure import PEERS_PYTHON, print_result, run_baseline

import traindeck
from traindeck.runs.run_snapshot import RunSnapshot
from traindeck.statistics.example_ranking import rank_suspects


def run(bench):
    for recipe in ("quick", "mlp"):
        predictions, random = (
            RunSnapshot.read(traindeck.train(recipe, logdir=bench.scratch).path).load_predictions("test"),
            np.random.default_rng(0),
        )
        flips, labels = (
            [random.choice(10_000, 100, replace=False) for _ in range(20)],
            np.tile(predictions.labels, (20, 1)),
        )
        for row, flipped in zip(labels, flips, strict=True):
            row[flipped] = (row[flipped] + random.integers(1, 10, 100)) % 10
        np.savez(bench.scratch / "flipped.npz", labels=labels, probabilities=predictions.scores)
        baseline_rankings = run_baseline("cleanlab_rank.py", bench.scratch / "flipped.npz", python=PEERS_PYTHON)[
            "rankings"
        ]
        rankings = {"Traindeck": [rank_suspects(replace(predictions, labels=row))[:100] for row in labels]}
        for name, top_indices_per_trial in (
            rankings
            | {
                f"cleanlab's {method}": top_indices_per_trial
                for method, top_indices_per_trial in baseline_rankings.items()
            }
        ).items():
            print_result(
                f"{recipe}, {name}",
                f"{np.mean(list(map(np.isin, top_indices_per_trial, flips, strict=True))):.2%}",
            )
