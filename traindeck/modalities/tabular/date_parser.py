"""Parses cells as dates, in seconds since 1970. The format is inferred once, at import, and stored in the `Column`."""

import warnings
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from traindeck.core.arrays import Array
from traindeck.core.errors import UserError
from traindeck.io import numeric_times
from traindeck.io.arrow_arrays import Strings, make_string_array
from traindeck.io.date_formats import (
    DATE_PATTERN,
    DateOrder,
    WrittenDate,
    choose_century_start,
    find_date_orders,
    get_current_year,
)
from traindeck.io.messages import Warn, ignore_warning
from traindeck.io.tables.categories import blank_na_values
from traindeck.io.tables.names import BIRTH_WORDS, has_word
from traindeck.io.tables.placeholders import blank_placeholders, find_placeholders
from traindeck.io.tables.raw_table import RawTable, is_numeric_column, to_mask, to_text_column
from traindeck.modalities.schema import Column
from traindeck.modalities.tabular.format_conflicts import check_convention

_NUMBER = r"^-?[0-9]+(\.[0-9]*)?([eE][-+]?[0-9]+)?$"
_FULL_YEAR = r"(^|[^0-9])[12][0-9]{3}([^0-9]|$)|^[12][0-9]{7}[T ][0-9]"


def flag_date_cells(cells: Strings) -> Array:
    """Return a mask of the `cells` that are written as dates."""
    return to_mask(pc.match_substring_regex(cells, DATE_PATTERN))


def read_dates(table: RawTable, name: str, date_order: DateOrder | None) -> tuple[Array, DateOrder | None]:
    """Infer the format of the column `name`, and return its seconds and its order. `date_order` is the setting."""
    column, seconds = infer_dates(table, Column(name=name, kind="date"), date_order)
    return seconds, column.date_order


def infer_dates(table: RawTable, column: Column, date_order: DateOrder | None) -> tuple[Column, Array]:
    """Return `column` with the format that its cells have, and their seconds, with NaN for a missing date."""
    name, cells = column.name, table.columns[column.name]
    column = column.model_copy(update={"date_order": date_order})
    seconds = _parse_iso_dates(cells)
    if seconds is None:
        placeholders = () if is_numeric_column(cells) else find_placeholders(cells)
        parser = _DateParser(table, name, placeholders)
        column = parser.infer_format(column.model_copy(update={"placeholders": placeholders}))
        seconds = parser.parse(column, None)
    if column.century_start is None and not np.isnan(seconds).all():
        middle_year = 1970 + np.nanmedian(seconds) / numeric_times.SECONDS_PER_YEAR
        start = get_current_year() - 99 if has_word(name, BIRTH_WORDS) else int(middle_year) - 50
        column = column.model_copy(update={"century_start": start})
    return column, seconds


def parse_dates(table: RawTable, name: str, column: Column, warn: Warn = ignore_warning) -> Array:
    """Parse the sheet's column `name` by the stored `column`. A cell's value never depends on other cells."""
    seconds = _parse_iso_dates(table.columns[name])
    return _DateParser(table, name, column.placeholders).parse(column, warn) if seconds is None else seconds


