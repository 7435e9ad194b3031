"""Records a Keras `fit` as a run, in the user's process."""

import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import keras
import numpy as np
import psutil
import tensorflow as tf
from traindeck.core.errors import UserError, describe_error
from traindeck.modalities.options import DataOptions
from traindeck.targets.model_outputs import parse_output_kind
from traindeck.tracking.tracked_run import TrackedRun, start_run

from .network import get_variable_tags
from .output_kinds import trace_output_kind
from .saving import save_model

_LOG_INTERVAL_SECONDS = 0.2
_MAX_BATCHES = 10_000
"""The limit for a dataset of unknown length."""


class KerasCallback(keras.callbacks.Callback):  # type: ignore[misc]
    """Logs curves and weight histograms while `fit` runs, then saves the model and its predictions.

    `validation` and `test` are each `(x, y)`, or batches of such pairs: a `tf.data.Dataset` or a `PyDataset`.
    `target_type`, `outputs` and `pixel_range` are those of `log_predictions`. The model usually shows its `outputs`.
    """

    def __init__(
        self,
        validation: Any = None,
        *,
        test: Any = None,
        classes: Sequence[Any] | None = None,
        target_type: str | None = None,
        outputs: str | None = None,
        pixel_range: Sequence[float] | None = None,
        name: str | None = None,
        config: Mapping[str, Any] | None = None,
        goal: str | None = None,
        logdir: str | Path | None = None,
    ) -> None:
        super().__init__()
        self._held_out_data = {
            split: data for split, data in (("validation", validation), ("test", test)) if data is not None
        }
        for split, data in self._held_out_data.items():
            if isinstance(data, np.ndarray):
                raise UserError(f"{split} must be (x, y), or a dataset of such batches, not one array.")
        self._classes = getattr(validation, "class_names", None) if classes is None else classes
        self._name, self._config, self._logdir = name, dict(config or {}), logdir
        self._outputs, self._pixel_range = outputs and parse_output_kind(outputs), pixel_range
        DataOptions.parse({"pixel_range": pixel_range})
        self._goal, self._target_type = goal, target_type
        self.run: TrackedRun | None = None
        self._run_model: Any = None
        self._step = 0
        self._epoch_start_steps: dict[int, int] = {}
        """The run's step at the start of each epoch that it has reached."""

    def on_train_begin(self, logs: Any = None) -> None:
        if self.run:  # an earlier fit may have been interrupted
            self.run.finish(KeyboardInterrupt())
        self._has_started = False

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if not self._has_started:
            self._start_or_reopen_run(epoch)
            self._has_started = True

    def _start_or_reopen_run(self, epoch: int) -> None:
        """Start a run, or reopen the previous one if this `fit` continues it.

        Keras reveals `initial_epoch` only as the first `epoch`, so this cannot happen in `on_train_begin`.
        """
        epochs, steps, optimizer = self.params["epochs"], self.params["steps"], self.model.optimizer
        config = {
            "epochs": epochs,
            "optimizer": optimizer.name,
            "learning_rate": float(f"{float(optimizer.learning_rate):.6g}"),
        } | self._config
        reopened_run = self.run if epoch and self.model is self._run_model and self.run and self.run.reopen() else None
        if reopened_run:
            self._step = self._epoch_start_steps.get(epoch, self._step)
        else:
            self._step = epoch * steps if steps else int(optimizer.iterations) if epoch else 0
            self._run_model, self._epoch_start_steps = self.model, {}
        self._epoch_start_step, self._last_log_time = self._step, 0.0
        total_steps = steps and self._step + (epochs - epoch) * steps
        if reopened_run:
            reopened_run.configure(config, total_steps)
        else:
            self.run = start_run(
                self._name,
                config,
                goal=self._goal,
                classes=self._classes,
                target_type=self._target_type,
                total_steps=total_steps,
                logdir=self._logdir,
            )
            self._log_weights()
        _run_after_all_callbacks(self, self._save_results)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        assert self.run
        self._step = max(self._step, self._epoch_start_step + min(batch + 1, self.params["steps"] or batch + 1))
        if time.monotonic() - self._last_log_time > _LOG_INTERVAL_SECONDS:
            self._last_log_time = time.monotonic()
            self.model.stop_training |= self.run.stop_requested
            self.run.log(_extract_scalars(logs), self._step)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        assert self.run
        scalars, self._epoch_start_step = _extract_scalars(logs), self._step
        self._epoch_start_steps[epoch + 1] = self._step
        train_scalars = {tag: value for tag, value in scalars.items() if not tag.startswith("val_")}
        self.run.log(train_scalars | {"learning_rate": self.model.optimizer.learning_rate.numpy()}, self._step)
        if validation_scalars := {
            tag.removeprefix("val_"): value for tag, value in scalars.items() if tag not in train_scalars
        }:
            self.run.log(validation_scalars, self._step, split="validation")
        self._log_weights()

    def _save_results(self) -> None:
        """Save the model and its held-out predictions, and finish the run. Errors become warnings."""
        assert self.run
        try:
            if save_error := save_model(self.model, self.run.run_directory.keras_model_file):
                warnings.warn(save_error, stacklevel=2)
            for split, data in self._held_out_data.items():
                inputs, labels = _collect_inputs_and_labels(data)
                model_inputs = keras.tree.map_structure(_to_model_input, inputs)
                outputs = self.model.predict(model_inputs, batch_size=256, verbose=0)
                self.run.diverged = not np.isfinite(outputs).all()
                if self.run.diverged:
                    break
                # The gallery cannot show an example that has several inputs.
                self.run.log_predictions(
                    split,
                    None if keras.tree.is_nested(inputs) else inputs,
                    labels,
                    outputs,
                    outputs=self._outputs or self._infer_output_kind(model_inputs),
                    pixel_range=self._pixel_range,
                )
        except Exception as error:
            # The model is trained, so the user's script must be able to continue.
            warnings.warn(f"Traindeck could not save the run's results. {describe_error(error)}", stacklevel=2)
            self.run.finish(error)
        self.run.finish()

    def _infer_output_kind(self, inputs: Any) -> str | None:
        """Return what the model's outputs are, from its traced graph, or None if that does not show it."""
        with suppress(ValueError, TypeError):  # an eager-only model cannot be traced
            return trace_output_kind(
                self.model, keras.tree.map_structure(lambda x: tf.constant(np.asarray(x[:2])), inputs)
            )
        return None

    def _log_weights(self) -> None:
        assert self.run
        tags = get_variable_tags(self.model)
        self.run.log_histograms(
            {tags[id(weight)]: weight.numpy() for weight in self.model.trainable_weights}, self._step
        )


