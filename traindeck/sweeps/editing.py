"""Deletes, restores and purges a sweep together with its trials. Each function returns those runs."""

from pathlib import Path

from traindeck.core import files
from traindeck.core.errors import UserError
from traindeck.runs import command_state, editing
from traindeck.runs.run_snapshot import RunSnapshot
from traindeck.sweeps.sweep import Sweep, find_sweeps


def check_sweep_deletable(sweep: Sweep) -> None:
    if sweep.has_driver:
        raise UserError(f"The sweep {sweep.id} is running. Stop it first.")
    for run in sweep.list_runs():
        editing.check_deletable(sweep.logdir, run)


def delete_sweep(sweep: Sweep) -> list[RunSnapshot]:
    with sweep.lock_sweeps():
        check_sweep_deletable(sweep)
        runs = sweep.list_runs()
        for run in runs:
            editing.delete_run(sweep.logdir, run)
        if sweep.get_file("json").exists():
            files.move_path(sweep.get_file("json"), sweep.get_file("deleted"))
    return runs


def restore_sweep(sweep: Sweep) -> list[RunSnapshot]:
    runs = [
        editing.restore_deleted_run(sweep.logdir, run)
        for run in sweep.list_runs(editing.list_deleted_runs(sweep.logdir))
    ]
    _restore_plan(sweep)
    return runs


def restore_run(logdir: Path, deleted_run: RunSnapshot) -> RunSnapshot:
    """Restore `deleted_run`. If it is a trial of a deleted sweep, that sweep returns too, without its other trials."""
    run = editing.restore_deleted_run(logdir, deleted_run)
    for sweep in find_sweeps(logdir, deleted=True):
        if sweep.list_runs([run]):
            _restore_plan(sweep)
    return run


def _restore_plan(sweep: Sweep) -> None:
    if sweep.get_file("deleted").exists():
        files.move_path(sweep.get_file("deleted"), sweep.get_file("json"))


def purge_sweep(sweep: Sweep) -> list[RunSnapshot]:
    delete_sweep(sweep)
    return purge_deleted_sweep(sweep)


def purge_deleted_sweep(sweep: Sweep) -> list[RunSnapshot]:
    """Purge a sweep that is in the trash, with those of its trials that are there too."""
    if sweep.get_file("json").exists():
        raise UserError(f"The sweep {sweep.id} is not in the trash.")
    sweep.snapshot.remove()  # first, since the cache keeps data that anything still links to
    runs = sweep.list_runs(editing.list_deleted_runs(sweep.logdir))
    for run in runs:
        editing.purge_run(sweep.logdir, run)
    if plan := find_sweeps(sweep.logdir, deleted=True).get(sweep):
        command_state.remove_secret_command(plan)
    for suffix in ("stop", "lock", "deleted"):
        sweep.get_file(suffix).unlink(missing_ok=True)
    return runs
