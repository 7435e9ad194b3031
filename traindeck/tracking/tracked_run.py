"""Runs that the user's own loop writes, in any framework. Nothing here imports TensorFlow.

The process that starts a run owns it: it alone holds the lock, reports progress and records the end. Once the run has
started, no fault of the disk reaches the script.
"""

import atexit
import math
import os
import sys
import threading
import time
import traceback
import warnings
import weakref
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from types import TracebackType
from typing import Any, BinaryIO, Self, TypeVar

from pydantic_core import from_json, to_json

from traindeck.core.errors import UserError, describe_error, make_unknown_name_error
from traindeck.core.files import write_atomic
from traindeck.core.redaction import hide_known_secrets, redact_secrets
from traindeck.datasets.info import SPLITS
from traindeck.events.goals import Goal
from traindeck.events.writer import EventWriter, RetryingWriter
from traindeck.jobs.command import RUN_VARIABLE, get_command_name
from traindeck.jobs.output_filter import report_secrets
from traindeck.runs import artifacts, provenance, system_load
from traindeck.runs.logdir import resolve_logdir
from traindeck.runs.record import Outcome, Progress, Status
from traindeck.runs.run_directory import RunDirectory, create_run_directory, make_record, validate_run_name
from traindeck.targets.metric_definitions import METRICS_BY_TARGET, TargetType
from traindeck.tracking import reimport, script_exit
from traindeck.tracking.steps import StepCounter

T = TypeVar("T")

_PROGRESS_INTERVAL_SECONDS = 0.25
_SOURCE_TIMEOUT_SECONDS = 0.05
"""The script waits this long for git. In a large checkout the rest is done while it trains."""

_runs: weakref.WeakSet[TrackedRun] = weakref.WeakSet()


