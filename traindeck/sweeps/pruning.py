"""Decides which trials to prune, by asynchronous successive halving with rungs at fractions of a trial's length.

Trials are compared at the same evaluation, not the same step, since a swept batch size changes what a step is.
"""

import math
import statistics
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from traindeck.core.errors import UserError
from traindeck.events.goals import Goal, find_metric
from traindeck.runs.run_snapshot import RunSnapshot

RunningBest = NDArray[np.float64]
"""The goal's best value up to each evaluation, with the sign that makes lower better."""

_RUNGS = (0.05, 0.15, 0.4)
"""The fractions of a full trial at which a trial may be pruned."""
_KEPT_FRACTION = 1 / 4
"""The fraction of the trials at a rung that continue. More do in a search, whose later trials are better."""
_MIN_PEERS = 2


def compute_running_best(run: RunSnapshot, goal: Goal) -> RunningBest:
    curves = run.select_metric_curves(run.read_events())
    try:
        key = find_metric(goal.metric, curves)
    except UserError:  # the trial fails for this when it ends
        key = None
    # Until a resumed trial logs again, it is not known how much of its earlier attempt stands.
    if key is None or (run.status.is_live and curves[key].written["wall_time"][-1] < (run.record.resumed or 0)):
        return np.empty(0)
    values = goal.sign * curves[key].unreplaced["value"]
    return np.minimum.accumulate(np.where(np.isfinite(values), values, np.inf))


def should_prune(trial: RunningBest, finished: Sequence[RunningBest], unfinished: Sequence[RunningBest]) -> bool:
    """Return whether `trial` is far behind the others.

    Never before a trial has finished, which gives the full length.
    """
    if not (finished := [curve for curve in finished if len(curve)]):
        return False
    length, leader = statistics.median(map(len, finished)), min(finished, key=lambda curve: curve[-1])
    reached = [rung for fraction in _RUNGS if (rung := math.ceil(fraction * length)) <= len(trial) < length]
    if not reached:
        return False
    rung = reached[-1]
    # The best trial may have been a slow starter, so a trial that matches it reaches the second rung.
    if not reached[1:] and any(trial[count - 1] <= leader[min(count, len(leader)) - 1] for count in (rung, len(trial))):
        return False
    peers = [curve[min(rung, len(curve)) - 1] for curve in finished] + [
        peer_curve[rung - 1] for peer_curve in unfinished if len(peer_curve) >= rung
    ]
    better_count = sum(peer < trial[rung - 1] for peer in peers)
    return len(peers) >= _MIN_PEERS and better_count >= _KEPT_FRACTION * (len(peers) + 1)
