"""Copies a run's files between machines that share no disk."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from traindeck.core.errors import UserError
from traindeck.core.files import PARTIAL_SUFFIX, write_atomic
from traindeck.runs.run_directory import LOCK_FILE, RECORD_FILE, RunDirectory

FileChange = tuple[str, int | None, bytes]
"""A file's name, the offset to append at (None to replace the file), and the bytes."""

_LOCAL_ONLY_NAMES = (LOCK_FILE, "notes.json", "stop", "data", "source.json", "changes.patch")


def _is_append_only(name: str) -> bool:
    return "tfevents" in name or name in ("output.log", "load.jsonl")


@dataclass
class RunMirror:
    run_directory: RunDirectory
    _sent: dict[str, tuple[int, int]] = field(default_factory=dict)

    def collect_changes(self) -> list[FileChange]:
        """Return the file changes since the last call.

        The record is read first and listed last, and the checkpoint is read before the events and listed after them. So
        an interrupted copy still has everything that its record and its checkpoint refer to.
        """
        file_changes = self._read_changes([RECORD_FILE, self.run_directory.checkpoint_file.name])
        with suppress(FileNotFoundError):  # a temporary directory was removed during the listing
            names = [
                path.relative_to(self.run_directory.path).as_posix()
                for path in self.run_directory.path.rglob("*")
                if path.is_file()
            ]
            excluded_names = (*_LOCAL_ONLY_NAMES, RECORD_FILE, self.run_directory.checkpoint_file.name)
            file_changes += self._read_changes(
                [name for name in names if PARTIAL_SUFFIX not in name and name.partition("/")[0] not in excluded_names]
            )
        return file_changes[::-1]

    def _read_changes(self, names: list[str]) -> list[FileChange]:
        file_changes: list[FileChange] = []
        for name in names:
            with suppress(FileNotFoundError), (self.run_directory.path / name).open("rb") as file:
                status, previous = os.fstat(file.fileno()), self._sent.get(name)
                current = status.st_size, status.st_mtime_ns
                if current != previous:
                    offset = (previous[0] if previous else 0) if _is_append_only(name) else None
                    file.seek(offset or 0)
                    file_changes.append((name, offset, file.read(current[0] - (offset or 0))))
                    self._sent[name] = current
        return file_changes


def apply_changes(changes: list[FileChange], root: Path) -> None:
    """Write `changes` under `root`. Raises `UserError` for a name that leads outside it."""
    for name, offset, content in changes:
        path = (root / name).resolve()
        if root.resolve() not in path.parents:
            raise UserError(f"The cluster sent the file {name}, which is outside its run.")
        path.parent.mkdir(parents=True, exist_ok=True)
        if offset is None:
            write_atomic(path, content)
            continue
        with path.open("ab") as file:
            file.truncate(offset)
            file.write(content)
