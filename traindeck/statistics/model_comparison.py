"""Compares two models' predictions for the same examples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from traindeck.statistics import example_ranking
from traindeck.statistics.paired_tests import PairedDifference, bootstrap_difference, compare_accuracies
from traindeck.targets.metric_definitions import Metric
from traindeck.targets.predictions import Predictions


@dataclass(frozen=True)
class PredictionChanges:
    """The examples that the second model fixed and broke."""

    fixed: example_ranking.Indices
    broke: example_ranking.Indices


def find_prediction_changes(first: Predictions, second: Predictions) -> PredictionChanges:
    """Return the examples on which exactly one of the two models is correct."""
    first_wrong, second_wrong = example_ranking.rank_mistakes(first), example_ranking.rank_mistakes(second)
    fixed, broke = first_wrong[~second.is_wrong[first_wrong]], second_wrong[~first.is_wrong[second_wrong]]
    return PredictionChanges(fixed, broke)


def compute_paired_difference(
    metric: Metric, first: Predictions, second: Predictions, groups: NDArray[Any] | None = None
) -> PairedDifference:
    """Test the second model's `metric` against the first's. `groups` has equal values for dependent examples."""
    if metric.name == "accuracy" and groups is None:
        fixed_count, broken_count = (
            int((first.is_wrong & ~second.is_wrong).sum()),
            int((second.is_wrong & ~first.is_wrong).sum()),
        )
        return compare_accuracies(fixed_count, broken_count, len(first.labels))

    def compute_difference(weights: NDArray[Any]) -> NDArray[Any]:
        before, after = (run.compute_weighted_metric(metric.name, weights) for run in (first, second))
        return np.asarray(after - before)

    return bootstrap_difference(compute_difference, np.arange(len(first.labels)) if groups is None else groups)


def describe_verdict(
    metric: Metric, test: PairedDifference, changes: PredictionChanges, first: str, second: str
) -> str:
    """Say which of the runs named `first` and `second` is better by `metric`, and on what evidence."""
    fixed_count, broken_count = len(changes.fixed), len(changes.broke)
    caveat = "This is about these two trained models; another seed may give another result."
    if np.isnan(test.value):
        return f"The {metric.title} is undefined on these examples, which are too alike. Choose another metric."
    if metric.name == "accuracy" and not fixed_count and not broken_count:
        return f"{first} and {second} are right on exactly the same examples. {caveat}"
    p_text = "p < 0.001" if test.p_value < 0.001 else f"p = {test.p_value:.3f}"
    low, high = map(metric.format_difference, test.interval)
    change = f"{metric.format_difference(test.value)} (95%: {low.removesuffix(' points')} to {high})"
    evidence = f"From {first} to {second}, {metric.title} changes by {change}"
    if metric.name == "accuracy":
        evidence = f"{second} fixed {fixed_count:,} and broke {broken_count:,}, for {change}"
    if test.p_value >= 0.05:
        return f"No clear winner. {evidence}, which may well be chance ({test.method}, {p_text}). {caveat}"
    better, worse = (second, first) if metric.sign * test.value < 0 else (first, second)
    evidence += f", which is unlikely to be chance ({test.method}, {p_text})"
    return f"{better} is better than {worse}. {evidence}. {caveat}"


def find_common_mistakes(predictions_by_run: Sequence[Predictions]) -> example_ranking.Indices:
    """Return the indices that every run gets wrong, the most likely mislabeled first."""
    order = example_ranking.rank_suspects(example_ranking.average_predictions(predictions_by_run))
    return np.asarray(order[np.logical_and.reduce([predictions.is_wrong for predictions in predictions_by_run])[order]])


def find_differing_keys(configs: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return the keys whose values differ between the non-empty `configs`."""
    nonempty_configs = [config for config in configs if config]
    keys = dict.fromkeys(key for config in nonempty_configs for key in config)
    return [key for key in keys if any(config.get(key) != nonempty_configs[0].get(key) for config in nonempty_configs)]
