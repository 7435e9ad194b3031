"""Finds rows that two stray quotes have merged into one cell. The file is then valid CSV, so no parser notices."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

_SAMPLE_SIZE = 2_000
_MAX_SHAPE_COUNT = 8
_MIN_ROW_COUNT = 20
"""With fewer rows, one multi-line cell does not stand out."""
_MIN_CONCLUSIVE_LINE_COUNT = 10


class MergedRows(NamedTuple):
    first_line: int
    last_line: int
    is_certain: bool


class _ColumnPattern(NamedTuple):
    """What the cells of a column look like. Both sets are empty for free text."""

    values: frozenset[str]
    shapes: frozenset[str]

    def matches(self, cell: str) -> bool:
        return cell in self.values or (bool(self.shapes) and _get_shape(cell) in self.shapes)


def _get_shape(cell: str) -> str:
    return re.sub(r"[^\W\d]+", "a", re.sub(r"-?\d[\d.]*", "9", cell))


def _learn_pattern(column: Any) -> _ColumnPattern:
    cells = [cell for cell in column[:: len(column) // _SAMPLE_SIZE + 1].to_pylist() if cell and cell.strip()]
    values, shapes = frozenset(cells), frozenset(shape for shape in map(_get_shape, cells) if "9" in shape)
    has_few_values = len(values) <= max(3, len(cells) / 2)
    has_shapes = len(shapes) <= _MAX_SHAPE_COUNT and (not has_few_values or len(values) == len(cells))
    return _ColumnPattern(values if has_few_values else frozenset(), shapes if has_shapes else frozenset())


def find_merged_rows(columns: Sequence[Any], separator: str, width: int) -> MergedRows | None:
    """Return the first multi-line cell whose lines look like rows of the table, which has `width` columns."""
    get_pattern = cache(lambda index: _learn_pattern(columns[index]))
    uncertain = None
    for column_index, column in enumerate(columns[:width]):
        rows = np.flatnonzero(pc.match_substring(column, "\n").fill_null(False).to_numpy(zero_copy_only=False))
        if not len(rows):
            continue
        patterns = [get_pattern(index) for index in range(width) if index != column_index]
        is_informative, is_rare = any(map(any, patterns)), len(rows) <= max(2, len(column) / 10)
        for row, cell in zip(rows.tolist(), column.take(rows).to_pylist(), strict=True):
            lines = [line for line in cell.split("\n") if line]
            boundaries = _split_boundaries(lines, separator, column_index, width)
            if not boundaries or 2 * len(boundaries) < len(lines) - 1:
                continue
            if is_informative:
                match_count = _count_matching(boundaries, patterns)
                is_suspect = 2 * match_count >= len(lines) - 1
                is_certain = is_suspect and match_count >= (1 if is_rare and len(column) >= _MIN_ROW_COUNT else 3)
            else:
                is_suspect = is_rare
                is_certain = is_rare and len(lines) >= _MIN_CONCLUSIVE_LINE_COUNT and "\n\n" not in cell
            if is_certain:
                return _locate_cell(columns, row, cell, is_certain=True)
            if is_suspect and is_rare:
                uncertain = uncertain or _locate_cell(columns, row, cell, is_certain=False)
    return uncertain


def _split_boundaries(lines: list[str], separator: str, column_index: int, width: int) -> list[list[str]]:
    """Return the other columns' cells around each line break that has enough separators to be the end of a row."""
    boundaries = (
        next_line.split(separator, column_index)[:-1] + line.rsplit(separator, width - 1 - column_index)[1:]
        for line, next_line in pairwise(lines)
    )
    return [cells for cells in boundaries if len(cells) == width - 1]


def _count_matching(boundaries: list[list[str]], patterns: list[_ColumnPattern]) -> int:
    """Count the boundaries at which most cells fit their columns. A value may occur only in the merged rows."""
    counts = Counter(cell for cells in boundaries for cell in cells)
    match_count = 0
    for cells in boundaries:
        matches = [
            pattern.matches(cell) or counts[cell] >= _MIN_CONCLUSIVE_LINE_COUNT
            for cell, pattern in zip(cells, patterns, strict=True)
            if cell.strip() and any(pattern)
        ]
        match_count += 2 * sum(matches) > len(matches)
    return match_count


def _locate_cell(columns: Sequence[Any], row: int, cell: str, *, is_certain: bool) -> MergedRows:
    earlier_breaks = sum(pc.sum(pc.count_substring(column[:row], "\n")).as_py() or 0 for column in columns)
    first_line = row + earlier_breaks + 1
    return MergedRows(first_line, first_line + cell.count("\n"), is_certain)
