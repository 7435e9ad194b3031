"""Reads zip and tar archives. Only regular files are extracted, and only inside the target directory."""

import gzip
import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO

from traindeck.core import limits
from traindeck.core.errors import UserError
from traindeck.io.messages import Skipped

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_UTF8_FLAG = 0x800
# zipfile raises RuntimeError for a password, and NotImplementedError (one of its kind) for an unknown compression.
_ARCHIVE_ERRORS = (
    zipfile.BadZipFile,
    tarfile.TarError,
    EOFError,
    zlib.error,
    gzip.BadGzipFile,
    lzma.LZMAError,
    RuntimeError,
)


def iter_members(path: Path, skipped: list[Skipped] | None = None) -> Iterator[tuple[PurePosixPath, IO[bytes]]]:
    """Yield each regular file's relative path and stream. Links and devices are appended to `skipped`."""
    try:
        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as zipped:
                entries = [entry for entry in zipped.infolist() if not entry.is_dir()]
                _check_size(len(entries), sum(entry.file_size for entry in entries))
                for entry in entries:
                    yield _validate_entry_path(_decode_entry_name(entry), path), zipped.open(entry)
            return
        with tarfile.open(path) as tarred:
            size = 0
            for count, member in enumerate(tarred):
                size += member.size
                _check_size(count, size)
                if (member.isfile() or member.islnk()) and (file := tarred.extractfile(member)):
                    yield _validate_entry_path(member.name, path), file
                elif not member.isdir() and skipped is not None:
                    skipped.append(Skipped(item=member.name, reason="a link or a device, not a file"))
    except (*_ARCHIVE_ERRORS, KeyError) as error:
        raise _make_archive_error(path, error) from None


def extract_archive(path: Path, target: Path) -> list[Skipped]:
    """Extract the archive at `path` into `target`, and return the entries that were skipped."""
    skipped: list[Skipped] = []
    for name, file in iter_members(path, skipped):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        try:
            with (target / name).open("wb") as copy:
                shutil.copyfileobj(file, copy)
        except _ARCHIVE_ERRORS as error:
            raise _make_archive_error(path, error) from None
    return skipped


def _decode_entry_name(entry: zipfile.ZipInfo) -> str:
    """Return a zip entry's name. macOS and Linux write UTF-8 without its flag, which Python decodes as CP437."""
    with suppress(UnicodeError):
        return entry.filename if entry.flag_bits & _UTF8_FLAG else entry.filename.encode("cp437").decode()
    return entry.filename


def _make_archive_error(path: Path, error: Exception) -> UserError:
    return UserError(f"The archive {path.name} cannot be unpacked: {error}")


def _check_size(file_count: int, size: int) -> None:
    limits.check_limit("files", file_count, limits.EXAMPLES)
    limits.check_limit("bytes when unpacked", size, limits.UNPACKED_BYTES)


def _validate_entry_path(name: str, archive: Path) -> PurePosixPath:
    """Return an entry's `name` as a relative path. Raise `UserError` if it points outside the archive."""
    # Read as Windows would read it, a name shows both kinds of separator, and any drive.
    windows_path = PureWindowsPath(name)
    if windows_path.anchor or ".." in windows_path.parts:
        raise UserError(f"The archive {archive.name} is refused: its entry '{name}' points outside its directory.")
    return PurePosixPath(*windows_path.parts)