def _run_after_all_callbacks(callback: KerasCallback, action: Callable[[], None]) -> None:
    """Call `action` once, after every callback's `on_train_end` in this `fit`.

    EarlyStopping restores the best weights in its `on_train_end`, which may run after ours. Keras has no later hook and
    does not expose the other callbacks, but `fit` puts its History last, so that method is wrapped.
    """
    history = getattr(callback.model, "history", None)
    last_callback: Any = history if getattr(history, "params", None) is callback.params else callback
    original_on_train_end = last_callback.on_train_end

    def on_train_end(logs: Any = None) -> None:
        vars(last_callback).pop("on_train_end", None)
        original_on_train_end(logs)
        action()

    last_callback.on_train_end = on_train_end


def _extract_scalars(logs: Mapping[str, Any] | None) -> dict[str, float]:
    """Return the scalar entries of Keras's `logs` as floats."""
    return {tag: float(value) for tag, value in (logs or {}).items() if np.ndim(value) == 0}


def _collect_inputs_and_labels(data: Any) -> tuple[Any, Any]:
    """Return all inputs and labels of `data`, which is `(x, y)` or an iterable of batches.

    Batches are read in a single pass, so inputs and labels stay paired under shuffling.
    """
    if isinstance(data, tuple | list) and len(data) in (2, 3) and not all(isinstance(part, tuple) for part in data[:2]):
        has_multiple_inputs = isinstance(data[0], dict | tuple) or (
            isinstance(data[0], list) and len(data[0]) != len(data[1])
        )
        return np.asarray(data[0]) if isinstance(data[0], list) and not has_multiple_inputs else data[0], data[1]
    if hasattr(data, "cardinality") and data.cardinality() == -1:
        raise UserError("The dataset repeats for ever. Give the callback one without repeat().")
    if isinstance(data, keras.utils.PyDataset):
        batches: Iterable[Any] = (data[index] for index in range(len(data)))
    else:
        has_length = data.cardinality() >= 0 if hasattr(data, "cardinality") else hasattr(data, "__len__")
        batches = data if has_length else _limit_batches(data)
    inputs, labels = zip(*(batch[:2] for batch in batches), strict=True)
    if isinstance(inputs[0], dict | tuple):
        return keras.tree.map_structure(lambda *parts: np.concatenate(parts), *inputs), np.concatenate(labels)
    return np.concatenate(inputs), np.concatenate(labels)


def _limit_batches(batches: Iterable[Any]) -> Iterator[Any]:
    """Yield `batches`, and raise `UserError` past `_MAX_BATCHES` or a quarter of the free memory.

    A dataset may repeat without declaring it. It is not truncated, because examples could then count twice.
    """
    remaining_bytes = psutil.virtual_memory().available // 4
    for count, batch in enumerate(batches):
        remaining_bytes -= sum(np.asarray(part).nbytes for part in keras.tree.flatten(batch))
        if count == _MAX_BATCHES or remaining_bytes < 0:
            raise UserError(
                f"The dataset did not end within {count:,} batches. Give the callback one that does not repeat. "
                "If it is only long, state its length: dataset.apply(tf.data.experimental.assert_cardinality(N))."
            )
        yield batch


def _to_model_input(values: Any) -> Any:
    """Convert an array of strings to a tensor, which Keras requires. Return other values unchanged."""
    is_text = isinstance(values, np.ndarray) and values.dtype.kind in "OSU"
    return tf.constant(values.tolist()) if is_text else values
