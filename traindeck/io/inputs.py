"""`Inputs`, the columnar form in which examples of any modality are stored, sliced and sent to a trainer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from traindeck.core.arrays import Array
from traindeck.io.arrow_arrays import Strings, make_string_array, to_arrow


@dataclass(frozen=True)
class Inputs:
    array: Array
    """Images as (n, height, width, channels) from 0 to 255, or a table's numbers and dates as (n, columns)."""
    strings: tuple[Strings, ...] = ()
    """The texts, or a table's columns of categories and texts."""

    @classmethod
    def from_texts(cls, texts: Strings) -> Inputs:
        return cls(np.empty((len(texts), 0)), (texts,))

    @classmethod
    def concatenate(cls, parts: Sequence[Inputs]) -> Inputs:
        if len(parts) == 1:
            return parts[0]
        import pyarrow as pa

        columns = zip(*(part.strings for part in parts), strict=True)
        return cls(
            np.concatenate([part.array for part in parts]),
            tuple(pa.concat_arrays(column_parts) for column_parts in columns),
        )

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, selection: slice | Sequence[int] | Array) -> Inputs:
        """Return the examples in a slice, or at some indices."""
        if isinstance(selection, slice):
            return Inputs(self.array[selection], tuple(column[selection] for column in self.strings))
        indices = np.asarray(selection, np.int64)
        return Inputs(self.array[indices], tuple(column.take(to_arrow(indices)) for column in self.strings))

    def to_message(self) -> list[Any]:
        """Return the form that is sent through a trainer's pipe."""
        return [self.array, [column.to_pylist() for column in self.strings]]

    @classmethod
    def from_message(cls, message: list[Any]) -> Inputs:
        return cls(message[0], tuple(map(make_string_array, message[1])))
