"""TensorBoard's data provider, backed by Traindeck's event reader.

TensorBoard's fast loader is a separate server, which gives the logs to any account that finds its port. Its other
loader parses every event in Python, and keeps the images in memory. This one reads on demand, and only the displayed
runs.
"""

import base64
import json
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard import errors
from tensorboard.compat.proto.summary_pb2 import DATA_CLASS_BLOB_SEQUENCE, DATA_CLASS_SCALAR, DATA_CLASS_TENSOR
from tensorboard.data import provider
from tensorboard.util.tensor_util import make_ndarray
from traindeck.events.file_signature import FileSignature, get_file_signature
from traindeck.runs.logdir import find_runs

from .projector import get_signature
from .run_filter import parse_locations
from .series import RecordLocation, Series, list_series, read_record_locations, read_scalar_points, read_tensor

_SCAN_INTERVAL_SECONDS = 1
_MAX_TRUSTED_BLOB_COUNT = 1000
"""A tensor whose shape declares more blobs than this is read, to count them."""


@dataclass
class _EventDirectory:
    """One directory of event files, which TensorBoard calls a run."""

    name: str
    created: float
    files: list[Path]
    location: str
    """Of the Traindeck run that it is a part of."""
    _cached_series: tuple[list[tuple[Path, FileSignature]], dict[str, Series]] = field(default_factory=lambda: ([], {}))

    def get_series(self) -> dict[str, Series]:
        """Return the series by tag, listing them again only if an event file has changed."""
        signatures = []
        for file in self.files:
            with suppress(OSError):
                signatures.append((file, get_file_signature(file)))
        if signatures != self._cached_series[0]:
            self._cached_series = signatures, list_series(self.files)
        return self._cached_series[1]


_ByRunAndTag = dict[str, dict[str, Any]]


class EventProvider(provider.DataProvider):  # type: ignore[misc]
    def __init__(self, logdir: Path) -> None:
        self._logdir, self._lock = logdir, threading.Lock()
        self._directories: dict[str, _EventDirectory] = {}
        self._expiry_time = 0.0

    def experiment_metadata(self, ctx: Any = None, *, experiment_id: str) -> Any:
        return provider.ExperimentMetadata(data_location=str(self._logdir))

    def list_plugins(self, ctx: Any = None, *, experiment_id: str) -> set[str]:
        all_series = (
            series
            for directory in self._get_experiment_directories(experiment_id)
            for series in directory.get_series().values()
        )
        plugins = {series.metadata.plugin_data.plugin_name for series in all_series}
        return plugins | {"projector"} if self.list_embedding_directories(experiment_id) else plugins

    def list_embedding_directories(self, experiment_id: str) -> dict[str, Path]:
        """Return the experiment's directories that have a Projector config or a checkpoint, by TensorBoard's name."""
        names = [
            name
            for directory in self._get_experiment_directories(experiment_id)
            for name in (directory.location, directory.name)
        ]
        if parse_locations(experiment_id) is None:
            names.append(".")
        return {name: self._logdir / name for name in dict.fromkeys(names) if get_signature(self._logdir / name)}

    def list_runs(self, ctx: Any = None, *, experiment_id: str) -> list[Any]:
        directories = self._get_experiment_directories(experiment_id)
        return [
            provider.Run(run_id=directory.name, run_name=directory.name, start_time=directory.created)
            for directory in directories
        ]

    def list_scalars(self, ctx: Any = None, **query: Any) -> _ByRunAndTag:
        return self._query_series(DATA_CLASS_SCALAR, partial(_describe_series, provider.ScalarTimeSeries), **query)

    def read_scalars(self, ctx: Any = None, *, downsample: int, **query: Any) -> _ByRunAndTag:
        return self._query_series(DATA_CLASS_SCALAR, partial(_read_scalars, downsample), **query)

    def read_last_scalars(self, ctx: Any = None, **query: Any) -> _ByRunAndTag:
        return self._query_series(
            DATA_CLASS_SCALAR, lambda directory, tag, series: provider.ScalarDatum(*series.last), **query
        )

    def list_tensors(self, ctx: Any = None, **query: Any) -> _ByRunAndTag:
        return self._query_series(DATA_CLASS_TENSOR, partial(_describe_series, provider.TensorTimeSeries), **query)

    def read_tensors(self, ctx: Any = None, *, downsample: int, **query: Any) -> _ByRunAndTag:
        return self._query_series(DATA_CLASS_TENSOR, partial(_read_tensors, downsample), **query)

    def list_blob_sequences(self, ctx: Any = None, **query: Any) -> _ByRunAndTag:
        def describe(directory: _EventDirectory, tag: str, series: Series) -> Any:
            kind = partial(provider.BlobSequenceTimeSeries, max_length=max(series.lengths, default=0))
            return _describe_series(kind, directory, tag, series)

        return self._query_series(DATA_CLASS_BLOB_SEQUENCE, describe, **query)

    def read_blob_sequences(self, ctx: Any = None, *, downsample: int, **query: Any) -> _ByRunAndTag:
        return self._query_series(DATA_CLASS_BLOB_SEQUENCE, partial(_read_blob_sequences, downsample), **query)

    def read_blob(self, ctx: Any = None, *, blob_key: str) -> bytes:
        """Return the blob that `blob_key` names.

        The key comes from the browser, so only known event files are opened.
        """
        with suppress(ValueError, TypeError, LookupError, OverflowError):
            run, name, tag, offset, step, wall_time, index = json.loads(base64.urlsafe_b64decode(blob_key + "=="))
            directory = self._get_directories()[run]
            location = RecordLocation({file.name: file for file in directory.files}[name], offset, step, wall_time)
            return _read_blobs(location, tag, directory.get_series()[tag])[index]  # type: ignore[no-any-return]
        raise errors.NotFoundError("The logs no longer have this. Reload the page.")

    def _query_series(
        self,
        data_class: int,
        read: Callable[[_EventDirectory, str, Series], Any],
        *,
        experiment_id: str,
        plugin_name: str,
        run_tag_filter: Any = None,
    ) -> _ByRunAndTag:
        """Return `read(directory, tag, series)` for each series of the plugin and data class, by run and tag."""
        tag_filter = run_tag_filter or provider.RunTagFilter()
        result: _ByRunAndTag = defaultdict(dict)
        for directory in self._get_experiment_directories(experiment_id):
            if tag_filter.runs is None or directory.name in tag_filter.runs:
                for tag, series in directory.get_series().items():
                    if tag_filter.tags is None or tag in tag_filter.tags:
                        metadata = series.metadata
                        if (metadata.plugin_data.plugin_name, metadata.data_class) == (plugin_name, data_class):
                            result[directory.name][tag] = read(directory, tag, series)
        return dict(result)

    def _get_experiment_directories(self, experiment_id: str) -> list[_EventDirectory]:
        locations = parse_locations(experiment_id)
        return [
            directory
            for directory in self._get_directories().values()
            if locations is None or directory.location in locations
        ]

    def _get_directories(self) -> dict[str, _EventDirectory]:
        """Return the event directories by name. One scan serves the burst of requests that a page load makes."""
        with self._lock:
            if time.monotonic() >= self._expiry_time:
                self._directories = {directory.name: directory for directory in self._scan_directories()}
                self._expiry_time = time.monotonic() + _SCAN_INTERVAL_SECONDS
            return self._directories

    def _scan_directories(self) -> Iterator[_EventDirectory]:
        for run in find_runs(self._logdir):
            parts = defaultdict(list)
            for file in sorted(run.list_event_files()):
                parts[run.get_tensorboard_name(file.rpartition("/")[0])].append(run.path / file)
            for name, files in parts.items():
                previous = self._directories.get(name)
                is_current = previous and (previous.files, previous.location) == (files, run.location)
                yield (
                    previous
                    if previous and is_current
                    else _EventDirectory(name, run.record.created, files, run.location)
                )


