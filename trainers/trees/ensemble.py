"""How the raw scores of LightGBM's boosters and a linear model combine into a target's raw outputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy import sparse
from traindeck.core.arrays import Array
from traindeck.targets.target import Target

Link = Literal["identity", "binary", "clipped", "log"]

_MAX_TAG_LOGIT = 12.0
"""LightGBM gives about -35 to a tag that its fold never saw, which would dominate the mean of the folds."""


def apply_link(link: Link, raw_scores: Array, target: Target) -> Array:
    """Convert one booster's `raw_scores` to its columns of the raw outputs."""
    columns = raw_scores.reshape(len(raw_scores), -1)
    match link:
        case "binary":  # LightGBM gives only the second class's logit
            return np.hstack([np.zeros_like(columns), columns])
        case "clipped":
            return columns.clip(-_MAX_TAG_LOGIT, _MAX_TAG_LOGIT)
        case "log":
            return np.asarray(np.exp(columns) - target.mean / target.scale)
    return columns


def stack_candidates(columns: Sequence[Array], target: Target) -> Array:
    """Arrange the linked `columns` of one fold's boosters as (candidates, examples, outputs)."""
    joined = np.hstack(columns)
    return joined.reshape(len(joined), -1, target.output_count).transpose(1, 0, 2)


@dataclass(frozen=True)
class Blend:
    """Outputs that are a weighted sum of the tree candidates, plus a linear function of the standardized row."""

    tree_share: Array
    """A weight for each candidate."""
    weights: Array
    biases: Array

    def compute_outputs(self, candidate_outputs: Array, linear_features: Any) -> Array:
        outputs = np.tensordot(self.tree_share, candidate_outputs, 1)
        return np.asarray(outputs + linear_features @ self.weights + self.biases) if self.weights.size else outputs


def append_columns(features: Any, columns: Array) -> Any:
    """Return the dense or sparse `features` followed by `columns`."""
    if isinstance(features, np.ndarray):
        return np.hstack([features, columns])
    return sparse.csr_matrix(sparse.hstack([features, sparse.csr_array(columns)]))


def append_error_estimates(outputs: Array, features: Any, error_boosters: Sequence[Any]) -> Array:
    """Return `outputs` with a column of estimated absolute errors, or unchanged without `error_boosters`."""
    if not error_boosters:
        return outputs
    error_features = append_columns(features, outputs)
    return np.column_stack([outputs, np.mean([booster.predict(error_features) for booster in error_boosters], axis=0)])
