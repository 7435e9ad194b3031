"""What LightGBM is asked to fit for each objective."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from traindeck.core.arrays import Array
from traindeck.targets.target import Objective, Target

from .ensemble import Link

_MIN_SKEWNESS_FOR_LOG_LINK = 0.5
LOG_LINK_PARAMETERS = {"objective": "tweedie", "tweedie_variance_power": 1.5}
"""Models the logarithm of the mean. Unlike a fit to logged labels, it allows zeros and needs no bias correction."""


@dataclass(frozen=True)
class BoosterSpec:
    """One LightGBM model of each fold."""

    parameters: dict[str, Any]
    encode_labels: Callable[[Array], Array]
    link: Link = "identity"


@dataclass(frozen=True)
class BoosterPlan:
    candidates: list[list[BoosterSpec]]
    """Alternative models, which are blended. The columns of a candidate's boosters form the target's raw outputs."""
    parameters: dict[str, Any] = field(default_factory=dict)
    """Those that all boosters share, and that replace the learner's defaults."""
    patience_times_rate: float = 1.5
    """The number of rounds without improvement that stops a booster, times the learning rate."""
    linear_penalty: float = 4.0
    """The L2 strength of the linear model, beside the sum of the examples' losses."""
    output_name: str = "logits"
    estimates_errors: bool = False
    """Whether a further model estimates each example's absolute error."""


def _plan_class_boosters(target: Target, labels: Array) -> BoosterPlan:
    if target.output_count == 2:
        return BoosterPlan([[BoosterSpec({"objective": "binary"}, np.asarray, "binary")]])
    return BoosterPlan([[BoosterSpec({"objective": "multiclass", "num_class": target.output_count}, np.asarray)]])


def _plan_tag_boosters(target: Target, labels: Array) -> BoosterPlan:
    def make_spec(tag_index: int) -> BoosterSpec:
        return BoosterSpec({"objective": "binary"}, lambda labels: labels[:, tag_index].astype(np.float32), "clipped")

    # The loss is a mean over the tags, so this is the penalty of a logistic regression for each.
    return BoosterPlan([list(map(make_spec, range(target.output_count)))], linear_penalty=2 / target.output_count)


def _plan_number_boosters(target: Target, labels: Array) -> BoosterPlan:
    """Plan a booster on the standardized label and, for a skewed non-negative label, another on a log scale."""
    candidates = [[BoosterSpec({"objective": "l2"}, lambda labels: target.encode_dense(labels)[:, 0])]]
    if labels.min() >= 0 and np.mean(target.encode_dense(labels) ** 3) > _MIN_SKEWNESS_FOR_LOG_LINK:
        log_parameters = LOG_LINK_PARAMETERS | {"metric": "l2"}
        candidates.append([BoosterSpec(log_parameters, lambda labels: labels / target.scale, "log")])
    parameters = {
        "num_leaves": int(np.clip(len(labels) / 250, 16, 48)),
        "feature_fraction": 1.0,
        "feature_fraction_bynode": 0.3,
    }
    return BoosterPlan(
        candidates,
        parameters,
        patience_times_rate=3.0,
        linear_penalty=20.0,
        output_name="values",
        estimates_errors=True,
    )


BOOSTER_PLANNERS: dict[Objective, Callable[[Target, Array], BoosterPlan]] = {
    "softmax": _plan_class_boosters,
    "sigmoid": _plan_tag_boosters,
    "squared_error": _plan_number_boosters,
}
"""Functions from a target and its train labels to its boosters."""
