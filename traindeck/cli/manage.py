"""Commands that manage runs and the queue."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from traindeck.cli import output, printers
from traindeck.cli.options import Json, Logdir, RunArgument, RunArguments, resolve_run_arguments
from traindeck.core.errors import UserError, format_list

if TYPE_CHECKING:
    from traindeck.runs.run_snapshot import RunSnapshot
    from traindeck.sweeps.sweep import Sweep


def stop(
    runs: Annotated[list[str], Parameter(help="Runs, or a sweep's id.")],
    /,
    *,
    logdir: Logdir = None,
    json: Json = False,
) -> None:
    """Stop runs, and wait until they are evaluated and saved. A queued run is cancelled."""
    from traindeck.jobs import control
    from traindeck.runs.logdir import resolve_logdir
    from traindeck.sweeps import control as sweep_control
    from traindeck.sweeps.sweep import find_sweep

    if len(runs) == 1 and (sweep := find_sweep(resolve_logdir(logdir), runs[0])):
        sweep_control.stop_sweep(sweep)
        sweep_control.wait_for_sweep(sweep)
        return (
            output.print_json([run.to_json() for run in sweep.list_runs()])
            if json
            else output.print_line(f"Stopped {sweep.id}.")
        )
    selected = resolve_run_arguments(logdir, *runs)
    control.stop_runs(selected)
    # A script of the user's own ends only when it next logs, which may be never.
    ended = [run.reread() if run.record.kind == "tracked" else control.wait_for_run(run) for run in selected]
    (printers.print_runs_json if json else printers.print_runs_table)(ended)


def rename(
    run: RunArgument,
    name: Annotated[str, Parameter(help="The new name.")],
    /,
    *,
    logdir: Logdir = None,
    json: Json = False,
) -> None:
    """Give a run another name. Its id and its directory stay."""
    from traindeck.runs.editing import annotate_run

    printers.print_action_results([annotate_run(*resolve_run_arguments(logdir, run), name=name)], "Renamed to", json)


def hide(runs: RunArguments, /, *, logdir: Logdir = None, json: Json = False) -> None:
    """Leave runs out of the list of runs. Nothing of them is changed or deleted."""
    from traindeck.runs.editing import annotate_run

    printers.print_action_results(
        [annotate_run(run, hidden=True) for run in resolve_run_arguments(logdir, *runs)], "Hid", json
    )


def unhide(runs: RunArguments, /, *, logdir: Logdir = None, json: Json = False) -> None:
    """List hidden runs again. `runs --all` shows which they are."""
    from traindeck.runs.editing import annotate_run

    printers.print_action_results(
        [annotate_run(run, hidden=False) for run in resolve_run_arguments(logdir, *runs)], "Unhid", json
    )


def delete(
    runs: Annotated[list[str], Parameter(help="Runs, or sweeps' ids.")],
    /,
    *,
    purge: Annotated[bool, Parameter(help="Free the disk for good. It takes runs that are in the trash too.")] = False,
    logdir: Logdir = None,
    json: Json = False,
) -> None:
    """Move runs, or sweeps with their trials, to the trash, from where they can be restored."""
    from traindeck.runs import editing
    from traindeck.runs.logdir import find_runs, resolve_logdir, select_run
    from traindeck.sweeps import editing as sweep_editing

    directory = resolve_logdir(logdir)
    present, trash = find_runs(directory), editing.list_deleted_runs(directory) if purge else []
    sweeps = _resolve_sweeps(directory, runs, present + trash, present=True, deleted=purge)
    picked = [
        select_run(run, present if run == "latest" else present + trash, directory) for run in runs if run not in sweeps
    ]
    selected_runs = list({run.path: run for run in picked}.values())
    for run in selected_runs:
        editing.check_deletable(directory, run)
    for sweep in sweeps.values():
        sweep_editing.check_sweep_deletable(sweep)
    for run in selected_runs:
        (editing.purge_run if purge else editing.delete_run)(directory, run)
    for sweep in dict.fromkeys(sweeps.values()):
        selected_runs += (sweep_editing.purge_sweep if purge else sweep_editing.delete_sweep)(sweep)
    _print_results(selected_runs, sweeps, "Purged" if purge else "Deleted", json)
    if not purge:
        output.print_messages(
            "`traindeck restore RUN` brings one back, and `traindeck delete --purge RUN` frees the disk."
        )


def restore(*runs: RunArgument, logdir: Logdir = None, json: Json = False) -> None:
    """Bring deleted runs or sweeps back. With none named, list the trash."""
    from traindeck.runs import editing
    from traindeck.runs.logdir import resolve_logdir, select_run
    from traindeck.sweeps import editing as sweep_editing
    from traindeck.sweeps.sweep import find_sweeps

    directory = resolve_logdir(logdir)
    trash = editing.list_deleted_runs(directory)
    if not runs:
        output.print_messages(
            *(f"The sweep {sweep.id} is in the trash." for sweep in find_sweeps(directory, deleted=True))
        )
        return output.print_json([run.to_json() for run in trash]) if json else printers.print_runs_table(trash)
    sweeps = _resolve_sweeps(directory, runs, trash, present=False, deleted=True)
    picked = [select_run(run, trash, f"the trash of {directory}") for run in runs if run not in sweeps]
    restored = [sweep_editing.restore_run(directory, run) for run in {run.path: run for run in picked}.values()]
    for sweep in dict.fromkeys(sweeps.values()):
        restored += sweep_editing.restore_sweep(sweep)
    _print_results(restored, sweeps, "Restored", json)


def _resolve_sweeps(
    directory: Path, references: Sequence[str], runs: Sequence[RunSnapshot], *, present: bool, deleted: bool
) -> dict[str, Sweep]:
    """Return the `references` that name sweeps. Raises `UserError` for one that also names a run."""
    from traindeck.sweeps.sweep import find_sweep

    sweeps = {}
    for reference in references:
        sweep = find_sweep(directory, reference) if present else None
        if sweep := sweep or (find_sweep(directory, reference, deleted=True) if deleted else None):
            if namesakes := [run.id for run in runs if reference in (run.id, run.name)]:
                raise UserError(
                    f"'{reference}' could be any of {format_list([sweep.id, *namesakes])}. Give one of these ids."
                )
            sweeps[reference] = sweep
    return sweeps


def _print_results(runs: Sequence[RunSnapshot], sweeps: Mapping[str, Sweep], verb: str, json: bool) -> None:
    if json and sweeps:
        return output.print_json([run.to_json() for run in runs])
    printers.print_action_results(runs, verb, json)
    for sweep in dict.fromkeys(sweeps.values()):
        output.print_line(f"{verb} the sweep {sweep.id}.")


def queue(
    *,
    parallel: Annotated[int | None, Parameter(help="Set how many runs train at once in this log directory.")] = None,
    logdir: Logdir = None,
    json: Json = False,
) -> None:
    """Show the waiting runs, and how many train at once."""
    from traindeck.jobs.queue import Queue
    from traindeck.runs.logdir import resolve_logdir

    run_queue = Queue(resolve_logdir(logdir))
    if parallel is None:
        run_queue.try_start_runners()
    else:
        run_queue.set_parallel(parallel)
    waiting = [directory.path.name for directory in run_queue.list_waiting()]
    if json:
        return output.print_json({"parallel": run_queue.parallel, "threads": run_queue.threads, "waiting": waiting})
    output.print_line(
        f"Runs at once: {run_queue.parallel}. Threads for each: "
        f"{run_queue.threads}. Waiting: {', '.join(waiting) or 'none'}."
    )


COMMANDS = (stop, rename, hide, unhide, delete, restore, queue)
