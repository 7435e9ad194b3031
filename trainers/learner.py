"""The interface between the training loop and a model family."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from traindeck.core.arrays import Array
from traindeck.datasets.dataset import Dataset
from traindeck.datasets.info import DataInfo
from traindeck.datasets.split import Split
from traindeck.jobs import execution_grants
from traindeck.modalities.base import Preprocessor
from traindeck.modalities.schema import Schema
from traindeck.recipes.encoders import EncoderRecord
from traindeck.recipes.plan import TrainingPlan
from traindeck.recipes.settings import Settings
from traindeck.runs.record import Runtime
from traindeck.runs.run_directory import RunDirectory
from traindeck.targets.calibrator import Calibrator
from traindeck.targets.target import Target


@dataclass(frozen=True)
class TrainingContext:
    """Everything that a learner is constructed from."""

    settings: Settings
    schema: DataInfo
    train: Split
    runtime: Runtime
    model_source: Path | None = None
    """The user's model file, if they have chosen to trust it."""
    dataset: Dataset | None = None
    run_directory: Path | None = None
    """With `dataset`, the source of the other splits. A cross-validation fold has those of its run."""
    on_progress: Callable[[str, int, int], None] = lambda phase, done, total: None
    """Reports the progress of work before the first step. It raises once a stop has been requested."""
    encoders: tuple[EncoderRecord, ...] = ()

    @property
    def folds(self) -> Array:
        """The stored fold index of each train example. Where `train` is a subset, some indices are absent."""
        assert self.train.folds is not None
        return self.train.folds

    @property
    def target(self) -> Target:
        return self.schema.target

    def compute_sample_weights(self, labels: Array) -> Array | None:
        """Return each of `labels`' weight in the loss, which averages 1 on the train split, or None if unweighted."""
        if self.settings.class_weight == "none":
            return None
        return self.target.compute_sample_weights(labels, self.train.labels)


def get_trusted_source(run_directory: RunDirectory, settings: Settings, trusted: bool, *command: str) -> Path | None:
    """Return the run's copy of the user's model file, if it has one. Unless `trusted`, refuse to run `command`."""
    if settings.custom_model and not trusted:
        raise execution_grants.make_untrusted_code_error(run_directory, *command)
    return run_directory.model_source_file if settings.custom_model else None


@dataclass(frozen=True)
class Evaluation:
    outputs: Array
    """The model's raw outputs, a row for each example: logits, or a standardized number."""
    loss: float
    """The loss that training minimizes, so that the train and validation curves are comparable."""
    scalars: dict[str, float] = field(default_factory=dict)
    """Additional values to log, by tag."""


class Learner(ABC):
    """A model in training. The loop calls `advance`, evaluates it, and checkpoints its state."""

    plan: TrainingPlan
    preprocessor: Preprocessor
    max_steps_per_call: int
    """The largest `step_count` that `advance` accepts."""
    uses_all_steps = True
    """False if it usually converges long before the plan's last step."""

    @abstractmethod
    def __init__(self, context: TrainingContext) -> None: ...

    @classmethod
    @abstractmethod
    def choose_runtime(cls, plan: TrainingPlan, schema: Schema, threads: int) -> Runtime:
        """Return the device, thread count, precision and compiler to train with on this machine."""

    @classmethod
    @abstractmethod
    def get_library_versions(cls) -> dict[str, str]:
        """Return the versions of the libraries that it trains with, by name."""

    @abstractmethod
    def advance(self, first_step: int, step_count: int) -> dict[str, Array]:
        """Train for `step_count` steps, starting at the zero-based `first_step`.

        Return one value per step for each tag, including `loss`, or fewer if the model converges sooner. How steps are
        grouped into calls does not affect the result.
        """

    @property
    def has_converged(self) -> bool:
        """Whether training is complete, even if the plan has steps left."""
        return False

    @abstractmethod
    def prepare_split(self, split: Split) -> Any:
        """Convert `split` to the form that `evaluate` takes, so that it can be evaluated repeatedly."""

    @abstractmethod
    def evaluate(self, prepared: Any, labels: Array) -> Evaluation:
        """Return the outputs for a prepared split, as the saved model's predictor would, and their loss."""

    def finalize(self) -> None:  # noqa: B027
        """Fit whatever depends on the trained model. It is called once, before the run's results are computed."""

    def predict_out_of_fold(self) -> Array | None:
        """Return out-of-fold outputs for the train split, or None if they would need more training runs."""
        return None

    @property
    def can_calibrate_on_folds(self) -> bool:
        """Whether `predict_out_of_fold` comes from models of the same kind as the saved one."""
        return True

    @abstractmethod
    def get_weight_histograms(self) -> dict[str, Array]:
        """Return the values to log as histograms of the current model, by tag."""

    def get_gradient_histograms(self) -> dict[str, Array]:
        """Return the values to log as histograms of the last step, by tag."""
        return {}

    def serialize_graph(self) -> bytes | None:
        """Return a serialized GraphDef for TensorBoard, or None if the model is not a network."""
        return None

    @abstractmethod
    def get_model_state(self) -> list[Array]:
        """Return the arrays that `restore` needs in order to predict."""

    def get_optimizer_state(self) -> list[Array]:
        """Return the additional arrays that `restore` needs in order to continue training."""
        return []

    @abstractmethod
    def restore(self, model_state: list[Array], optimizer_state: list[Array] | None = None) -> None:
        """Load arrays from `get_model_state` and, if given, `get_optimizer_state`."""

    def start_from(self, model_state: list[Array]) -> None:
        """Load another run's `model_state`, to continue from it with a new schedule."""
        self.restore(model_state)

    @abstractmethod
    def save_model(self, directory: Path, calibrator: Calibrator) -> str | None:
        """Write the files that the family's predictor loads. Return an error message if that is impossible.

        The record stores `calibrator`. It is given for a file that users also load without Traindeck.
        """
