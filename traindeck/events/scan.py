"""Scans one event file for its scalars, the offsets of its other summaries, and its hyperparameters."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from google.protobuf.message import DecodeError
from google_crc32c import value as crc32c
from numpy.typing import NDArray
from tensorboard.compat.proto import event_pb2, summary_pb2, types_pb2
from tensorboard.plugins.graph import metadata as graphs
from tensorboard.plugins.hparams import plugin_data_pb2

from traindeck.events.bulk_decoding import iter_scalar_groups
from traindeck.events.file_signature import FileSignature, get_file_signature
from traindeck.events.records import HEADER_SIZE, RecordBatch, read_record_batches

POINT = np.dtype([("step", "<i8"), ("wall_time", "<f8"), ("value", "<f8")])
Points = NDArray[np.void]

_Rows = dict[str, list[tuple[int, tuple[int, float, float]]]]
_Parts = dict[str, list[tuple[NDArray[np.int64], Points]]]
_BatchPoints = tuple[_Parts, _Parts]
"""A batch's scalars and other summaries by tag, each point with the index of its record."""

_IMPLIED_PLUGINS = {"simple_value": "scalars", "histo": "histograms", "image": "images", "audio": "audio"}
_IMPLIED_LENGTHS = {"image": 3, "audio": 1}
"""The blob counts of legacy summaries. TensorBoard reads an image as its width, height and bytes."""
_TENSOR_LAYOUTS = {
    types_pb2.DT_FLOAT: ("<f4", "float_val"),
    types_pb2.DT_DOUBLE: ("<f8", "double_val"),
    types_pb2.DT_INT32: ("<i4", "int_val"),
    types_pb2.DT_INT64: ("<i8", "int64_val"),
    types_pb2.DT_BOOL: ("?", "bool_val"),
    types_pb2.DT_HALF: ("<f2", "half_val"),
    types_pb2.DT_BFLOAT16: ("<u2", "half_val"),
}


@dataclass(frozen=True)
class Scan:
    """The content of an event file up to `offset`. The field names are keys of the cache on disk."""

    stamp: FileSignature = (0, 0, 0)
    offset: int = 0
    signature: int = 0
    """A checksum of the first and last bytes read, which tells a file that grew from one that was replaced."""
    numbers: dict[str, Points] = field(default_factory=dict)
    """Single numbers. They are scalars if their tag's plugin says so, which an earlier file may have said."""
    tables: dict[str, Points] = field(default_factory=dict)
    """Everything else, such as histograms, images and graphs. The value of each point is the offset of its record."""
    plugins: dict[str, str] = field(default_factory=dict)
    hparams: dict[str, Any] = field(default_factory=dict)
    damaged: bool = False
    metadata: dict[str, str] = field(default_factory=dict)
    """Each tag's first SummaryMetadata, in hexadecimal, with its plugin's name even where that was only implied."""
    lengths: dict[str, list[int]] = field(default_factory=dict)
    """The different numbers of blobs that the records of each tag in `tables` have."""

    unsound: list[list[int]] = field(default_factory=list)
    """The start, end and checksum of each byte range with bad records. A network disk may still fill it in."""

    @property
    def size(self) -> int:
        """The number of points."""
        return sum(map(len, self.numbers.values())) + sum(map(len, self.tables.values()))


