"""Parses cells as numbers: with a decimal point or comma, as money, as percentages or as bounds."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from traindeck.core.arrays import Array
from traindeck.core.errors import UserError
from traindeck.io.arrow_arrays import Strings
from traindeck.io.decimal_marks import DecimalMark
from traindeck.io.tables.categories import NA_VALUES
from traindeck.io.tables.raw_table import TYPED_NUMBER_PREFIX, RawTable, is_numeric_column, to_mask

ValuesByMark = dict[DecimalMark, Array]
"""A column's values under each decimal mark that all of its cells allow."""

DECIMAL_MARKS: tuple[DecimalMark, ...] = ("point", "comma")
_MARKS = {"point": (".", ","), "comma": (",", ".")}
"""For each convention, the decimal mark and the thousands separator."""
_SPACES = " \u00a0\u202f'\u2019"
_CURRENCY_SIGNS = "$€£¥₹₽₩₺₪₫₴₦₱฿¢￥"
_CURRENCY_CODES = (
    "USD",
    "EUR",
    "GBP",
    "CHF",
    "JPY",
    "CNY",
    "INR",
    "CAD",
    "AUD",
    "SEK",
    "US$",
    "R$",
    "A$",
    "C$",
    "kr",
    "zł",
)
_MONEY = f"([{_CURRENCY_SIGNS}]|{'|'.join(map(re.escape, _CURRENCY_CODES))})"
UNIT = f"({_MONEY}|%)"
BOUND = "^[<>≤≥]"
"""Starts a censored value such as `<0.5`. It is parsed as its bound, moved just inside it if the bound is strict."""
_AFFIX_CHARACTERS = f"<>≤≥=()%+-−{_SPACES}{_CURRENCY_SIGNS}{''.join(_CURRENCY_CODES)}"
_FULL_WIDTH_DIGIT = "[\uff10-\uff19]"
_SAMPLE_SIZE = 200
_UNAMBIGUOUS_POINT = re.compile(r"-?(0\.\d+|\d+\.(\d\d?|\d{4,}))")
"""A number whose point cannot separate thousands. Trying the comma too would dominate a wide table's time."""


def _build_pattern(decimal: DecimalMark) -> str:
    mark, group = _MARKS[decimal]
    thousands = (
        rf"[1-9][0-9]{{0,2}}([{group}{_SPACES}][0-9]{{3}})+|[1-9][0-9]?([{group}][0-9][0-9])+[{group}][0-9]{{3}}"
    )
    digits = rf"(([0-9]+|{thousands})([{mark}][0-9]*)?|[{mark}][0-9]+)([eE][-+]?[0-9]+)?"
    amount = rf"({_MONEY}[{_SPACES}]?[-−]?)?{digits}([{_SPACES}]?({_MONEY}|%))?"
    return rf"^(([<>]=? ?|[≤≥] ?)?[-+−]?{amount}|\({amount}\))$"


def parse_numbers(cells: Strings, decimal: DecimalMark) -> tuple[Array, Array]:
    """Return the values under the mark `decimal`, with NaN if missing, and a mask of the valid or missing cells."""
    mark, group = _MARKS[decimal]
    is_missing = pc.is_in(cells, NA_VALUES)
    cells = pc.if_else(is_missing, None, cells) if is_missing.true_count else cells
    if mark == "." or pc.all(pc.ascii_is_decimal(cells)).as_py():
        with suppress(pa.ArrowInvalid):  # the fast path; a prefix is tried first, since a late failure is slow
            cells[:_SAMPLE_SIZE].cast(pa.float64())
            return _to_finite_array(cells.cast(pa.float64())), np.ones(len(cells), bool)
    if (is_typed_cell := pc.starts_with(cells, TYPED_NUMBER_PREFIX).fill_null(False)).true_count:
        values, is_valid = parse_numbers(pc.if_else(is_typed_cell, "", cells.fill_null("")), decimal)
        typed_cells = pc.utf8_ltrim(pc.if_else(is_typed_cell, cells, None), TYPED_NUMBER_PREFIX)
        return np.where(to_mask(is_typed_cell), _to_finite_array(typed_cells.cast(pa.float64())), values), is_valid
    if not pc.all(pc.string_is_ascii(cells)).as_py() and pc.match_substring_regex(cells, _FULL_WIDTH_DIGIT).true_count:
        cells = pc.if_else(pc.match_substring_regex(cells, _FULL_WIDTH_DIGIT), pc.utf8_normalize(cells, "NFKC"), cells)
    matches = pc.match_substring_regex(cells, _build_pattern(decimal)).fill_null(False)
    number_cells = pc.if_else(matches, cells, None)
    present = set(np.flatnonzero(np.bincount(np.frombuffer(cells.buffers()[2] or b"", np.uint8))).tolist())

    def filter_present(letters: str) -> list[str]:
        return [letter for letter in letters if present.issuperset(letter.encode())]

    digits = pc.utf8_trim(number_cells, _AFFIX_CHARACTERS)
    for letter in filter_present(group + _SPACES):
        digits = pc.replace_substring(digits, letter, "")
    values = _to_finite_array((digits if mark == "." else pc.replace_substring(digits, mark, ".")).cast(pa.float64()))
    if filter_present("-−("):
        values = np.where(
            to_mask(pc.match_substring_regex(number_cells, "^[^0-9]*[-−(]").fill_null(False)), -values, values
        )
    if filter_present("%"):
        values = np.where(
            to_mask(pc.match_substring(number_cells, "%").fill_null(False)), (values / 100).round(14), values
        )
    for sign in filter_present("<>"):
        is_strict = to_mask(pc.match_substring_regex(number_cells, f"^{sign}[^=]").fill_null(False))
        offsets = np.where(values == 0, 1, np.abs(values)) * (1e-7 if sign == ">" else -1e-7)
        values = np.where(is_strict, values + offsets, values)
    return values, to_mask(pc.or_(matches, is_missing))


