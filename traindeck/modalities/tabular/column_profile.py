"""Statistics of one column's cells, from which its kind is inferred. Each is computed on first use."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from traindeck.core.arrays import Array
from traindeck.core.errors import UserError
from traindeck.io.arrow_arrays import Strings
from traindeck.io.tables import number_parser
from traindeck.io.tables.categories import NA_VALUES, blank_na_values
from traindeck.io.tables.placeholders import blank_placeholders, find_placeholders
from traindeck.io.tables.raw_table import RawTable, is_numeric_column, to_text_column
from traindeck.io.writing_systems import estimate_word_count
from traindeck.modalities.schema import DecimalMark
from traindeck.modalities.tabular.date_parser import flag_date_cells, read_dates
from traindeck.modalities.tabular.numeric_dates import are_time_numbers

NEARLY_ALL = 0.9
_SAMPLE_SIZE = 300
_MIN_ROW_COUNT = 20
_MAX_EXACT_INTEGER = 2**53
_UUID = r"(?i)^\{?[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}\}?$"


@dataclass
class ColumnProfile:
    name: str
    cells: Any
    decimal: DecimalMark | None

    @cached_property
    def strings(self) -> Strings:
        """The cells as text, with every NA word blank."""
        return blank_na_values(to_text_column(self.cells))

    @cached_property
    def encoded(self) -> Any:
        """`strings`, dictionary-encoded."""
        return self.strings.dictionary_encode()

    @cached_property
    def _filled_sample(self) -> Strings:
        for cells in (self.cells[:: len(self.cells) // _SAMPLE_SIZE + 1], self.cells):
            cells = to_text_column(cells)
            filled = cells.filter(pc.invert(pc.is_in(cells, NA_VALUES)))
            if len(filled) >= min(_SAMPLE_SIZE // 3, len(self.cells)):
                break
        return filled[:: len(filled) // _SAMPLE_SIZE + 1]

    @cached_property
    def sample(self) -> Strings:
        """A sample of the cells that are neither missing nor placeholders."""
        if not self.placeholders:
            return self._filled_sample
        return self._filled_sample.filter(pc.not_equal(blank_placeholders(self._filled_sample, self.placeholders), ""))

    @cached_property
    def _plain_readings(self) -> number_parser.ValuesByMark:
        return number_parser.parse_with_each_mark(self.cells, self.decimal)

    @cached_property
    def placeholders(self) -> tuple[str, ...]:
        """The cells that stand for a missing value, if the others are numbers or dates."""
        if self._plain_readings:
            return ()
        sample = blank_placeholders(self._filled_sample)
        sample = sample.filter(pc.match_substring_regex(sample, "[0-9]"))
        if not len(sample) or (number_parser.are_numbers(sample) | flag_date_cells(sample)).mean() < NEARLY_ALL:
            return ()
        return find_placeholders(to_text_column(self.cells))

    @cached_property
    def _approximate_readings(self) -> number_parser.ValuesByMark:
        if not self.placeholders:
            return self._plain_readings
        return number_parser.parse_with_each_mark(blank_placeholders(self.cells, self.placeholders), self.decimal)

    @cached_property
    def values_by_mark(self) -> number_parser.ValuesByMark:
        """The values under each decimal mark that suits.

        Empty unless the cells are numbers that float64 tells apart.
        """
        return {} if self.has_long_integers or self.are_ranges else self._approximate_readings

    @cached_property
    def has_long_integers(self) -> bool:
        """Whether the cells are integers beyond float64's precision, as 18-digit ids are."""
        if not self._approximate_readings or pa.types.is_floating(self.cells.type):
            return False
        magnitudes = np.abs(next(iter(self._approximate_readings.values())))
        if not np.fmax.reduce(magnitudes, initial=0) >= _MAX_EXACT_INTEGER:
            return False
        return bool(pc.all(pc.match_substring_regex(self.sample, "^-?[0-9]+$")).as_py())

    @cached_property
    def are_ranges(self) -> bool:
        """Whether bounds such as `<30` and `>30` are most of the distinct values, and so are categories."""
        if is_numeric_column(self.cells) or not self._approximate_readings:
            return False
        if not pc.match_substring_regex(self.cells[:_MIN_ROW_COUNT], number_parser.BOUND).true_count:
            return False
        distinct = pc.unique(self.sample)
        return bool(2 * pc.match_substring_regex(distinct, number_parser.BOUND).true_count >= len(distinct))

    @cached_property
    def are_uuids(self) -> bool:
        return not self._approximate_readings and bool(pc.all(pc.match_substring_regex(self.sample, _UUID)).as_py())

    @cached_property
    def is_date(self) -> bool:
        """Whether the cells are written as dates, or are numbers that stand for times."""
        if not self._approximate_readings:
            return len(self.sample) > 0 and self.date_fraction >= NEARLY_ALL
        return are_time_numbers(self.name, next(iter(self._approximate_readings.values())))

    @cached_property
    def sample_numbers(self) -> Array:
        """The numbers of the rows that `sample_seconds` takes. The column must be numeric."""
        return np.asarray(self._values[:: len(self.cells) // _SAMPLE_SIZE + 1])

    @cached_property
    def sample_seconds(self) -> Array:
        """The dates of evenly spaced rows, with NaN where one is missing. An ambiguous order is taken as day first."""
        cells = blank_placeholders(
            to_text_column(self.cells[:: len(self.cells) // _SAMPLE_SIZE + 1]), self.placeholders
        )
        if not self._approximate_readings:
            cells = pc.if_else(flag_date_cells(cells), cells, "")
        table = RawTable(self.name, {self.name: cells}, np.arange(len(cells)))
        for date_order in (None, "day_first", "month_first"):
            with suppress(UserError):
                return read_dates(table, self.name, date_order)[0]
        return np.full(len(cells), np.nan)

    @cached_property
    def _values(self) -> Any:
        return next(iter(self.values_by_mark.values()))

    @cached_property
    def is_empty(self) -> bool:
        return bool(self.values_by_mark) and bool(np.isnan(self._values).all())

    @cached_property
    def is_constant(self) -> bool:
        if self.values_by_mark:
            return bool((self._values == self._values[0]).all())
        return len(pc.unique(self._filled_sample)) <= 1 and self.distinct_count == 1

    @cached_property
    def distinct_count(self) -> int:
        """The number of distinct values, counting missing as one."""
        return len(np.unique(self._values)) if self.values_by_mark else len(self.encoded.dictionary)

    @property
    def distinct_fraction(self) -> float:
        return self.distinct_count / len(self.cells)

    @cached_property
    def has_fractions(self) -> bool:
        return bool(self.values_by_mark) and bool((np.nan_to_num(self._values) % 1).any())

    @cached_property
    def is_row_counter(self) -> bool:
        """Whether the values are consecutive integers."""
        return (
            bool(self.values_by_mark)
            and not self.has_fractions
            and len(self.cells) >= _MIN_ROW_COUNT
            and bool((np.diff(self._values[:1000]) == 1).mean() > 0.97)
        )

    @cached_property
    def are_codes(self) -> bool:
        """Whether the cells are digits of one length, some with a leading zero, as postal codes are."""
        if is_numeric_column(self.cells) or not pc.any(pc.starts_with(self.cells[:1000], "0")).as_py():
            return False
        if not pc.all(pc.ascii_is_decimal(self.sample)).as_py():
            return False
        lengths = pc.unique(pc.binary_length(self.sample)).to_pylist()
        return (
            len(lengths) == 1 and lengths[0] > 3 and bool(pc.match_substring_regex(self.cells[:1000], "^0.").true_count)
        )

    @property
    def number_fraction(self) -> float:
        return 1.0 if self._approximate_readings else float(number_parser.are_numbers(self.sample).mean())

    @property
    def date_fraction(self) -> float:
        return float(flag_date_cells(self.sample).mean())

    @cached_property
    def mean_word_count(self) -> float:
        """The mean number of words in a cell."""
        return float(np.mean([estimate_word_count(cell) for cell in self.sample.to_pylist()]))