class TrackedRun:
    def __init__(
        self,
        run_directory: RunDirectory,
        lock: BinaryIO | None,
        classes: Sequence[Any] | None,
        *,
        target_type: TargetType | None = None,
        reimported: bool = False,
    ) -> None:
        """Without a `lock` it has joined a run of `traindeck launch`, whose runner records the outcome.

        With `reimported` it logs to the run of its parent process, as a forked child does.
        """
        self.run_directory, self._lock, self._classes, self._joined = run_directory, lock, classes, lock is None
        self._target_type = target_type
        self._mutex = threading.RLock()
        """Re-entrant, since a signal handler may log."""
        self._secrets: set[str] = set()
        self._tags: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
        """The logged tags, by split and kind."""
        self._seconds_before = 0.0
        self._warned = self._script_checks_stop = False
        self._forked = self._reimported = reimported
        self._source_thread: threading.Thread | None = None
        self._begin_attempt()
        _runs.add(self)

    def _begin_attempt(self) -> None:
        self._writers: dict[str, RetryingWriter] = {}
        self._steps, self._ended = StepCounter(), False
        self._start_time = self._last_report_time = time.monotonic()
        self._stop_request_time: int | None = None
        """The modification time of the last stop request."""
        self._interrupted = threading.local()
        self.diverged = False
        """Whether the last training loss was not finite."""
        if self._forked:
            self._ended, self._last_report_time = not self.run_directory.path.name, -math.inf
            return
        with self._suppress_disk_errors():
            self.run_directory.save_progress(Progress())
        self._sampling = ExitStack()
        if not self._joined:
            self._sampling.enter_context(system_load.sample_system_load(self.run_directory, os.getpid()))
        script_exit.install_exit_hook()
        atexit.register(self._finish_at_exit)

    @property
    def id(self) -> str:
        return self.run_directory.path.name

    @property
    def path(self) -> Path:
        return self.run_directory.path

    @property
    def stop_requested(self) -> bool:
        """Whether someone pressed Stop. Asking makes ending the loop the caller's job."""
        self._script_checks_stop = True
        return self._read_stop_request_time() is not None

    def log(self, values: Mapping[str, Any], step: int | None = None, *, split: str = "train") -> None:
        """Log scalars. After a stop request, raise KeyboardInterrupt, as Ctrl-C would."""
        numbers = _convert_to_floats(values, "log")
        with self._mutex:
            if self._can_log(split):
                step = self._steps.assign_step(split, numbers, None if step is None else int(step))
                self._get_writer(split).write_scalars(step, self._resolve_tag_conflicts(split, "scalar", numbers))
            if split == "train" and "loss" in numbers:
                self.diverged = not math.isfinite(numbers["loss"])
            self._report_progress_and_check_stop()

    def log_histograms(self, tensors: Mapping[str, Any], step: int | None = None) -> None:
        from traindeck.io.arrays import to_numpy_array

        arrays = {str(tag): to_numpy_array(values).astype("float32") for tag, values in tensors.items()}
        with self._mutex:
            if self._can_log("train"):
                step = self._steps.assign_step("histograms", arrays, None if step is None else int(step))
                self._get_writer("train").write_histograms(
                    step, self._resolve_tag_conflicts("train", "histogram", arrays)
                )
            self._report_progress_and_check_stop()

    def log_image(
        self,
        tag: str,
        picture: Any,
        step: int | None = None,
        *,
        split: str = "train",
        pixel_range: Sequence[float] | None = None,
    ) -> None:
        """Log an array, a Pillow image, a Matplotlib figure or an image file."""
        from traindeck.tracking.logged_images import encode_png

        png, size = encode_png(picture, pixel_range)
        with self._mutex:
            if self._can_log(split):
                self._get_writer(split).write_image(
                    *self._assign_media_step_and_tag(split, "image", str(tag), step), png, size
                )
            self._report_progress_and_check_stop()

    def log_text(self, tag: str, text: str, step: int | None = None, *, split: str = "train") -> None:
        """Log a text, with the secrets of the run's config hidden."""
        with self._mutex:
            if self._can_log(split):
                self._get_writer(split).write_text(
                    *self._assign_media_step_and_tag(split, "text", str(tag), step),
                    hide_known_secrets(str(text), self._secrets),
                )
            self._report_progress_and_check_stop()

    def log_file(self, path: str | Path, name: str | None = None) -> None:
        """Copy a file or directory into the run, replacing any earlier one of that name."""
        copies = artifacts.plan_artifact_copies(self.run_directory, Path(path).expanduser(), name)
        with self._mutex:
            accepted = self._can_log("train")
        if accepted:
            with self._suppress_disk_errors():
                artifacts.copy_artifacts(self.run_directory, copies)

    def log_summary(self, values: Mapping[str, Any]) -> None:
        """Log final metrics, which have one value each and no curve."""
        numbers = _convert_to_floats(values, "log_summary")
        with self._mutex, self._suppress_disk_errors():
            if not self._can_log("train"):
                return
            if self._forked:
                return self._get_writer("train").write_scalars(self._steps.current, numbers)
            finite = {tag: value if math.isfinite(value) else None for tag, value in numbers.items()}
            self.run_directory.update_record(final_values=self.run_directory.read_record().final_values | finite)
            self._get_writer("").write_scalars(self._steps.current, numbers)

    def log_predictions(
        self,
        split: str,
        inputs: Any,
        labels: Any,
        probabilities: Any,
        *,
        classes: Sequence[Any] | None = None,
        names: Sequence[Any] | None = None,
        outputs: str | None = None,
        pixel_range: Sequence[float] | None = None,
        embeddings: Any = None,
        metadata: Any = None,
        target_type: str | None = None,
    ) -> None:
        """Save a whole split's predictions, replacing any earlier ones.

        `inputs` are images, texts, rows or None. `names` are, for example, file names. `outputs` says whether
        `probabilities` are logits, softmax or sigmoid, and `pixel_range` what black and white are in the images.
        `embeddings` has a vector for each example, for the map. `metadata` is a DataFrame or a dict of columns, to
        slice by. With `target_type` regression, `probabilities` are the predicted values; with multilabel, they have
        an independent column for each tag.
        """
        from traindeck.tracking.logged_predictions import LoggedPredictions, save_logged_predictions

        classes = self._classes if classes is None else classes
        target = _parse_target_type(target_type) or self._target_type
        with self._mutex, self._suppress_disk_errors():
            if self._can_log(split):
                logged = LoggedPredictions(
                    inputs, labels, probabilities, classes, names, outputs, pixel_range, embeddings, metadata, target
                )
                save_logged_predictions(self.run_directory, self._steps.current, split, logged)

    def configure(self, config: Any, total_steps: int | None, goal: str | None = None) -> None:
        """Record the settings, without their secrets."""
        settings = _serialize_config(config, self._secrets)
        if self._forked:
            return
        with self._mutex, self._suppress_disk_errors():
            if self._secrets and (launched_run := os.environ.get(RUN_VARIABLE)):
                report_secrets(Path(launched_run), self._secrets)
            record = self.run_directory.read_record()
            if record.trial:  # what the sweep asked for stands
                settings, goal = settings | record.trial.values, record.goal
            self.run_directory.update_record(config=settings, total_steps=total_steps, goal=goal or record.goal)
            with closing(EventWriter(self.path)) as writer:
                writer.write_hparams(self.id, settings)

    def record_source(self) -> None:
        """Record the script's command, commit and packages in a background thread."""

        def record_in_thread(code_directory: Path, secrets: set[str]) -> None:
            with suppress(OSError):  # the writers of the curves warn of a bad disk
                provenance.record_provenance(self.run_directory, code_directory, sys.orig_argv, secrets=secrets)

        with suppress(OSError):
            script = getattr(sys.modules.get("__main__"), "__file__", None) or ""
            arguments = provenance.find_code_directory([script], Path.cwd()), set(self._secrets)
            self._source_thread = threading.Thread(
                target=record_in_thread, args=arguments, name="traindeck-source", daemon=True
            )
            self._source_thread.start()
            self._source_thread.join(_SOURCE_TIMEOUT_SECONDS)

    def finish(self, error: BaseException | None = None) -> None:
        """End the run, with the status that `error` implies. Calling it again has no effect."""
        with self._mutex:
            if self._ended or self._forked:
                return
            self._ended = True
            atexit.unregister(self._finish_at_exit)
            for writer in self._writers.values():
                writer.close()
            outcome = self._determine_outcome(error)
            self._seconds_before = self._get_elapsed_seconds()
            self._sampling.close()
            if self._source_thread:
                self._source_thread.join(provenance.GIT_TIMEOUT_SECONDS)
            with self._suppress_disk_errors():
                self.run_directory.update_record(step=self._steps.current, train_seconds=self._seconds_before)
                if self._joined:
                    self.run_directory.record_script_outcome(outcome)
                elif error and outcome.status == Status.FAILED:
                    write_atomic(
                        self.run_directory.output_log, self._redact_secrets("".join(traceback.format_exception(error)))
                    )
            if self._lock:
                with self._suppress_disk_errors(), self._lock:
                    self.run_directory.record_outcome(self._lock, outcome)

    def reopen(self) -> bool:
        """Reopen a run that has ended, unless it was deleted or another process owns it."""
        with self._mutex:
            if self._forked:
                return False
            if not self._joined:
                try:
                    self._lock = self.run_directory.lock_ended_run()
                except UserError, OSError:
                    return False
                with self._suppress_disk_errors():
                    self.run_directory.clear_stop_state()
                    self.run_directory.mark_running(self._lock)
                    self.run_directory.update_record(train_seconds=None)
            self._begin_attempt()
            return True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> bool:
        self.finish(error)
        return isinstance(error, KeyboardInterrupt) and not self._forked and self._read_stop_request_time() is not None

    def _finish_at_exit(self) -> None:
        self.finish(script_exit.get_exit_cause())

    def _determine_outcome(self, error: BaseException | None) -> Outcome:
        clean_exit = isinstance(error, SystemExit) and error.code in (0, None)
        if error is not None and not clean_exit and not isinstance(error, KeyboardInterrupt | script_exit.UnknownExit):
            return Outcome(status=Status.FAILED, error=self._redact_secrets(describe_error(error)))
        if self.diverged:
            return Outcome(status=Status.DIVERGED, error="The loss stopped being finite. Try a lower learning rate.")
        if isinstance(error, KeyboardInterrupt) or self._read_stop_request_time() is not None:
            return Outcome(status=Status.STOPPED)
        if isinstance(error, script_exit.UnknownExit):
            cause = "The script exited without finishing the run. Use `with start_run()`, or call run.finish()."
            return Outcome(status=Status.INTERRUPTED, error=cause)
        return Outcome(status=Status.FINISHED)

    def _redact_secrets(self, text: str) -> str:
        return str(redact_secrets(hide_known_secrets(text, self._secrets)))

    def _get_elapsed_seconds(self) -> float:
        return self._seconds_before + time.monotonic() - self._start_time

    def _read_stop_request_time(self) -> int | None:
        with suppress(OSError):
            return self.run_directory.stop_request_file.stat().st_mtime_ns
        return None

    def _report_progress_and_check_stop(self) -> None:
        """Flush and save progress at intervals, and raise KeyboardInterrupt once for each stop request."""
        if self._forked:
            return
        if time.monotonic() - self._last_report_time > _PROGRESS_INTERVAL_SECONDS:
            self._last_report_time, self._stop_request_time = time.monotonic(), self._read_stop_request_time()
            for writer in self._writers.values():
                writer.flush()
            with self._suppress_disk_errors():
                self.run_directory.save_progress(
                    Progress(step=self._steps.current, seconds=self._get_elapsed_seconds())
                )
        # Each press interrupts each thread once, so that the script's own cleanup can still log.
        stop_request_time = self._stop_request_time
        if (
            stop_request_time
            and not self._script_checks_stop
            and getattr(self._interrupted, "by", None) != stop_request_time
        ):
            self._interrupted.by = stop_request_time
            raise KeyboardInterrupt

    def _can_log(self, split: str) -> bool:
        """Validate `split`, and return whether this process may log.

        A worker may not once it has outlived the run, or while it repeats its parent's top-level code.
        """
        if split not in SPLITS:
            raise make_unknown_name_error("split", split, SPLITS)
        if self._reimported and reimport.is_importing():
            return False
        if self._forked and not self._ended and time.monotonic() - self._last_report_time > _PROGRESS_INTERVAL_SECONDS:
            self._last_report_time = time.monotonic()
            with self._suppress_disk_errors():
                self._ended = self.run_directory.lock_file.exists() and not self.run_directory.is_live()
        if self._ended and not self._forked:
            raise UserError("This run has finished. Log inside its with block.")
        return not self._ended

    def _resolve_tag_conflicts(self, split: str, kind: str, values: Mapping[str, T]) -> Mapping[str, T]:
        """Rename to `TAG/KIND` each tag of `values` that another kind of data uses, or TensorBoard would drop it."""
        own_kind_tags = self._tags[split, kind]
        if own_kind_tags.issuperset(values):
            return values
        other_kind_tags = {
            tag
            for (tag_split, tag_kind), tags in self._tags.items()
            if tag_split == split and tag_kind != kind
            for tag in tags
        }
        own_kind_tags.update(values.keys() - other_kind_tags)
        return {tag if tag in own_kind_tags else f"{tag}/{kind}": value for tag, value in values.items()}

    def _assign_media_step_and_tag(self, split: str, kind: str, tag: str, step: int | None) -> tuple[int, str]:
        (resolved_tag,) = self._resolve_tag_conflicts(split, kind, {tag: None})
        return self._steps.assign_step(
            f"{split} media", [resolved_tag], None if step is None else int(step)
        ), resolved_tag

    def _get_writer(self, split: str) -> RetryingWriter:
        if split not in self._writers:
            part = f"{split}_worker_{os.getpid()}" if self._forked else split
            self._writers[split] = RetryingWriter(self.path / part, self._warn_once)
        return self._writers[split]

    def _reset_after_fork(self) -> None:
        """Close inherited files, or a forked child would hold the run's lock after its parent died."""
        self._mutex, self._forked, self._last_report_time = threading.RLock(), True, -math.inf
        for writer in self._writers.values():
            writer.close_without_flush()
        self._writers = {}
        if self._lock:
            self._lock.close()

    @contextmanager
    def _suppress_disk_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._warn_once(error)

    def _warn_once(self, error: OSError) -> None:
        if self._warned:
            return
        self._warned = True
        message = (
            f"Traindeck cannot write to {self.path}, and keeps trying while the script goes on. {describe_error(error)}"
        )
        try:
            warnings.warn(message, stacklevel=1)
        except UserWarning as warning:  # the script has made warnings into errors
            warnings.showwarning(warning, UserWarning, __file__, 0)


