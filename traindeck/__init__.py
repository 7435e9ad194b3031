"""Traindeck: start a run, watch it in TensorBoard, and see what the model gets wrong.

Each public name is imported when it is first used, so that `import traindeck` costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from traindeck.core.version import VERSION

if TYPE_CHECKING:
    from traindeck.api.functions import (
        cache,
        compare,
        export,
        list_runs,
        marks,
        open_run,
        report,
        suspects,
        sweep,
        train,
    )
    from traindeck.api.run import Run
    from traindeck.core.errors import UserError
    from traindeck.tracking.tracked_run import start_run

    KerasCallback: Any

__version__ = VERSION
__all__ = [
    "KerasCallback",
    "Run",
    "UserError",
    "cache",
    "compare",
    "export",
    "list_runs",
    "marks",
    "open_run",
    "report",
    "start_run",
    "suspects",
    "sweep",
    "train",
]

_MODULES_BY_NAME = {
    "KerasCallback": "trainers.neural.keras_callback",
    "Run": "api.run",
    "UserError": "core.errors",
    "start_run": "tracking.tracked_run",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'traindeck' has no attribute {name!r}")
    if name == "KerasCallback":
        import_module("traindeck.core.dependencies").require_library("TensorFlow", name)
    return getattr(import_module(f"traindeck.{_MODULES_BY_NAME.get(name, 'api.functions')}"), name)


def __dir__() -> list[str]:
    return __all__
