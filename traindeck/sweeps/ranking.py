"""Ranks a sweep's trials by its goal, or else by the primary metric."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from traindeck.runs.record import Status
from traindeck.runs.run_snapshot import RunSnapshot
from traindeck.sweeps.plan import Point, SweepPlan

SCORED_STATUSES = (Status.FINISHED, Status.PRUNED)


@dataclass(frozen=True)
class TrialScore:
    number: int
    point: Point
    runs: list[RunSnapshot]
    value: float | None
    """The mean of the repeats that finished or were pruned, if any did.

    A repeat that diverged counts as 0, or leaves no value under a goal or a metric that is minimized.
    """
    spread: float | None
    loss: float


def get_run_value(run: RunSnapshot, metric_name: str) -> float | None:
    """Return the run's goal score, or without a goal its value of the metric `metric_name`."""
    return run.score if run.goal else getattr(run.selection_metrics, metric_name)


def rank_runs(runs: Sequence[RunSnapshot]) -> list[RunSnapshot]:
    return sorted(runs, key=_make_run_sort_key)


def _make_run_sort_key(run: RunSnapshot) -> tuple[bool, bool, float, float]:
    diverged = run.status == Status.DIVERGED
    if goal := run.goal:
        best = math.inf if run.score is None else goal.sign * run.score
        return diverged, run.status not in SCORED_STATUSES, best, run.record.created
    value = math.inf if run.primary_value is None else run.primary_metric.sign * run.primary_value
    return diverged, not run.splits, value, run.selection_metrics.loss or 0


def rank_trials(plan: SweepPlan, runs: Sequence[RunSnapshot]) -> list[TrialScore]:
    """Group `runs` by trial, average the repeats, and return the trials with the best first."""
    by_trial = defaultdict(list)
    for run in runs:
        if run.record.trial and run.record.trial.number < len(plan.points):
            by_trial[run.record.trial.number].append(run)
    scores = []
    for number, repeats in by_trial.items():
        scored_runs = [run for run in repeats if run.status in SCORED_STATUSES]
        values = [value for run in scored_runs if (value := get_run_value(run, plan.metric)) is not None]
        if diverged := sum(run.status == Status.DIVERGED for run in repeats):
            has_zero_floor = not plan.goal and plan.ranking_goal.direction == "max"
            values = values + [0.0] * diverged if values and has_zero_floor else []
        scores.append(
            TrialScore(
                number,
                plan.points[number],
                rank_runs(repeats),
                statistics.fmean(values) if values else None,
                statistics.stdev(values) if values[1:] else None,
                statistics.fmean(run.selection_metrics.loss or 0 for run in scored_runs)
                if values and not plan.goal
                else 0,
            )
        )
    return sorted(scores, key=lambda score: _make_trial_sort_key(score, plan.ranking_goal.sign))


def _make_trial_sort_key(score: TrialScore, sign: int) -> tuple[object, ...]:
    """Order trials with a score first, then those that may still get one, and then those that diverged."""
    if score.value is not None:
        return 0, sign * score.value, score.loss, score.number
    return 1 + any(run.status == Status.DIVERGED for run in score.runs), _make_run_sort_key(score.runs[0]), score.number
