"""Writes files atomically, and moves or removes them on any operating system."""

import os
import secrets
import shutil
import stat
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Literal

from traindeck.core.permissions import restrict_permissions

PARTIAL_SUFFIX = ".partial"
_READER_TIMEOUT_SECONDS = 2


@contextmanager
def open_atomic(path: Path, *, durable: bool = True, private: bool = False) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` if the block succeeds. A link at `path` is replaced, not followed.

    `durable` waits for the disk, so that a power cut cannot leave an empty file under the final name. A `private`
    file has mode 600. Otherwise a replaced file keeps its mode and owner. Both apply before the first byte is written.
    """
    partial = path.with_name(f".{secrets.token_hex(6)}{PARTIAL_SUFFIX}")
    previous = None if private else _stat_regular_file(path)
    mode = 0o600 if private or previous else 0o666
    try:
        with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if previous:
                _copy_permissions(previous, file.fileno())
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        _retry_while_open(lambda: partial.replace(path))
    except OSError as error:
        if error.filename == str(partial):
            error.filename = str(path)
        raise
    finally:
        if partial.exists():
            partial.unlink()


def write_atomic(path: Path, content: str | bytes, *, durable: bool = True, private: bool = False) -> None:
    with open_atomic(path, durable=durable, private=private) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def copy_atomic(source: Path, target: Path) -> None:
    """Replace `target` with a copy of `source` that is no more readable than `source`."""
    with source.open("rb") as original, open_atomic(target) as copy:
        restrict_permissions([Path(copy.name)], [source])
        shutil.copyfileobj(original, copy, 1 << 20)


def _stat_regular_file(path: Path) -> os.stat_result | None:
    try:
        status = path.lstat()
    except OSError:
        return None
    return status if stat.S_ISREG(status.st_mode) else None


def _copy_permissions(previous: os.stat_result, descriptor: int) -> None:
    """Give the open file the mode, group and owner of `previous`, as far as this account may."""
    if sys.platform == "win32":  # files inherit their directory's access control list
        return
    mode = previous.st_mode & 0o777
    try:
        os.fchown(descriptor, -1, previous.st_gid)
    except OSError:
        mode = mode & ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3  # another group gets only what others had
    with suppress(OSError):
        os.fchmod(descriptor, mode)
        os.fchown(descriptor, previous.st_uid, -1)


def is_private(path: Path) -> bool:
    """Return whether only the owner can access `path`.

    On Windows, the user's own directories always count as private.
    """
    return sys.platform == "win32" or not path.stat().st_mode & 0o077


def move_path(source: Path, target: Path) -> None:
    _retry_while_open(lambda: source.rename(target))


def remove_path(path: Path) -> None:
    """Remove a file, or a directory with its contents. A missing path is no error."""
    _retry_while_open(
        lambda: shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)
    )


def get_mmap_mode() -> Literal["c"] | None:
    """Return the `mmap_mode` for `numpy.load`.

    It is copy-on-write, because TensorFlow accepts no read-only memory. On Windows it is None, because a mapped file
    cannot be replaced or removed there.
    """
    return None if sys.platform == "win32" else "c"


def _retry_while_open(operation: Callable[[], object]) -> None:
    """Retry `operation` on `PermissionError`.

    Windows cannot change an open file, and Traindeck's readers close soon.
    """
    deadline = time.monotonic() + _READER_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        with suppress(PermissionError):
            operation()
            return
        time.sleep(0.02)
    operation()
