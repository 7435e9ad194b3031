"""Assembles a run's curves, histograms and media from its event files, as TensorBoard's default loader does."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tensorboard.compat.proto import event_pb2

from traindeck.core.errors import UserError, describe_error, make_unknown_name_error
from traindeck.events.goals import MetricSummary, find_metric, format_metric_key
from traindeck.events.media import Media, MediaKind
from traindeck.events.records import read_record
from traindeck.events.scan import Points, decode_tensor
from traindeck.events.scan_cache import get_current_scan
from traindeck.events.tags import MetricKey, parse_metric_key
from traindeck.events.writer import SUFFIX

_MEDIA_KINDS: dict[str, MediaKind] = {"images": "images", "text": "text"}


@dataclass(frozen=True)
class Curve:
    """The points of one scalar tag."""

    written: Points
    """Every point in the order of writing, with those that a restart replaced."""
    attempts: tuple[tuple[int, int], ...] = ()
    """The (start, end) index ranges of `written` that are known to contain no restart."""

    @cached_property
    def replaced(self) -> NDArray[np.bool_]:
        """A mask of the points that a restart replaced. Outside `attempts`, any step that does not advance counts."""
        if not self.attempts:
            return ~self.is_drawn
        steps = self.written["step"]
        restart_steps = steps.copy()
        for start, end in self.attempts:
            restart_steps[start + 1 : end] = np.iinfo(np.int64).max
        lowest_later = np.minimum.accumulate(restart_steps[:0:-1])[::-1]
        return np.append(steps[:-1] >= lowest_later, False)

    @cached_property
    def is_drawn(self) -> NDArray[np.bool_]:
        """A mask of the points that TensorBoard draws. Each point hides earlier ones at its step and beyond."""
        steps = self.written["step"]
        lowest_later = np.minimum.accumulate(steps[:0:-1])[::-1]
        return np.append(steps[:-1] < lowest_later, True)

    @cached_property
    def unreplaced(self) -> Points:
        """The points that no restart replaced, from which last and best values are taken."""
        return self.written[~self.replaced] if self.replaced.any() else self.written

    @cached_property
    def points(self) -> Points:
        """The points that TensorBoard draws."""
        return self.written if self.is_drawn.all() else self.written[self.is_drawn]

    @property
    def steps(self) -> NDArray[np.int64]:
        return self.points["step"].view(np.int64)

    @property
    def values(self) -> NDArray[np.float64]:
        return self.points["value"].view(np.float64)

    def summarize(self) -> MetricSummary:
        """Return the last value, and the lowest and highest finite values."""
        values = self.unreplaced["value"]
        finite = values[np.isfinite(values)]
        low, high = (float(finite.min()), float(finite.max())) if len(finite) else (None, None)
        return MetricSummary(float(values[-1]), low, high)

    @cached_property
    def restarts(self) -> list[int]:
        """The steps at which writing resumed after going back."""
        steps = self.written["step"]
        return [int(step) for step in steps[1:][(steps[1:] < steps[:-1]) & self.is_drawn[1:]]]


@dataclass(frozen=True)
class Histogram:
    step: int
    edges: NDArray[np.float64]
    counts: NDArray[np.float64]


@dataclass(frozen=True)
class Events:
    """Everything that a run's event files contain. Histograms and media are read on demand."""

    curves: dict[MetricKey, Curve] = field(default_factory=dict)
    histogram_locations: dict[MetricKey, list[tuple[Path, Points]]] = field(default_factory=dict)
    media: dict[MetricKey, Media] = field(default_factory=dict)
    hparams: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @property
    def replaced(self) -> int:
        """The number of points that restarts replaced, in all curves."""
        return sum(len(curve.written) - len(curve.unreplaced) for curve in self.curves.values())

    def find(self, measure: str, split: str) -> Curve | None:
        """Return the curve of `measure` (`loss` or `accuracy`) on `split`, under any usual tag, or None."""
        return next((curve for key, curve in self.curves.items() if parse_metric_key(key) == (measure, split)), None)

    def find_media(self, name: str) -> Media:
        """Return the images or texts of the tag `name`, with or without PyTorch's `/text_summary` suffix."""
        if key := find_metric(name, self.media) or find_metric(f"{name}/text_summary", self.media):
            return self.media[key]
        if not self.media:
            raise UserError("This run has no images or texts. Log them with log_image and log_text.")
        raise make_unknown_name_error("image or text", name, map(format_metric_key, self.media))

    def read_histograms(self, key: MetricKey, *, max_steps: int = 60) -> list[list[Histogram]]:
        """Return a tag's histograms at up to `max_steps` steps, as one list for each layer.

        Keras 3 logs many layers under one tag.
        """
        locations = [
            (path, step, int(position))
            for path, points in self.histogram_locations[key]
            for step, _, position in points.tolist()
        ]
        by_step: list[tuple[int, list[tuple[Path, int]]]] = []
        for path, step, offset in locations:
            while by_step and (by_step[-1][0] > step or (by_step[-1][0] == step and by_step[-1][1][0][0] != path)):
                by_step.pop()
            if not by_step or by_step[-1][0] != step:
                by_step.append((step, []))
            if (path, offset) not in by_step[-1][1][-1:]:
                by_step[-1][1].append((path, offset))
        layers: dict[int, list[Histogram]] = {}
        for position in np.unique(np.linspace(0, len(by_step) - 1, max_steps).round().astype(int)):
            step_histograms = (
                histogram
                for path, offset in by_step[position][1]
                for histogram in _read_record_histograms(path, offset, key[1])
            )
            for layer, histogram in enumerate(step_histograms):
                layers.setdefault(layer, []).append(histogram)
        return list(layers.values())


