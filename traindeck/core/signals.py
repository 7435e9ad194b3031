"""Lets a block finish or clean up before a signal terminates the process."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_TERMINATION_SIGNALS = [member for member in signal.Signals if member.name in ("SIGINT", "SIGTERM", "SIGHUP")]


@contextmanager
def delay_termination(*, interrupt: bool = False) -> Iterator[None]:
    """Deliver SIGINT, SIGTERM and SIGHUP only after the block has exited.

    With `interrupt`, the first signal raises `KeyboardInterrupt` in the block, so that its cleanup runs at once.
    Signals that the program ignores or handles itself are left alone, as are all signals outside the main thread.
    """
    received: list[int] = []

    def record_signal(number: int, _frame: FrameType | None) -> None:
        received.append(number)
        if interrupt and len(received) == 1:
            raise KeyboardInterrupt

    previous_handlers = {}
    if threading.current_thread() is threading.main_thread():
        for number in _TERMINATION_SIGNALS:
            if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
                previous_handlers[number] = signal.signal(number, record_signal)
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])
