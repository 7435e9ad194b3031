"""Keeps a launched command's secrets and process id in the user's private directory.

Neither can be in the log directory, where others could read the secrets or plant a process id for Stop to kill.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from traindeck.core.cache import ensure_private_parent, get_cache_path
from traindeck.core.errors import UserError
from traindeck.core.files import remove_path, write_atomic
from traindeck.core.redaction import HIDDEN

_START_TIME_TOLERANCE = 2.0
"""In seconds. A process's start time is derived from the boot time, which moves when the clock is set."""


class LaunchedCommand(Protocol):
    """A run's record, or the plan of a script's sweep."""

    @property
    def created(self) -> float: ...

    @property
    def command(self) -> tuple[str, ...]: ...


def _get_command_file(record: LaunchedCommand) -> Path:
    """Return a path that does not depend on the run's, so that the log directory can be moved."""
    return get_cache_path("commands", record.created, record.command)


def _has_secrets(record: LaunchedCommand) -> bool:
    return any(HIDDEN in word for word in record.command)


def save_secret_command(record: LaunchedCommand, command: Sequence[str]) -> None:
    """Store the unredacted `command` privately, if the record's copy has hidden secrets."""
    if _has_secrets(record):
        write_atomic(ensure_private_parent(_get_command_file(record)), json.dumps(list(command)), private=True)


def load_unredacted_command(record: LaunchedCommand) -> tuple[str, ...]:
    """Return the command with its secrets, or raise `UserError` if this account does not have them."""
    try:
        return tuple(json.loads(_get_command_file(record).read_bytes())) if _has_secrets(record) else record.command
    except FileNotFoundError:
        raise UserError(
            "This command has secrets, which are kept only in the private directory of whoever launched it, "
            f"and are not in {_get_command_file(record).parent}. Launch the command again."
        ) from None


def remove_secret_command(record: LaunchedCommand) -> None:
    remove_path(_get_command_file(record))


def _get_process_file(run_path: Path) -> Path:
    return get_cache_path("processes", str(run_path))


def record_process(run_path: Path, pid: int) -> None:
    import psutil

    with suppress(psutil.Error):
        write_atomic(
            ensure_private_parent(_get_process_file(run_path)),
            json.dumps([pid, psutil.Process(pid).create_time()]),
            durable=False,
        )


def find_live_process(run_path: Path) -> int | None:
    """Return the process id of the run's command if it is alive. Its start time guards against a reused id."""
    try:
        pid, start_time = json.loads(_get_process_file(run_path).read_bytes())
    except OSError, ValueError:
        return None
    import psutil

    with suppress(psutil.Error):
        process = psutil.Process(pid)
        if abs(process.create_time() - start_time) < _START_TIME_TOLERANCE and process.status() != psutil.STATUS_ZOMBIE:
            return int(pid)
    return None


def remove_process_record(run_path: Path) -> None:
    _get_process_file(run_path).unlink(missing_ok=True)
