"""Weighs whether a row is a header or data, by comparing each of its cells with the column below."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from traindeck.io.arrow_arrays import make_string_array
from traindeck.io.tables.names import LABEL_NAMES, TEXT_NAMES, has_word
from traindeck.io.tables.placeholders import blank_placeholders
from traindeck.io.writing_systems import estimate_word_count

_TYPED_CELL = re.compile(r"\W*\d[\d\W]*(?:[eT][\d\W]+Z?|[AP]M)?", re.IGNORECASE)
"""A number, an amount or a date in digits."""
_TEXT_COLUMN_WORDS = frozenset((*TEXT_NAMES, "sms", "comment", "comments", "description", "title", "subject", "query"))
_MIN_SENTENCE_WORDS = 4


@dataclass
class Evidence:
    """Counts of the row's cells, by how they compare with their columns."""

    words_above_numbers: int = 0
    unseen_names: int = 0
    """Above recurring values or long texts."""
    label_names: int = 0
    numbers: int = 0
    recurring_values: int = 0
    sentences: int = 0

    @property
    def data_margin(self) -> float:
        """Positive if the row is data, and negative if it is a header."""
        data_weight = 1.5 * self.numbers + self.recurring_values + self.sentences
        return -1 if self.label_names else data_weight - 4 * self.words_above_numbers - self.unseen_names


def collect_evidence(row: Sequence[str], rows_below: Sequence[Sequence[str]]) -> Evidence:
    """Compare each cell of `row` with its column in `rows_below`. All cells must be stripped."""
    rows_below = [other_row for other_row in rows_below if other_row != row]
    values = make_string_array({cell for other_row in (row, *rows_below) for cell in other_row[:200]})
    missing = {"", *set(values.to_pylist()).difference(blank_placeholders(values).to_pylist())}
    evidence, has_numbered_names = Evidence(), _are_numbered_names(row)
    for index, cell in enumerate(row):
        column = [
            other_row[index] for other_row in rows_below if index < len(other_row) and other_row[index] not in missing
        ]
        if cell in missing:
            continue
        if _TYPED_CELL.fullmatch(cell):
            evidence.numbers += not has_numbered_names
        elif column.count(cell) < 2 and sum(map(bool, map(_TYPED_CELL.fullmatch, column))) > 0.75 * len(column):
            evidence.words_above_numbers += 1
            evidence.label_names += cell.casefold() in LABEL_NAMES
        elif cell in column:
            evidence.recurring_values += 1
        elif cell.casefold() in LABEL_NAMES:
            evidence.label_names += 1
        elif 3 * len(set(column)) <= len(column) > 0 or _is_text_column_name(cell, column):
            evidence.unseen_names += 1
        elif estimate_word_count(cell) >= _MIN_SENTENCE_WORDS:
            evidence.sentences += 1
    return evidence


def _is_text_column_name(cell: str, column: list[str]) -> bool:
    if estimate_word_count(cell) < _MIN_SENTENCE_WORDS and has_word(cell, _TEXT_COLUMN_WORDS):
        return True
    single_word_count = sum(estimate_word_count(other_cell) <= 1 for other_cell in column)
    return bool(re.fullmatch(r"[a-z_]\w*", cell)) and 10 * single_word_count < len(column)


def _are_numbered_names(row: Sequence[str]) -> bool:
    """Return whether the row's numbers count from 0 or 1, or rise beside a word, as years and wavelengths do."""
    cells = [cell for cell in row if re.fullmatch(r"-?\d+([.,]\d+)?", cell)]
    values = [float(cell.replace(",", ".")) for cell in cells]
    steps = [second - first for first, second in pairwise(values)]
    if steps and set(steps) == {1} and (cells[0] in ("0", "1") or 1900 <= values[0] <= 2100):
        return True
    return 2 < len(values) < len(row) and min(steps) > 0
