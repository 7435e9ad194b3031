"""The state that lets a run resume with the same result as an uninterrupted one.

The order of examples and the augmentation are not stored, because they follow from the seed and the step.
"""

import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from traindeck.core.arrays import Array
from traindeck.runs.prediction_files import open_arrays, save_arrays
from traindeck.targets.predictions import Predictions

from .learner import Learner

_MAX_SNAPSHOTS = 100


@dataclass
class TrainingCounters:
    step: int = 0
    seconds: float = 0.0
    best_step: int = 0
    best_loss: float = math.inf
    validations_since_best: int = 0


@dataclass
class TrainingState:
    """A learner with its counters, its best weights for early stopping, and its validation history."""

    learner: Learner
    counters: TrainingCounters = field(default_factory=TrainingCounters)
    best_model_state: list[Array] = field(default_factory=list)
    snapshots: dict[int, Array] = field(default_factory=dict)
    """The class predicted for each validation example, by step."""

    @property
    def is_complete(self) -> bool:
        """Whether the plan has ended, early stopping has triggered, or the learner has converged."""
        plan, counters = self.learner.plan, self.counters
        is_patience_exhausted = counters.validations_since_best >= (plan.settings.patience or math.inf)
        return counters.step >= plan.total_steps or is_patience_exhausted or self.learner.has_converged

    def record_validation(self, predictions: Predictions, loss: float) -> None:
        """Store a snapshot of the predicted classes, and with `patience` the weights of the lowest loss so far."""
        counters = self.counters
        if len(self.snapshots) >= _MAX_SNAPSHOTS:
            self.snapshots = dict(list(self.snapshots.items())[::2])
        if "snapshots" in predictions.target.panels:
            self.snapshots[counters.step] = predictions.predicted.astype(np.uint16)
        counters.validations_since_best += 1
        if self.learner.plan.settings.patience and loss < counters.best_loss:
            counters.best_step, counters.best_loss, counters.validations_since_best = counters.step, loss, 0
            self.best_model_state = self.learner.get_model_state()

    def restore_best(self) -> int:
        """Restore the best weights, if early stopping stored any, and return the step of the resulting model."""
        if not self.best_model_state:
            return self.counters.step
        self.learner.restore(self.best_model_state)
        return self.counters.best_step

    def save(self, path: Path) -> None:
        """Write a checkpoint to `path`."""
        groups = {
            "model": self.learner.get_model_state(),
            # A complete run needs no optimizer state, which is two thirds of the file.
            "optimizer": [] if self.is_complete else self.learner.get_optimizer_state(),
            "best": self.best_model_state,
        }
        arrays = {f"{group}/{index}": value for group, values in groups.items() for index, value in enumerate(values)}
        save_arrays(path, counters=json.dumps(asdict(self.counters)), **self._get_snapshot_arrays(), **arrays)

    def save_snapshots(self, path: Path) -> None:
        """Write the predicted validation classes of each snapshot to `path`."""
        save_arrays(path, **self._get_snapshot_arrays())

    def _get_snapshot_arrays(self) -> dict[str, Array]:
        return {"steps": np.array(list(self.snapshots), np.int64), "predicted": np.array(list(self.snapshots.values()))}

    def load(self, path: Path) -> None:
        """Restore this state from the checkpoint at `path`."""
        with open_arrays(path) as arrays:
            self.counters = TrainingCounters(**json.loads(str(arrays["counters"])))
            self.snapshots = dict(zip(arrays["steps"].tolist(), arrays["predicted"], strict=True))
            self.best_model_state = _read_array_group(arrays, "best")
            self.learner.restore(_read_array_group(arrays, "model"), _read_array_group(arrays, "optimizer") or None)

    def start_from(self, path: Path) -> None:
        """Load only the resulting weights of another run's checkpoint at `path`."""
        with open_arrays(path) as arrays:
            self.learner.start_from(_read_array_group(arrays, "best") or _read_array_group(arrays, "model"))


def _read_array_group(arrays: Any, group: str) -> list[Array]:
    """Return the arrays whose names start with `group` and a slash, in stored order."""
    return [arrays[name] for name in arrays if name.startswith(f"{group}/")]