def _reset_runs_after_fork() -> None:
    for run in _runs:
        run._reset_after_fork()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_reset_runs_after_fork)


def _convert_to_floats(values: Mapping[str, Any], method_name: str) -> Mapping[str, float]:
    try:
        for tag, value in values.items():
            if type(value) is not float or type(tag) is not str:
                return {
                    str(key): float(number.item() if hasattr(number, "item") else number)
                    for key, number in values.items()
                }
        return values
    except TypeError, ValueError, AttributeError, RuntimeError:
        raise UserError(
            f"{method_name} takes a dict of single numbers, such as {{'loss': 0.3}}, not {values!r:.200}."
        ) from None


def _parse_target_type(name: str | None) -> TargetType | None:
    if name is None:
        return None
    for target_type in METRICS_BY_TARGET:
        if target_type == str(name).strip().lower():
            return target_type
    raise make_unknown_name_error("target_type", str(name), METRICS_BY_TARGET)


def _serialize_config(config: Any, secrets: set[str] | None = None) -> dict[str, Any]:
    """Return `config` (a mapping or an object) as JSON values, with its secrets hidden and added to `secrets`."""
    raw_config = dict(config) if isinstance(config, Mapping) else {} if config is None else vars(config)
    text = to_json(raw_config, inf_nan_mode="strings", fallback=lambda value: getattr(value, "tolist", value.__str__)())
    return dict(redact_secrets(from_json(text), secrets))


