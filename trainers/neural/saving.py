"""Saves a Keras model atomically."""

import tempfile
from pathlib import Path
from typing import Any

from traindeck.core.files import PARTIAL_SUFFIX, write_atomic


def save_model(model: Any, target: Path) -> str | None:
    """Save `model` to `target`. If Keras cannot serialize it, return a message, so that the run keeps its results."""
    # Keras requires the .keras suffix, so the temporary name goes on a directory.
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".", suffix=PARTIAL_SUFFIX) as temporary_directory:
        try:
            model.save(Path(temporary_directory, target.name))
        except (NotImplementedError, TypeError, ValueError) as error:
            target.unlink(missing_ok=True)
            reason = " ".join(str(error).split())[:200]
            return f"Keras cannot save the model, so predict and Try cannot use it. Does it need get_config? {reason}"
        write_atomic(target, Path(temporary_directory, target.name).read_bytes())
    return None
