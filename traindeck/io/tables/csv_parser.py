"""Parses delimited text with Arrow, whatever the lengths of its rows."""

import re
from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from traindeck.core import limits

_QUOTED_CELL = rb'"(?:[^"]++|"")*+"'


def _read_rows(data: bytes, separator: str, width: int, is_quoted: bool) -> tuple[Any, list[Any]]:
    """Return the table of the rows that have `width` cells, and Arrow's record of each other row."""
    limits.check_limit("columns", width, limits.COLUMNS, "Use fewer columns, or save the numbers as an .npz file.")
    names, ragged_rows = list(map(str, range(width))), []

    def collect_row(row: Any) -> str:
        ragged_rows.append(row)
        return "skip"

    table = pyarrow.csv.read_csv(
        pa.BufferReader(data or b"\n"),
        # Arrow numbers the rows only when it reads them on one thread, and a row must fit into a block.
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=min(len(data) + 2, 2**31 - 1)),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            quote_char=is_quoted and '"',
            newlines_in_values=is_quoted,
            ignore_empty_lines=False,
            invalid_row_handler=collect_row,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )
    return table, ragged_rows


def count_lines(data: bytes, line_end: bytes = b"\n") -> int:
    """Count `line_end` in `data`, several times as fast as `bytes.count` does."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(line_end)))


def count_cells(data: bytes, separator: str, is_quoted: bool = True) -> list[int]:
    """Return the number of cells in each row that has several."""
    return [row.actual_columns for row in _read_rows(data, separator, 1, is_quoted)[1]]


def parse_columns(data: bytes, separator: str, usual_width: int, max_width: int, is_quoted: bool) -> list[Any]:
    """Return string columns with a row for each of the text's, blank ones included.

    Short rows are padded with nulls. Cells beyond `max_width` are joined into one more column.
    """
    table, ragged_rows = _read_rows(data, separator, usual_width, is_quoted)
    if not ragged_rows:
        return [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]
    rows_by_width = defaultdict(list)
    for row in ragged_rows:
        rows_by_width[row.actual_columns].append(row)
    tables, ragged_indices = [table], []
    for width, rows in rows_by_width.items():
        part = _read_rows("".join(f"{row.text}\n" for row in rows).encode(), separator, width, is_quoted)[0]
        if width > max_width:
            overflow = pc.binary_join_element_wise(*part.columns[max_width:], "")
            part = part.select(range(max_width)).append_column(str(max_width), overflow)
        tables.append(part)
        ragged_indices += [row.number - 1 for row in rows]
    regular_indices = np.delete(np.arange(len(table) + len(ragged_rows)), ragged_indices)
    order = np.argsort(np.concatenate([regular_indices, ragged_indices]), kind="stable")
    return [
        column.combine_chunks().take(order) for column in pa.concat_tables(tables, promote_options="default").columns
    ]


def remove_padding(data: bytes, separator: str) -> bytes:
    """Remove the spaces before opening quotes, which Arrow would take for text; and repeated separating spaces."""
    if separator == " ":
        pattern = rb"(?m)^ +| +$|(?<![^ \n])(" + _QUOTED_CELL + rb")|( ) +"
        return re.sub(pattern, rb"\1\2", data)
    start = rb"(?<![^\n" + re.escape(separator.encode()) + rb"])"
    codes = np.frombuffer(data, np.uint8)
    if not (codes[np.flatnonzero(codes[1:] == ord('"'))] == ord(" ")).any():
        return data
    return re.sub(start + rb" *(" + _QUOTED_CELL + rb")", rb"\1", data)


def find_unmatched_quote(data: bytes, separator: str) -> tuple[int, int] | None:
    """Return the lines on which the first malformed quoted cell starts and ends. Arrow itself accepts any quotes."""
    end = rf"\x{ord(separator):02x}\n"
    cell = rf'(?:"(?:[^"]|"")*"|(?:[^"{end}][^{end}]*)?)'
    if _search(data, rf"\A{cell}(?:[{end}]{cell})*\z"):
        return None
    match = re.match(rf'(?:{cell}[{end}])*+("(?:[^"]++|"")*+)'.encode(), data)
    assert match
    return data.count(b"\n", 0, match.start(1)) + 1, data.count(b"\n", 0, match.end(1)) + 1


def _search(data: bytes, pattern: str) -> bool:
    """Search with Arrow's RE2, which is many times faster than `re`, without copying `data`."""
    offsets = pa.py_buffer(np.array([0, len(data)], np.int64))
    array = pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, pa.py_buffer(data)])
    return bool(pc.match_substring_regex(array, pattern)[0].as_py())
