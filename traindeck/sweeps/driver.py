"""The process that runs a sweep: it creates each trial's runs, and submits them to the queue or to Ray.

Usage: `python -m traindeck.sweeps.driver LOGDIR SWEEP`. Only a user's command starts it, after any code that the sweep
needs was named or trusted.
"""

import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, Protocol

from traindeck.core import locks
from traindeck.core.errors import UserError, describe_error
from traindeck.core.terminal import escape_control_characters
from traindeck.jobs import control, launch
from traindeck.jobs.command import get_command_name
from traindeck.jobs.queue import Queue
from traindeck.runs import command_state
from traindeck.runs.record import Status, Trial
from traindeck.runs.run_directory import RunDirectory
from traindeck.runs.run_snapshot import RunSnapshot
from traindeck.sweeps.plan import SEED, SweepPlan
from traindeck.sweeps.pruning import RunningBest, compute_running_best, should_prune
from traindeck.sweeps.ranking import rank_trials
from traindeck.sweeps.sweep import Sweep

_RunKey = tuple[int, int]
"""A run's trial number and repeat number."""


class TrialHost(Protocol):
    """Where trials train: the local queue, or a Ray cluster."""

    @property
    def max_concurrent_trials(self) -> int:
        """How many trials can train at once."""

    def has_capacity(self) -> bool: ...

    def submit(self, run_directory: RunDirectory, lock: BinaryIO) -> None: ...

    def poll_workers(self) -> None: ...


class _LocalQueue:
    def __init__(self, logdir: Path) -> None:
        self._queue, self._last_start_time = Queue(logdir), 0.0

    @property
    def max_concurrent_trials(self) -> int:
        return self._queue.parallel_trials

    def has_capacity(self) -> bool:
        return True

    def submit(self, run_directory: RunDirectory, lock: BinaryIO) -> None:
        launch.enqueue_run(run_directory, lock, start_runners=False)
        self.poll_workers()

    def poll_workers(self) -> None:
        """Start runners if needed. That is rare, since a runner that has ended a trial takes the next by itself."""
        if time.monotonic() - self._last_start_time > 1 and self._queue.list_waiting():
            self._last_start_time = time.monotonic()
            self._queue.start_runners()


