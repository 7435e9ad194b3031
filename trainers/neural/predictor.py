"""Predicts with a saved Keras model."""

import math
from functools import cached_property
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from traindeck.core.arrays import Array
from traindeck.core.errors import UserError
from traindeck.io.inputs import Inputs
from traindeck.targets.model_outputs import OutputKind, infer_output_kinds

from ..predictor import Predictor, SavedModel, make_random_projection
from .output_kinds import CALIBRATION_LAYER, to_raw_outputs, trace_output_kind
from .tensors import to_tensor

MODEL_FILE = "model.keras"
_BATCH_SIZE = 256
_INTEGRATION_STEP_COUNT = 24


class ModelLoadError(UserError):
    pass


class NeuralPredictor(Predictor):
    family = "neural"

    def __init__(self, saved_model: SavedModel) -> None:
        super().__init__(saved_model)
        custom_objects = saved_model.custom_objects
        try:
            self._model = keras.saving.load_model(
                saved_model.directory / MODEL_FILE, custom_objects, False, safe_mode=custom_objects is None
            )
        except (ValueError, TypeError, KeyError, OSError) as error:
            reason = str(error).strip().splitlines()[0][:200]
            raise ModelLoadError(
                f"The saved model is damaged, or has layers that only its own script knows: {reason}"
            ) from None
        self._calibration_layer = next((layer for layer in self._model.layers if layer.name == CALIBRATION_LAYER), None)
        self._embed_functions: dict[int, Any] = {}

    @cached_property
    def _output_kind(self) -> OutputKind:
        """The recorded kind of the outputs, or else one inferred from the graph or from a random batch."""
        if self.saved_model.output_kind:
            return self.saved_model.output_kind
        probe = self._reshape_for_model(tf.random.stateless_uniform([8, *self.saved_model.schema.shape], seed=[0, 0]))
        return (
            trace_output_kind(self._model, probe) or infer_output_kinds(np.asarray(self._model(probe), np.float32))[0]
        )

    @cached_property
    def _forward_function(self) -> Any:
        """A compiled function from a batch to its raw outputs."""
        if self._calibration_layer:
            raw_model = keras.Model(self._model.inputs[0], self._calibration_layer.input)
            return tf.function(lambda x: raw_model(self._reshape_for_model(x), training=False), reduce_retracing=True)
        output_kind, target = self._output_kind, self.target

        def compute_raw_outputs(x: Any) -> Any:
            """A model without that layer has nothing to undo but its activation, or the label's unit."""
            outputs = self._model(self._reshape_for_model(x), training=False)
            return (to_raw_outputs(outputs, output_kind, target) - target.mean) / target.scale

        return tf.function(compute_raw_outputs, reduce_retracing=True)

    def _reshape_for_model(self, x: Any) -> Any:
        """Reshape the batch `x` to the model's input shape.

        A user's model may take images flattened, without a channel axis, or with the channels first.
        """
        expected_shape: Any = getattr(self._model, "input_shape", (None,))[1:]
        if isinstance(x, tf.SparseTensor):
            return x if self._model.inputs[0].sparse else tf.sparse.to_dense(x, validate_indices=False)
        if (
            len(expected_shape) == 3
            and x.shape.rank == 4
            and expected_shape[0] == x.shape[3]
            and expected_shape[2] not in (1, 3)
        ):
            return tf.transpose(x, [0, 3, 1, 2])
        expected_shape = (
            expected_shape if expected_shape and None not in expected_shape else self.saved_model.schema.shape
        )
        return (
            tf.reshape(x, [-1, *expected_shape])
            if expected_shape and math.prod(expected_shape) == x.shape[1:].num_elements()
            else x
        )

    def _map_batches(self, function: Any, inputs: Inputs) -> Array:
        """Preprocess `inputs` in batches, apply `function` to each, and concatenate the results."""
        batches = (
            self.saved_model.preprocessor.encode(inputs[index : index + _BATCH_SIZE])
            for index in range(0, len(inputs), _BATCH_SIZE)
        )
        return np.concatenate([np.asarray(function(to_tensor(batch)), np.float32) for batch in batches])

    def predict_outputs(self, inputs: Inputs) -> Array:
        return self._map_batches(self._forward_function, inputs)

    def compute_attribution(self, example: Inputs) -> tuple[Array, list[str]]:
        """Return integrated gradients, from an all-zero baseline."""
        encoded = self.saved_model.preprocessor.encode(example)
        x = encoded if isinstance(encoded, np.ndarray) else encoded.toarray()
        fractions = ((np.arange(_INTEGRATION_STEP_COUNT, dtype=np.float32) + 0.5) / _INTEGRATION_STEP_COUNT).reshape(
            -1, *[1] * (x.ndim - 1)
        )
        gradients = self._gradient_function(x * fractions, self.compute_output_weights(example))
        contributions = np.nan_to_num(np.asarray(gradients).mean(axis=0) * x[0]).ravel()
        indices = np.arange(len(contributions)) if isinstance(encoded, np.ndarray) else encoded.indices
        return self.saved_model.preprocessor.aggregate_attributions(indices, contributions[indices])

    @cached_property
    def _gradient_function(self) -> Any:
        """A compiled function from inputs and output weights to the gradient of the outputs' weighted sum."""
        forward_function = self._forward_function.python_function

        def compute_gradients(interpolated_inputs: Any, output_weights: Any) -> Any:
            with tf.GradientTape() as tape:
                tape.watch(interpolated_inputs)
                weighted_sums = tf.reduce_sum(forward_function(interpolated_inputs) * output_weights, axis=1)
            return tape.gradient(weighted_sums, interpolated_inputs, unconnected_gradients="zero")

        return tf.function(compute_gradients)

    def embed(self, inputs: Inputs, max_dimension: int) -> Any:
        """Return the inputs of the last dense layer."""
        model, first_example = self._feature_extractor, self.saved_model.preprocessor.encode(inputs[:1])
        width = math.prod(model.output_shape[1:])
        if not isinstance(first_example, np.ndarray) and width == first_example.shape[1]:
            return self.saved_model.preprocessor.encode(inputs)
        if max_dimension not in self._embed_functions:
            project = make_random_projection(width, max_dimension)

            def embed(x: Any) -> Any:
                return project(
                    tf.reshape(tf.cast(model(self._reshape_for_model(x), training=False), tf.float32), [-1, width])
                )

            self._embed_functions[max_dimension] = tf.function(embed, reduce_retracing=True)
        return self._map_batches(self._embed_functions[max_dimension], inputs)

    @cached_property
    def _feature_extractor(self) -> Any:
        """The model up to its last dense layer, or the whole model if it cannot be split there."""
        model = next((layer for layer in self._model.layers[:2] if isinstance(layer, keras.Model)), self._model)
        if any(isinstance(layer, keras.layers.Dense) for layer in self._model.layers):
            model = self._model
        try:
            last_dense_layer = [layer for layer in model.layers if isinstance(layer, keras.layers.Dense)][-1]
            return keras.Model(model.inputs[0], keras.layers.Identity()(last_dense_layer.input))
        except AttributeError, IndexError, ValueError:
            return self._model
