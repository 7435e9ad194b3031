"""Builds and wraps a model from the user's own function."""

import os
import runpy
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from traindeck.core.errors import UserError
from traindeck.recipes.settings import Settings
from traindeck.targets.model_outputs import OutputKind, infer_output_kinds
from traindeck.targets.target import Objective, Target

from .network import ForwardOutputs, Network, get_variable_tags
from .output_kinds import OutputTransform, find_last_operation, infer_output_kind, to_raw_outputs, trace_output


@dataclass(frozen=True)
class CustomNetwork(Network):
    """The user's model, which is called as a whole, as `fit` calls it."""

    target: Target
    kind: OutputKind
    shape: tuple[int, ...]
    accepts_padding = False  # padding would affect batch normalization and activity losses

    def __call__(self, x: Any, *, training: bool, precision: str = "float32") -> ForwardOutputs:
        if isinstance(x, tf.SparseTensor):
            with tf.name_scope("Input/dense"):
                x = tf.sparse.to_dense(x, validate_indices=False)
        outputs = self.model(x, training=training)
        with tf.name_scope("Loss/logits"):
            return ForwardOutputs(to_raw_outputs(outputs, self.kind, self.target))

    def get_regularization_loss(self) -> Any:
        return tf.add_n([tf.cast(loss, tf.float32) for loss in self.model.losses]) if self.model.losses else None

    def build_saved_model(self, transform: OutputTransform) -> Any:
        """Return the user's model, wrapped if necessary in `transform`, by operations that plain Keras loads."""
        if self.kind == transform.activation and transform.is_uncalibrated:
            return self.model
        inputs = keras.Input(self.shape)
        outputs = self.model(inputs)
        if len(outputs.shape) == 1:
            outputs = keras.ops.reshape(outputs, (-1, 1))
        outputs = _OUTPUT_RULES[self.target.objective].to_raw_outputs(outputs, self.kind)
        for layer in transform.make_layers():
            outputs = layer(outputs)
        return keras.Model(inputs, outputs, name="model")

    def apply_constraints(self) -> None:
        for variable in self.model.trainable_variables:
            if variable.constraint is not None:
                variable.assign(variable.constraint(variable))

    def get_tags(self) -> dict[int, str]:
        return get_variable_tags(self.model)


def run_model_source(model_source: Path, settings: Settings) -> dict[str, Any]:
    """Execute the run's copy of the model file and return its globals.

    It can import and open the files beside the original.
    """
    assert settings.custom_model
    sys.path.append(str(settings.custom_model[0].parent))
    with suppress(OSError):
        os.chdir(settings.custom_model[0].parent)
    return runpy.run_path(str(model_source), run_name="own_model")


def build_custom_network(
    model_source: Path, settings: Settings, shape: tuple[int, ...], target: Target
) -> CustomNetwork:
    """Call the user's function with `shape` and the target's output count, and validate the model that it returns."""
    assert settings.custom_model
    file, function_name = settings.custom_model
    build_function = run_model_source(model_source, settings).get(function_name)
    if not callable(build_function):
        raise UserError(f"{file.name} has no function {function_name}(input_shape, num_classes).")
    keras.utils.set_random_seed(settings.seed)
    body = build_function(shape, target.output_count)
    if not isinstance(body, keras.Model):
        raise UserError(
            f"{function_name} in {file.name} must return a Keras model, and it returned {type(body).__name__}."
        )
    probe = tf.constant(np.random.default_rng(0).random((4, *shape), np.float32))
    outputs = body(probe)
    output_shape = getattr(outputs, "shape", (4, "of several outputs"))
    rules = _OUTPUT_RULES[target.objective]
    valid_shapes: list[tuple[int, ...]] = [(4, target.output_count)]
    if target.output_count == rules.output_count_of_one_column:
        valid_shapes += [(4, 1), (4,)]
    if tuple(output_shape) not in valid_shapes:
        raise UserError(
            f"To predict {target.describe()}, the model's output must have the shape ({target.output_count},), "
            f"got {output_shape[1:]}."
        )
    if not body.trainable_variables:
        raise UserError(f"The model of {function_name} in {file.name} has no trainable weights. Unfreeze a layer.")
    traced_output = trace_output(body, probe)
    if (operation := find_last_operation(traced_output).type) in rules.invalid_last_operations:
        raise UserError(f"To predict {target.describe()}, the model cannot end in {operation}. {rules.advice}")
    sums_to_one = "softmax" in infer_output_kinds(np.asarray(outputs, np.float32))
    kind = infer_output_kind(traced_output) or ("softmax" if sums_to_one else "logits")
    return CustomNetwork(body, target, kind, shape)


def _build_class_logits(outputs: Any, kind: OutputKind) -> Any:
    if outputs.shape[1] == 1:
        outputs = keras.ops.concatenate([outputs * 0 if kind == "logits" else 1 - outputs, outputs], axis=1)
    return outputs if kind == "logits" else keras.ops.log(outputs + 1e-30)


def _build_tag_logits(outputs: Any, kind: OutputKind) -> Any:
    return outputs if kind == "logits" else keras.ops.log(outputs + 1e-30) - keras.ops.log(1 - outputs + 1e-30)


@dataclass(frozen=True)
class _OutputRules:
    to_raw_outputs: Callable[[Any, OutputKind], Any]
    """Like `output_kinds.to_raw_outputs`, but from Keras operations, which can be saved."""
    output_count_of_one_column: int
    """The target's output count for which the model may give a single value per example."""
    invalid_last_operations: tuple[str, ...] = ()
    advice: str = ""


_OUTPUT_RULES: dict[Objective, _OutputRules] = {
    "softmax": _OutputRules(_build_class_logits, 2),
    "sigmoid": _OutputRules(_build_tag_logits, 1, ("Softmax", "LogSoftmax"), "End it in a sigmoid, or in logits."),
    "squared_error": _OutputRules(
        lambda outputs, _: outputs,
        1,
        ("Softmax", "LogSoftmax", "Sigmoid", "Tanh", "Relu", "Softplus", "Exp"),
        "It is trained on the standardized label, so its last layer must have no activation.",
    ),
}