def scan_file(path: Path, previous_scan: Scan) -> Scan:
    """Return an up-to-date scan of `path`. If the file only grew since `previous_scan`, read only the new part."""
    file_signature = get_file_signature(path)
    if file_signature == previous_scan.stamp:
        return previous_scan
    with path.open("rb") as file:
        if (
            file_signature[0] <= previous_scan.stamp[0]
            or _checksum_ends(file, previous_scan.offset) != previous_scan.signature
            or any(_compute_checksum(file, start, end) != checksum for start, end, checksum in previous_scan.unsound)
        ):
            previous_scan = Scan()
        decoder = _Decoder(previous_scan)
        offset, damaged_ranges = previous_scan.offset, list(previous_scan.unsound)
        for batch in read_record_batches(file, offset, file_signature[0]):
            decoder.add(batch)
            if batch.damaged:
                damaged_ranges.append([offset, batch.end, crc32c(batch.chunk[: batch.end - offset])])
            offset = batch.end
        numbers, tables = ({tag: np.concatenate(parts) for tag, parts in kind.items()} for kind in decoder.pieces)
        return Scan(
            file_signature,
            offset,
            _checksum_ends(file, offset),
            numbers,
            tables,
            decoder.plugins,
            decoder.hparams,
            decoder.damaged,
            decoder.metadata,
            decoder.lengths,
            damaged_ranges,
        )


def _compute_checksum(file: BinaryIO, start: int, end: int) -> int:
    file.seek(start)
    return int(crc32c(file.read(end - start)))


def _checksum_ends(file: BinaryIO, end: int) -> int:
    """Return a checksum of the first and the last 4 KiB before `end`."""
    size = min(end, 4096)
    file.seek(0)
    head = file.read(size)
    file.seek(end - size)
    return int(crc32c(head + file.read(size)))


class _Decoder:
    """Accumulates the content of record batches on top of an earlier scan."""

    def __init__(self, previous_scan: Scan) -> None:
        self.pieces = [
            {tag: [points] for tag, points in kind.items()} for kind in (previous_scan.numbers, previous_scan.tables)
        ]
        self.plugins, self.hparams, self.damaged = (
            dict(previous_scan.plugins),
            dict(previous_scan.hparams),
            previous_scan.damaged,
        )
        self.metadata, self.lengths = dict(previous_scan.metadata), dict(previous_scan.lengths)

    def add(self, batch: RecordBatch) -> None:
        """Decode the records of `batch`, in bulk where possible, and append their points in write order."""
        self.damaged |= batch.damaged
        batch_points: _BatchPoints = defaultdict(list), defaultdict(list)
        needs_parsing = np.ones(len(batch.starts), bool)
        for group in iter_scalar_groups(batch):
            needs_parsing[group.records] = False
            for value, column in zip(group.event.summary.value, group.values.T, strict=True):
                if value.tag not in self.plugins:
                    self._register_tag(value)
                points = np.empty(len(column), POINT)
                points["step"], points["wall_time"], points["value"] = group.steps, group.times, column
                batch_points[0][value.tag].append((group.records, points))
        for kind, by_tag in zip(batch_points, self._parse_records(batch, np.flatnonzero(needs_parsing)), strict=True):
            for tag, rows in by_tag.items():
                kind[tag].append((np.array([row[0] for row in rows]), np.array([row[1] for row in rows], POINT)))
        for pieces, kind in zip(self.pieces, batch_points, strict=True):
            # Tags, and each tag's points, go back into the order of writing.
            for tag, parts in sorted(kind.items(), key=lambda item: min(records[0] for records, _ in item[1])):
                records, points = (
                    np.concatenate(column) if parts[1:] else column[0] for column in zip(*parts, strict=True)
                )
                pieces.setdefault(tag, []).append(points[np.argsort(records, kind="stable")] if parts[1:] else points)

    def _parse_records(self, batch: RecordBatch, records: NDArray[np.int64]) -> tuple[_Rows, _Rows]:
        """Parse the records at the indices `records` with protobuf. Return the scalars and other summaries by tag."""
        numbers: _Rows = defaultdict(list)
        tables: _Rows = defaultdict(list)
        for record, start, size in np.column_stack([records, batch.starts[records], batch.sizes[records]]).tolist():
            try:
                event = event_pb2.Event.FromString(batch.chunk[start : start + size])
            except DecodeError:
                self.damaged = True
                continue
            # A slice is much faster than iterating the container itself, which ends by raising IndexError.
            for value in event.summary.value[:] or _make_graph_values(event):
                if (tag := value.tag) not in self.plugins:
                    self._register_tag(value)
                kind = value.WhichOneof("value")
                if kind == "simple_value":
                    numbers[tag].append((record, (event.step, event.wall_time, value.simple_value)))
                elif kind == "tensor" and (number := _get_scalar_value(value.tensor)) is not None:
                    numbers[tag].append((record, (event.step, event.wall_time, number)))
                else:
                    axes = value.tensor.tensor_shape.dim
                    length = _IMPLIED_LENGTHS.get(kind) or (axes[0].size if axes else 1)
                    if length not in (lengths := self.lengths.get(tag, [])):
                        self.lengths[tag] = [*lengths, length]
                    tables[tag].append((record, (event.step, event.wall_time, batch.offset + start - HEADER_SIZE)))
        return numbers, tables

    def _register_tag(self, value: Any) -> None:
        """Record a tag's plugin and metadata, or its hyperparameters. Only a tag's first value need carry them."""
        plugin = value.metadata.plugin_data
        name = _IMPLIED_PLUGINS.get(value.WhichOneof("value"), plugin.plugin_name)
        if name and value.tag not in self.metadata:
            name_metadata = summary_pb2.SummaryMetadata(plugin_data={"plugin_name": name}).SerializeToString()
            self.metadata[value.tag] = (
                value.metadata.SerializeToString() + name_metadata
            ).hex()  # joined messages merge
        if plugin.plugin_name == "hparams":
            try:
                session = plugin_data_pb2.HParamsPluginData.FromString(plugin.content).session_start_info
            except DecodeError:
                self.damaged = True
                return
            for key, setting in sorted(session.hparams.items()):
                if (kind := setting.WhichOneof("kind")) in ("number_value", "string_value", "bool_value"):
                    self.hparams[key] = _normalize_hparam(getattr(setting, kind))
        elif name:
            self.plugins[value.tag] = name