def start_run(
    name: str | None = None,
    config: Any = None,
    *,
    goal: str | None = None,
    classes: Sequence[Any] | None = None,
    target_type: str | None = None,
    total_steps: int | None = None,
    logdir: str | Path | None = None,
) -> TrackedRun:
    """Start a run that is live until it finishes. Under `traindeck launch`, the first call joins that run.

    `goal`, such as "min:validation/wer", says which metric ranks it. `classes` and `target_type` are the defaults
    of `log_predictions`.
    """
    settings, goal = _serialize_config(config), None if goal is None else str(Goal.parse(goal))
    caller, target = sys._getframe(1), _parse_target_type(target_type)
    if reimport.is_repeated_call(caller):
        # Without a parent run, the path is empty and the worker discards what it is given.
        parent_directory = RunDirectory(reimport.find_parent_run(caller) or Path())
        run = TrackedRun(parent_directory, None, classes, target_type=target, reimported=True)
        run.configure(config, total_steps, goal)
        return run
    launched_run_path = Path(os.environ.get(RUN_VARIABLE, ""))
    if (
        launched_run_path.name
        and RunDirectory(launched_run_path).is_live()
        and RunDirectory(launched_run_path).try_join()
    ):
        run_directory, lock = RunDirectory(launched_run_path), None
        if name is not None and run_directory.read_annotations().name == get_command_name(
            run_directory.read_record().command
        ):
            run_directory.save_annotations(
                run_directory.read_annotations().model_copy(update={"name": validate_run_name(name)})
            )
    else:
        script = Path(sys.argv[0]).stem if sys.argv[0].endswith(".py") else "run"
        directory = resolve_logdir(logdir or (launched_run_path.parent if launched_run_path.name else None))
        run_directory, lock = create_run_directory(directory, script if name is None else name)
        run_directory.save_record(
            make_record(kind="tracked", status=Status.RUNNING, config=settings, total_steps=total_steps)
        )
    reimport.record_run(caller, run_directory.path)
    run = TrackedRun(run_directory, lock, classes, target_type=target)
    run.configure(config, total_steps, goal)
    run.record_source()
    return run
