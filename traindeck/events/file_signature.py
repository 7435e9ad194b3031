"""Detects that a file has changed without reading it."""

import os
from pathlib import Path

FileSignature = tuple[int, int, int]


def get_file_signature(path: str | Path) -> FileSignature:
    """Return the file's size, modification time and change time."""
    status = os.stat(path)  # noqa: PTH116 (called for thousands of files a second)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
