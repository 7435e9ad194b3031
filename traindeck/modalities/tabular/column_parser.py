"""Parses a table's input columns: at import, which infers their formats, and later by the stored schema."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from traindeck.core import limits
from traindeck.core.arrays import Array
from traindeck.io.arrow_arrays import Strings
from traindeck.io.inputs import Inputs
from traindeck.io.messages import Warn, ignore_warning
from traindeck.io.numeric_times import TICKS_PER_SECOND
from traindeck.io.tables import number_parser
from traindeck.io.tables.categories import (
    FALSE_KEYS,
    TRUE_KEYS,
    blank_na_values,
    find_literal_values,
    normalize_categories,
)
from traindeck.io.tables.placeholders import blank_placeholders
from traindeck.io.tables.raw_table import RawTable, is_numeric_column, to_text_column
from traindeck.modalities.options import DataOptions
from traindeck.modalities.schema import Column, DecimalMark
from traindeck.modalities.tabular.column_profile import ColumnProfile
from traindeck.modalities.tabular.date_parser import infer_dates, parse_dates
from traindeck.modalities.tabular.format_conflicts import check_convention


def infer_formats(
    table: RawTable, columns: Mapping[str, Column], profiles: Mapping[str, ColumnProfile], options: DataOptions
) -> tuple[dict[str, Column], dict[str, Array | Strings]]:
    """Return `columns` with the formats that their cells have, and the values of the input columns."""
    readings = {
        name: profiles[name].values_by_mark
        or parse_required_numbers(table, name, options.decimal, profiles[name].placeholders)
        for name, column in columns.items()
        if column.kind == "number"
    }
    marks, columns = number_parser.infer_decimal_marks(table, readings), dict(columns)
    values: dict[str, Array | Strings] = {}
    for name, column in columns.items():
        cells = table.columns[name]
        if column.kind == "number":
            values[name] = readings[name][marks[name]]
            number_format = {
                "decimal": marks[name],
                "placeholders": profiles[name].placeholders,
                "time_unit": "s" if name in table.duration_units else None,
                "display_format": _guess_display_format(cells),
            }
            columns[name] = column.model_copy(update=number_format)
        elif column.kind == "date":
            columns[name], values[name] = infer_dates(table, column, options.date_order)
        elif column.kind == "category":
            columns[name] = column.model_copy(update={"literal_values": find_literal_values(to_text_column(cells))})
            values[name] = blank_na_values(to_text_column(cells), columns[name].literal_values)
        elif column.kind in ("text", "picture"):
            values[name] = profiles[name].strings
    return columns, values


def _guess_display_format(cells: Strings) -> str | None:
    """Return a template such as `${}` or `{}%`, if the first numbers have a currency or a percent sign."""
    texts = [] if is_numeric_column(cells) else cells[:5].to_pylist()
    for text in texts:
        if match := re.fullmatch(rf"({number_parser.UNIT} ?)?[0-9][0-9.,]*( ?{number_parser.UNIT})?", text):
            template = re.sub(r"[0-9][0-9.,]*", "{}", match[0])
            return None if template == "{}" else template
    return None


def parse_columns(
    table: RawTable, columns: Sequence[Column], decimal: DecimalMark | None = None, warn: Warn = ignore_warning
) -> Inputs:
    """Parse `columns` by their stored formats, so that a row's values never depend on other rows.

    `decimal` is the mark of a column that has none stored.
    """
    values: list[Array | Strings] = []
    for name, column in zip(table.require_columns(column.name for column in columns), columns, strict=True):
        if column.kind == "number":
            values.append(_parse_number_column(table, name, column, column.decimal or decimal or "point", warn))
        elif column.kind == "date":
            values.append(parse_dates(table, name, column, warn))
        else:
            values.append(blank_na_values(to_text_column(table.columns[name]), column.literal_values))
    return assemble_inputs(values, len(table))


def _parse_number_column(table: RawTable, name: str, column: Column, decimal: DecimalMark, warn: Warn) -> Array:
    """Parse with the mark `decimal`. A cell that is valid only with the other mark is parsed with that."""
    cells = table.columns[name]
    if name in table.duration_units:
        ticks = TICKS_PER_SECOND[column.time_unit or table.duration_units[name]]
        return number_parser.parse_with_each_mark(cells, decimal)[decimal] * ticks
    if readings := number_parser.parse_with_each_mark(cells, decimal):
        return readings[decimal]
    cells = _replace_booleans(blank_placeholders(cells, column.placeholders))
    values, is_valid = number_parser.parse_numbers(cells, decimal)
    other_values, is_other_valid = number_parser.parse_numbers(cells, "comma" if decimal == "point" else "point")
    if not (is_valid | is_other_valid).all():
        raise number_parser.make_number_error(table, name, is_valid | is_other_valid, "Correct it, or leave it blank.")
    check_convention(
        table,
        name,
        f"decimal {decimal}",
        warn,
        confirming=is_valid & ~is_other_valid,
        conflicting=~is_valid,
        ambiguous=np.abs(values - other_values) > 0,
    )
    return np.where(is_valid, values, other_values)


def parse_required_numbers(
    table: RawTable, name: str, decimal: DecimalMark | None, placeholders: Sequence[str] = ()
) -> number_parser.ValuesByMark:
    """Return the values of a column that must be numbers, by decimal mark. Booleans count as 1 and 0."""
    cells = table.columns[name]
    if not is_numeric_column(cells):
        cells = _replace_booleans(blank_placeholders(cells, placeholders))
    if readings := number_parser.parse_with_each_mark(cells, decimal):
        return readings
    marks = [decimal] if decimal else number_parser.DECIMAL_MARKS
    is_valid = max((number_parser.parse_numbers(cells, mark)[1] for mark in marks), key=np.sum)
    advice = f"Correct it, or say what the column is with column_kinds={name}:category or column_kinds={name}:ignored."
    raise number_parser.make_number_error(table, name, is_valid, advice)


def _replace_booleans(cells: Strings) -> Strings:
    digits = pa.array(["0"] * len(FALSE_KEYS) + ["1"] * len(TRUE_KEYS))
    return pc.coalesce(
        digits.take(pc.index_in(normalize_categories(cells), pa.array([*FALSE_KEYS, *TRUE_KEYS]))), cells
    )


def assemble_inputs(values: Sequence[Array | Strings], row_count: int) -> Inputs:
    """Build `Inputs` from each input column's array of numbers or strings."""
    continuous = [column for column in values if isinstance(column, np.ndarray)]
    limits.check_limit("bytes of numbers", 8 * row_count * len(continuous), limits.PREPARED_BYTES)
    matrix = np.array(continuous).T if continuous else np.empty((row_count, 0))
    return Inputs(matrix, tuple(column for column in values if not isinstance(column, np.ndarray)))
