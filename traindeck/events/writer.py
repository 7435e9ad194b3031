"""Writes TensorBoard event files. Each call is flushed before it returns."""

import math
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tensorboard.compat.proto import event_pb2, summary_pb2
from tensorboard.plugins.hparams import plugin_data_pb2

from traindeck.core.formatting import format_setting_value
from traindeck.events.framing import frame_record

if TYPE_CHECKING:  # NumPy is a third of what `start_run` would add to a script
    from numpy.typing import NDArray

HPARAMS_TAG = "_hparams_/session_start_info"
SUFFIX = ".traindeck"
"""Ends the name of each event file that Traindeck writes. One such file holds one attempt at a run."""
_FILE_VERSION = "brain.Event:2"
_MAX_PENDING_BYTES = 64 * 2**20
_MAX_CACHED_MESSAGES = 100
_HISTOGRAM_BIN_COUNT = 30
_MAX_HISTOGRAM_SAMPLE = 1 << 16

_Message = tuple[Any, list[tuple[Any, str]]]
"""A reusable event, and each of its summary values with its tag."""


class EventWriter:
    def __init__(self, directory: Path, *, first_step: int | None = None) -> None:
        """Create an event file in `directory`. With `first_step`, it replaces earlier points from that step on."""
        directory.mkdir(parents=True, exist_ok=True)
        self._file = _make_file_path(directory).open("xb")
        self._messages: dict[tuple[str, ...], _Message] = {}
        self._write_event(file_version=_FILE_VERSION)
        if first_step is not None:
            self._write_restart(first_step)

    def close(self) -> None:
        self._file.close()

    def write_scalars(self, step: int, values: Mapping[str, float]) -> None:
        """Write the `values` of one step, by tag."""
        # Reusing a message is much faster than creating one. It is popped, since a signal handler may log too.
        cached_message = self._messages.pop(tags := tuple(values), None)
        event, slots = cached_message or _make_message(tags)
        event.wall_time, event.step = time.time(), step
        for slot, tag in slots:
            slot.simple_value = values[tag]
        self._append(frame_record(event.SerializeToString()))
        if len(self._messages) < _MAX_CACHED_MESSAGES:
            self._messages[tags] = event, slots

    def write_series(self, steps: Sequence[int], times: Sequence[float], values: Mapping[str, Sequence[float]]) -> None:
        """Write many steps of the same scalars. `values` has a sequence for each tag."""
        event, slots = _make_message(values)
        records = []
        for event.step, event.wall_time, *row in zip(steps, times, *values.values(), strict=True):
            for (slot, _), value in zip(slots, row, strict=True):
                slot.simple_value = value
            records.append(frame_record(event.SerializeToString()))
        self._append(b"".join(records))

    def write_histograms(self, step: int, tensors: Mapping[str, NDArray[Any]]) -> None:
        """Write a histogram of each of `tensors` that has finite values."""
        histograms_by_tag = {tag: _compute_histogram(values) for tag, values in tensors.items()}
        self._write_summaries(
            step, [{"tag": tag, "histo": histogram} for tag, histogram in histograms_by_tag.items() if histogram]
        )

    def write_image(self, step: int, tag: str, png: bytes, size: tuple[int, int]) -> None:
        """Write a PNG image whose `size` is (width, height)."""
        image = {"width": size[0], "height": size[1], "colorspace": 3, "encoded_image_string": png}
        self._write_summaries(step, [{"tag": tag, "image": image}])

    def write_pr_curve(self, step: int, tag: str, rows: NDArray[Any]) -> None:
        """Write a precision-recall curve. `rows` is (6, thresholds): TP, FP, TN, FN, precision and recall."""
        from tensorboard.plugins.pr_curve.metadata import create_summary_metadata

        shape = {"dim": [{"size": size} for size in rows.shape]}
        tensor = {"dtype": "DT_FLOAT", "tensor_shape": shape, "tensor_content": rows.astype("<f4").tobytes()}
        self._write_summaries(
            step, [{"tag": tag, "metadata": create_summary_metadata(tag, "", rows.shape[1]), "tensor": tensor}]
        )

    def write_text(self, step: int, tag: str, text: str) -> None:
        tensor = {"dtype": "DT_STRING", "tensor_shape": {}, "string_val": [text.encode(errors="backslashreplace")]}
        self._write_summaries(
            step, [{"tag": tag, "metadata": {"plugin_data": {"plugin_name": "text"}}, "tensor": tensor}]
        )

    def write_graph(self, graph_def: bytes) -> None:
        self._write_event(graph_def=graph_def)

    def write_hparams(self, group: str, config: Mapping[str, Any]) -> None:
        """Write the run's row of TensorBoard's HParams tab."""
        data = plugin_data_pb2.HParamsPluginData()
        session = data.session_start_info
        session.group_name, session.start_time_secs = group, time.time()
        for key, value in config.items():
            if isinstance(value, int | float) and not isinstance(value, bool):
                session.hparams[key].number_value = value
            elif value is not None and (text := format_setting_value(value)):
                session.hparams[key].string_value = text
        metadata = {"plugin_data": {"plugin_name": "hparams", "content": data.SerializeToString()}}
        self._write_summaries(
            0, [{"tag": HPARAMS_TAG, "metadata": metadata, "tensor": {"dtype": "DT_FLOAT", "float_val": [0]}}]
        )

    def _write_summaries(self, step: int, values: list[dict[str, Any]]) -> None:
        # One value a record, so that showing one histogram reads no others.
        events = (
            event_pb2.Event(wall_time=time.time(), step=step, summary=summary_pb2.Summary(value=[value]))
            for value in values
        )
        self._append(b"".join(frame_record(event.SerializeToString()) for event in events))

    def _write_restart(self, step: int) -> None:
        self._write_event(step=step, session_log=event_pb2.SessionLog(status=event_pb2.SessionLog.START))

    def _write_event(self, **fields: Any) -> None:
        self._append(frame_record(event_pb2.Event(wall_time=time.time(), **fields).SerializeToString()))

    def _append(self, records: bytes) -> None:
        self._file.write(records)
        self._file.flush()