def _make_graph_values(event: Any) -> list[Any]:
    """Return a summary value that stands for a graph or profile event, under the tag that TensorBoard gives it."""
    kind = event.WhichOneof("what")
    if kind == "graph_def":
        tag, plugin = graphs.RUN_GRAPH_NAME, graphs.PLUGIN_NAME
    elif kind == "tagged_run_metadata":
        tag, plugin = event.tagged_run_metadata.tag, graphs.PLUGIN_NAME_TAGGED_RUN_METADATA
    else:
        return []
    metadata = {"plugin_data": {"plugin_name": plugin}, "data_class": summary_pb2.DATA_CLASS_BLOB_SEQUENCE}
    return [summary_pb2.Summary.Value(tag=tag, metadata=metadata)]


def _normalize_hparam(value: Any) -> Any:
    """Return a whole float as an int, and a non-finite or inexact one as a string."""
    if isinstance(value, float) and (value.is_integer() or not math.isfinite(value)):
        return int(value) if abs(value) < 2**53 else str(value)
    return value


def _get_scalar_value(tensor: Any) -> float | None:
    """Return the value of a tensor proto that holds exactly one number, or None."""
    if len(tensor.tensor_content) > 8 or any(axis.size != 1 for axis in tensor.tensor_shape.dim[:]):
        return None
    values = decode_tensor(tensor)
    return float(values[0]) if len(values) == 1 else None


def decode_tensor(tensor: Any) -> NDArray[Any]:
    """Return the numbers that a tensor proto stores, as a flat array, whatever shape it declares."""
    if tensor.dtype not in _TENSOR_LAYOUTS:
        return np.empty(0)
    layout, field_name = _TENSOR_LAYOUTS[tensor.dtype]
    content, values = tensor.tensor_content, np.array(getattr(tensor, field_name)[:])
    if content:
        values = np.frombuffer(content, layout, len(content) // np.dtype(layout).itemsize)
    elif field_name == "half_val":
        values = values.astype("<u2").view(layout)
    return (values.astype("<u4") << 16).view("<f4") if tensor.dtype == types_pb2.DT_BFLOAT16 else values
