"""The JSON files of a run. Each has one writer at a time, so none needs merging."""

from enum import StrEnum
from pathlib import PurePath
from typing import Any, Literal

from traindeck.core.frozen_model import FrozenModel
from traindeck.datasets.info import DataInfo
from traindeck.recipes.encoders import EncoderRecord
from traindeck.targets.calibrator import Calibrator
from traindeck.targets.metric_values import Metrics
from traindeck.targets.threshold import Threshold

FORMAT = 3


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    FINISHED = "finished"
    STOPPED = "stopped"
    PRUNED = "pruned"
    INTERRUPTED = "interrupted"
    DIVERGED = "diverged"
    FAILED = "failed"
    DAMAGED = "damaged"
    EXTERNAL = "external"

    @property
    def is_live(self) -> bool:
        return self in (Status.QUEUED, Status.RUNNING)


class Runtime(FrozenModel):
    """What a result depends on besides the settings. It is chosen at the first start, and reused on resume."""

    device: str
    threads: int
    precision: Literal["float32", "bfloat16"]
    xla: bool


class Trial(FrozenModel):
    sweep: str
    number: int
    repeat: int
    values: dict[str, Any] = {}
    """The values that a script sweep substituted into its command."""


class Outcome(FrozenModel):
    status: Status
    error: str | None = None


class RunRecord(FrozenModel):
    """`run.json`: the run's configuration and its results."""

    format: int = FORMAT
    kind: Literal["recipe", "command", "tracked", "external"]
    created: float
    status: Status
    error: str | None = None
    recipe: str | None = None
    config: dict[str, Any] = {}
    command: tuple[str, ...] = ()
    folder: str | None = None
    data: DataInfo | None = None
    outputs: Literal["logits", "softmax", "sigmoid"] | None = None
    """The kind of output of the saved model, and of the probabilities that a script logged."""
    encoders: tuple[EncoderRecord, ...] = ()
    """The pretrained weights that the model needs, identified by digest."""
    reads_originals: bool = False
    """Whether the encoders read the original image files, and not the import's downscaled copies."""
    parent: str | None = None
    trial: Trial | None = None
    runtime: Runtime | None = None
    versions: dict[str, str] = {}
    step: int = 0
    """The step that the model, the predictions and the metrics all come from."""
    total_steps: int | None = None
    train_seconds: float | None = None
    metrics: dict[str, Metrics] = {}
    calibrator: Calibrator = Calibrator()
    """Turns the saved model's outputs into scores. Formats 1 and 2 stored a temperature inside the model instead."""
    metric: str = "accuracy"
    """The primary metric: the `metric` setting, or else the one that suits the classes."""
    goal: str | None = None
    final_values: dict[str, float | None] = {}
    """The values passed to `log_summary`, at full precision. A non-finite one is stored as null."""
    resumed: float | None = None
    """When the last attempt was queued, if it was not the first."""

    @property
    def settings(self) -> dict[str, Any]:
        """The config, after the recipe and the data where the run has them."""
        if self.kind != "recipe":
            return self.config
        return {"recipe": self.recipe, "data": self.data and PurePath(self.data.source).name} | self.config


class RunAnnotations(FrozenModel):
    """`notes.json`: the user's name, tags and threshold.

    It is separate from the record, so a live run can be renamed.
    """

    name: str
    tags: tuple[str, ...] = ()
    note: str = ""
    hidden: bool = False
    thresholds: tuple[Threshold, ...] = ()
    """One for two classes, or one for each of some tags."""


class Phase(FrozenModel):
    """Progress of work before the first training step, such as encoding."""

    name: str
    done: int
    total: int


class Progress(FrozenModel):
    """`progress.json`: how far the last attempt got."""

    step: int = 0
    seconds: float = 0.0
    seconds_left: float | None = None
    validation: Metrics | None = None
    phase: Phase | None = None
