"""Labels that are numbers to predict."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from traindeck.core.arrays import Array
from traindeck.core.errors import UserError
from traindeck.io.messages import Skipped
from traindeck.targets.labels.source_labels import ResolvedLabels, SourceLabels
from traindeck.targets.regression import Regression

_MAX_MAGNITUDE = 1e100
"""Sums of squares of larger numbers could overflow."""


@dataclass(frozen=True)
class NumberLabels(SourceLabels):
    values: Array
    """Float64, with NaN for an unlabeled example."""

    def select(self, indices: Array) -> Self:
        return replace(self, values=self.values[indices])

    def resolve(
        self, split_masks: Mapping[str, Array], requested_names: Sequence[str], skipped: Sequence[Skipped]
    ) -> ResolvedLabels:
        if requested_names:
            raise UserError("The labels are numbers to predict, so the setting classes does not apply. Leave it out.")
        is_used = ~np.isnan(self.values)
        if not is_used.any():
            raise UserError("Every label is NaN, so there is nothing to learn.")
        if (is_too_large := np.abs(self.values) > _MAX_MAGNITUDE).any():
            raise UserError(
                f"A label is {self.values[is_too_large][0]:g}. Labels must be finite, and within {_MAX_MAGNITUDE:g}."
            )
        train_values = self.values[is_used & split_masks["train"]]
        if len(train_values) and not np.ptp(train_values):
            raise UserError(
                f"The label is constant: it is {train_values[0]:g} in all of train. There is nothing to learn."
            )
        unlabeled_count = int((~is_used).sum())
        reason = f"{unlabeled_count:,} with a label of NaN"
        return ResolvedLabels(
            Regression(),
            self.values,
            is_used,
            skipped=[Skipped(item="unlabeled examples", reason=reason)] if unlabeled_count else [],
            counts={"unlabeled": unlabeled_count},
        )
