"""The ids of a table's rows, and the columns that keep rows together or order them.

Nothing here depends on which columns are inputs. A cell counts by its value and its column's name, so a row has the
same id in any file format, spelling or column order.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from traindeck.core.arrays import Array
from traindeck.core.digests import Digests, compute_digest, compute_digests, mix_digests
from traindeck.core.errors import UserError
from traindeck.io.inputs import Inputs
from traindeck.io.tables import number_parser
from traindeck.io.tables.categories import normalize_categories
from traindeck.io.tables.names import normalize_name
from traindeck.io.tables.raw_table import RawTable, to_mask
from traindeck.modalities.schema import Column, Schema
from traindeck.modalities.tabular.column_profile import ColumnProfile
from traindeck.modalities.tabular.date_parser import read_dates

_MIN_EXPECTED_COLLISIONS = 0.1
"""A row is equal to others by chance if independent columns would give it at least this many equals."""
_MIN_LINKING_TEXT_LENGTH = 20


def digest_cells(cells: Array | Any) -> Digests:
    """Return a digest for each cell of a float64 array, or of a dictionary-encoded Arrow array of strings."""
    if isinstance(cells, np.ndarray):
        return np.where(np.isnan(cells), np.nan, cells + 0.0).view(np.uint64)  # one NaN, and one zero
    distinct = normalize_categories(cells.dictionary).cast(pa.binary()).to_numpy(zero_copy_only=False)
    digests = np.fromiter(map(xxhash.xxh3_64_intdigest, distinct), np.uint64, len(distinct))
    return np.asarray(digests[cells.indices.to_numpy()])


def digest_rows(cell_digests: Mapping[str, Digests], row_count: int) -> Digests:
    """Combine the cell digests of named columns into one digest for each row, in any column order."""
    digests = np.zeros(row_count, np.uint64)
    for name, cells in cell_digests.items():
        digests += mix_digests(cells, compute_digest(normalize_name(name).encode(errors="replace")))
    return digests


def digest_stored_columns(schema: Schema, inputs: Inputs) -> dict[str, Digests]:
    """Return the cell digests of a stored table's input columns, by normalized name."""
    numeric_names = [column.name for column in schema.get_columns("number", "date")]
    string_names = [column.name for column in schema.get_columns("category", "text")]
    if (len(numeric_names),) != inputs.array.shape[1:] or len(string_names) != len(inputs.strings):
        return {}
    columns = dict(zip(numeric_names, inputs.array.T.astype(np.float32).astype(float), strict=True))
    columns |= {name: cells.dictionary_encode() for name, cells in zip(string_names, inputs.strings, strict=True)}
    return {normalize_name(name): digest_cells(cells) for name, cells in columns.items()}


def flag_chance_collisions(row_digests: Digests, cell_digests: Sequence[Digests]) -> Array:
    """Return whether each row's values are so common that an equal row need not be a duplicate of it."""
    row_count = len(row_digests)
    is_by_chance, ordered = np.zeros(row_count, bool), np.sort(row_digests)
    if not len(repeated := np.unique(ordered[1:][ordered[1:] == ordered[:-1]])):
        return is_by_chance
    rows = np.flatnonzero(repeated[np.searchsorted(repeated, row_digests).clip(max=len(repeated) - 1)] == row_digests)
    expected_counts = np.full(len(rows), float(row_count))
    for cells in cell_digests:
        if expected_counts.max() < _MIN_EXPECTED_COLLISIONS:
            break
        expected_counts *= _count_occurrences(cells, cells[rows]) / row_count
    # Correlated columns make a row look rarer than it is, but nobody duplicates one row this often.
    is_frequent = _count_occurrences(row_digests, row_digests[rows]) > max(20, row_count / 20)
    is_by_chance[rows] = (expected_counts >= _MIN_EXPECTED_COLLISIONS) | is_frequent
    return is_by_chance


def _count_occurrences(values: Digests, queries: Digests) -> Array:
    distinct, counts = np.unique(values, return_counts=True)
    return np.asarray(counts[np.searchsorted(distinct, queries)])


@dataclass
class CellDigester:
    """Digests a table's columns as an import with default settings reads them."""

    table: RawTable
    profiles: Mapping[str, ColumnProfile]
    """Made without the `decimal` setting."""
    columns: Mapping[str, Column]
    """The kinds under default settings."""
    digests: dict[str, Digests] = field(default_factory=dict)
    """The columns that have been digested, by name."""

    def digest_column(self, name: str) -> Digests:
        if name not in self.digests:
            self.digests[name] = digest_cells(self._read_values(name))
        return self.digests[name]

    def digest_columns(self, names: Sequence[str]) -> Digests:
        """Return a digest of each row's cells in the columns `names`."""
        return digest_rows({name: self.digest_column(name) for name in names}, len(self.table))

    def compute_ids(self, names: Sequence[str]) -> tuple[Digests, Array | None]:
        """Return each row's id digest from the columns `names`, and whether it may equal another by chance.

        A lone column of words is digested as a text file is, so a text has the same id in a table and in a directory.
        """
        if len(names) == 1 and not self.profiles[names[0]].values_by_mark:
            return compute_digests(self.table.join_texts(list(names)).cast(pa.binary()).to_pylist()), None
        ids = self.digest_columns(names)
        return ids, flag_chance_collisions(ids, [self.digest_column(name) for name in names])

    def compute_groups(self, name: str) -> Digests:
        """Return a group digest for each cell of the column `name`, with 0 for a blank."""
        is_blank = to_mask(pc.equal(self.profiles[name].strings, ""))
        return np.where(is_blank, np.uint64(0), mix_digests(self.digest_column(name), 0))

    def link_repeated_texts(self, names: Sequence[str]) -> Digests | None:
        """Return groups of rows that repeat a text in the wordiest of the columns `names`, with 0 for other rows.

        They would leak across splits if that text were the only input. Short and very frequent texts link nothing.
        """
        texts = [self.profiles[name] for name in names if self.columns[name].kind == "text"]
        if not texts or len(names) == 1:
            return None
        profile = max(texts, key=lambda profile: (profile.mean_word_count, normalize_name(profile.name)))
        groups = self.compute_groups(profile.name)
        counts = _count_occurrences(groups, groups)
        is_long = to_mask(pc.greater_equal(pc.utf8_length(profile.strings), _MIN_LINKING_TEXT_LENGTH))
        return np.where(is_long & (counts > 1) & (counts <= max(20, len(groups) / 100)), groups, np.uint64(0))

    def _read_values(self, name: str) -> Array | Any:
        profile = self.profiles[name]
        if self.columns[name].kind == "date":
            for date_order in (None, "day_first"):  # where the order is ambiguous, either identifies the date
                with suppress(UserError):
                    return read_dates(self.table, name, date_order)[0]
        if not profile.values_by_mark:
            return profile.encoded
        return profile.values_by_mark[self._decimal_marks.get(name) or next(iter(profile.values_by_mark))]

    @cached_property
    def _decimal_marks(self) -> Mapping[str, Any]:
        readings = {name: profile.values_by_mark for name, profile in self.profiles.items() if profile.values_by_mark}
        with suppress(UserError):  # where the mark is ambiguous, either identifies the number
            return number_parser.infer_decimal_marks(self.table, readings)
        return {}
