"""Finds the table in a grid of cells, as people lay one out: below titles, among blank rows, or with no header."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from traindeck.core import limits
from traindeck.core.arrays import Array
from traindeck.core.errors import UserError
from traindeck.io.messages import Skipped
from traindeck.io.tables.header_evidence import collect_evidence
from traindeck.io.tables.names import LABEL_NAMES, normalize_name
from traindeck.io.tables.raw_table import RawTable, deduplicate_names, to_mask, to_text_column

HEADER_SEARCH_ROWS = 60
_MAX_HEADER_ROWS = 4
_MIN_ROWS_TO_COMPARE = 5

Row = list[str]


@dataclass(frozen=True)
class TableHints:
    """What is known of a table before it is read."""

    min_columns: int = 2
    names: Collection[str] = ()
    """The column names that a model was trained on, which identify the header row."""
    label_name: str | None = None
    sheet_name: str | None = None
    has_header: bool = True
    """Decides a first row that could be either a header or data."""


@dataclass(frozen=True)
class Header:
    cells: Row
    """The column names, which are empty strings if the table has no header."""
    rows_above_body: int
    ignored_rows: Sequence[Skipped] = ()


def get_first_rows(columns: Sequence[Any]) -> list[Row]:
    """Return enough rows of string `columns` to find the header in, blank ones included, without their null padding."""
    rows: list[Row] = []
    while len(rows) < len(columns[0]) and sum(map(any, rows)) < HEADER_SEARCH_ROWS:
        parts = [column[len(rows) : 2 * len(rows) + HEADER_SEARCH_ROWS + 4].to_pylist() for column in columns]
        rows += [[cell.strip() for cell in row if cell is not None] for row in zip(*parts, strict=True)]
    return rows


def find_header(all_rows: list[Row], name: str, hints: TableHints) -> Header:
    """Locate the header in `all_rows`, the grid's first rows with their cells stripped. `name` is for messages."""
    numbers = [number for number, row in enumerate(all_rows, 1) if any(row)][:HEADER_SEARCH_ROWS]
    rows = [all_rows[number - 1] for number in numbers]
    index, is_header = _find_first_row(rows, hints)
    if index is None or (is_header and index == len(rows) - 1):
        columns_required = ", in at least two columns" if hints.min_columns > 1 else ""
        raise UserError(f"{name} has no table in it: it needs a header and rows{columns_required}.")
    if not is_header:
        ignored = [Skipped(item=f"row {number}", reason="a title above the table") for number in numbers[:index]]
        return Header([""] * max(map(_get_width, rows[index:])), numbers[index] - 1, ignored)
    last_index = index + _count_extra_header_rows(rows[index + 1 :])
    ignored = [
        Skipped(item=f"row {number}", reason="a further row of the header")
        for number in numbers[index + 1 : last_index + 1]
    ]
    return Header(_align_names(rows[index], rows[last_index + 1 :]), numbers[last_index], ignored)


