"""Writes a run's TensorBoard events during training."""

import numpy as np
from traindeck.core.arrays import Array
from traindeck.events.writer import EventWriter
from traindeck.runs.run_directory import RunDirectory

from .learner import Learner


class SummaryWriter:
    """A point at step S describes the Sth update, or the model after it."""

    def __init__(self, run_directory: RunDirectory, learner: Learner, *, completed_steps: int) -> None:
        self._learner = learner
        first_step = completed_steps + 1 if completed_steps else 0
        self._train_writer = EventWriter(run_directory.path / "train", first_step=first_step)
        self._validation_writer = EventWriter(run_directory.path / "validation", first_step=first_step)

    def close(self) -> None:
        self._train_writer.close()
        self._validation_writer.close()

    def write_graph(self) -> None:
        if graph := self._learner.serialize_graph():
            self._train_writer.write_graph(graph)

    def write_steps(
        self, completed_steps: int, scalars: dict[str, Array], step_count: int, start_time: float, end_time: float
    ) -> None:
        """Write the first `step_count` values of each of `scalars`, with wall times spread evenly over the interval."""
        times = np.linspace(start_time, end_time, step_count + 1)[1:].tolist()
        values = {tag: series[:step_count].tolist() for tag, series in scalars.items()}
        self._train_writer.write_series(range(completed_steps + 1, completed_steps + step_count + 1), times, values)

    def write_weight_histograms(self, step: int) -> None:
        self._train_writer.write_histograms(step, self._learner.get_weight_histograms())

    def write_gradient_histograms(self, step: int) -> None:
        self._train_writer.write_histograms(step, self._learner.get_gradient_histograms())

    def write_validation(self, step: int, scalars: dict[str, float], examples_per_second: float) -> None:
        self._validation_writer.write_scalars(step, scalars)
        self._train_writer.write_scalars(step, {"examples_per_second": examples_per_second})
