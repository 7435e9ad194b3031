"""Recognizes a module-level `start_run` that a `multiprocessing` child repeats.

The spawn and forkserver start methods import the parent's script again in each child. The parent records its runs by
call site in an environment variable, so that the repeated call attaches to the same run, as it does under fork.
"""

import json
import os
import sys
import traceback
from pathlib import Path
from types import FrameType

_RUNS_VARIABLE = "TRAINDECK_RUNS_BY_CALL_SITE"
_CHILD_ENTRY_MODULES = {"multiprocessing.spawn", "multiprocessing.forkserver", "multiprocessing.process"}
_REIMPORTED_MAIN = "__mp_main__"


def record_run(caller: FrameType, run_directory: Path) -> None:
    """Tell future child processes that the `start_run` call in `caller` created `run_directory`."""
    os.environ[_RUNS_VARIABLE] = json.dumps(_read_runs() | {_format_call_site(caller): str(run_directory)})


def find_parent_run(caller: FrameType) -> Path | None:
    """Return the run that the parent process created at the call site of `caller`."""
    run_directory = _read_runs().get(_format_call_site(caller))
    return Path(run_directory) if run_directory else None


def is_repeated_call(caller: FrameType) -> bool:
    """Return whether `caller` runs only because a child process is importing a module that its parent has run."""
    if _REIMPORTED_MAIN in _list_executing_modules():
        return True
    is_child = any(frame.f_globals.get("__name__") in _CHILD_ENTRY_MODULES for frame in _list_frames())
    return is_child and is_importing() and find_parent_run(caller) is not None


def is_importing() -> bool:
    """Return whether this thread is running the top level of an imported module."""
    return bool(_list_executing_modules() - {"__main__"})


def _list_frames() -> list[FrameType]:
    return [frame for frame, _ in traceback.walk_stack(sys._getframe())]


def _list_executing_modules() -> set[str | None]:
    return {frame.f_globals.get("__name__") for frame in _list_frames() if frame.f_code.co_name == "<module>"}


def _read_runs() -> dict[str, str]:
    return dict(json.loads(os.environ.get(_RUNS_VARIABLE, "{}")))


def _format_call_site(caller: FrameType) -> str:
    return f"{os.path.normpath(caller.f_code.co_filename)}:{caller.f_lineno}"
