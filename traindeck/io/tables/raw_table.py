"""`RawTable`: named columns of unparsed cells, from any source."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from traindeck.core.arrays import Array
from traindeck.core.errors import UserError, format_list, make_unknown_name_error
from traindeck.io.arrow_arrays import Strings
from traindeck.io.messages import Skipped
from traindeck.io.numeric_times import TimeUnit
from traindeck.io.tables.names import normalize_name

TYPED_NUMBER_PREFIX = "\N{INVISIBLE SEPARATOR}"
"""Starts a cell that was a typed fraction in a column of mixed types. No decimal mark of the table applies to it."""


@dataclass(frozen=True)
class RawTable:
    name: str
    columns: dict[str, Any]
    """Arrow arrays of stripped text; or, if the source has types, of numbers or image bytes."""
    rows: Array
    """Each row's number, as a spreadsheet shows it."""
    points_are_decimal: bool = True
    """Whether this file format makes 1.250 a number near 1. In others the point may separate thousands."""
    positional: bool = False
    """The table has no header, so its columns are named by position."""
    directory: Path = Path()
    """The directory that paths in its cells are relative to."""
    skipped: list[Skipped] = field(default_factory=list)
    """Rows of data that cannot be read."""
    ignored: list[Skipped] = field(default_factory=list)
    """Parts of the file that were judged not to be its data, such as a second header row."""
    blank_rows: Sequence[int] = ()
    unusable: dict[str, str] = field(default_factory=dict)
    """For each column that has no usable values, the reason and the remedy."""
    list_columns: frozenset[str] = frozenset()
    """The columns whose cells are lists, written as JSON. They can be labels, but are `unusable` as inputs."""
    parts: Sequence[tuple[int, str]] = ()
    """For a concatenation of files: the index of each file's first row, and its name."""
    duration_units: dict[str, TimeUnit] = field(default_factory=dict)
    """The source's unit for each column of durations. Its cells here are seconds."""

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def _names_by_normalized_name(self) -> dict[str, str]:
        return {normalize_name(name): name for name in reversed(self.columns)}

    def find_column(self, name: str) -> str | None:
        """Return the table's own spelling of the column `name`, or None."""
        return name if name in self.columns else self._names_by_normalized_name.get(normalize_name(name))

    def has_column(self, name: str) -> bool:
        return self.find_column(name) is not None

    def resolve_column(self, name_or_number: str) -> str:
        """Return the column that a setting names, or raise `UserError`. Without a header, its number is accepted."""
        if name := self.find_column(name_or_number) or self.find_column(f"column {name_or_number}"):
            return name
        raise make_unknown_name_error("column", name_or_number, self.columns)

    def require_columns(self, required_names: Iterable[str]) -> list[str]:
        """Return the table's own spelling of each name. A missing or unusable column raises `UserError`."""
        names = {name: self.find_column(name) for name in required_names}
        if missing := [name for name, own_name in names.items() if own_name is None]:
            raise UserError(
                f"{self.name} lacks columns that the model needs: "
                f"{format_list(missing)}. It has: {format_list(self.columns)}."
            )
        for own_name in self.unusable.keys() & names.values():
            raise UserError(f"In {self.name}, the column '{own_name}' is {self.unusable[own_name]}.")
        return list(map(str, names.values()))

    def get_column(self, name: str) -> Any:
        return self.columns[self.require_columns([name])[0]]

    def get_text(self, name: str, index: int) -> str:
        """Return one cell, shortened for a message."""
        return str(to_text_column(self.columns[name][index : index + 1])[0].as_py()[:60])

    def describe_row(self, index: int) -> str:
        """Return the file name and row number of the row at `index`, for a message."""
        name = next((name for start, name in reversed(self.parts) if start <= index), self.name)
        return f"{name}, row {self.rows[index]}"

    def rename_columns(self, names: Sequence[str]) -> RawTable:
        """Return a copy whose columns have `names`, in order."""
        new_names = dict(zip(self.columns, names, strict=True))
        return replace(
            self,
            columns={new_names[name]: column for name, column in self.columns.items()},
            duration_units={new_names[name]: unit for name, unit in self.duration_units.items() if name in new_names},
        )

    def filter_rows(self, keep_mask: Array) -> RawTable:
        """Return the rows where `keep_mask` is true."""
        if keep_mask.all():
            return self
        parts = [(int(keep_mask[:start].sum()), name) for start, name in self.parts]
        mask = pa.array(keep_mask)
        columns = {name: column.filter(mask) for name, column in self.columns.items()}
        return replace(self, columns=columns, rows=self.rows[keep_mask], parts=parts)

    def join_texts(self, names: Sequence[str]) -> Strings:
        """Return each row's cells in the columns `names`, joined by line breaks."""
        first, *rest = (to_text_column(self.get_column(name)) for name in names)
        return pc.binary_join_element_wise(first, *rest, "\n") if rest else first


def is_numeric_column(column: Any) -> bool:
    """Return whether an Arrow array has an integer or floating type."""
    return bool(pa.types.is_integer(column.type) or pa.types.is_floating(column.type))


def to_text_column(column: Any) -> Strings:
    """Return the cells as text, with an empty string for a missing one."""
    if is_numeric_column(column):
        return column.cast(pa.string()).fill_null("")
    if pa.types.is_string(column.type) and pc.starts_with(column, TYPED_NUMBER_PREFIX).true_count:
        return pc.utf8_ltrim(column, TYPED_NUMBER_PREFIX)
    return column


def to_mask(booleans: Any) -> Array:
    """Convert an Arrow array of booleans to NumPy."""
    return np.asarray(booleans.to_numpy(zero_copy_only=False), bool)


def deduplicate_names(header: Sequence[str]) -> list[str]:
    """Return `header` with each empty or repeated name made unique by its position."""
    seen_names: set[str] = set()
    names = []
    for position, name in enumerate(header, 1):
        names.append(
            name
            if name and name.casefold() not in seen_names
            else f"{name} (column {position})"
            if name
            else f"column {position}"
        )
        seen_names.add(name.casefold())
    return names
