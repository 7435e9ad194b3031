"""A temporary directory on a cluster node that is removed however its trial is killed.

A cleaner, `python -m traindeck.sweeps.scratch DIRECTORY`, waits for its standard input to close and then removes the
directory. If a whole node is killed, the next trial on that machine finds the lock free and removes it.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from traindeck.core import locks
from traindeck.core.processes import start_module

_MODULE = "traindeck.sweeps.scratch"
_PREFIX = "traindeck-trial-"
_LOCK = "scratch.lock"
_READY_FILE = "taken"
"""Created once the lock is held, so that a directory that is still being set up does not look abandoned."""


class ScratchDirectory:
    def __init__(self) -> None:
        for directory in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
            with suppress(OSError):  # another account's
                if (directory / _READY_FILE).exists() and not locks.is_locked(directory / _LOCK):
                    shutil.rmtree(directory)
        self.path = Path(tempfile.mkdtemp(prefix=_PREFIX))
        self._lock = locks.wait_for_lock(self.path / _LOCK)
        (self.path / _READY_FILE).touch()
        self._cleaner = start_module(_MODULE, self.path, stdin=True)
        self._cleaner.wait()

    def remove(self) -> None:
        assert self._cleaner.stdin
        self._lock.close()
        shutil.rmtree(self.path, ignore_errors=True)
        self._cleaner.stdin.close()


def _remove_when_stdin_closes(directory: Path) -> None:
    sys.stdin.buffer.read()
    for _ in range(10):  # the trainer may write a little more before it sees that its owner has gone
        shutil.rmtree(directory, ignore_errors=True)
        time.sleep(0.2)


if __name__ == "__main__":
    if sys.argv[2:]:
        _remove_when_stdin_closes(Path(sys.argv[1]))
    else:
        # Ray kills an actor's children with it, so the cleaner is a grandchild whose parent has gone.
        subprocess.Popen([sys.executable, "-P", "-m", _MODULE, sys.argv[1], "--wait"])
