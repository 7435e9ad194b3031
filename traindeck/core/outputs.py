"""Writes the files and directories that a user names, such as with `--output`.

These follow links, unlike `whole_file`, which writes into log directories that may come from anyone.
"""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from traindeck.core.errors import UserError
from traindeck.core.files import PARTIAL_SUFFIX, move_path, open_atomic
from traindeck.core.signals import delay_termination


def require_distinct_output(output: Path, input_files: Iterable[str | Path]) -> None:
    """Raise `UserError` if `output` is one of `input_files`, under any name or link."""
    if not output.exists():
        return
    for input_file in input_files:
        try:
            is_same_file = output.samefile(input_file)
        except OSError, ValueError:  # not an existing path
            continue
        if is_same_file:
            raise UserError(f"The output {output} is one of the inputs ({input_file}). Give another --output.")


@contextmanager
def open_output(path: Path) -> Iterator[BinaryIO]:
    """Open a stream whose content replaces `path` if the block succeeds. Parent directories are created.

    An existing file keeps its mode, owner, symbolic links and hard links. The stream is an unnamed temporary file,
    so a killed process leaves nothing behind.
    """
    target = path.resolve()
    if target.is_dir():
        raise UserError(f"The output {path} is a directory. Give the path of a file.")
    target.parent.mkdir(parents=True, exist_ok=True)
    with _report_errors_as(path):
        buffer = tempfile.TemporaryFile(dir=target.parent, prefix=".", suffix=PARTIAL_SUFFIX)  # noqa: SIM115
    # The second handle lets a writer such as pyarrow's close the stream that it is given.
    with buffer, os.fdopen(os.dup(buffer.fileno()), "wb") as stream:
        yield stream
        stream.close()
        buffer.seek(0)
        if target.exists() and not target.is_file():  # a named pipe or a device, which may block indefinitely
            with target.open("wb") as device:
                shutil.copyfileobj(buffer, device)
            return
        has_hard_links = target.exists() and target.stat().st_nlink > 1
        with delay_termination(), target.open("r+b") if has_hard_links else open_atomic(target) as file:
            shutil.copyfileobj(buffer, file)
            file.truncate()


def write_output(path: Path, text: str) -> None:
    """Write `text` in UTF-8 through `open_output`."""
    with open_output(path) as stream:
        stream.write(text.encode())


@contextmanager
def create_output_directory(path: Path) -> Iterator[Path]:
    """Yield a staging directory whose entries move into `path` if the block succeeds.

    `path` must be missing or empty. An existing directory keeps its identity, and so its mode and links.
    """
    target = path.resolve()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise UserError(f"{path} exists already. Give a new or an empty directory.")
    is_new = not target.exists()
    with delay_termination(interrupt=True):
        try:
            target.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=target, prefix=".", suffix=PARTIAL_SUFFIX) as staging_directory:
                yield Path(staging_directory)
                for entry in list(Path(staging_directory).iterdir()):
                    move_path(entry, target / entry.name)
        except BaseException:
            if is_new:
                with suppress(OSError):
                    target.rmdir()
            raise


@contextmanager
def _report_errors_as(path: Path) -> Iterator[None]:
    """Name `path` in an `OSError`, in place of a temporary file."""
    try:
        yield
    except OSError as error:
        error.filename = str(path)
        raise
