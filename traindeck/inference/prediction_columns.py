"""Formats a model's predictions as the Arrow columns of an output file, without a Python object for each score."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from traindeck.core.arrays import Array
from traindeck.core.csv_output import escape_formula
from traindeck.io.arrow_arrays import make_string_array, to_arrow
from traindeck.targets.target import Objective, Target

Columns = list[tuple[str, Any]]


def build_prediction_columns(target: Target, scores: Array, predicted: Array, *, is_csv: bool) -> Columns:
    """Return the named columns for the `predicted` labels and their `scores`. With `is_csv`, formulas are escaped."""
    probabilities = [(f"probability_{name}", to_arrow(scores[:, index])) for index, name in enumerate(target.classes)]
    return _BUILDERS[target.objective](target, scores, predicted, is_csv) + probabilities


def _build_class_columns(target: Target, scores: Array, predicted: Array, is_csv: bool) -> Columns:
    names = make_string_array(map(escape_formula, target.classes) if is_csv else target.classes)
    confidences = scores[np.arange(len(scores)), predicted]
    return [("predicted", names.take(to_arrow(predicted))), ("confidence", to_arrow(confidences))]


def _build_tag_columns(target: Target, scores: Array, predicted: Array, is_csv: bool) -> Columns:
    """A CSV has the tags as text that import and `mark` read back. Parquet has lists."""
    if is_csv:
        return [("predicted", make_string_array(escape_formula(target.format_label(tags)) for tags in predicted))]
    offsets = np.append(0, predicted.sum(axis=1).cumsum()).astype(np.int32)
    names = make_string_array(target.classes).take(to_arrow(np.nonzero(predicted)[1]))
    return [("predicted", pa.ListArray.from_arrays(to_arrow(offsets), names))]


def _build_number_columns(target: Target, scores: Array, predicted: Array, is_csv: bool) -> Columns:
    return [(name, to_arrow(values)) for name, values in zip(("predicted", "lower", "upper"), scores.T, strict=True)]


_BUILDERS: dict[Objective, Callable[[Target, Array, Array, bool], Columns]] = {
    "softmax": _build_class_columns,
    "sigmoid": _build_tag_columns,
    "squared_error": _build_number_columns,
}
