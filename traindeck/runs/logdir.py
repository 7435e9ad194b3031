"""Finds the runs of a log directory, including external ones. Nothing here writes into it."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from traindeck.core import locks
from traindeck.core.errors import UserError, format_list
from traindeck.runs.external_annotations import make_annotation_key, read_external_annotations
from traindeck.runs.record import RunAnnotations, RunRecord, Status
from traindeck.runs.run_directory import LOCK_FILE, RECORD_FILE, STATE_DIRECTORY
from traindeck.runs.run_snapshot import HPARAMS_DIRECTORY, RunSnapshot

_SPLIT_DIRECTORY = re.compile(r"train(ing)?|val(id|idation)?|test|eval(uation|_.+)?", re.IGNORECASE)


def resolve_logdir(requested: str | Path | None = None) -> Path:
    """Return the absolute log directory: `requested`, or else `$TRAINDECK_LOGDIR`, or else `logs`."""
    path = Path(requested or os.environ.get("TRAINDECK_LOGDIR") or "logs").expanduser().resolve()
    if path.exists() and not path.is_dir():
        raise UserError(f"The log directory {path} is a file. Give the directory that holds it.")
    return path


def find_runs(logdir: Path) -> list[RunSnapshot]:
    """Return every run, the newest first. External runs lack the settings and metrics in their event files."""
    runs, files_by_location = [], {}
    for location, files in _walk_logdir(str(logdir), "", set()):
        if files is None:
            runs.append(RunSnapshot.read(logdir / location, location or "."))
        else:
            files_by_location[location] = files
    files_by_run: dict[str, list[str]] = {}
    for location, files in files_by_location.items():
        owner = _find_owning_run(logdir, location, files_by_location)
        subdirectory = location.removeprefix(owner).lstrip("/")
        files_by_run.setdefault(owner, []).extend(f"{subdirectory}/{file}".lstrip("/") for file in files)
    annotations = read_external_annotations() if files_by_run else {}
    runs += [_make_external_run(logdir, location, files, annotations) for location, files in files_by_run.items()]
    return sorted(runs, key=lambda run: (run.record.created, run.location), reverse=True)


def _find_owning_run(logdir: Path, location: str, files_by_location: dict[str, list[str]]) -> str:
    """Return the location of the run that the event files at `location` belong to: its own, or an ancestor's."""
    if not location:
        return location
    parent, _, name = location.rpartition("/")
    ancestor = parent
    while ancestor and ancestor not in files_by_location:
        ancestor = ancestor.rpartition("/")[0]
    subdirectory = location.removeprefix(ancestor).lstrip("/")
    if ancestor in files_by_location and _is_add_scalars_directory(
        subdirectory, f"{logdir}/{location}/{min(files_by_location[location])}"
    ):
        return _find_owning_run(logdir, ancestor, files_by_location)
    has_train = any(f"{parent}/{word}".lstrip("/") in files_by_location for word in ("train", "training", "Train"))
    is_split = _SPLIT_DIRECTORY.fullmatch(name) and (has_train or parent in files_by_location)
    return parent if is_split or (HPARAMS_DIRECTORY.fullmatch(name) and parent in files_by_location) else location


def _is_add_scalars_directory(subdirectory: str, file: str) -> bool:
    """Detect the directory TAG_KEY of PyTorch's `add_scalars(TAG, {KEY: ...})`, or tensorboardX's TAG/KEY."""
    if "_" not in subdirectory and "/" not in subdirectory:
        return False
    from traindeck.events.first_tag import read_first_tag

    tag = read_first_tag(file)
    return tag is not None and subdirectory.startswith((f"{tag.replace('/', '_')}_", f"{tag}/"))


def _walk_logdir(
    directory: str, location: str, ancestor_inodes: set[tuple[int, int]]
) -> Iterator[tuple[str, list[str] | None]]:
    """Yield each location with its event file names, or with None for a Traindeck run.

    Follows links, like TensorBoard.
    """
    try:
        status = os.stat(directory)  # noqa: PTH116 (thousands of directories are walked each second)
        with os.scandir(directory) as scan:
            entries = {entry.name: entry.is_dir() for entry in scan}
    except OSError:
        return
    inode = status.st_dev, status.st_ino
    if inode in ancestor_inodes:
        return
    # Other tools write a run.json too, so a Traindeck run must have two of these files.
    if len(entries.keys() & {RECORD_FILE, LOCK_FILE, "notes.json"}) >= 2:
        if RECORD_FILE in entries or not locks.is_locked(Path(directory, LOCK_FILE)):
            yield location, None
        return
    if files := [name for name, is_directory in entries.items() if "tfevents" in name and not is_directory]:
        yield location, files
    for name, is_directory in entries.items():
        if is_directory and name != STATE_DIRECTORY:
            yield from _walk_logdir(f"{directory}/{name}", f"{location}/{name}".lstrip("/"), ancestor_inodes | {inode})


def _make_external_run(
    logdir: Path, location: str, files: list[str], annotations_by_path: dict[str, RunAnnotations]
) -> RunSnapshot:
    start_times = [float(match[1]) for file in files if (match := re.search(r"tfevents\.(\d{9,10})\b", file))]
    record = RunRecord(kind="external", created=min(start_times, default=0), status=Status.EXTERNAL)
    path = logdir / location
    annotations = annotations_by_path.get(make_annotation_key(path)) or RunAnnotations(name=location or logdir.name)
    return RunSnapshot(path, location or ".", record, annotations, None, tuple(files))


def require_runs(logdir: Path) -> list[RunSnapshot]:
    """Return every run in `logdir`, or raise `UserError` if it has none."""
    if runs := find_runs(logdir):
        return runs
    raise UserError(f"There are no runs in {logdir}. Is --logdir right?")


def resolve_runs(logdir: Path, references: Sequence[str | Path]) -> list[RunSnapshot]:
    runs = find_runs(logdir)
    return [select_run(str(reference), runs, logdir) for reference in references]


def select_run(reference: str, runs: list[RunSnapshot], scope: object) -> RunSnapshot:
    """Return the run that `reference` names: by id, name, unique prefix of either, path, or `latest`."""
    if reference == "latest" and runs:
        return runs[0]
    path = Path(reference).expanduser()
    is_directory = bool(reference) and os.path.isdir(path)  # noqa: PTH112 (unlike Path's, it takes an overlong name)
    matches = (
        [run for run in runs if run.id == reference]
        or [run for run in runs if run.name == reference]
        or (_find_runs_at_path(path.resolve(), runs) if is_directory else [])
        or [run for run in runs if reference and (run.id.startswith(reference) or run.name.startswith(reference))]
    )
    if len(matches) > 1:
        raise UserError(
            f"'{reference}' could be any of {format_list(run.id for run in matches)}. Give one of these ids."
        )
    if not matches:
        hint = f"It has: {format_list(run.id for run in runs)}." if runs else "It has no runs; is --logdir right?"
        raise UserError(f"There is no run '{reference}' in {scope}. {hint}")
    return matches[0]


def _find_runs_at_path(path: Path, runs: list[RunSnapshot]) -> list[RunSnapshot]:
    matches = [run for run in runs if run.path == path]
    return matches or [replace(run, location=path.name) for run in find_runs(path) if run.location == "."]
