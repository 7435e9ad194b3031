"""The process that takes runs from the queue and supervises each until it ends.

It holds the run's lock and stays small, while a trainer subprocess does the work. So if a trainer crashes or is killed,
the runner records the cause and starts the next run.

Usage: `python -m traindeck.jobs.runner LOGDIR [WARM_UP...]`. With warm-ups it is a standby runner, which prepares a
trainer and waits for runs until its standard input closes.
"""

import os
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import psutil

from traindeck.core import locks
from traindeck.core.cache import ensure_private_parent
from traindeck.core.errors import UserError
from traindeck.core.processes import detach_stdin
from traindeck.jobs import execution_grants
from traindeck.jobs.command import run_command
from traindeck.jobs.queue import Claim, Queue
from traindeck.jobs.trainer_process import TrainerProcess, get_visible_gpus, make_failure_outcome
from traindeck.runs.record import Outcome
from traindeck.runs.run_directory import RunDirectory
from traindeck.runs.system_load import sample_system_load

_MAX_MEMORY_GROWTH = 300 * 2**20
_NEXT_TRIAL_TIMEOUT = 1.5
"""A search enqueues a trial only when one has ended, so the trainer is kept for this many seconds."""


class Runner:
    def __init__(self, queue: Queue, warm_ups: list[str]) -> None:
        self._queue, self._warm_ups = queue, warm_ups
        self._trainer: TrainerProcess | None = None
        self._initial_memory: int | None = None
        self._pending_warm_ups = list(warm_ups)
        self._standby_lock: BinaryIO | None = None
        self._dismissed = threading.Event()
        self._busy = threading.Lock()
        self._next_trial_deadline = 0.0

    def serve(self) -> None:
        if self._warm_ups:
            threading.Thread(target=self._watch_owner, args=(detach_stdin(),), daemon=True).start()
        else:
            self._dismissed.set()
        while True:
            # The standby lock is released before the last check of the queue, so no run is missed.
            is_exiting = self._dismissed.is_set() and not self._expects_trial
            if is_exiting:
                self._release_standby_lock()
            with self._busy:
                # Of several standby runners only one prepares a trainer, and the others leave the runs to it.
                if (self._dismissed.is_set() or self._standby_lock or self._trainer) and (claim := self._queue.claim()):
                    self._release_standby_lock()
                    self._execute_claim(claim)
                    continue
            if is_exiting:
                return self._stop_trainer()
            self._wait_or_warm_up()

    @property
    def _expects_trial(self) -> bool:
        return time.monotonic() < self._next_trial_deadline

    def _watch_owner(self, owner_pipe: int) -> None:
        os.read(owner_pipe, 1)
        self._dismissed.set()
        with self._busy:
            if self._trainer and self._pending_warm_ups:
                self._trainer.process.kill()

    def _wait_or_warm_up(self) -> None:
        with suppress(OSError):
            self._standby_lock = self._standby_lock or locks.acquire_lock(
                ensure_private_parent(self._queue.standby_lock_file)
            )
        if self._expects_trial or not (self._standby_lock and self._pending_warm_ups):
            time.sleep(0.02)
            return
        try:
            self._get_trainer(self._queue.threads, get_visible_gpus()).send_request(
                "warm_up", recipe=self._pending_warm_ups[0]
            )
            del self._pending_warm_ups[0]
        except UserError:
            # The first real run will hit the same error, and can report it.
            self._stop_trainer()
            self._pending_warm_ups = []

    def _release_standby_lock(self) -> None:
        if self._standby_lock:
            self._standby_lock.close()
            self._standby_lock = None

    def _execute_claim(self, claim: Claim) -> None:
        try:
            self._queue.start_runners()
            outcome = self._run_claimed(claim.run_directory, claim.threads, claim.gpus)
        except Exception as error:
            self._stop_trainer()
            outcome = make_failure_outcome(error)
        if outcome:
            claim.run_directory.record_outcome(claim.lock, outcome)
        claim.release()
        self._stop_trainer_if_grown()

    def _run_claimed(self, run_directory: RunDirectory, threads: int, gpus: str | None) -> Outcome | None:
        """Train the run or execute its command. Return the outcome, or None if the trainer has recorded it."""
        record = run_directory.read_record()
        environment = (
            execution_grants.consume_grant(run_directory) if execution_grants.needs_user_code(record) else None
        )
        if record.kind == "command":
            # Trials run side by side, and libraries that each took every core would slow each other many times over.
            thread_limit = {"OMP_NUM_THREADS": str(threads)} if record.trial else {}
            outcome = run_command(run_directory, record, thread_limit | (environment or {}))
            self._next_trial_deadline = time.monotonic() + _NEXT_TRIAL_TIMEOUT * bool(record.trial)
            return outcome
        trainer = self._get_trainer(record.runtime.threads if record.runtime else threads, gpus)
        with sample_system_load(run_directory, trainer.process.pid):
            trainer.send_request("train", path=run_directory.path, trusted=environment is not None)
        if environment is not None:
            self._stop_trainer()
        elif record.trial:
            self._next_trial_deadline = time.monotonic() + _NEXT_TRIAL_TIMEOUT
        return None

    def _get_trainer(self, threads: int, gpus: str | None) -> TrainerProcess:
        """Return a trainer with these `threads` and `gpus`.

        TensorFlow fixes both at start, so a change needs a new process.
        """
        if self._trainer and (
            (self._trainer.threads, self._trainer.gpus) != (threads, gpus) or self._trainer.process.poll() is not None
        ):
            self._stop_trainer()
        self._trainer = self._trainer or TrainerProcess(threads, gpus)
        return self._trainer

    def _stop_trainer_if_grown(self) -> None:
        """TensorFlow keeps the memory and compiled code of past runs, which only a new process releases."""
        if self._trainer:
            with suppress(psutil.Error):
                used = psutil.Process(self._trainer.process.pid).memory_info()
                memory = used.rss - getattr(used, "shared", 0)  # mapped datasets are the system's to free
                self._initial_memory = self._initial_memory or memory
                if memory > self._initial_memory + _MAX_MEMORY_GROWTH:
                    self._stop_trainer()

    def _stop_trainer(self) -> None:
        if self._trainer:
            self._trainer.close()
        self._trainer, self._initial_memory, self._pending_warm_ups = None, None, list(self._warm_ups)


if __name__ == "__main__":
    # A shell starts background jobs with Ctrl-C ignored. Commands would inherit that, and ignore Stop.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    Runner(Queue(Path(sys.argv[1])), sys.argv[2:]).serve()
