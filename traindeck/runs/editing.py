"""Renames, annotates, hides, deletes, restores and purges stored runs."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote, unquote

from traindeck.core import files, locks
from traindeck.core.errors import UserError
from traindeck.runs import cache_cleanup, command_state, provenance
from traindeck.runs.external_annotations import save_external_annotations
from traindeck.runs.logdir import find_runs
from traindeck.runs.record import RunAnnotations, Status
from traindeck.runs.run_directory import STATE_DIRECTORY, validate_run_name
from traindeck.runs.run_snapshot import RunSnapshot

# TensorBoard reads every file with "tfevents" in its name, even in a hidden directory.
_EVENT_FILE_MARKER, _DELETED_EVENT_FILE_MARKER = "tfevents", "tf~deleted~events"


def require_traindeck_run(run: RunSnapshot, action: str) -> None:
    """Raise `UserError` if `run` is an external log, on which `action` is not allowed."""
    if run.is_external:
        raise UserError(
            f"Traindeck did not make '{run.name}', so it will not {action} it. Its directory is {run.path}."
        )


def annotate_run(
    run: RunSnapshot,
    *,
    name: str | None = None,
    tags: Sequence[str] | None = None,
    note: str | None = None,
    hidden: bool | None = None,
) -> RunSnapshot:
    """Change the given annotations of `run`, keep the others, and return the updated run."""
    current = run.reread().annotations
    annotations = RunAnnotations(
        name=current.name if name is None else validate_run_name(name),
        tags=current.tags if tags is None else tuple(dict.fromkeys(tag.strip() for tag in tags if tag.strip())),
        note=current.note if note is None else note,
        thresholds=current.thresholds,
        hidden=current.hidden if hidden is None else hidden,
    )
    if run.is_external:
        save_external_annotations(run.path, annotations)
    else:
        run.directory.save_annotations(annotations)
    return replace(run, annotations=annotations)


def _get_trash_directory(logdir: Path) -> Path:
    return logdir / STATE_DIRECTORY / "trash"


def list_deleted_runs(logdir: Path) -> list[RunSnapshot]:
    runs = [RunSnapshot.read(path, unquote(path.name)) for path in _get_trash_directory(logdir).glob("*/")]
    return sorted(runs, key=lambda run: run.record.created, reverse=True)


def read_deleted_metrics(deleted_run: RunSnapshot) -> RunSnapshot:
    """Return `deleted_run` with the metrics of its event files, which the trash has renamed."""
    from traindeck.events.reader import read_events

    names = [
        file.relative_to(deleted_run.path).as_posix()
        for file in deleted_run.path.rglob(f"*{_DELETED_EVENT_FILE_MARKER}*")
    ]
    events = read_events(deleted_run.path, names)
    return replace(
        deleted_run,
        cached_metrics=deleted_run.add_recorded_metrics(deleted_run.compute_extremes(events), events.replaced),
    )


def check_deletable(logdir: Path, run: RunSnapshot) -> None:
    require_traindeck_run(run, "delete")
    if run.reread().status.is_live:
        raise UserError(f"'{run.name}' is {run.status}. Stop it first.")
    if run.reread().status in (Status.INTERRUPTED, Status.DAMAGED):  # it never recorded its end
        locks.require_reliable_locks(run.path)
    if logdir not in run.path.parents:
        raise UserError(f"'{run.name}' is not inside {logdir}. Give --logdir {run.path.parent}.")


def delete_run(logdir: Path, run: RunSnapshot) -> RunSnapshot:
    """Move a run to the trash, and return it at its new path."""
    check_deletable(logdir, run)
    target = _get_trash_directory(logdir) / quote(run.path.relative_to(logdir).as_posix(), safe="")
    if target.exists():
        raise UserError(f"The trash already has a run '{run.id}'. Rename this one's directory, or purge that one.")
    if run.path.is_symlink():
        raise UserError(f"{run.path} is a link to a run elsewhere. Remove the link, or delete the run where it is.")
    target.parent.mkdir(parents=True, exist_ok=True)
    with _lock_ended_run(run):
        files.move_path(run.path, target)
    _rename_event_files(target, _EVENT_FILE_MARKER, _DELETED_EVENT_FILE_MARKER)
    return replace(run, path=target)


def restore_deleted_run(logdir: Path, deleted: RunSnapshot) -> RunSnapshot:
    target = logdir / deleted.location
    if deleted.path.parent != _get_trash_directory(logdir) or logdir not in target.resolve().parents:
        raise UserError(f"'{deleted.name}' is not in the trash of {logdir}.")
    if target.exists():
        raise UserError(f"'{deleted.name}' cannot be restored, because {target} exists. Move that away first.")
    _rename_event_files(deleted.path, _DELETED_EVENT_FILE_MARKER, _EVENT_FILE_MARKER)
    target.parent.mkdir(parents=True, exist_ok=True)
    files.move_path(deleted.path, target)
    return RunSnapshot.read(target, deleted.location)


def purge_run(logdir: Path, run: RunSnapshot) -> None:
    """Permanently remove a run, whether or not it is in the trash, and the cached data that only it used."""
    deleted = run if run.path.parent == _get_trash_directory(logdir) else delete_run(logdir, run)
    data_file_names = cache_cleanup.list_data_file_names(deleted)
    provenance.remove_changes(deleted.directory)
    files.remove_path(deleted.path)
    command_state.remove_secret_command(deleted.record)
    cache_cleanup.remove_unused_cache_entries(
        deleted, data_file_names, [*find_runs(logdir), *list_deleted_runs(logdir)]
    )


@contextmanager
def _lock_ended_run(run: RunSnapshot) -> Iterator[None]:
    with run.directory.lock_ended_run() as lock:
        if sys.platform == "win32":  # Windows cannot move a directory that has an open file
            lock.close()
        yield


def _rename_event_files(directory: Path, old: str, new: str) -> None:
    for file in list(directory.rglob(f"*{old}*")):
        if file.is_file():
            files.move_path(file, file.with_name(file.name.replace(old, new)))
