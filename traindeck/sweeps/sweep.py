"""A sweep on disk: its plan, and a lock that its driver holds. Its trials are ordinary runs that name it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from pydantic import ValidationError

from traindeck.core import locks
from traindeck.core.errors import UserError, format_list
from traindeck.core.files import write_atomic
from traindeck.runs.logdir import find_runs
from traindeck.runs.record import Status
from traindeck.runs.run_directory import STATE_DIRECTORY
from traindeck.runs.run_snapshot import RunSnapshot
from traindeck.sweeps.input_snapshot import InputSnapshot
from traindeck.sweeps.plan import SweepPlan


@dataclass(frozen=True)
class Sweep:
    logdir: Path
    id: str

    def get_file(self, suffix: str) -> Path:
        return self.logdir / STATE_DIRECTORY / "sweeps" / f"{self.id}.{suffix}"

    @property
    def has_driver(self) -> bool:
        return locks.is_locked(self.get_file("lock"))

    def read_plan(self) -> SweepPlan:
        return SweepPlan.model_validate_json(self.get_file("json").read_bytes())

    def save_plan(self, plan: SweepPlan) -> None:
        self.get_file("json").parent.mkdir(parents=True, exist_ok=True)
        write_atomic(self.get_file("json"), plan.model_dump_json(indent=1))

    def list_runs(self, candidates: Sequence[RunSnapshot] | None = None) -> list[RunSnapshot]:
        """Return the sweep's trials among `candidates`, or by default in its log directory."""
        runs = find_runs(self.logdir) if candidates is None else candidates
        return [run for run in runs if run.record.trial and run.record.trial.sweep == self.id]

    def determine_status(self, runs: Sequence[RunSnapshot]) -> Status:
        plan = self.read_plan()
        if self.has_driver or any(run.status.is_live for run in runs):
            return Status.RUNNING
        if plan.error:
            return Status.FAILED
        statuses = {run.status for run in runs}
        if plan.trials_to_come or len(plan.points) < plan.trials or Status.INTERRUPTED in statuses:
            return Status.STOPPED if self.get_file("stop").exists() else Status.INTERRUPTED
        return next((status for status in (Status.STOPPED, Status.FAILED) if status in statuses), Status.FINISHED)

    @property
    def snapshot(self) -> InputSnapshot:
        return InputSnapshot(self.get_file("inputs"), self.logdir)

    def lock_sweeps(self) -> BinaryIO:
        """Acquire the lock under which a sweep is started or deleted, so that only one of the two happens."""
        self.get_file("json").parent.mkdir(parents=True, exist_ok=True)
        return locks.wait_for_lock(self.get_file("json").with_name("sweeps.lock"))


def find_sweeps(logdir: Path, *, deleted: bool = False) -> dict[Sweep, SweepPlan]:
    """Return the log directory's sweeps, or with `deleted` those in the trash, the newest first."""
    plans = {}
    for file in (logdir / STATE_DIRECTORY / "sweeps").glob("*.deleted" if deleted else "*.json"):
        with suppress(OSError, ValidationError):
            plans[Sweep(logdir, file.stem)] = SweepPlan.model_validate_json(file.read_bytes())
    return dict(sorted(plans.items(), key=lambda item: -item[1].created))


def find_sweep(logdir: Path, reference: str, *, deleted: bool = False) -> Sweep | None:
    """Return the sweep with exactly this id or name, if there is one."""
    matches = [
        sweep for sweep, plan in find_sweeps(logdir, deleted=deleted).items() if reference in (sweep.id, plan.name)
    ]
    if len(matches) > 1:
        raise UserError(
            f"'{reference}' could be any of {format_list(sweep.id for sweep in matches)}. Give one of these ids."
        )
    return matches[0] if matches else None