def _find_first_row(rows: list[Row], hints: TableHints) -> tuple[int | None, bool]:
    """Return the index of the table's first row, and whether that is a header."""
    # Titles and notes above the header have fewer cells than the table has. The first column's name may be missing.
    usual_count = int(np.median([_count_filled(row) for row in rows[len(rows) // 2 :]] or [0]))
    wide_indices = [
        index
        for index, row in enumerate(rows)
        if _count_filled(row) >= max(hints.min_columns, usual_count - (not row[0]))
    ]
    if not wide_indices:
        return None, False
    known_names = set(map(normalize_name, hints.names))
    for index, row in enumerate(rows[: wide_indices[:3][-1] + 1] if known_names else []):
        match_count = len(known_names & set(map(normalize_name, row)))
        is_table_row = index in wide_indices or match_count > 1
        if is_table_row and (2 * match_count > _count_filled(row) or 2 * match_count > max(2, len(known_names))):
            return index, True
    index = wide_indices[0]
    index += _is_title(rows[index], rows[index + 1 :])
    if not _is_data(rows[index], rows[index + 1 :], hints):
        return index, True
    # The rows above may be data with blanks, or a header that leaves some columns unnamed.
    while index and _count_filled(rows[index - 1]) >= max(2, usual_count / 2):
        index -= 1
        if not _is_data(rows[index], rows[index + 1 :], hints):
            return index, True
    return index, False


def _is_data(row: Row, rows_below: list[Row], hints: TableHints) -> bool:
    """Return whether `row` is data rather than a header."""
    label_name = normalize_name(hints.label_name or "")
    if label_name and not label_name.isdecimal() and label_name in map(normalize_name, row):
        return False
    if _find_metadata_row(rows_below) is not None:
        return False
    margin = collect_evidence(row, rows_below).data_margin
    return margin > 0 or (margin == 0 and not hints.has_header)


def _find_metadata_row(rows: list[Row]) -> int | None:
    """Return the index of a row of JSON objects at the top, with which a survey's export ends its header."""
    indices = [
        index for index, row in enumerate(rows) if all(re.fullmatch(r'(\{".*\})?', cell, re.DOTALL) for cell in row)
    ]
    return indices[0] if len(indices) == 1 and indices[0] < min(_MAX_HEADER_ROWS, len(rows)) - 1 else None


def _count_extra_header_rows(rows: list[Row]) -> int:
    """Count the rows of questions, units or ids that come between the names and the data."""
    if (index := _find_metadata_row(rows)) is not None:
        return index + 1
    count = 0
    while count < _MAX_HEADER_ROWS - 1 and len(rows) - count > _MIN_ROWS_TO_COMPARE:
        evidence = collect_evidence(rows[count], rows[count + 1 :])
        if not evidence.words_above_numbers or evidence.numbers or evidence.recurring_values:
            break
        count += 1
    return count


def _align_names(names: Row, rows: list[Row]) -> Row:
    """Return a name, or an empty string, for each column that the `rows` usually fill."""
    usual_width = int(np.median(list(map(_get_width, rows))))
    if names[-1] and all(_get_width(row) == len(names) + 1 for row in rows) and _are_row_names(rows):
        return ["", *names]
    return names[: max(_get_width(names), usual_width)]


def _are_row_names(rows: list[Row]) -> bool:
    """R's `write.table` numbers the rows in a first column, for which its header has no cell."""
    return [row[0] for row in rows] == [str(number) for number in range(1, len(rows) + 1)]


def assemble_table(name: str, header: Header, body: list[Any]) -> RawTable:
    """Name the columns of `body`. Rows that are blank, repeat the header or are longer than it are left out."""
    columns = [
        pc.utf8_trim_whitespace(column).fill_null("") if pa.types.is_string(column.type) else column for column in body
    ]
    width, row_count = len(header.cells), len(columns[0])
    columns += [pa.repeat("", row_count)] * (width - len(columns))
    numbers = np.arange(row_count) + header.rows_above_body + 1
    overflow_masks = (to_mask(pc.not_equal(to_text_column(column), "")) for column in columns[width:])
    is_too_long = reduce(np.logical_or, overflow_masks, np.zeros(row_count, bool))
    is_blank = _flag_equal_rows([""] * width, columns) & ~is_too_long
    is_header = _flag_equal_rows(header.cells, columns) & ~is_blank & ~is_too_long & (width > 1)
    is_data = ~(is_too_long | is_blank | is_header)
    reason = f"more cells than the {width} of the header"
    skipped = [Skipped(item=f"row {number}", reason=reason) for number in numbers[is_too_long].tolist()]
    if len(skipped) > is_data.sum() / 10:
        raise UserError(f"In {name}, {skipped[0].item} has {reason}. Quote cells that hold the separator.")
    limits.check_limit("rows", int(is_data.sum()), limits.EXAMPLES)
    repeats = [Skipped(item=f"row {number}", reason="a repeat of the header") for number in numbers[is_header].tolist()]
    table = RawTable(
        name,
        dict(zip(deduplicate_names(header.cells), columns, strict=False)),
        numbers,
        positional=not any(header.cells),
        skipped=skipped,
        ignored=[*header.ignored_rows, *repeats],
        blank_rows=numbers[is_blank].tolist(),
    )
    return table.filter_rows(is_data)


def _flag_equal_rows(cells: Row, columns: list[Any]) -> Array:
    is_equal = np.ones(len(columns[0]), bool)
    for cell, column in zip(cells, columns, strict=False):
        if not (is_equal := is_equal & to_mask(pc.equal(to_text_column(column), cell))).any():
            break
    return is_equal


def _count_filled(row: Row) -> int:
    return sum(map(bool, row))


def _get_width(row: Row) -> int:
    return max(number for number, cell in enumerate(row, 1) if cell)


def _has_label_name(row: Row) -> bool:
    return any(cell.casefold() in LABEL_NAMES for cell in row)


def _is_title(row: Row, rows_below: list[Row]) -> bool:
    """Return whether `row` is a title as wide as the table: it has spaces, and only the next row names a label."""
    if _has_label_name(row) or not any(" " in cell for cell in row) or _find_metadata_row(rows_below) is not None:
        return False
    return len(rows_below) > 1 and [
        index for index, other_row in enumerate(rows_below) if _has_label_name(other_row)
    ] == [0]
