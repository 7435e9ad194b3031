"""The files that a script logs with its run. No name or symbolic link can lead outside the run directory."""

import os
import re
from pathlib import Path

from traindeck.core.errors import UserError, make_unknown_name_error
from traindeck.core.files import PARTIAL_SUFFIX, copy_atomic
from traindeck.runs.run_directory import RunDirectory


def list_artifacts(run_directory: RunDirectory) -> list[str]:
    if run_directory.artifacts_directory.is_symlink():
        return []
    paths = (Path(parent, name) for parent, _, names in os.walk(run_directory.artifacts_directory) for name in names)
    regular_files = (
        path for path in paths if not path.is_symlink() and path.is_file() and path.suffix != PARTIAL_SUFFIX
    )
    return sorted(path.relative_to(run_directory.artifacts_directory).as_posix() for path in regular_files)


def get_artifact_path(run_directory: RunDirectory, name: str) -> Path:
    if name not in (names := list_artifacts(run_directory)):
        raise (
            make_unknown_name_error("file", name, names)
            if names
            else UserError("This run kept no files. Log one with log_file.")
        )
    return run_directory.artifacts_directory / name


def plan_artifact_copies(run_directory: RunDirectory, path: Path, name: str | None) -> dict[Path, Path]:
    """Return the destination of the file `path`, or of each file under it. All are validated before any is copied."""
    name = Path(os.path.abspath(path)).name if name is None else str(name)  # noqa: PTH100 (a link keeps its own name)
    if not path.is_dir():
        if not path.is_file():
            raise UserError(f"There is no file {path} to log. Save it first.")
        return {path: _resolve_destination(run_directory, name)}
    if run_directory.path.resolve().is_relative_to(path.resolve()):
        raise UserError(f"{path} holds the run itself. Log the files in it that you want to keep.")
    files = (file for file in sorted(path.rglob("*")) if file.is_file() and "tfevents" not in file.name)
    return {file: _resolve_destination(run_directory, f"{name}/{file.relative_to(path).as_posix()}") for file in files}


def _resolve_destination(run_directory: RunDirectory, name: str) -> Path:
    target = run_directory.artifacts_directory / name
    if (
        any(part in ("", ".", "..") or len(os.fsencode(part)) > 255 for part in name.split("/"))
        or re.search(r"[\\\x00-\x1f\ud800-\udfff]|^[A-Za-z]:", name)
        or not target.resolve().is_relative_to(run_directory.path.resolve() / run_directory.artifacts_directory.name)
    ):
        raise UserError(f"{name!r} cannot name a file within the run. Give a name such as 'checkpoints/best.pt'.")
    if "tfevents" in name:
        raise UserError(f"TensorBoard would read {name!r} as a log. Give it a name without 'tfevents'.")
    if target.is_dir() or any(parent.is_file() for parent in target.parents):
        raise UserError(f"{name!r} would be both a file and a directory within the run. Give another name.")
    return target


def copy_artifacts(run_directory: RunDirectory, copies: dict[Path, Path]) -> None:
    run_directory.artifacts_directory.mkdir(exist_ok=True)  # without parents, so that a moved run is not recreated
    for source, target in copies.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        copy_atomic(source, target)
