"""The training loop of every learner: time slicing, stop requests, validation, checkpoints and summaries."""

import platform
import time
from contextlib import closing

import numpy as np
from traindeck.core.version import VERSION
from traindeck.datasets.dataset import Dataset
from traindeck.events.writer import EventWriter
from traindeck.recipes.plan import TrainingPlan
from traindeck.recipes.settings import Settings
from traindeck.runs.prediction_files import OUT_OF_FOLD
from traindeck.runs.record import Progress, Status
from traindeck.runs.run_directory import RunDirectory
from traindeck.runs.run_snapshot import open_run_dataset
from traindeck.targets.metric_values import Metrics

from . import startup
from .checkpoints import TrainingState
from .learner import TrainingContext, get_trusted_source
from .objectives import OBJECTIVES
from .phases import PhaseReporter, StopRequested
from .registry import get_learner_type
from .results import finish_run
from .scoring import DivergenceError, build_predictions, check_finite
from .summaries import SummaryWriter

_SECONDS_PER_CALL = 0.25
"""The target duration of one `advance` call. Curves, progress and stop requests wait for it to return."""


def train(run_directory: RunDirectory, *, trusted: bool) -> None:
    """Train the run from its checkpoint, or from the start, and record its outcome.

    `trusted` allows it to execute the user's model file.
    """
    record = run_directory.read_record()
    if record.data is None:
        startup.load_tensorflow()
        from .neural.arithmetic import run_arithmetic

        return run_arithmetic(run_directory, record, _collect_versions(get_learner_type(None).get_library_versions()))
    settings, dataset = Settings.parse(record.config), open_run_dataset(run_directory, record.data)
    train_split, learner_type = dataset.load_split("train"), get_learner_type(settings.model)
    start_time = time.monotonic()
    runtime = record.runtime or learner_type.choose_runtime(
        TrainingPlan(settings, len(train_split)), record.data, startup.thread_count
    )
    # Further training invalidates the results that an earlier stop saved.
    run_directory.get_predictions_file(OUT_OF_FOLD).unlink(missing_ok=True)
    run_directory.update_record(
        runtime=runtime,
        versions=_collect_versions(learner_type.get_library_versions()),
        metrics={},
        step=0,
        train_seconds=None,
    )
    run_directory.remove_partial_files()
    model_source = get_trusted_source(run_directory, settings, trusted, "resume")
    on_progress = PhaseReporter(run_directory, start_time).report
    context = TrainingContext(
        settings,
        record.data,
        train_split,
        runtime,
        model_source,
        dataset,
        run_directory.path,
        on_progress,
        record.encoders,
    )
    try:
        _train_and_finish(run_directory, context, TrainingState(learner_type(context)), start_time)
    except StopRequested:
        print("Stopped while it was preparing. Resuming goes on with that.", flush=True)
        run_directory.update_record(status=Status.STOPPED)


def _train_and_finish(
    run_directory: RunDirectory, context: TrainingContext, state: TrainingState, start_time: float
) -> None:
    """Load any checkpoint into `state`, run the loop, and save the results or record divergence."""
    assert context.dataset
    runtime, dataset = context.runtime, context.dataset
    if run_directory.checkpoint_file.exists():
        state.load(run_directory.checkpoint_file)
    elif run_directory.start_weights_file.exists():
        state.start_from(run_directory.start_weights_file)
    if state.counters.step == 0:
        with closing(EventWriter(run_directory.path)) as writer:
            writer.write_hparams(run_directory.path.name, run_directory.read_record().settings)
    print(f"Training from step {state.counters.step:,} on {runtime.device} in {runtime.precision}.", flush=True)

    try:
        with closing(SummaryWriter(run_directory, state.learner, completed_steps=state.counters.step)) as summaries:
            _TrainingLoop(run_directory, state, summaries, dataset, start_time).run()
        state.save(run_directory.checkpoint_file)
        if not state.counters.step:
            raise StopRequested
        finish_run(state, context, Status.FINISHED if state.is_complete else Status.STOPPED)
    except DivergenceError:
        step, seconds = state.counters.step, state.counters.seconds
        error = f"The loss or its gradient stopped being finite at step {step:,}. Try a lower learning_rate."
        run_directory.update_record(status=Status.DIVERGED, error=error, step=step, train_seconds=seconds)


def _collect_versions(libraries: dict[str, str]) -> dict[str, str]:
    """Return the versions of Traindeck, Python and NumPy, with those of `libraries`."""
    return {
        "traindeck": VERSION,
        "python": platform.python_version(),
        **libraries,
        "numpy": np.__version__,
    }


