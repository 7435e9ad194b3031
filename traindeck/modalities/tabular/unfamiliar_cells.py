"""Finds the cells of new rows that are unlike any that a `TabularPreprocessor` was fitted on."""

from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc

from traindeck.core.formatting import format_setting_value
from traindeck.io.inputs import Inputs
from traindeck.io.tables.raw_table import to_mask
from traindeck.modalities.base import UnfamiliarCells
from traindeck.modalities.schema import Schema
from traindeck.modalities.tabular.preprocessor import TabularPreprocessor

_MAX_RARE_FRACTION = 0.5
"""If more of a column's training cells were too rare to keep, new values are the norm, as with ticket numbers."""
_MAX_RANGE_WIDTHS = 10
"""A number is out of range if it is this many times the training range's width beyond it."""


def find_unfamiliar_cells(inputs: Inputs, schema: Schema, preprocessor: TabularPreprocessor) -> list[UnfamiliarCells]:
    return [*_check_categories(inputs, schema, preprocessor), *_check_numbers(inputs, schema, preprocessor)]


def _check_categories(inputs: Inputs, schema: Schema, preprocessor: TabularPreprocessor) -> Iterator[UnfamiliarCells]:
    cells_by_name = dict(
        zip((column.name for column in schema.get_columns("category", "text")), inputs.strings, strict=True)
    )
    for index, (column, codes) in enumerate(
        zip(schema.get_columns("category"), preprocessor.encode_categories(inputs), strict=True)
    ):
        if not (is_unknown := codes < 0).any():
            continue
        cells = cells_by_name[column.name]
        is_filled = to_mask(pc.not_equal(cells, ""))
        is_wholly_unknown = is_filled.mean() >= 0.5 and is_unknown[is_filled].all()
        rare_fraction = preprocessor.rare_fractions[index] if preprocessor.rare_fractions else 0
        yield UnfamiliarCells(
            column.name,
            "unknown",
            int(is_unknown.sum()),
            examples=pc.unique(cells.filter(is_unknown))[:10].to_pylist(),
            known_examples=[value for value in preprocessor.categories[index][:10] if value],
            is_whole_column=bool(is_wholly_unknown and rare_fraction < _MAX_RARE_FRACTION),
        )


def _check_numbers(inputs: Inputs, schema: Schema, preprocessor: TabularPreprocessor) -> Iterator[UnfamiliarCells]:
    columns = schema.get_columns("number", "date")
    statistics = zip(columns, inputs.array.T, preprocessor.fill_values, preprocessor.value_ranges, strict=False)
    for column, values, fill_value, (low, high) in statistics:
        is_finite = np.isfinite(values)
        if fill_value is not None and not is_finite.all():
            yield UnfamiliarCells(column.name, "blank", int((~is_finite).sum()))
        margin = _MAX_RANGE_WIDTHS * (high - low)
        outliers = values[is_finite & ((values < low - margin) | (values > high + margin))]
        if column.kind == "number" and margin and len(outliers):
            yield UnfamiliarCells(
                column.name, "out_of_range", len(outliers), list(map(format_setting_value, outliers[:3].tolist()))
            )
