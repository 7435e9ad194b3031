"""Reads a directory of event files as TensorBoard's series: scalars, tensors or blobs for each tag."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from tensorboard import data_compat, dataclass_compat
from tensorboard.compat.proto import event_pb2, summary_pb2
from tensorboard.plugins.audio import metadata as audio
from traindeck.events.reader import Curve
from traindeck.events.records import read_record
from traindeck.events.scan import Points, Scan
from traindeck.events.scan_cache import get_current_scan


@dataclass(frozen=True)
class Series:
    """A tag's metadata and last point. The other points stay in the event reader's bounded cache."""

    metadata: Any
    last: tuple[int, float, float]
    """The step, wall time and value of its last point."""
    lengths: frozenset[int]
    """The distinct blob counts of its points."""


@dataclass(frozen=True)
class RecordLocation:
    """The event record that holds a point's tensor or blobs."""

    file: Path
    offset: int
    step: int
    wall_time: float


def list_series(files: Sequence[Path]) -> dict[str, Series]:
    """Return the series of `files` by tag. A tag's metadata comes from the first file that has any."""
    scans = [scan for _, scan in _iter_scans(files)]
    descriptions = {tag: _parse_metadata(stored) for scan in reversed(scans) for tag, stored in scan.metadata.items()}
    series = {}
    for tag, metadata in descriptions.items():
        if metadata.data_class == summary_pb2.DATA_CLASS_SCALAR:
            parts = [scan.numbers[tag] for scan in scans if tag in scan.numbers]
        else:  # HParams keeps its content in the metadata, beside a tensor of one number
            parts = [kind[tag] for scan in scans for kind in (scan.numbers, scan.tables) if tag in kind]
        if parts:
            lengths = frozenset(length for scan in scans for length in scan.lengths.get(tag, ()))
            series[tag] = Series(metadata, parts[-1][-1].tolist(), lengths)
    return series


def read_scalar_points(files: Sequence[Path], tag: str, max_count: int) -> list[tuple[int, float, float]]:
    """Return the step, wall time and value of up to `max_count` points of `tag`."""
    if not (parts := [scan.numbers[tag] for _, scan in _iter_scans(files) if tag in scan.numbers]):
        return []
    points = np.concatenate(parts)
    return list(points[_sample_indices(points, max_count)].tolist())


def read_record_locations(files: Sequence[Path], tag: str, max_count: int) -> list[RecordLocation]:
    """Return the locations of up to `max_count` tensor records of `tag`."""
    parts = {file: scan.tables[tag] for file, scan in _iter_scans(files) if tag in scan.tables}
    if not parts:
        return []
    points, paths = np.concatenate(list(parts.values())), list(parts)
    file_indices = np.repeat(np.arange(len(parts)), [len(part) for part in parts.values()])
    indices = _sample_indices(points, max_count)
    return [
        RecordLocation(paths[file_index], int(offset), step, wall_time)
        for file_index, (step, wall_time, offset) in zip(file_indices[indices], points[indices].tolist(), strict=True)
    ]


def read_tensor(location: RecordLocation, tag: str, plugin: str) -> Any | None:
    """Return the record's TensorProto, migrated from any older summary format, or None if the file no longer has it."""
    with suppress(OSError, DecodeError), location.file.open("rb") as file:
        event = data_compat.migrate_event(event_pb2.Event.FromString(read_record(file, location.offset) or b""))
        initial_metadata = {tag: summary_pb2.SummaryMetadata(plugin_data={"plugin_name": plugin})}
        values = dataclass_compat.migrate_event(event, initial_metadata)[-1].summary.value
        return next((value.tensor for value in reversed(values) if value.tag == tag), None)
    return None


def _iter_scans(files: Sequence[Path]) -> Iterator[tuple[Path, Scan]]:
    for file in files:
        with suppress(OSError):  # deleted or unreadable; the pages report that
            yield file, get_current_scan(file)


def _sample_indices(points: Points, max_count: int) -> NDArray[np.intp]:
    """Return up to `max_count` evenly spaced indices of the points that no restart replaced, including the last."""
    indices = np.flatnonzero(Curve(points).is_drawn)
    return (
        indices
        if len(indices) <= max_count
        else indices[np.linspace(len(indices) - 1, 0, max_count).round().astype(int)[::-1]]
    )


@lru_cache(maxsize=4096)
def _parse_metadata(hex_metadata: str) -> Any:
    """Parse a `SummaryMetadata`, and fill in the data class that its plugin implies."""
    metadata = summary_pb2.SummaryMetadata.FromString(bytes.fromhex(hex_metadata))
    if metadata.plugin_data.plugin_name == audio.PLUGIN_NAME and not metadata.plugin_data.content:
        metadata = audio.create_summary_metadata("", metadata.summary_description, audio.Encoding.Value("WAV"))
    event = event_pb2.Event(summary={"value": [{"metadata": metadata}]})
    return dataclass_compat.migrate_event(event, {})[0].summary.value[0].metadata
