"""The core's handle on a trainer process, which is the only way to reach TensorFlow or LightGBM."""

import os
from types import EllipsisType

from traindeck.core.errors import describe_error
from traindeck.jobs.worker_process import WorkerDiedError, WorkerProcess
from traindeck.runs.record import Outcome, Status

_GPUS = "CUDA_VISIBLE_DEVICES"


def get_visible_gpus() -> str | None:
    """Return `CUDA_VISIBLE_DEVICES`. None means all GPUs, and an empty string means none."""
    return os.environ.get(_GPUS)


class TrainerProcess(WorkerProcess):
    def __init__(self, threads: int, gpus: str | EllipsisType | None = ...) -> None:
        """`gpus` is a value of `CUDA_VISIBLE_DEVICES`; by default, this process's."""
        self.threads, self.gpus = threads, get_visible_gpus() if gpus is ... else gpus
        environment = {key: value for key, value in (os.environ | {_GPUS: self.gpus}).items() if value is not None}
        super().__init__("The trainer", "traindeck.trainers.worker", threads, environment=environment)


def make_failure_outcome(error: Exception) -> Outcome:
    """Return the outcome of a run whose training raised `error`."""
    return Outcome(
        status=Status.INTERRUPTED if isinstance(error, WorkerDiedError) else Status.FAILED, error=describe_error(error)
    )
