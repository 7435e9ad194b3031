"""Imports TensorFlow and LightGBM on demand, and is the only module that alters how they import."""

import gc
import os
import sys
from functools import cache
from importlib import import_module

from traindeck.core.dependencies import require_library
from traindeck.core.errors import UserError
from traindeck.core.processes import count_cores

thread_count = count_cores()
"""The number of cores that this process may use."""


@cache
def load_tensorflow() -> None:
    """Import and configure TensorFlow and Keras, unless the process has imported TensorFlow already."""
    if "tensorflow" in sys.modules:  # the user's process keeps its own configuration
        return
    require_library("TensorFlow", "This model")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    _import_without("keras", optional_packages=("scipy", "sklearn"))
    from .neural.hardware import configure_tensorflow

    configure_tensorflow(thread_count)


@cache
def load_lightgbm() -> None:
    """Import LightGBM. Raise `UserError` if its native library cannot be loaded."""
    try:
        _import_without("lightgbm", optional_packages=("sklearn", "pandas", "matplotlib"))
    except OSError as error:
        advice = " On macOS it needs libomp: brew install libomp" if sys.platform == "darwin" else ""
        raise UserError(f"LightGBM cannot be loaded: {str(error).splitlines()[0]}.{advice}") from None


def _import_without(library: str, optional_packages: tuple[str, ...]) -> None:
    """Import `library` while `optional_packages` appear to be missing.

    Both libraries import them eagerly, with no option against it, for features that are not used here. Every new
    trainer would wait for that: LightGBM imports in 0.15 s instead of 0.93 s, which is more than a small table takes to
    train, and Keras in 1.9 s instead of 2.5 s. The packages can be imported as usual afterwards.
    """
    hidden_packages = [package for package in optional_packages if package not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden_packages))  # type: ignore[arg-type]
    gc.disable()  # the import makes up to a million objects, and none of them is garbage
    try:
        import_module(library)
    finally:
        for package in hidden_packages:
            del sys.modules[package]
        gc.freeze()
        gc.enable()
