"""Reads CSV and other delimited text, with any usual separator."""

import re
from collections import Counter
from dataclasses import replace
from typing import Any

from traindeck.core.errors import UserError
from traindeck.io.messages import Skipped
from traindeck.io.tables import csv_parser
from traindeck.io.tables.header import HEADER_SEARCH_ROWS, TableHints, assemble_table, find_header, get_first_rows
from traindeck.io.tables.names import TEXT_NAMES, normalize_name
from traindeck.io.tables.raw_table import RawTable
from traindeck.io.tables.stray_quotes import find_merged_rows

_SAMPLE_LINE_COUNT = 1_000
_SAMPLE_SIZE = 2**20
_QUOTING_ADVICE = 'Enclose that cell in quotes, and write a quote inside it as "".'


def read_delimited(data: bytes, name: str, hints: TableHints) -> RawTable:
    """Parse `data`, which is UTF-8 with line feeds, as a table. `name` is for messages."""
    separator = _find_separator(_take_sample(data), hints)
    if not separator.isascii():  # Arrow takes a single byte
        data, separator = data.replace(separator.encode(), b"\x1f"), "\x1f"
    if data.endswith(b"\n\n"):
        data = data.rstrip(b"\n")
    columns, merged_lines = _parse_table(data, separator, name)
    header = find_header(get_first_rows(columns), name, hints)
    table = assemble_table(name, header, [column[header.rows_above_body :] for column in columns])
    return replace(table, points_are_decimal=separator in ", ", ignored=table.ignored + merged_lines)


def _parse_table(data: bytes, separator: str, name: str) -> tuple[list[Any], list[Skipped]]:
    """Return the columns, and any lines that may be rows but are part of a quoted cell.

    In tab-separated text, quotes that enclose no cell are ordinary characters.
    """
    padded_data, data = data, csv_parser.remove_padding(data, separator)
    if b'"' not in data:
        return _parse_columns(data, separator, is_quoted=False)[0], []
    if lines := csv_parser.find_unmatched_quote(data, separator):
        problem = f"has an unmatched quote at or before line {lines[1]}, in the cell that starts on line {lines[0]}"
    else:
        columns, width = _parse_columns(data, separator, is_quoted=True)
        has_multiline_cells = len(columns[0]) < csv_parser.count_lines(data) + (not data.endswith(b"\n"))
        if not has_multiline_cells or not (merged := find_merged_rows(columns, separator, width)):
            return columns, []
        problem = f"has a quote on line {merged.first_line} that makes one cell of all up to line {merged.last_line}"
        if not merged.is_certain:
            reason = f"the quote on line {merged.first_line} makes these lines one cell"
            return columns, [
                Skipped(item=f"the row breaks in lines {merged.first_line} to {merged.last_line}", reason=reason)
            ]
        if width == 1:
            raise UserError(f"{name} {problem}. {_QUOTING_ADVICE} If it is one text, add a column of row numbers.")
    if separator != "\t":
        raise UserError(f"{name} {problem}. {_QUOTING_ADVICE}")
    return _parse_columns(padded_data, separator, is_quoted=False)[0], []


def _parse_columns(data: bytes, separator: str, *, is_quoted: bool) -> tuple[list[Any], int]:
    """Return the columns, and the number of cells that most rows have."""
    widths = csv_parser.count_cells(_take_sample(data), separator, is_quoted) or [1]
    usual_width = Counter(widths).most_common(1)[0][0]
    max_width = max(usual_width, *widths[:HEADER_SEARCH_ROWS])
    return csv_parser.parse_columns(data, separator, usual_width, max_width, is_quoted), usual_width


def _take_sample(data: bytes) -> bytes:
    """Return the first lines: enough to hold the header and some rows."""
    end = 0
    for line_count in range(_SAMPLE_LINE_COUNT):
        if not (end := data.find(b"\n", end) + 1):
            return data
        if end > _SAMPLE_SIZE and line_count >= 10:
            break
    return data[:end]


def _find_separator(sample: bytes, hints: TableHints) -> str:
    """Return the separator that cuts the most of the first rows into the same number of cells."""
    first_line = sample[:200].decode(errors="ignore").partition("\n")[0]
    if declared := re.fullmatch(r'"?sep=([^"])"?', first_line):
        return declared[1]
    column_names = (*TEXT_NAMES, *map(normalize_name, hints.names))
    if hints.min_columns == 1 and normalize_name(first_line.strip('"')) in column_names:
        return "\t"  # one column, whose commas separate nothing

    def count_agreeing_rows(separator: str) -> int:
        widths = csv_parser.count_cells(csv_parser.remove_padding(sample, separator), separator)
        return max(Counter(widths).values(), default=0)

    counts = {separator: count_agreeing_rows(separator) for separator in "\t;|,"}
    separator = max(counts, key=counts.__getitem__)
    return " " if hints.min_columns > 1 and not counts[separator] else separator
