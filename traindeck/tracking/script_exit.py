"""Determines how the script is ending, for a run that no `with` block finishes.

Python tells an exit handler neither the exit code nor whether there was a SystemExit. So `sys.exit` is wrapped to
record its code, and `sys.monitoring` reports whether the script's top level returned normally.
"""

import sys
import threading
import traceback
from dataclasses import dataclass
from functools import cache, wraps
from typing import Any, NoReturn

_UNRESERVED_TOOL_IDS = (4, 3)
"""The ids of `sys.monitoring` that are not set aside for debuggers, coverage, profilers or optimizers."""


class UnknownExit(Exception):
    """The script exited early, with a code that could not be observed."""


@dataclass
class _ExitState:
    last_exit: SystemExit | None = None
    has_returned: bool = False


_state = _ExitState()


@cache
def install_exit_hook() -> None:
    """Start to observe how the script ends. Calling it again has no effect."""
    _wrap_sys_exit()
    _monitor_top_level_return()


def _wrap_sys_exit() -> None:
    python_exit = sys.exit

    @wraps(python_exit)
    def record_exit(code: Any = None, /) -> NoReturn:
        if threading.current_thread() is threading.main_thread():
            _state.last_exit = SystemExit(code)
        python_exit(code)

    sys.exit = record_exit


def _monitor_top_level_return() -> None:
    """Set `has_returned` when the main thread's outermost frame returns. No other code is instrumented."""
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    if frame is None:  # an embedding program has no script
        _state.has_returned = True
        return
    tool_id = next((tool_id for tool_id in _UNRESERVED_TOOL_IDS if sys.monitoring.get_tool(tool_id) is None), None)
    if tool_id is None:
        return

    def record_return(*_: object) -> None:
        _state.has_returned = True

    *_, (outermost_frame, _line) = traceback.walk_stack(frame)
    sys.monitoring.use_tool_id(tool_id, "traindeck")
    sys.monitoring.register_callback(tool_id, sys.monitoring.events.PY_RETURN, record_return)
    sys.monitoring.set_local_events(tool_id, outermost_frame.f_code, sys.monitoring.events.PY_RETURN)


def get_exit_cause() -> BaseException | None:
    """Return the exception that ended the script, or None if it ran to its end. Call it only from an exit handler."""
    if hasattr(sys, "ps1") or _state.has_returned:
        return None
    return getattr(sys, "last_value", None) or _state.last_exit or UnknownExit()