def _describe_series(series_type: Callable[..., Any], directory: _EventDirectory, tag: str, series: Series) -> Any:
    return series_type(
        max_step=series.last[0],
        max_wall_time=series.last[1],
        plugin_content=series.metadata.plugin_data.content,
        description=series.metadata.summary_description,
        display_name=series.metadata.display_name,
    )


def _read_scalars(max_count: int, directory: _EventDirectory, tag: str, series: Series) -> list[Any]:
    return [provider.ScalarDatum(*point) for point in read_scalar_points(directory.files, tag, max_count)]


def _read_tensors(max_count: int, directory: _EventDirectory, tag: str, series: Series) -> list[Any]:
    if not (locations := read_record_locations(directory.files, tag, max_count)):
        numbers = read_scalar_points(directory.files, tag, max_count)
        return [provider.TensorDatum(step, wall_time, np.array(value)) for step, wall_time, value in numbers]
    tensors = []
    for location in locations:
        if (tensor := read_tensor(location, tag, series.metadata.plugin_data.plugin_name)) is not None:
            with suppress(ValueError, TypeError):  # the values do not match the tensor's shape or dtype
                tensors.append(provider.TensorDatum(location.step, location.wall_time, make_ndarray(tensor)))
    return tensors


def _read_blobs(location: RecordLocation, tag: str, series: Series) -> list[Any]:
    tensor = read_tensor(location, tag, series.metadata.plugin_data.plugin_name)
    return [] if tensor is None else list(tensor.string_val)


def _read_blob_sequences(max_count: int, directory: _EventDirectory, tag: str, series: Series) -> list[Any]:
    sequences = []
    for location in read_record_locations(directory.files, tag, max_count):
        # If every step has the same blob count, as is usual, no tensor needs to be read to count them.
        has_fixed_length = len(series.lengths) == 1 and max(series.lengths) <= _MAX_TRUSTED_BLOB_COUNT
        length = max(series.lengths) if has_fixed_length else len(_read_blobs(location, tag, series))
        key_prefix = directory.name, location.file.name, tag, location.offset, location.step, location.wall_time
        keys = (base64.urlsafe_b64encode(json.dumps([*key_prefix, index]).encode()) for index in range(length))
        references = tuple(provider.BlobReference(key.decode().rstrip("=")) for key in keys)
        sequences.append(provider.BlobSequenceDatum(location.step, location.wall_time, references))
    return sequences
