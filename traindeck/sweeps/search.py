"""Asks Optuna for the next trial. The study is rebuilt from the runs each time, so there is nothing more to store."""

import math
from collections.abc import Sequence

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import create_trial

from traindeck.runs.record import Status
from traindeck.sweeps.plan import MAX_RUNS, Point, SweepPlan
from traindeck.sweeps.ranking import TrialScore


def suggest_next_point(plan: SweepPlan, scores: Sequence[TrialScore]) -> Point:
    """Return the point that Optuna's TPE sampler suggests after `scores`, avoiding points that were already tried."""
    space: dict[str, BaseDistribution] = {
        key: CategoricalDistribution(range(len(values))) for key, values in plan.grid.items()
    }
    for key, bounds in plan.search.items():
        integer_distribution = (
            IntDistribution(int(bounds.low), int(bounds.high), log=bounds.is_logarithmic) if bounds.whole else None
        )
        space[key] = integer_distribution or FloatDistribution(bounds.low, bounds.high, log=bounds.is_logarithmic)

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    seed = (plan.config.get("seed", 0) * MAX_RUNS + len(plan.points)) % 2**32
    sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=min(10, max(3, plan.trials // 3)))
    study = optuna.create_study(direction="minimize", sampler=sampler)
    for score in sorted(scores, key=lambda score: score.number):
        # A trial that was cut short says nothing about its point.
        if not any(run.status.is_live or run.status in (Status.STOPPED, Status.INTERRUPTED) for run in score.runs):
            parameters = {
                key: plan.grid[key].index(value) if key in plan.grid else value for key, value in score.point.items()
            }
            value = math.inf if score.value is None else plan.ranking_goal.sign * score.value
            study.add_trial(create_trial(params=parameters, distributions=space, value=value))
    # A repeated point adds no information, so sample again, and after ten attempts at random.
    for attempt in range(200):
        if attempt == 10:
            study.sampler = optuna.samplers.RandomSampler(seed)
        point = {key: _decode_parameter(plan, key, sampled) for key, sampled in study.ask(space).params.items()}
        if point not in plan.points:
            break
    return point


def _decode_parameter(plan: SweepPlan, key: str, sampled: float) -> object:
    if key in plan.grid:
        return plan.grid[key][int(sampled)]
    return plan.search[key].round_value(sampled)
