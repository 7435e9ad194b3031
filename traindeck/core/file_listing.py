"""Lists a dataset's files, without the hidden ones that operating systems and notebooks create."""

import os
from collections.abc import Iterator
from pathlib import Path

from traindeck.core import limits

FileSignature = tuple[int, int, int, int] | None
"""A file's size, modification time, status change time and inode, or None where it is missing.

`cp -p` and archive tools restore the modification time, but cannot set the last two.
"""

_IGNORED_NAMES = {"__macosx", "thumbs.db", "desktop.ini", "__pycache__", "$recycle.bin", "@eadir"}


def get_file_signature(path: str | Path) -> FileSignature:
    try:
        status = os.stat(path)  # noqa: PTH116 (a Path for each of many files costs more than the stat)
    except OSError, ValueError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def list_files(root: Path) -> list[str]:
    """Return the sorted paths of the files under `root`, relative to it and with forward slashes."""
    files = []
    for file in _walk_files(root, "", frozenset()):
        files.append(file)
        limits.check_limit("files or more", len(files), limits.EXAMPLES)
    return sorted(files)


def _walk_files(directory: Path, prefix: str, ancestors: frozenset[Path]) -> Iterator[str]:
    resolved = directory.resolve()
    if resolved in ancestors:
        return
    with os.scandir(directory) as scan:
        entries = [
            entry
            for entry in scan
            if not entry.name.startswith((".", "~$")) and entry.name.lower() not in _IGNORED_NAMES
        ]
    for entry in entries:
        if entry.is_dir():
            yield from _walk_files(Path(entry), f"{prefix}{entry.name}/", ancestors | {resolved})
        elif entry.is_file() or entry.is_symlink():
            yield prefix + entry.name
