"""Keeps a copy from being readable by more accounts than its sources are."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def restrict_permissions(targets: Iterable[Path], sources: Iterable[str | Path]) -> None:
    """Remove from each target the group and other permissions of accounts that cannot read every source.

    Permissions are never added. Missing sources are ignored.
    """
    source_permissions = set()
    for source in sources:
        with suppress(OSError):
            status = os.stat(source)  # noqa: PTH116 (constructing a Path per image costs more than the call)
            source_permissions.add((status.st_mode, status.st_gid))
    for target in targets:
        status, denied_bits = target.stat(), 0
        for source_mode, source_group in source_permissions:
            denied_bits |= _get_denied_bits(source_mode, same_group=source_group == status.st_gid)
        if status.st_mode & denied_bits:
            with suppress(PermissionError):  # FAT and some network file systems have no modes
                target.chmod(stat.S_IMODE(status.st_mode) & ~denied_bits)


def restrict_tree_permissions(directory: Path, sources: Iterable[str | Path]) -> None:
    """Apply `restrict_permissions` to `directory` and everything below it."""
    restrict_permissions([directory, *directory.rglob("*")], sources)


def _get_denied_bits(source_mode: int, *, same_group: bool) -> int:
    denied_bits = 0
    if not source_mode & stat.S_IROTH:
        denied_bits |= stat.S_IRWXO
    # Members of a different group have the source's permissions for others.
    if not source_mode & (stat.S_IRGRP if same_group else stat.S_IROTH):
        denied_bits |= stat.S_IRWXG
    return denied_bits