class RetryingWriter(EventWriter):
    """An `EventWriter` for users' scripts, which reports disk errors, buffers the records and retries.

    It replaces earlier attempts from the step of its first scalar, since only the script knows where it resumes.
    """

    def __init__(self, directory: Path, on_error: Callable[[OSError], None]) -> None:
        self._directory, self._on_error = directory, on_error
        self._raw: FileIO | None = None
        self._pending, self._restarted, self._messages = bytearray(), False, {}
        is_first_attempt = not os.path.exists(directory)  # noqa: PTH110 (unlike Path's, it raises nothing)
        self._write_event(file_version=_FILE_VERSION)
        if is_first_attempt:  # at once, or it would replace the images and texts that come before the first scalar
            self._write_restart(0)
            self._restarted = True

    def write_scalars(self, step: int, values: Mapping[str, float]) -> None:
        if not self._restarted:
            self._write_restart(step)
            self._restarted = True
        super().write_scalars(step, values)

    def flush(self) -> None:
        """Write the buffered records, and pass any `OSError` to `on_error`."""
        try:
            if self._raw is None:
                self._directory.mkdir(exist_ok=True)  # not its parents: a run that was moved must not come back
                self._raw = FileIO(_make_file_path(self._directory), "x")
            while self._pending:
                del self._pending[: self._raw.write(self._pending)]
        except OSError as error:
            self._on_error(error)

    def close(self) -> None:
        self.flush()
        self.close_without_flush()

    def close_without_flush(self) -> None:
        """Close the file, and discard the buffered records."""
        if self._raw:
            with suppress(OSError):
                self._raw.close()

    def _append(self, records: bytes) -> None:
        if self._raw and not self._pending:
            try:
                records = records[self._raw.write(records) :]
            except OSError as error:
                self._on_error(error)
            if not records:
                return
        if len(self._pending) < _MAX_PENDING_BYTES:
            self._pending += records
        self.flush()


def _make_message(tags: Iterable[str]) -> _Message:
    event = event_pb2.Event()
    return event, [(event.summary.value.add(tag=tag), tag) for tag in tags]


def _make_file_path(directory: Path) -> Path:
    """Return a path for a new event file that sorts after the existing ones, even if the clock went back."""
    min_times = [
        int("".join(file.name.split(".")[3:5])) + 1 for file in directory.glob(f"events.out.tfevents.*{SUFFIX}")
    ]
    seconds, nanoseconds = divmod(max([time.time_ns(), *min_times]), 10**9)
    return directory / f"events.out.tfevents.{seconds}.{nanoseconds:09d}{SUFFIX}"


def _compute_histogram(tensor: NDArray[Any]) -> dict[str, Any] | None:
    """Return a histogram proto's fields, in 30 equal bins over the finite values. A large tensor is sampled."""
    import numpy as np

    values = tensor.reshape(-1)
    if values.size and not math.isfinite((low := float(values.min())) + (high := float(values.max()))):
        return _compute_histogram(values[np.isfinite(values)])
    if not values.size:
        return None
    sample = values
    if values.size > _MAX_HISTOGRAM_SAMPLE:
        # A stride that shares no factor with the last axis visits every unit.
        stride = math.ceil(values.size / _MAX_HISTOGRAM_SAMPLE)
        while math.gcd(stride, tensor.shape[-1]) > 1:
            stride += 1
        sample = values[::stride]
    bins = _HISTOGRAM_BIN_COUNT if high > low else 1
    bin_positions = (sample.astype(np.float64) - low) * (bins / ((high - low) or 1))
    counts = np.bincount(np.minimum(bin_positions.astype(np.intp), bins - 1), minlength=bins) * (
        values.size / sample.size
    )
    limits = np.linspace(low, high, bins + 1)[1:]
    return {"min": low, "max": high, "num": values.size, "bucket_limit": limits.tolist(), "bucket": counts.tolist()}
