"""How readers report what they skip or doubt."""

from collections.abc import Callable

from traindeck.core.frozen_model import FrozenModel

Warn = Callable[[str], None]
"""Receives each warning for the user."""


def ignore_warning(message: str) -> None:
    """A `Warn` that discards `message`."""


class Skipped(FrozenModel):
    """A file, row or column that was not used, and the reason."""

    item: str
    reason: str
