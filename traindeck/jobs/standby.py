"""Standby runners, which import TensorFlow before there is a run to train. They exit with their parent process."""

import subprocess
from contextlib import suppress
from itertools import islice
from pathlib import Path

from traindeck.core import locks
from traindeck.core.cache import ensure_private_parent
from traindeck.core.processes import start_module
from traindeck.io.tables.names import MAYBE_TABLE_SUFFIXES, TABLE_SUFFIXES
from traindeck.jobs.queue import Queue

IMPORT_ONLY = ("graph",)
FULL_WARM_UP = ("graph", "quick", "softmax", "mlp")
"""A few steps of each kind of model, since the first use of each kernel and of the compiler is slow."""


class StandbyRunners:
    def __init__(self, logdir: Path, warm_ups: tuple[str, ...]) -> None:
        self.queue, self._warm_ups = Queue(logdir), warm_ups
        self._runners: list[subprocess.Popen[bytes]] = []

    def ensure_one_waiting(self) -> None:
        self._runners = [runner for runner in self._runners if runner.poll() is None]
        if len(self._runners) >= self.queue.parallel or locks.is_locked(
            ensure_private_parent(self.queue.standby_lock_file)
        ):
            return
        runner = start_module("traindeck.jobs.runner", self.queue.logdir, *self._warm_ups, stdin=True)
        self._runners.append(runner)

    def dismiss(self) -> None:
        """Tell each runner to exit once it has nothing to train."""
        for runner in self._runners:
            assert runner.stdin
            runner.stdin.close()
        self._runners = []


_process_runners: StandbyRunners | None = None


def _is_probably_table(path: Path) -> bool:
    with suppress(OSError, ValueError):
        names = [entry.name for entry in islice(path.iterdir(), 20)] if path.is_dir() else [path.name]
        return any(name.lower().endswith((*TABLE_SUFFIXES, *MAYBE_TABLE_SUFFIXES)) for name in names)
    return False


def start_standby_runner(logdir: Path, recipe: object = "", data: object = "") -> None:
    """Start importing the trainer's library for a run that is about to be launched, and keep the trainer for later.

    `auto` has not seen its data yet, but a table is unlikely to need TensorFlow.
    """
    global _process_runners
    likely_trees = str(recipe).lower() == "trees" or (
        str(recipe).lower() == "auto" and _is_probably_table(Path(str(data)))
    )
    if _process_runners and _process_runners.queue.logdir != logdir:
        _process_runners.dismiss()
        _process_runners = None
    _process_runners = _process_runners or StandbyRunners(logdir, ("trees",) if likely_trees else IMPORT_ONLY)
    _process_runners.ensure_one_waiting()