def read_events(root: Path, files: Iterable[str]) -> Events:
    """Read the event `files`, which are relative to `root` and use forward slashes, in name order."""
    events = Events()
    plugins: dict[MetricKey, str] = {}
    points_by_key: dict[MetricKey, list[tuple[Points, bool]]] = {}
    for file in sorted(files):
        subdirectory, path = file.rpartition("/")[0], root / file
        try:
            scan = get_current_scan(path)
        except OSError as error:
            events.warnings.append(f"{path} cannot be read. {describe_error(error)}")
            continue
        if scan.damaged:
            events.warnings.append(f"{path} is damaged. Its sound points are kept.")
        events.hparams.update(scan.hparams)
        plugins = {(subdirectory, tag): plugin for tag, plugin in scan.plugins.items()} | plugins
        for tag, points in scan.numbers.items():
            if plugins.get((subdirectory, tag)) == "scalars":
                points_by_key.setdefault((subdirectory, tag), []).append((points, file.endswith(SUFFIX)))
        for tag, points in scan.tables.items():
            if plugins.get((subdirectory, tag)) == "histograms":
                events.histogram_locations.setdefault((subdirectory, tag), []).append((path, points))
            elif (kind := _MEDIA_KINDS.get(plugins.get((subdirectory, tag), ""))) is not None:
                locations = events.media.setdefault((subdirectory, tag), Media(kind, tag, {})).locations
                locations |= {step: (path, int(offset)) for step, _, offset in points.tolist()}
    events.curves.update({key: _join_points(parts) for key, parts in points_by_key.items()})
    return events


def _join_points(pieces: list[tuple[Points, bool]]) -> Curve:
    """Join each file's points into a curve. A piece's flag says that its file holds exactly one attempt."""
    parts = [points for points, _ in pieces]
    spans = pairwise(accumulate(map(len, parts), initial=0))
    attempts = tuple(span for span, (_, is_single_attempt) in zip(spans, pieces, strict=True) if is_single_attempt)
    return Curve(np.concatenate(parts) if parts[1:] else parts[0], attempts)


def _read_record_histograms(path: Path, offset: int, tag: str) -> Iterable[Histogram]:
    """Yield the valid histograms of `tag` in the record at `offset`."""
    with path.open("rb") as file:
        event = event_pb2.Event.FromString(read_record(file, offset) or b"")
    for value in event.summary.value:
        if value.tag != tag:
            continue
        if value.HasField("histo"):
            # Only right edges are stored, and the last of them may be the largest double.
            legacy = value.histo
            edges, counts = (
                np.array([legacy.min, *legacy.bucket_limit]).clip(legacy.min, legacy.max),
                np.array(legacy.bucket),
            )
        else:
            numbers = decode_tensor(value.tensor).astype(np.float64)
            rows = numbers[: len(numbers) // 3 * 3].reshape(-1, 3)
            edges, counts = np.append(rows[:1, 0], rows[:, 1]), rows[:, 2]
        if len(edges) == len(counts) + 1 and np.isfinite(edges).all() and counts.sum() > 0:
            yield Histogram(event.step, edges, counts)
