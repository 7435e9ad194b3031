"""Chooses the few columns of a table that a row's tile has room for. Each function returns scores by column name."""

from collections.abc import Sequence

import numpy as np

from traindeck.core.arrays import Array
from traindeck.io.inputs import Inputs
from traindeck.modalities.analysis.slice_features import SliceFeature
from traindeck.modalities.registry import create_modality
from traindeck.modalities.schema import Schema

_BIN_COUNT = 8
_MIN_CATEGORY_SIZE = 5
_MAX_ROW_COUNT = 5_000
_MAX_COLUMN_COUNT = 200


def score_by_prediction(schema: Schema, inputs: Inputs, model_scores: Array) -> dict[str, float]:
    """Return the fraction of the variance of `model_scores` that each column explains (adjusted R² of its bins).

    It needs no model, so it also serves runs that logged only their predictions.
    """
    stride = len(inputs) // _MAX_ROW_COUNT + 1
    columns = _get_columns(schema, inputs[np.arange(0, len(inputs), stride)])
    centered = model_scores[::stride] - model_scores[::stride].mean(axis=0, dtype=float)
    if not (total := (centered**2).sum()):
        return {}
    scores = {}
    for column in columns:
        _, bins, sizes = np.unique(_assign_bins(column), return_inverse=True, return_counts=True)
        sums = np.zeros((len(sizes), centered.shape[1]))
        np.add.at(sums, bins, centered)
        unexplained = 1 - (sums**2 / sizes[:, None]).sum() / total
        degrees_of_freedom = len(bins) - len(sizes)
        scores[column.name] = float(1 - unexplained * (len(bins) - 1) / degrees_of_freedom) if degrees_of_freedom else 0
    return scores


def score_by_difference(schema: Schema, rows: Inputs) -> dict[str, float]:
    """Return 1 for each column in which `rows` differ."""
    return {column.name: 1.0 for column in _get_columns(schema, rows) if len(np.unique(column.values)) > 1}


def score_by_rarity(schema: Schema, inputs: Inputs, index: int) -> dict[str, float]:
    """Return how unusual each cell of row `index` is among `inputs`, as the absolute value of a z-score."""
    sample = np.append(np.arange(0, len(inputs), len(inputs) // _MAX_ROW_COUNT + 1), index)
    scores = {}
    for column in _get_columns(schema, inputs[sample]):
        values = column.values == column.values[-1] if column.kind == "category" else column.values
        if np.isfinite(values[-1]) and (deviation := np.nanstd(values)):
            scores[column.name] = float(abs(values[-1] - np.nanmean(values)) / deviation)
    return scores


def _get_columns(schema: Schema, inputs: Inputs) -> Sequence[SliceFeature]:
    if not 1 < len(schema.get_columns("number", "date", "category", "text")) <= _MAX_COLUMN_COUNT:
        return []
    return [column for column in create_modality(schema).compute_slice_features(inputs) if column.is_input]


def _assign_bins(column: SliceFeature) -> Array:
    """Return each row's bin: its category, or its quantile, with missing numbers in a bin of their own."""
    values: Array = column.values
    if column.kind == "category":  # each rare category alone would explain its own rows by chance
        _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
        return np.where(counts[inverse] < _MIN_CATEGORY_SIZE, -1, inverse)
    if len(np.unique(values)) <= _BIN_COUNT:
        return values
    is_finite = np.isfinite(values)
    edges = np.quantile(values[is_finite], np.linspace(0, 1, _BIN_COUNT + 1)[1:-1])
    return np.where(is_finite, np.searchsorted(edges, values), -1)
