"""File locks. The operating system releases one when its process ends, so a held lock proves that it is alive."""

import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

import portalocker

from traindeck.core.errors import UserError

_LOCAL_LOCK_MOUNT_OPTIONS = {"nolock", "local_lock=all", "local_lock=flock", "localflock", "nobrl"}
"""The options of NFS, Lustre and SMB mounts under which other machines do not see a lock."""


class LocksUnsupportedError(UserError, OSError):
    """It is also an `OSError`, so that code which tolerates a read-only disk tolerates this too."""

    def __init__(self, directory: Path) -> None:
        super().__init__(
            f"File locks do not work in {directory}, and Traindeck needs them to know what is running. Mount that disk "
            "with locks, or use another one: --logdir moves the runs, and TRAINDECK_CACHE the cache."
        )


def acquire_lock(path: Path, *, timeout: float = 0.0, shared: bool = False) -> BinaryIO | None:
    """Lock `path` within `timeout` seconds, or return None. Closing the returned file releases the lock."""
    if not path.exists():
        path.touch()
    file = path.open("r+b", buffering=0)
    deadline = time.monotonic() + timeout
    with ExitStack() as cleanup:
        cleanup.enter_context(file)
        while not _try_lock(file, portalocker.LOCK_SH if shared else portalocker.LOCK_EX):
            if time.monotonic() >= deadline:
                return None
            time.sleep(0.005)
        cleanup.pop_all()
    return file


def wait_for_lock(path: Path, *, shared: bool = False) -> BinaryIO:
    """Acquire a lock that others hold only briefly. Raises `TimeoutError` after two minutes."""
    if (file := acquire_lock(path, timeout=120, shared=shared)) is None:
        raise TimeoutError(f"Another process has held {path} for two minutes.")
    return file


def is_locked(path: Path) -> bool:
    """Return whether `path` has an exclusive lock.

    The probe is a shared lock, so it writes nothing and blocks no probe.
    """
    try:
        with path.open("rb") as file:
            return not _try_lock(file, portalocker.LOCK_SH)
    except FileNotFoundError:
        return False


def require_reliable_locks(directory: Path) -> None:
    """Raise `UserError` unless an unlocked file in `directory` proves that its holder has ended, on any machine."""
    import psutil

    with tempfile.TemporaryDirectory(dir=directory) as scratch, wait_for_lock(probe := Path(scratch, "lock")):
        if not is_locked(probe):
            raise LocksUnsupportedError(directory)
    mounts = [
        mount for mount in psutil.disk_partitions(all=True) if directory.resolve().is_relative_to(mount.mountpoint)
    ]
    innermost_mount = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    if innermost_mount and (options := _LOCAL_LOCK_MOUNT_OPTIONS & set(innermost_mount.opts.split(","))):
        raise UserError(
            f"{directory} may be in use on another machine: "
            f"{innermost_mount.mountpoint} is mounted with {min(options)}, which "
            "hides that machine's locks. Mount it with locks or, if you know that it has ended, remove it yourself."
        )


def _try_lock(file: BinaryIO, flags: portalocker.LockFlags) -> bool:
    try:
        portalocker.lock(file, flags | portalocker.LOCK_NB)
    except portalocker.AlreadyLocked:
        return False
    except portalocker.LockException:
        raise LocksUnsupportedError(Path(file.name).parent) from None
    return True
