"""The list of the log directory's runs, shared by all browser tabs and refreshed as often as that stays cheap."""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from traindeck.rendering.palette import assign_colors, assign_distinct_colors
from traindeck.runs.editing import list_deleted_runs
from traindeck.runs.overview import list_runs
from traindeck.runs.run_snapshot import RunSnapshot, get_distinct_names
from traindeck.sweeps.sweep import Sweep, find_sweeps


@dataclass(frozen=True, eq=False)
class Catalog:
    runs: dict[str, RunSnapshot]
    """By run id, newest first."""
    names: dict[str, str]
    colors: dict[str, str]
    trash: dict[str, RunSnapshot]
    deleted_sweeps: dict[str, Sweep]

    def get_distinct_colors(self, runs: Sequence[RunSnapshot]) -> dict[str, str]:
        """Return every run's color by id, changed so that no two of `runs` have the same."""
        return self.colors | assign_distinct_colors(runs, self.colors)


_logdir = Path()
_lock = threading.Lock()
_cached_catalog: Catalog | None = None
_expiry_time = 0.0


def set_logdir(path: Path) -> None:
    global _logdir
    _logdir = path


def get_logdir() -> Path:
    return _logdir


def get_current() -> Catalog:
    """Return the catalog, scanning the log directory again if the cached one has expired."""
    global _cached_catalog, _expiry_time
    with _lock:
        start_time = time.monotonic()
        if _cached_catalog is None or start_time > _expiry_time:
            runs = list_runs(_logdir)
            ids = [run.id for run in runs]
            _cached_catalog = Catalog(
                dict(zip(ids, runs, strict=True)),
                dict(zip(ids, get_distinct_names(runs), strict=True)),
                assign_colors(runs),
                {run.id: run for run in list_deleted_runs(_logdir)},
                {sweep.id: sweep for sweep in find_sweeps(_logdir, deleted=True)},
            )
            now = time.monotonic()
            _expiry_time = now + min(max(0.3, 12 * (now - start_time)), 5)
        return _cached_catalog


def invalidate() -> None:
    """Make the next `get_current` scan the log directory."""
    global _expiry_time
    with _lock:
        _expiry_time = 0
