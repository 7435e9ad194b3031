"""Keeps secrets out of a launched command's saved output, since many scripts print their settings.

The filter is a separate process, so that the command's output has a reader even if the runner is killed. The first
line of its input is a JSON list of the secrets that are known at launch. The script's `start_run` reports more through
a private file.

    python -m traindeck.jobs.output_filter OUTPUT_FILE SECRETS_FILE
"""

import io
import json
import subprocess
import sys
import threading
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from traindeck.core.files import write_atomic
from traindeck.core.processes import start_module
from traindeck.core.redaction import hide_known_secrets, redact_output

_CHUNK_SIZE = 1 << 16
_MAX_LINE_SIZE = 1 << 20
_POLL_SECONDS = 0.2


def _get_secrets_file(run_directory: Path) -> Path:
    from traindeck.core.cache import (  # the filter process starts faster without it
        ensure_private_parent,
        get_cache_path,
    )

    return ensure_private_parent(get_cache_path("output_secrets", str(run_directory)))


def report_secrets(run_directory: Path, secrets: Collection[str]) -> None:
    """Make the filter of a launched run hide `secrets`, also in the output that it has already saved."""
    secrets_file = _get_secrets_file(run_directory)
    with suppress(FileNotFoundError):  # no filter is running
        reported = json.loads(secrets_file.read_bytes())
        write_atomic(secrets_file, json.dumps([*reported, *secrets]), durable=False, private=True)


@contextmanager
def open_filtered_output(output_file: Path, secrets: Collection[str]) -> Iterator[IO[bytes]]:
    """Yield a pipe whose content is redacted and appended to `output_file`, which is in the run's directory."""
    output_file.touch()
    write_atomic(secrets_file := _get_secrets_file(output_file.parent), "[]", durable=False, private=True)
    process = start_module("traindeck.jobs.output_filter", output_file, secrets_file, stdin=True)
    assert process.stdin
    with process.stdin:
        process.stdin.write(json.dumps(list(secrets)).encode() + b"\n")
        process.stdin.flush()
        yield process.stdin
    with suppress(subprocess.TimeoutExpired):  # a process that the command left running may keep the pipe open
        process.wait(5)


class _OutputFilter:
    def __init__(self, output_file: Path, secrets_file: Path, secrets: Iterable[str]) -> None:
        self._output_file, self._secrets_file = output_file, secrets_file
        self._secrets = _split_lines(secrets)
        self._lock = threading.Lock()

    def copy(self, source: io.BufferedIOBase) -> None:
        threading.Thread(target=self._poll_secrets, daemon=True).start()
        with self._output_file.open("ab", buffering=0) as target:
            for text in _read_whole_lines(source):
                self._load_secrets()
                with self._lock, suppress(OSError):  # a full disk must not break the command's pipe
                    target.write(redact_output(text, self._secrets).encode(errors="surrogateescape"))
        self._load_secrets()
        self._secrets_file.unlink(missing_ok=True)

    def _poll_secrets(self) -> None:
        while True:
            time.sleep(_POLL_SECONDS)
            self._load_secrets()

    def _load_secrets(self) -> None:
        with self._lock, suppress(OSError):
            if new_secrets := _split_lines(json.loads(self._secrets_file.read_bytes())) - self._secrets:
                self._secrets |= new_secrets
                self._overwrite_saved_secrets(new_secrets)

    def _overwrite_saved_secrets(self, secrets: set[str]) -> None:
        """Overwrite in place, because commands that follow the output hold an offset into the file."""
        with self._output_file.open("rb") as source, self._output_file.open("r+b") as target:
            for text in _read_whole_lines(source):
                target.write(hide_known_secrets(text, secrets, keep_byte_length=True).encode(errors="surrogateescape"))


def _split_lines(secrets: Iterable[str]) -> set[str]:
    """Output is filtered in whole lines, so a multi-line secret is hidden line by line."""
    return {line for secret in secrets for line in secret.splitlines() if line.strip()}


def _read_whole_lines(source: io.BufferedIOBase) -> Iterator[str]:
    """Yield the complete lines that are available, so that no secret is split between two chunks."""
    pending = b""
    while chunk := source.read1(_CHUNK_SIZE):
        pending += chunk
        end = max(pending.rfind(b"\n"), pending.rfind(b"\r")) + 1 if len(pending) < _MAX_LINE_SIZE else len(pending)
        yield pending[:end].decode(errors="surrogateescape")
        pending = pending[end:]
    yield pending.decode(errors="surrogateescape")


if __name__ == "__main__":
    with io.BufferedReader(io.FileIO(sys.stdin.fileno())) as pipe:
        _OutputFilter(Path(sys.argv[1]), Path(sys.argv[2]), json.loads(pipe.readline())).copy(pipe)
