"""Starts Traindeck's own background processes."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress


def count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def start_module(
    module: str,
    *arguments: object,
    stdin: bool = False,
    stdout: bool = False,
    environment: Mapping[str, str] | None = None,
) -> subprocess.Popen[bytes]:
    """Run a module detached from the terminal, so that neither Ctrl-C nor closing the terminal reaches it.

    `-P` keeps files in the working directory from shadowing imports. Windows ends the processes of a closed console, so
    there it gets a hidden console, which its children share.
    """
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", module, *map(str, arguments)],
        stdin=subprocess.PIPE if stdin else subprocess.DEVNULL,
        stdout=subprocess.PIPE if stdout else subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=environment,
        start_new_session=True,
        creationflags=sum(getattr(subprocess, flag, 0) for flag in ("CREATE_NEW_PROCESS_GROUP", "CREATE_NO_WINDOW")),
    )
    threading.Thread(target=process.wait, daemon=True).start()
    return process


def detach_stdin() -> int:
    """Move standard input to a new, non-inheritable descriptor and return it. Descriptor 0 becomes the null device.

    On Windows, a thread blocked in a read of descriptor 0 hangs any child interpreter that inherits it (CPython issue
    78961). A thread may block on the returned descriptor.
    """
    descriptor = os.dup(0)
    with open(os.devnull, "rb") as null_device:  # noqa: PTH123
        os.dup2(null_device.fileno(), 0)
    return descriptor


def describe_exit(exit_code: int) -> str:
    """Return a predicate such as "exited with code 1" or "was killed (SIGTERM)"."""
    if exit_code >= 0:
        return f"exited with code {exit_code}"
    name = f"signal {-exit_code}"
    with suppress(ValueError):
        name = signal.Signals(-exit_code).name
    hint = ": by someone, or by the system when memory ran out" if name == "SIGKILL" else ""
    return f"was killed ({name}){hint}"
