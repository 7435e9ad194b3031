"""Caches analyses for each state of a run. They go in the user's cache directory, since the run may be read-only."""

import hashlib
import threading
import zipfile
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np

from traindeck.core import cache
from traindeck.core.arrays import Array
from traindeck.core.files import open_atomic
from traindeck.core.version import VERSION
from traindeck.runs.run_snapshot import RunSnapshot

Arrays = dict[str, Array]
ProgressCallback = Callable[[str], object]
"""Is called with a description as each slow step begins."""

_locks_by_analysis: dict[Path, threading.Lock] = {}


def compute_cached(run: RunSnapshot, name: str, compute: Callable[[], Arrays]) -> Arrays:
    """Return the cached result of the analysis `name`, or `compute` it. Concurrent callers wait for the first.

    `name` becomes a file name, so it must not come from the user.
    """
    file_signatures = [
        (file.stat().st_size, file.stat().st_mtime_ns) for file in map(run.directory.get_predictions_file, run.splits)
    ]
    version = hashlib.sha256(ascii((VERSION, file_signatures)).encode()).hexdigest()[:16]
    # The creation time identifies the run wherever it is moved, the trash included.
    directory = cache.ANALYSES.get_path(run.record.created)
    path = directory / f"{name}.{version}.npz"
    with _locks_by_analysis.setdefault(directory / name, threading.Lock()):
        with suppress(OSError, ValueError, EOFError, zipfile.BadZipFile):
            arrays = _read_arrays(path)
            cache.touch_entry(directory)
            return arrays
        arrays = compute()
        with suppress(OSError), cache.ANALYSES.open_directory(run.record.created):  # or it is computed again later
            for outdated in directory.glob(f"{name}.*.npz"):
                outdated.unlink()
            with open_atomic(path, durable=False) as file:
                np.savez(file, allow_pickle=False, **arrays)
        return arrays


@lru_cache(maxsize=12)
def _read_arrays(path: Path) -> Arrays:
    with np.load(path) as saved:
        return dict(saved)


def pack_groups(groups: list[Array]) -> Arrays:
    """Concatenate index arrays of different lengths, for storing in an .npz file."""
    return {"members": np.concatenate([np.empty(0, int), *groups]), "sizes": np.array(list(map(len, groups)), int)}


def unpack_groups(arrays: Arrays) -> list[Array]:
    return np.split(arrays["members"], np.cumsum(arrays["sizes"]))[:-1]