class _Driver:
    def __init__(self, sweep: Sweep, plan: SweepPlan, host: TrialHost) -> None:
        self._sweep, self._plan, self._host, self._snapshot = sweep, plan, host, sweep.snapshot
        self._runs = {(trial.number, trial.repeat): run for run in sweep.list_runs() if (trial := run.record.trial)}
        self._to_resume = [key for key, run in sorted(self._runs.items()) if _should_resume(run)]
        self._inherited = {key for key, run in self._runs.items() if run.status.is_live}
        """Those whose runner may have been killed with the last driver, so that they will end as interrupted."""
        self._curves: dict[_RunKey, tuple[Status, RunningBest]] = {}
        if not self._are_all_runs_created():
            self._update_plan(trials_to_come=True)
            for run in () if plan.script else self._runs.values():
                self._snapshot.restore_from_trial(run)

    def run_until_ended(self) -> None:
        while True:
            start_time = time.thread_time()
            self._host.poll_workers()
            self._runs |= {key: run.reread() for key, run in self._runs.items() if run.status.is_live}
            for key in [key for key in self._inherited if not self._runs[key].status.is_live]:
                self._inherited.remove(key)
                if self._runs[key].status == Status.INTERRUPTED:
                    self._to_resume.append(key)
            if self._plan.prune:
                self._prune_trials()
            if self._plan.trials_to_come and self._are_all_runs_created():
                self._update_plan(trials_to_come=False)
                self._snapshot.remove()
            if self._sweep.get_file("stop").exists():
                control.stop_runs(self._list_live_runs())
            elif self._submit_next():
                continue
            if not self._list_live_runs():
                return
            time.sleep(0.04 + 20 * (time.thread_time() - start_time))  # leave the cores to the trials

    def _prune_trials(self) -> None:
        for key, run in self._runs.items():
            if run.status == Status.QUEUED:
                self._curves.pop(key, None)
            elif run.status == Status.RUNNING or key not in self._curves or self._curves[key][0] != run.status:
                self._curves[key] = run.status, compute_running_best(run, self._plan.ranking_goal)
        finished = [curve for status, curve in self._curves.values() if status == Status.FINISHED]
        for key, (status, curve) in self._curves.items():
            if status == Status.RUNNING:
                unfinished = [
                    other_curve
                    for other_key, (other_status, other_curve) in self._curves.items()
                    if other_key != key and other_status != Status.FINISHED
                ]
                if should_prune(curve, finished, unfinished):
                    self._runs[key].directory.request_prune()

    def _are_all_runs_created(self) -> bool:
        return len(self._runs) >= self._plan.trials * self._plan.repeats

    def _update_plan(self, **changes: object) -> None:
        self._plan = self._plan.model_copy(update=changes)
        self._sweep.save_plan(self._plan)

    def _list_live_runs(self) -> list[RunSnapshot]:
        return [run for run in self._runs.values() if run.status.is_live]

    def _submit_next(self) -> bool:
        """Submit the runs that are due, or choose the next search point. Return whether anything was done."""
        plan, submitted = self._plan, False
        missing = [(number, repeat) for number in range(len(plan.points)) for repeat in range(plan.repeats)]
        for key in [*self._to_resume, *(key for key in missing if key not in self._runs)]:
            if not self._host.has_capacity() or self._sweep.get_file("stop").exists():
                return False
            if key in self._runs:
                self._resume_run(key)
            else:
                self._create_run(*key)
            submitted = True
        if len(plan.points) == plan.trials or len(self._list_live_runs()) >= self._host.max_concurrent_trials:
            return submitted
        from traindeck.sweeps.search import suggest_next_point

        point = suggest_next_point(plan, rank_trials(plan, list(self._runs.values())))
        self._update_plan(points=[*plan.points, point])
        return True

    def _resume_run(self, key: _RunKey) -> None:
        self._to_resume.remove(key)
        run = self._runs[key]
        with suppress(UserError):  # it has already been resumed separately
            self._host.submit(run.directory, control.reopen_run(run, trust_code=self._plan.needs_user_code))
        self._runs[key] = run.reread()

    def _create_run(self, number: int, repeat: int) -> None:
        plan, point = self._plan, self._plan.points[number]
        trial, logdir = Trial(sweep=self._sweep.id, number=number, repeat=repeat), self._sweep.logdir
        values = point | ({SEED: plan.config.get(SEED, 0) + repeat} if plan.repeats > 1 else {})
        pairs = (f"{key}={plan.format_value(key, value)}" for key, value in values.items())
        name = escape_control_characters(" ".join([plan.recipe or get_command_name(plan.command), *pairs]), keep="")[
            :200
        ]
        if plan.script:
            command = plan.build_command(values, command_state.load_unredacted_command(plan))
            trial = trial.model_copy(update={"values": values})
            run_directory, lock = launch.create_command_run(
                logdir, command, name, plan.script.folder, config=values, goal=plan.goal, trial=trial
            )
        else:
            request = replace(
                self._snapshot.prepare_request(plan.build_recipe(point, repeat)), trial=trial, goal=plan.goal
            )
            run_directory, lock = launch.create_run(logdir, request, name)
        self._host.submit(run_directory, lock)
        self._runs[number, repeat] = RunSnapshot.read(run_directory.path)


def _should_resume(run: RunSnapshot) -> bool:
    return control.can_resume(run) and run.status != Status.PRUNED


def main(sweep: Sweep) -> None:
    lock = locks.acquire_lock(sweep.get_file("lock"), timeout=1)
    if lock is None:
        return
    with lock:
        try:
            plan = sweep.read_plan()
            if plan.ray:
                from traindeck.sweeps.cluster import RayCluster
            _Driver(sweep, plan, RayCluster(plan.ray) if plan.ray else _LocalQueue(sweep.logdir)).run_until_ended()
        except Exception as error:
            sweep.save_plan(sweep.read_plan().model_copy(update={"error": describe_error(error)}))


if __name__ == "__main__":
    main(Sweep(Path(sys.argv[1]), sys.argv[2]))
