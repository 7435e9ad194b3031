"""Converts between raw outputs and what a Keras model's last layer gives: logits, softmax or sigmoid values."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf
from traindeck.core.arrays import Array
from traindeck.targets.model_outputs import OutputKind
from traindeck.targets.target import Objective, Target

CALIBRATION_LAYER = "Calibration"
"""The name of the layer of a saved model whose input is the raw outputs."""
_KINDS_BY_OPERATION: dict[str, OutputKind] = {
    "Softmax": "softmax",
    "Sigmoid": "sigmoid",
    **dict.fromkeys(("MatMul", "BiasAdd", "LogSoftmax", "Conv2D", "Relu", "Tanh"), "logits"),
}
_PASS_THROUGH_OPERATIONS = ("Identity", "Cast", "Reshape", "Squeeze", "EnsureShape")


def find_last_operation(outputs: Any) -> Any:
    """Return the operation that computes the tensor `outputs`, skipping casts and reshapes."""
    operation = outputs.op
    while operation.type in _PASS_THROUGH_OPERATIONS:
        operation = operation.inputs[0].op
    return operation


def infer_output_kind(outputs: Any) -> OutputKind | None:
    """Return the kind of the graph tensor `outputs`, or None after other arithmetic, such as a mean of heads."""
    operation = find_last_operation(outputs)
    if operation.type == "AddV2" and any(find_last_operation(part).type == "MatMul" for part in operation.inputs):
        return "logits"
    return _KINDS_BY_OPERATION.get(operation.type)


def trace_output(model: Any, example_batch: Any) -> Any:
    """Trace `model` on `example_batch` and return its output's graph tensor, or None if it has several."""
    traced = tf.function(lambda x: model(x, training=False)).get_concrete_function(example_batch)
    return traced.outputs[0] if len(traced.outputs) == 1 else None


def trace_output_kind(model: Any, example_batch: Any) -> OutputKind | None:
    """Trace `model` on `example_batch` and return the kind of its output, or None if that is unclear."""
    outputs = trace_output(model, example_batch)
    return None if outputs is None else infer_output_kind(outputs)


def _undo_activation(outputs: Any, kind: OutputKind) -> tuple[Any, bool]:
    """Return the graph tensor `outputs` as (n, k), or if possible its activation's input, and whether it is logits.

    The activation's input has none of its rounding errors.
    """
    operation = find_last_operation(outputs)
    has_activation = kind != "logits" and _KINDS_BY_OPERATION.get(operation.type) == kind
    values = tf.cast(operation.inputs[0] if has_activation else outputs, tf.float32)
    return tf.reshape(values, [-1, outputs.shape[1:].num_elements() or 1]), has_activation or kind == "logits"


def _to_class_logits(outputs: Any, kind: OutputKind) -> Any:
    """Return logits whose softmax is the probabilities that `outputs` represent. One column becomes two."""
    values, is_logits = _undo_activation(outputs, kind)
    if values.shape[1] == 1:
        if is_logits:
            return tf.concat([tf.zeros_like(values), values], axis=1)
        values = tf.concat([1 - values, values], axis=1)
    if not is_logits:
        return tf.math.log(values + 1e-30)
    return tf.math.log_sigmoid(values) if kind == "sigmoid" else values


def _to_tag_logits(outputs: Any, kind: OutputKind) -> Any:
    values, is_logits = _undo_activation(outputs, kind)
    return values if is_logits else tf.math.log(values + 1e-30) - tf.math.log(1 - values + 1e-30)


_RAW_OUTPUT_FUNCTIONS: dict[Objective, Callable[[Any, OutputKind], Any]] = {
    "softmax": _to_class_logits,
    "sigmoid": _to_tag_logits,
    "squared_error": lambda outputs, _: _undo_activation(outputs, "logits")[0],
}


def to_raw_outputs(outputs: Any, kind: OutputKind, target: Target) -> Any:
    """Convert a model's graph tensor `outputs`, which is of `kind`, to the (n, k) raw outputs of `target`."""
    return _RAW_OUTPUT_FUNCTIONS[target.objective](outputs, kind)


@dataclass(frozen=True)
class OutputTransform:
    """What a saved model applies to its raw outputs."""

    slopes: Array
    intercepts: Array
    activation: str

    @property
    def is_uncalibrated(self) -> bool:
        return bool((self.slopes == 1).all() and not self.intercepts.any())

    def make_layers(self) -> list[Any]:
        return [
            keras.layers.Rescaling(self.slopes.tolist(), self.intercepts.tolist(), name=CALIBRATION_LAYER),
            keras.layers.Activation(self.activation, name="Prediction"),
        ]
