"""Ranks runs by a goal."""

from collections.abc import Sequence
from dataclasses import replace

from traindeck.core.errors import make_unknown_name_error
from traindeck.events.goals import Goal, list_metric_names
from traindeck.runs.run_snapshot import RunSnapshot


def select_listed_runs(runs: Sequence[RunSnapshot], goal: str | None, *, include_hidden: bool) -> list[RunSnapshot]:
    """Return the runs to list: in their given order, or the best first by `goal`."""
    visible_runs = [run for run in runs if include_hidden or not run.annotations.hidden]
    return visible_runs if goal is None else rank_by_goal(Goal.parse(goal), visible_runs)


def require_metric(name: str, runs: Sequence[RunSnapshot]) -> None:
    """Raise `UserError` if the metric `name` is ambiguous in any of the `runs`, or is in none of them."""
    logged = [run.logged_metrics.find(name) for run in runs]
    if not any(logged) and (names := list_metric_names(run.logged_metrics for run in runs)):
        raise make_unknown_name_error("metric", name, names)


def rank_by_goal(goal: Goal, runs: Sequence[RunSnapshot]) -> list[RunSnapshot]:
    """Return the runs with `goal` in place of their own, the best first. Those that never logged it come last."""
    require_metric(goal.metric, runs)
    runs_with_goal = [replace(run, record=run.record.model_copy(update={"goal": str(goal)})) for run in runs]
    return sorted(runs_with_goal, key=lambda run: (run.score is None, goal.sign * (run.score or 0)))
