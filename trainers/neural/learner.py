"""Trains a Keras model. The model, optimizer and data are compiled so that one call runs many steps."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from traindeck.core.arrays import Array
from traindeck.datasets.split import Split
from traindeck.modalities.registry import create_modality
from traindeck.modalities.schema import Schema
from traindeck.recipes.plan import TrainingPlan
from traindeck.runs.record import Runtime
from traindeck.targets.calibrator import Calibrator

from ..learner import Evaluation, Learner, TrainingContext
from ..objectives import get_output_transform
from . import hardware
from .augmentation import augment_images
from .batches import DeviceDataset, get_batch_indices, to_floats
from .custom_model import build_custom_network
from .graph import serialize_step_graph
from .losses import TENSOR_OBJECTIVES
from .models import build_model
from .network import Network
from .optimizers import Optimizer
from .output_kinds import OutputTransform
from .predictor import MODEL_FILE
from .saving import save_model
from .tensors import to_tensor


class NeuralLearner(Learner):
    def __init__(self, context: TrainingContext) -> None:
        settings, model_source, target, labels = (
            context.settings,
            context.model_source,
            context.target,
            context.train.labels,
        )
        self._context, self._objective = context, TENSOR_OBJECTIVES[target.objective]
        self.plan, self._runtime, self._train = TrainingPlan(settings, len(labels)), context.runtime, context.train
        self.preprocessor, self.train_inputs = create_modality(context.schema).fit_preprocessor(
            context.train.inputs, settings.words
        )
        shape, is_sparse = self.train_inputs.shape[1:], not isinstance(self.train_inputs, np.ndarray)
        self.network = (
            build_custom_network(model_source, settings, shape, target)
            if model_source
            else Network(build_model(settings, shape, target.output_count, sparse=is_sparse))
        )
        self.gradients: list[Any] = []
        """The gradients of the last step."""
        self._weights = [variable.value for variable in self.network.model.trainable_variables]
        self.optimizer = Optimizer(settings, self._weights)
        self._device_dataset = DeviceDataset(self.train_inputs, is_full_batch=self.plan.steps_per_epoch == 1)
        self._labels = tf.constant(self._objective.encode_labels(target, labels))
        sample_weights = context.compute_sample_weights(labels)
        self._sample_weights = None if sample_weights is None else tf.constant(sample_weights)
        self._scalar_tags: list[str] = []
        """The tags of the scalars that a step returns. Tracing the step sets them."""

        batch_size = self.plan.batch_size
        self.max_steps_per_call = int(np.clip(2**16 // batch_size, 1, 512))
        self.step_function = tf.function(self._train_step, autograph=bool(model_source)).get_concrete_function(
            tf.TensorSpec([batch_size], tf.int32, "rows"),
            tf.TensorSpec([], tf.float32, "rate"),
            tf.TensorSpec([], tf.int32, "step"),
        )
        self._run_steps_function = tf.function(self._run_steps, autograph=False, jit_compile=context.runtime.xla)
        spec_type = tf.SparseTensorSpec if is_sparse else tf.TensorSpec
        signature = [
            spec_type([None, *shape], self.train_inputs.dtype),
            self._objective.make_label_spec(None, target.output_count),
        ]
        self._evaluate_function = tf.function(self._evaluate_batch, signature, autograph=bool(model_source))

    @classmethod
    def choose_runtime(cls, plan: TrainingPlan, schema: Schema, threads: int) -> Runtime:
        return hardware.choose_runtime(plan, schema)

    @classmethod
    def get_library_versions(cls) -> dict[str, str]:
        return {"tensorflow": tf.__version__, "keras": keras.__version__}

    def prepare_split(self, split: Split) -> Any:
        return self.train_inputs if split is self._train else self.preprocessor.encode_compact(split.inputs)

    def advance(self, first_step: int, step_count: int) -> dict[str, Array]:
        steps = np.arange(first_step, first_step + step_count)
        rows, learning_rates = (
            np.zeros((self.max_steps_per_call, self.plan.batch_size), np.int32),
            np.zeros(self.max_steps_per_call, np.float32),
        )
        rows[:step_count], learning_rates[:step_count] = (
            get_batch_indices(self.plan, steps),
            self.plan.compute_learning_rates(steps),
        )
        step_metrics, self.gradients = self._run_steps_function(
            tf.constant(rows), tf.constant(learning_rates), tf.constant(first_step), tf.constant(step_count)
        )
        scalars = dict(zip(self._scalar_tags, step_metrics.numpy()[:step_count].T, strict=True))
        return scalars | {"learning_rate": learning_rates[:step_count]}

    def _run_steps(self, rows: Any, learning_rates: Any, first_step: Any, step_count: Any) -> Any:
        """Run `step_count` steps in a graph loop. Return each one's metrics, and the last one's gradients."""

        def run_step(index: Any, step_metrics: Any, _: Any) -> Any:
            metrics, gradients = self.step_function(rows[index], learning_rates[index], first_step + index)
            return index + 1, tf.tensor_scatter_nd_update(step_metrics, [[index]], [metrics]), gradients

        initial_values = (
            0,
            tf.zeros([self.max_steps_per_call, len(self._scalar_tags)]),
            [tf.zeros(weight.shape, weight.dtype) for weight in self._weights],
        )
        return tf.while_loop(lambda index, *_: index < step_count, run_step, initial_values, parallel_iterations=1)[1:]

    def _train_step(self, rows: Any, learning_rate: Any, step: Any) -> Any:
        """Update the weights on the examples `rows`. Return the step's scalars and the gradients.

        A negative row `~index` is padding, and has no weight in the loss.
        """
        settings = self.plan.settings
        with tf.name_scope("Input"):
            indices = tf.maximum(rows, -1 - rows)
            x = self._device_dataset.gather_batch(indices)
            if settings.augmentation or settings.mirror:
                x = augment_images(x, step, self.plan)
        with tf.name_scope("Labels"):
            labels, example_mask = tf.gather(self._labels, indices), tf.cast(rows >= 0, tf.float32)
            loss_weights = (
                example_mask
                if self._sample_weights is None
                else example_mask * tf.gather(self._sample_weights, indices)
            )
        if not self.network.accepts_padding and self.plan.example_count % self.plan.batch_size:
            with tf.name_scope("Input/real"):
                example_count = tf.math.count_nonzero(example_mask, dtype=tf.int32)
                x = tf.sparse.to_dense(x, validate_indices=False) if isinstance(x, tf.SparseTensor) else x
                x, labels, example_mask, loss_weights = (
                    values[:example_count] for values in (x, labels, example_mask, loss_weights)
                )
        full_batch = None
        if self.plan.selected_example_count < self.plan.batch_size:
            with tf.name_scope("Hardest"):
                halves = tf.split(x, [x.shape[0] // 2, -1])  # two halves use two cores better than one batch does
                run_forward = partial(self.network, training=False, precision=self._runtime.precision)
                outputs = tf.concat([run_forward(half).raw_outputs for half in halves], 0)
                losses = self._compute_losses(outputs, labels) * loss_weights
                selected = _select_hard_examples(
                    losses, outputs, labels, example_mask, self.plan.selected_example_count
                )
                full_batch = _compute_mean_loss(losses, example_mask), outputs, labels, example_mask
                x, labels, example_mask, loss_weights = (
                    tf.gather(values, selected) for values in (x, labels, example_mask, loss_weights)
                )
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(self._weights)
            outputs = self.network(x, training=True, precision=self._runtime.precision).raw_outputs
            with tf.name_scope("Loss"):
                loss = _compute_mean_loss(self._compute_losses(outputs, labels) * loss_weights, example_mask)
                penalty = self.network.get_regularization_loss()
                total_loss = loss if penalty is None else loss + penalty
        with tf.name_scope("Accuracy"):
            scalars = self._objective.compute_step_scalars(*(full_batch or (loss, outputs, labels, example_mask)))
        with tf.name_scope("Optimizer"):
            raw_gradients = tape.gradient(total_loss, self._weights, unconnected_gradients="zero")
            gradients = [tf.convert_to_tensor(gradient) for gradient in raw_gradients]
            scalars["gradient_norm"] = tf.linalg.global_norm(gradients)
            self.optimizer.apply_gradients(gradients, learning_rate, step)
            self.network.apply_constraints()
        self._scalar_tags = list(scalars)
        return tuple(scalars.values()), gradients

    def _compute_losses(self, outputs: Any, labels: Any) -> Any:
        settings = self.plan.settings
        return self._objective.compute_losses(outputs, labels, settings.loss, settings.label_smoothing)

    def evaluate(self, prepared: Any, labels: Array) -> Evaluation:
        """Evaluate in float32 without dropout or augmentation, as the saved model does."""
        cache_sized_batch = 2048 if self.plan.settings.model == "dense" else 400_000 // math.prod(prepared.shape[1:])
        batch_size = max(cache_sized_batch, min(self.plan.batch_size, 128))  # each call costs half a millisecond
        encoded_labels = self._objective.encode_labels(self._context.target, labels)
        batches = [
            self._evaluate_function(
                to_tensor(prepared[start : start + batch_size]), encoded_labels[start : start + batch_size]
            )
            for start in range(0, len(labels), batch_size)
        ]
        outputs, losses = (np.concatenate([batch[index].numpy() for batch in batches]) for index in (0, 1))
        sample_weights = self._context.compute_sample_weights(labels)
        loss = np.mean(losses if sample_weights is None else losses * sample_weights, dtype=float)
        max_activations = {
            name: np.max([batch[2][name].numpy() for batch in batches], axis=0) for name in batches[0][2]
        }
        dead_unit_fractions = {
            f"dead_units/{name}": float((max_activation <= 0).mean())
            for name, max_activation in max_activations.items()
        }
        return Evaluation(outputs, float(loss), dead_unit_fractions)

    def _evaluate_batch(self, x: Any, labels: Any) -> Any:
        """Return the raw outputs, the losses, and each dense ReLU unit's largest activation."""
        forward = self.network(to_floats(x), training=False)
        dense_activations = {name: relu for name, relu in forward.relu_activations.items() if relu.shape.rank == 2}
        max_activations = {
            name: tf.reduce_max(tf.cast(relu, tf.float32), axis=0) for name, relu in dense_activations.items()
        }
        return forward.raw_outputs, self._compute_losses(forward.raw_outputs, labels), max_activations

    def get_weight_histograms(self) -> dict[str, Array]:
        tags = self.network.get_tags()
        return {
            tags[id(variable)]: np.asarray(tf.convert_to_tensor(variable.value))
            for variable in self.network.model.trainable_variables
        }

    def get_gradient_histograms(self) -> dict[str, Array]:
        tags, variables = self.network.get_tags(), self.network.model.trainable_variables
        return {
            f"{tags[id(variable)]}_gradient": np.asarray(gradient)
            for variable, gradient in zip(variables, self.gradients, strict=True)
        }

    def serialize_graph(self) -> bytes | None:
        return serialize_step_graph(self.network, self.step_function.graph)

    def get_model_state(self) -> list[Array]:
        """Return all of the model's variables, which include dropout's random state as well as the weights."""
        return [variable.numpy() for variable in self.network.model.variables]

    def get_optimizer_state(self) -> list[Array]:
        return [slot.numpy() for slot in self.optimizer.variables]

    def restore(self, model_state: list[Array], optimizer_state: list[Array] | None = None) -> None:
        _assign_variables(self.network.model.variables, model_state)
        if optimizer_state:
            _assign_variables(self.optimizer.variables, optimizer_state)

    def start_from(self, model_state: list[Array]) -> None:
        """Load only the floating-point variables. The integer ones are random states, which start afresh."""
        variables = [variable for variable in self.network.model.variables if "float" in variable.dtype]
        _assign_variables(variables, [values for values in model_state if values.dtype.kind == "f"])

    def save_model(self, directory: Path, calibrator: Calibrator) -> str | None:
        transform = OutputTransform(*get_output_transform(self._context.target, calibrator), self._objective.activation)
        return save_model(self.network.build_saved_model(transform), directory / MODEL_FILE)


def _select_hard_examples(losses: Any, logits: Any, labels: Any, example_mask: Any, count: int) -> Any:
    """Return the indices of the `count` highest losses, or the first `count` while that many are misclassified.

    If every selected example is misclassified, predicting uniformly minimises their loss, and training collapses to it.
    The batch is shuffled, so its first examples are a random sample.
    """
    error_count = tf.reduce_sum(tf.cast(tf.argmax(logits, 1, tf.int32) != labels, tf.float32) * example_mask)
    return tf.where(error_count < count, tf.math.top_k(losses, count).indices, tf.range(count))


def _compute_mean_loss(weighted_losses: Any, example_mask: Any) -> Any:
    """Return the mean over the examples that are not padding, whose `weighted_losses` are 0."""
    return tf.reduce_sum(weighted_losses) / tf.reduce_sum(example_mask)


def _assign_variables(variables: list[Any], values: list[Array]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)
