"""Builds Arrow arrays without importing pandas."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from traindeck.core.arrays import Array

Strings = Any
"""An Arrow array of strings."""


def make_string_array(values: Iterable[str]) -> Strings:
    """Return an Arrow array of `values`, with unencodable characters replaced.

    It is built from buffers, because `pyarrow.array` imports pandas.
    """
    import pyarrow as pa

    encoded = [value.encode(errors="replace") for value in values]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.StringArray.from_buffers(len(encoded), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded)))


def to_arrow(numbers: Array) -> Any:
    """Wrap a one-dimensional NumPy array as an Arrow array, without importing pandas."""
    import pyarrow as pa

    buffers = [None, pa.py_buffer(np.ascontiguousarray(numbers))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), len(numbers), buffers)