def _parse_iso_dates(cells: Any) -> Array | None:
    """Return the seconds if every cell is ISO 8601 or missing, which Arrow parses fastest."""
    if is_numeric_column(cells):
        return None
    cells = blank_na_values(cells)
    cells = pc.if_else(pc.equal(cells, ""), None, cells)
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            cells[:200].cast(pa.timestamp("us", zone))  # a cast that fails is slow, so try a prefix first
            microseconds = cells.cast(pa.timestamp("us", zone)).cast(pa.int64()).to_numpy(zero_copy_only=False)
            return np.asarray(microseconds // 10**6, np.float64)
    return None


class _DateParser:
    """Parses each distinct cell of a column once."""

    def __init__(self, table: RawTable, name: str, placeholders: tuple[str, ...]) -> None:
        self._table, self._name = table, name
        encoded = to_text_column(table.columns[name]).dictionary_encode()
        self._cells, self._cell_indices = (
            blank_placeholders(encoded.dictionary, placeholders),
            encoded.indices.to_numpy(),
        )
        is_number = pc.match_substring_regex(self._cells, _NUMBER)
        self._numbers = pc.if_else(is_number, self._cells, None).cast(pa.float64()).to_numpy(zero_copy_only=False)
        matches = pc.extract_regex(self._cells, DATE_PATTERN)
        self._is_match = to_mask(matches.is_valid())
        self._times, days = matches.drop_null().field("time"), matches.drop_null().field("date").dictionary_encode()
        self._dates = [WrittenDate.parse(text) for text in days.dictionary.to_pylist()]
        self._date_indices = days.indices.to_numpy()

    def infer_format(self, column: Column) -> Column:
        """Return `column` with the order, century, unit and display format that its cells show."""
        order = column.date_order
        if order is None and (orders := find_date_orders(self._dates)):
            if len(orders) > 1:
                is_ambiguous = [len({date.get_fields(order) for order in orders}) > 1 for date in self._dates]
                location = self._describe_cell(self._expand_to_rows(is_ambiguous))
                fields = " or ".join(f"its {order.removesuffix('_first')}" for order in orders)
                choices = " or ".join(f"date_order={order}" for order in orders)
                raise UserError(f"{location} could have {fields} first. Say which with {choices}.")
            order = orders[0]
        years = [date.get_fields(order)[0] for date in self._dates if date.has_short_year]
        numbers = self._numbers[np.nan_to_num(self._numbers) != 0]
        needs_unit = np.isnan(numeric_times.convert_to_seconds(numbers)).any()
        return column.model_copy(
            update={
                "date_order": order,
                "century_start": choose_century_start(years, has_word(self._name, BIRTH_WORDS)) if years else None,
                "time_unit": numeric_times.find_unix_unit(numbers, 1900, 2100) if needs_unit else None,
                "display_format": self._guess_display_format(order),
            }
        )

    def _guess_display_format(self, order: DateOrder | None) -> str | None:
        if not self._dates:
            return None
        has_times = pc.any(pc.not_equal(self._times, "")).as_py()
        return self._dates[0].get_strftime_format(order) + (" %H:%M:%S" if has_times else "")

    def parse(self, column: Column, warn: Warn | None) -> Array:
        """Return each row's seconds. Without `warn`, a date that is valid only in another order is an error."""
        century_start, order = column.century_start or get_current_year() - 50, column.date_order
        days = [date.format_iso(order, century_start) if order else None for date in self._dates]
        if warn or not order:
            days = self._resolve_other_orders(days, order, century_start, warn or ignore_warning)
        seconds = numeric_times.convert_to_seconds(self._numbers, column.time_unit)
        day_cells = make_string_array(day or "invalid" for day in days).take(self._date_indices)
        times = pc.utf8_ltrim(self._times, ", Tt")
        seconds[self._is_match] = _parse_with_pandas(pc.binary_join_element_wise(day_cells, times, " "))
        # pandas would give a date without a year, such as "Nov 5", the year 1.
        is_other = (
            ~self._is_match & np.isnan(self._numbers) & to_mask(pc.match_substring_regex(self._cells, _FULL_YEAR))
        )
        seconds[is_other] = _parse_with_pandas(self._cells.filter(is_other), ("mixed",), order == "day_first")
        is_missing = to_mask(pc.equal(self._cells, "")) | (self._numbers == 0)
        if (is_invalid := (np.isnan(seconds) & ~is_missing)[self._cell_indices]).any():
            advice = f"Correct it, or say what the column is with column_kinds={self._name}:category."
            raise UserError(
                f"{self._describe_cell(is_invalid)} is not a date like the others. "
                + ("Write it as YYYY-MM-DD." if warn else advice)
            )
        return np.asarray(seconds[self._cell_indices])

    def _resolve_other_orders(
        self, days: list[str | None], order: DateOrder | None, century_start: int, warn: Warn
    ) -> list[str | None]:
        """Fill in the `days` that `order` does not give, where the cell itself has only one reading."""
        readings = [date.list_readings(century_start) for date in self._dates]
        if not order:
            readings = [date.list_usual_readings(century_start) for date in self._dates]
            if (is_ambiguous := self._expand_to_rows([len(options) > 1 for options in readings])).any():
                raise UserError(
                    f"{self._describe_cell(is_ambiguous)} could have its day or its month first, and the training "
                    "data does not show which. Write it as YYYY-MM-DD."
                )
        else:
            has_day = self._expand_to_rows([day is not None for day in days])
            counts = [len(options | {day} - {None}) for day, options in zip(days, readings, strict=True)]
            is_unique = self._expand_to_rows([count == 1 for count in counts])
            check_convention(
                self._table,
                self._name,
                f"{order.replace('_', '-')} order",
                warn,
                confirming=has_day & is_unique & self._expand_to_rows([date.depends_on_order for date in self._dates]),
                conflicting=~has_day & is_unique,
                ambiguous=has_day & ~is_unique,
            )
        return [
            day or (next(iter(options)) if len(options) == 1 else None)
            for day, options in zip(days, readings, strict=True)
        ]

    def _expand_to_rows(self, date_flags: list[bool]) -> Array:
        """Turn a flag for each distinct date into one for each row."""
        flags = np.zeros(len(self._cells), bool)
        flags[self._is_match] = np.array(date_flags, bool)[self._date_indices]
        return np.asarray(flags[self._cell_indices])

    def _describe_cell(self, row_mask: Array) -> str:
        index = int(row_mask.argmax())
        text = self._table.get_text(self._name, index)
        return f"In {self._table.describe_row(index)}, '{text}' in the column '{self._name}'"


def _parse_with_pandas(
    cells: Strings, formats: tuple[str | None, ...] = (None, "mixed"), day_first: bool = False
) -> Array:
    """Try each of `formats` on the cells that are left. None is the first cell's format, which is fast."""
    seconds = np.full(len(cells), np.nan)
    for date_format in formats:
        if (is_left := np.isnan(seconds)).any():
            import pandas as pd

            texts = pc.utf8_rtrim_whitespace(cells.filter(is_left)).to_numpy(zero_copy_only=False)
            with warnings.catch_warnings(action="ignore"):
                moments = pd.to_datetime(texts, errors="coerce", dayfirst=day_first, utc=True, format=date_format)
            seconds[is_left] = (moments - pd.Timestamp(0, tz="UTC").as_unit("s")).total_seconds() // 1
    return seconds
