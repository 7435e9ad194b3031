"""Caches scans of event files in memory and on disk. Each use validates the cached scan against the file."""

import threading
from collections import OrderedDict
from dataclasses import fields
from pathlib import Path

import numpy as np

from traindeck.core.cache import EVENTS
from traindeck.events.scan import POINT, Points, Scan, scan_file

_MAX_CACHED_POINTS = 2_000_000
_OVERHEAD_POINTS_PER_FILE = 500
_MIN_UNSAVED_BYTES = 1 << 15

_lock = threading.Lock()
_recent_scans: OrderedDict[Path, tuple[Scan, int]] = OrderedDict()
"""Each file's scan, and the offset that its entry on disk covers. The least recently used is first."""
_cached_point_count = 0


def get_current_scan(path: Path) -> Scan:
    """Return an up-to-date scan of the event file at `path`, reading only what the cache lacks."""
    global _cached_point_count
    with _lock:
        if path in _recent_scans:
            previous_scan, saved_offset = _recent_scans.pop(path)
            _cached_point_count -= previous_scan.size + _OVERHEAD_POINTS_PER_FILE
        else:
            previous_scan = _load_scan(path)
            saved_offset = previous_scan.offset
        scan = scan_file(path, previous_scan)
        if scan is not previous_scan and scan.offset <= previous_scan.offset:
            saved_offset = 0
        # Saving only after 10% growth keeps the total bytes written proportional to the file's size.
        if scan.offset - saved_offset >= max(_MIN_UNSAVED_BYTES, scan.offset // 10):
            _save_scan(path, scan)
            saved_offset = scan.offset
        _recent_scans[path] = scan, saved_offset
        _cached_point_count += scan.size + _OVERHEAD_POINTS_PER_FILE
        while _cached_point_count > _MAX_CACHED_POINTS and len(_recent_scans) > 1:
            _cached_point_count -= _recent_scans.popitem(last=False)[1][0].size + _OVERHEAD_POINTS_PER_FILE
        return scan


def _save_scan(path: Path, scan: Scan) -> None:
    header = {field.name: getattr(scan, field.name) for field in fields(scan)}
    for kind in ("numbers", "tables"):
        header[kind] = {tag: len(points) for tag, points in header[kind].items()}
    body = b"".join(points.tobytes() for points in (*scan.numbers.values(), *scan.tables.values()))
    EVENTS.save(str(path), header, body)


def _load_scan(path: Path) -> Scan:
    """Return the scan of `path` that is cached on disk, or an empty one."""
    if (loaded := EVENTS.load(str(path))) is None:
        return Scan()
    header = loaded[0]
    points: Points = np.frombuffer(loaded[1], POINT)
    for kind in ("numbers", "tables"):
        for tag, count in header[kind].items():
            header[kind][tag], points = points[:count], points[count:]
    header["stamp"] = tuple(header["stamp"])
    return Scan(**header)