class _TrainingLoop:
    def __init__(
        self,
        run_directory: RunDirectory,
        state: TrainingState,
        summaries: SummaryWriter,
        dataset: Dataset,
        start_time: float,
    ) -> None:
        self._run_directory, self._state, self._summaries = run_directory, state, summaries
        self._learner, self._plan, self._counters = state.learner, state.learner.plan, state.counters
        validation_split = None if dataset.info.is_cross_validated else dataset.load_split("validation")
        self._validation_data = validation_split and (
            self._learner.prepare_split(validation_split),
            validation_split.labels,
        )
        self._target = dataset.info.target
        self._objective = OBJECTIVES[self._target.objective]
        self._metric = self._target.metrics[run_directory.read_record().metric]
        self._time_origin = start_time - self._counters.seconds
        self._latest_metrics: Metrics | None = None
        self._step_seconds = _SECONDS_PER_CALL
        self._last_checkpoint_time = self._last_progress_time = start_time

    def run(self) -> None:
        """Train until the run is complete or a stop is requested."""
        if self._counters.step == 0 and self._plan.histogram_interval:
            self._summaries.write_weight_histograms(0)
        while not self._state.is_complete and not self._run_directory.stop_request_file.exists():
            self._advance()
            if self._counters.step == 1:
                self._summaries.write_graph()
                if self._plan.histogram_interval:
                    self._summaries.write_gradient_histograms(0)
            if self._is_due(self._plan.histogram_interval):
                self._summaries.write_weight_histograms(self._counters.step)
                self._summaries.write_gradient_histograms(self._counters.step)
            if self._is_due(self._plan.validation_interval):
                self._validate()
            self._save_checkpoint_and_progress()

    def _is_due(self, interval: int) -> bool:
        """Return whether a task that recurs every `interval` steps, and at the last step, is due now."""
        step = self._counters.step
        return interval > 0 and (step % interval == 0 or step == self._plan.total_steps or self._learner.has_converged)

    def _advance(self) -> None:
        """Train for one time slice, ending early at any step where a histogram or validation is due."""
        completed_steps, plan = self._counters.step, self._plan
        steps_until_due = [
            interval - completed_steps % interval
            for interval in (plan.histogram_interval, plan.validation_interval)
            if interval
        ]
        steps_per_slice = max(1, int(_SECONDS_PER_CALL / self._step_seconds))
        step_count = min(
            steps_per_slice, self._learner.max_steps_per_call, plan.total_steps - completed_steps, *steps_until_due
        )
        wall_time, timer_start = time.time(), time.perf_counter()
        scalars = self._learner.advance(completed_steps, step_count)
        scalars |= self._objective.derive_scalars(scalars["loss"], self._target)
        step_count = len(scalars["loss"])
        self._step_seconds = (time.perf_counter() - timer_start) / step_count
        is_finite = np.logical_and.reduce([np.isfinite(values) for values in scalars.values()])
        logged_step_count = step_count if is_finite.all() else int(is_finite.argmin()) + 1
        self._summaries.write_steps(
            completed_steps, scalars, logged_step_count, wall_time, wall_time + logged_step_count * self._step_seconds
        )
        self._counters.step += logged_step_count
        self._counters.seconds = time.monotonic() - self._time_origin
        if not is_finite.all():
            raise DivergenceError

    def _validate(self) -> None:
        """Evaluate the validation split, if there is one, log the result, and update early stopping."""
        if not self._validation_data:
            return
        prepared, labels = self._validation_data
        evaluation, target = self._learner.evaluate(prepared, labels), self._target
        calibrator = target.fit_calibrator(check_finite(evaluation.outputs), labels, None, calibrate=False)
        predictions = build_predictions(target, evaluation.outputs, labels, calibrator)
        names = dict.fromkeys((*self._objective.validation_metrics, self._metric.name))
        values = {name: predictions.compute_metric(name) for name in names} | {"loss": evaluation.loss}
        self._latest_metrics = Metrics(**values)
        self._summaries.write_validation(
            self._counters.step,
            self._latest_metrics.model_dump(exclude_none=True) | evaluation.scalars,
            self._plan.batch_size / self._step_seconds,
        )
        self._state.record_validation(predictions, evaluation.loss)
        value_text = self._metric.format_value(values[self._metric.name])
        print(f"Step {self._counters.step:,}: validation {self._metric.title} {value_text}", flush=True)

    def _save_checkpoint_and_progress(self) -> None:
        """Write the checkpoint and the progress file, each if its interval has elapsed."""
        now, counters = time.monotonic(), self._counters
        counters.seconds = now - self._time_origin
        if now - self._last_checkpoint_time >= self._plan.settings.checkpoint_seconds and not self._state.is_complete:
            self._state.save(self._run_directory.checkpoint_file)
            self._last_checkpoint_time = time.monotonic()
        if now - self._last_progress_time >= _SECONDS_PER_CALL or self._state.is_complete:
            remaining_seconds = (self._plan.total_steps - counters.step) * counters.seconds / counters.step
            self._run_directory.save_progress(
                Progress(
                    step=counters.step,
                    seconds=counters.seconds,
                    seconds_left=remaining_seconds if counters.step > 10 and self._learner.uses_all_steps else None,
                    validation=self._latest_metrics,
                )
            )
            self._last_progress_time = now