def _to_finite_array(number_cells: Any) -> Array:
    """Convert an Arrow array to NumPy, with NaN for nulls and infinities."""
    values = number_cells.to_numpy(zero_copy_only=False)
    return np.where(np.isinf(values), np.nan, values) if np.isinf(values).any() else values


def are_numbers(cells: Strings) -> Array:
    """Return a mask of the cells that are missing, or numbers under either decimal mark."""
    by_point = parse_numbers(cells, "point")[1]
    return by_point if by_point.all() else by_point | parse_numbers(cells, "comma")[1]


def parse_with_each_mark(column: Any, requested_mark: DecimalMark | None) -> ValuesByMark:
    """Return the column's values under each decimal mark that suits every cell, or only under `requested_mark`."""
    decimals = [requested_mark] if requested_mark else DECIMAL_MARKS
    if is_numeric_column(column):
        return dict.fromkeys(decimals, _to_finite_array(column.cast(pa.float64(), safe=False)))
    if pc.all(pc.ascii_is_decimal(column)).as_py():
        return dict.fromkeys(decimals, _to_finite_array(column.cast(pa.float64())))
    if not requested_mark and any(map(_UNAMBIGUOUS_POINT.fullmatch, column[:1].to_pylist())):
        decimals = ["point"]
    values_by_mark: ValuesByMark = {}
    for decimal in decimals:
        if (
            len(column) <= _SAMPLE_SIZE or parse_numbers(column[:_SAMPLE_SIZE], decimal)[1].all()
        ):  # a prefix rules a mark out early
            values, is_valid = parse_numbers(column, decimal)
            values_by_mark |= {decimal: values} if is_valid.all() else {}
    return values_by_mark


def make_number_error(table: RawTable, name: str, is_valid: Array, advice: str) -> UserError:
    """Return the error for the first cell of the column `name` that `is_valid` does not flag."""
    index = int(is_valid.argmin())
    return UserError(
        f"In {table.describe_row(index)}, '{table.get_text(name, index)}' in the column '{name}' "
        f"is not a number like the others. {advice}"
    )


def infer_decimal_marks(table: RawTable, readings_by_name: Mapping[str, ValuesByMark]) -> dict[str, DecimalMark]:
    """Infer each column's mark at import. A cell such as 1,234 takes the one that other cells show, or is an error."""
    evident_marks = {
        decimal
        for values_by_mark in readings_by_name.values()
        if len(values_by_mark) == 1
        for decimal in values_by_mark
    }
    table_mark = next(iter(evident_marks)) if len(evident_marks) == 1 else None
    marks: dict[str, DecimalMark] = {}
    for name, values_by_mark in readings_by_name.items():
        first, *other_values = values_by_mark.values()
        column = table.columns[name]
        if not other_values:
            marks[name] = next(iter(values_by_mark))
        elif first is other_values[0] or np.array_equal(first, other_values[0], equal_nan=True):
            marks[name] = table_mark or "point"
        elif table_mark and not (
            table_mark == "comma" and table.points_are_decimal and not _contains_pattern(column, "[,€]")
        ):
            marks[name] = table_mark
        elif _contains_pattern(column, "[$£¥₹]") or (
            table.points_are_decimal and table_mark != "comma" and not _contains_pattern(column, ",")
        ):
            marks[name] = "point"
        elif _contains_pattern(column, "€") and not _contains_pattern(column, r"\."):
            marks[name] = "point"  # no price has three decimals
        else:
            index = int(np.nanargmax(np.abs(first - other_values[0]) > 0))
            raise UserError(
                f"In {table.describe_row(index)}, '{column[index]}' in the column '{name}' could be "
                f"{values_by_mark['point'][index]:g} or {values_by_mark['comma'][index]:g}. "
                "Say which with decimal=point or decimal=comma."
            )
    return marks


def _contains_pattern(column: Strings, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(column, pattern)).as_py())
