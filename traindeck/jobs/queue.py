"""The queue of a log directory, shared by every dashboard and command that uses it.

A waiting run has a queue entry. A training run's runner holds some of a fixed number of slot locks. Both change only
under the queue's lock, so each run starts exactly once, and never beyond the limit.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from typing import BinaryIO

from traindeck.core import locks
from traindeck.core.cache import get_cache_path
from traindeck.core.errors import UserError, describe_error
from traindeck.core.files import PARTIAL_SUFFIX, write_atomic
from traindeck.core.processes import count_cores, start_module
from traindeck.jobs.trainer_process import get_visible_gpus
from traindeck.runs.record import Outcome, Status
from traindeck.runs.run_directory import STATE_DIRECTORY, RunDirectory

MAX_PARALLEL = 256
_SLOTS_PER_RUN = 2


@dataclass(frozen=True)
class Claim:
    """A run that a runner has taken from the queue, with its lock and its slots."""

    run_directory: RunDirectory
    lock: BinaryIO
    slots: list[BinaryIO]
    threads: int
    gpus: str | None
    """The `CUDA_VISIBLE_DEVICES` of the process that enqueued the run."""

    def release(self) -> None:
        for lock in (self.lock, *self.slots):
            lock.close()


@dataclass(frozen=True)
class Queue:
    logdir: Path

    @property
    def _state_directory(self) -> Path:
        return self.logdir / STATE_DIRECTORY

    @property
    def standby_lock_file(self) -> Path:
        """Locked by a waiting standby runner. It is in the cache, because viewing logs must not write to them."""
        return get_cache_path("spares", str(self.logdir))

    @property
    def parallel(self) -> int:
        """How many runs train at once."""
        with suppress(OSError, ValueError):
            return max(1, int((self._state_directory / "parallel").read_text()))
        return max(1, count_cores() // 4)

    @property
    def threads(self) -> int:
        """The number of threads for each run. It does not depend on the load, so neither do results."""
        return max(1, count_cores() // self.parallel)

    @property
    def parallel_trials(self) -> int:
        """How many trials train at once.

        Two on half the cores each finish sooner than in turn, so by default they pair up.
        """
        return self.parallel * (1 if (self._state_directory / "parallel").exists() or self.threads == 1 else 2)

    def set_parallel(self, parallel: int) -> None:
        if not 1 <= parallel <= MAX_PARALLEL:
            raise UserError(f"parallel cannot be {parallel}. It allows a whole number from 1 up to {MAX_PARALLEL}.")
        with self._lock_queue():
            write_atomic(self._state_directory / "parallel", str(parallel))
        self.start_runners()

    def list_waiting(self) -> list[RunDirectory]:
        """Return the queued runs, the next one first."""
        timestamps = {}
        for name in self._list_entries():
            with suppress(FileNotFoundError):
                timestamps[name] = (self._state_directory / "queue" / name).read_bytes()
        return [RunDirectory(self.logdir / name) for name in sorted(timestamps, key=timestamps.__getitem__)]

    def add(self, run_directory: RunDirectory, lock: BinaryIO) -> None:
        """Enqueue a run whose lock the caller holds, and release that lock."""
        with self._lock_queue(), lock:
            run_directory.queue_entry.parent.mkdir(exist_ok=True)
            gpus = "" if get_visible_gpus() is None else f" {get_visible_gpus()}"
            write_atomic(run_directory.queue_entry, f"{time.time_ns():020d}{gpus}", durable=False)

    def cancel(self, run_directory: RunDirectory) -> bool:
        """Remove a run from the queue. Return False if a runner has already claimed it."""
        with self._lock_queue():
            if not run_directory.queue_entry.exists():
                return False
            with locks.wait_for_lock(run_directory.lock_file) as lock:
                run_directory.record_outcome(lock, Outcome(status=Status.STOPPED))
                run_directory.queue_entry.unlink()
            return True

    def claim(self) -> Claim | None:
        """Take the next run and its slots, or return None if no run can start."""
        if not self._list_entries():
            return None
        with self._lock_queue():
            while startable := next(self._iter_startable(), None):
                run_directory, slots = startable
                _, separator, gpus = run_directory.queue_entry.read_text(errors="replace").partition(" ")
                if lock := _start_queued_run(run_directory):
                    threads = self.threads * slots // _SLOTS_PER_RUN
                    return Claim(run_directory, lock, self._take_slots(slots), threads, gpus if separator else None)
        return None

    @contextmanager
    def reserve_slot(self) -> Iterator[None]:
        """Wait for a run's worth of slots, and hold them for training that is not a run of its own."""
        while True:
            with self._lock_queue():
                if self._count_free_slots() >= _SLOTS_PER_RUN:
                    slots = self._take_slots(_SLOTS_PER_RUN)
                    break
            time.sleep(0.1)
        try:
            yield
        finally:
            for slot in slots:
                slot.close()
            self.start_runners()

    def start_runners(self) -> None:
        """Start a runner for each waiting run that has a free slot and no standby runner to take it."""
        if self._list_entries():
            with self._lock_queue():
                runner_count = len(list(self._iter_startable())) - locks.is_locked(self.standby_lock_file)
            for _ in range(runner_count):
                start_module("traindeck.jobs.runner", self.logdir)

    def try_start_runners(self) -> None:
        """Start runners for runs that a reboot left waiting, unless the log directory is read-only."""
        with suppress(OSError):
            self.start_runners()

    def _list_entries(self) -> list[str]:
        try:
            return [
                entry.name
                for entry in (self._state_directory / "queue").iterdir()
                if not entry.name.endswith(PARTIAL_SUFFIX)
            ]
        except OSError:
            return []

    def _lock_queue(self) -> BinaryIO:
        self._state_directory.mkdir(parents=True, exist_ok=True)
        return locks.wait_for_lock(self._state_directory / "queue.lock")

    def _count_free_slots(self) -> int:
        return self.parallel * _SLOTS_PER_RUN - sum(map(locks.is_locked, self._state_directory.glob("slot-*.lock")))

    def _iter_startable(self) -> Iterator[tuple[RunDirectory, int]]:
        """Yield the runs at the head of the queue that have free slots, each with the number that it needs."""
        free = self._count_free_slots()
        for run_directory in self.list_waiting() if free > 0 else ():
            slots = _SLOTS_PER_RUN
            with suppress(OSError, ValueError):  # a damaged run is dropped when it is claimed
                slots = slots * self.parallel // self.parallel_trials if run_directory.read_record().trial else slots
            free -= slots
            if free < 0:
                return
            yield run_directory, slots

    def _take_slots(self, slots: int) -> list[BinaryIO]:
        free = filter(None, (locks.acquire_lock(self._state_directory / f"slot-{number}.lock") for number in count()))
        return list(islice(free, slots))


def _start_queued_run(run_directory: RunDirectory) -> BinaryIO | None:
    """Mark a queued run as running, and return its lock.

    Its entry is removed even on failure, so it blocks no other.
    """
    lock = None
    try:
        lock = locks.acquire_lock(run_directory.lock_file, timeout=3)
        if lock and run_directory.read_record().status.is_live:
            run_directory.mark_running(lock)
            return lock
    except (OSError, ValueError) as error:
        if lock:
            run_directory.record_outcome(lock, Outcome(status=Status.FAILED, error=describe_error(error)))
    finally:
        run_directory.queue_entry.unlink()
    if lock:
        lock.close()
    return None
