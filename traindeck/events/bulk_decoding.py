"""Decodes many scalar events at once.

A writer repeats a few messages that differ only in their time, step and values. Protobuf parses one of them, and NumPy
extracts those fields from every record whose other bytes are equal.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from tensorboard.compat.proto import event_pb2, types_pb2

from traindeck.events.records import RecordBatch

_MAX_RECORD_SIZE = 2048
_MIN_GROUP_SIZE = 24
"""With fewer records of one layout, parsing each with protobuf is faster."""
_MAX_SMALL_GROUPS = 4
_TIME_BYTES, _STEP_OFFSET = slice(1, 9), 10
"""An event starts with its time, a double, and then its step, a varint, each after a byte that names the field."""


@dataclass(frozen=True)
class ScalarGroup:
    """Scalar events that have the same tags and byte layout."""

    event: Any
    """The group's first event, parsed."""
    records: NDArray[np.int64]
    """The indices of the group's records in their batch."""
    steps: NDArray[np.int64]
    times: NDArray[np.float64]
    values: NDArray[np.float32]
    """(records, values of the event)."""


@dataclass(frozen=True)
class _Layout:
    """The byte offsets of an event's step and values, and a mask of the bits that its group shares."""

    event: Any
    step_bytes: range
    value_bytes: NDArray[np.int64]
    fixed_bits: NDArray[np.uint64]


def iter_scalar_groups(batch: RecordBatch) -> Iterator[ScalarGroup]:
    """Yield the groups of records in `batch` that decode in bulk. The caller must parse the other records."""
    data = np.frombuffer(batch.chunk + bytes(8), np.uint8)
    for size in np.flatnonzero(np.bincount(batch.sizes[batch.sizes <= _MAX_RECORD_SIZE]) >= _MIN_GROUP_SIZE).tolist():
        records = np.flatnonzero(batch.sizes == size)
        rows = sliding_window_view(data, size // 8 * 8 + 8)[batch.starts[records]]
        words, remaining, small_group_count = rows.view(np.uint64), np.arange(len(records)), 0
        while len(remaining) >= _MIN_GROUP_SIZE and small_group_count < _MAX_SMALL_GROUPS:
            is_same_layout = np.arange(len(remaining)) == 0
            if layout := _find_layout(rows[remaining[0], :size].tobytes()):
                differences = np.zeros(len(remaining), np.uint64)
                for word_index, bits in enumerate(layout.fixed_bits):
                    differences |= (words[remaining, word_index] ^ words[remaining[0], word_index]) & bits
                is_same_layout = differences == 0
                yield _decode_group(layout, rows[remaining[is_same_layout]], records[remaining[is_same_layout]])
            remaining, small_group_count = (
                remaining[~is_same_layout],
                small_group_count + (is_same_layout.sum() < _MIN_GROUP_SIZE),
            )


def _find_layout(payload: bytes) -> _Layout | None:
    """Return the layout of a serialized event, or None if it holds anything but float32 scalars.

    The values are located by serializing the event with two different values, and comparing the bytes.
    """
    try:
        event = event_pb2.Event.FromString(payload)
    except DecodeError:
        return None
    if payload[:1] != b"\x09" or not event.summary.value or event.SerializeToString() != payload:
        return None
    serialized = []
    for filler in (b"AAAA", b"BBBB"):
        if not all(_overwrite_scalar(value, filler) for value in event.summary.value):
            return None
        serialized.append(np.frombuffer(event.SerializeToString(), np.uint8))
    value_bytes = np.flatnonzero(serialized[0] != serialized[1])
    step_bytes = range(_STEP_OFFSET, _STEP_OFFSET + event_pb2.Event(step=event.step).ByteSize() - 1)
    fixed = np.zeros(len(payload) // 8 * 8 + 8, np.uint8)
    fixed[: len(payload)] = 0xFF
    fixed[_TIME_BYTES] = fixed[value_bytes] = 0
    fixed[list(step_bytes)] = 0x80  # the varint's continuation bit
    return _Layout(event, step_bytes, value_bytes, fixed.view(np.uint64))


def _overwrite_scalar(value: Any, filler: bytes) -> bool:
    """Set a summary `value` to the float32 in `filler`. Return False unless it is one float32, in any encoding."""
    number, tensor = float(np.frombuffer(filler, "<f4")[0]), value.tensor
    if value.HasField("simple_value"):
        value.simple_value = number
    elif tensor.dtype != types_pb2.DT_FLOAT or tensor.tensor_shape.dim:
        return False
    elif len(tensor.tensor_content) == 4:
        tensor.tensor_content = filler
    elif len(tensor.float_val) == 1 and not tensor.tensor_content:
        tensor.float_val[0] = number
    else:
        return False
    return True


def _decode_group(layout: _Layout, rows: NDArray[np.uint8], records: NDArray[np.int64]) -> ScalarGroup:
    """Extract the steps, times and values from `rows`, the bytes of the records that have `layout`."""
    steps = np.zeros(len(rows), np.int64)
    for byte_index, offset in enumerate(layout.step_bytes):
        steps |= (rows[:, offset] & 0x7F).astype(np.int64) << 7 * byte_index
    times = np.ascontiguousarray(rows[:, _TIME_BYTES]).view("<f8")[:, 0]
    return ScalarGroup(
        layout.event, records, steps, times, np.ascontiguousarray(rows[:, layout.value_bytes]).view("<f4")
    )
