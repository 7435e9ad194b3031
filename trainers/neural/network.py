"""The forward pass of the built-in models, with fused kernels and name scopes for TensorBoard's graph."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import keras
import tensorflow as tf
from keras import layers

from . import fourier
from .output_kinds import OutputTransform

_LARGE_KERNEL_SIZE = 2**20


@dataclass(frozen=True)
class ForwardOutputs:
    raw_outputs: Any
    relu_activations: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Network:
    model: Any
    """The Keras model that holds the weights."""
    accepts_padding: ClassVar[bool] = True
    """Whether the examples that pad an epoch's last batch may pass through it."""

    def __call__(self, x: Any, *, training: bool, precision: str = "float32") -> ForwardOutputs:
        """Apply the model's layers with TensorFlow's fused kernels, which Keras does not use.

        The result equals the Keras model's raw outputs. The weights stay float32 at any `precision`.
        """
        relu_activations = {}
        for layer in self.model.layers:
            with tf.name_scope(layer.name.replace("_", "/")):
                dtype = "float32" if layer.name == "Output" else precision
                x = _apply_layer(layer, x if x.dtype == dtype else tf.cast(x, dtype), training)
            if layer.name.endswith("_relu"):
                relu_activations[layer.name.removesuffix("_relu")] = x
        return ForwardOutputs(x, relu_activations)

    def get_regularization_loss(self) -> Any:
        """Return the loss that the last forward pass added to the objective, or None."""
        return None

    def build_saved_model(self, transform: OutputTransform) -> Any:
        """Return a plain Keras model with the same weights, which gives calibrated probabilities or the number."""
        source = self.model.inputs[0]
        inputs = keras.Input(source.shape[1:], sparse=source.sparse, name="Input")
        return keras.Sequential([inputs, *self.model.layers, *transform.make_layers()], name=self.model.name)

    def apply_constraints(self) -> None:
        """Apply any weight constraints. It is called after each update."""

    def get_tags(self) -> dict[int, str]:
        """Return a TensorBoard tag for each variable, by `id`. The layer `Conv1_norm` is in the scope `Conv1`."""
        return {
            key: tag.replace("_", "/", 1) if "_" in tag.partition("/")[0] else tag
            for key, tag in get_variable_tags(self.model).items()
        }


def get_variable_tags(model: Any) -> dict[int, str]:
    """Return a unique tag for each variable of the Keras `model`, by `id`, such as `Hidden1/weights`."""
    display_names = {"kernel": "weights", "bias": "biases"}
    tags: dict[int, str] = {}
    owners = {id(variable): layer.name for layer in model.layers for variable in layer.variables}
    for variable in model.variables:
        scope, _, name = variable.path.removeprefix(f"{model.name}/").rpartition("/")
        if scope.startswith("seed_generator"):  # a random state's path does not name its layer
            scope = owners.get(id(variable), scope)
        tag = f"{scope}/{display_names.get(name, name)}".lstrip("/")
        tags[id(variable)] = f"{tag}_{len(tags)}" if tag in tags.values() else tag
    return tags


def _apply_layer(layer: Any, x: Any, training: bool) -> Any:
    if isinstance(layer, layers.Dense | layers.Conv2D):
        kernel = tf.cast(layer.kernel.value, x.dtype)
        if isinstance(layer, layers.Conv2D):
            x = _convolve(layer, x, kernel)
        else:
            x = _multiply_sparse(x, kernel) if isinstance(x, tf.SparseTensor) else _multiply_dense(x, kernel)
        return tf.nn.bias_add(x, tf.cast(layer.bias.value, x.dtype)) if layer.use_bias else x
    if isinstance(layer, layers.BatchNormalization):
        return _apply_batch_norm(layer, x, training)
    if isinstance(layer, layers.Flatten):
        return tf.reshape(x, [-1, x.shape[1:].num_elements()])
    if isinstance(layer, layers.Dropout):
        if training and isinstance(x, tf.SparseTensor):
            return x.with_values(layer.call(x.values, training=True))
        return layer.call(x, training=training)
    return layer.call(x)


def _convolve(layer: Any, x: Any, kernel: Any) -> Any:
    """Convolve `x` with `kernel` as `layer` specifies, in the frequency domain where that is faster."""
    is_supported = (layer.strides, layer.padding, x.dtype) == ((1, 1), "same", tf.float32)
    if is_supported and fourier.is_faster_than_direct(x, kernel) and not tf.config.list_physical_devices("GPU"):
        return fourier.convolve(x, kernel)
    return tf.nn.conv2d(x, kernel, layer.strides, layer.padding.upper())


def _apply_batch_norm(layer: Any, x: Any, training: bool) -> Any:
    """Apply fused batch normalization, and update the moving statistics if `training`."""
    mean, variance = layer.moving_mean.value, layer.moving_variance.value
    y, new_mean, new_variance = tf.compat.v1.nn.fused_batch_norm(
        x,
        layer.gamma.value,
        layer.beta.value,
        mean,
        variance,
        epsilon=layer.epsilon,
        is_training=training,
        exponential_avg_factor=1 - layer.momentum,
    )
    if training:
        mean.assign(new_mean)
        variance.assign(new_variance)
    return y


def _multiply_dense(x: Any, kernel: Any) -> Any:
    """Return `x @ kernel`. For a large `kernel`, the gradient transposes the batch, where oneDNN would transpose it."""

    def compute_gradients(upstream: Any) -> tuple[Any, Any]:
        return tf.transpose(tf.matmul(kernel, upstream, transpose_b=True)), tf.matmul(x, upstream, transpose_a=True)

    if kernel.shape.num_elements() < _LARGE_KERNEL_SIZE:
        return tf.matmul(x, kernel)
    kernel = tf.convert_to_tensor(kernel)
    return tf.custom_gradient(lambda rows, weights: (tf.matmul(rows, weights), compute_gradients))(x, kernel)


def _multiply_sparse(x: Any, kernel: Any) -> Any:
    """Return the sparse `x` times `kernel`, using CSR in both passes.

    That is four times as fast as `tf.sparse.sparse_dense_matmul`.
    """
    ops = tf.raw_ops
    rows = ops.SparseTensorToCSRSparseMatrix(indices=x.indices, values=x.values, dense_shape=x.dense_shape)

    def compute_gradient(upstream: Any) -> Any:
        columns = ops.SparseMatrixTranspose(input=rows, type=tf.float32)
        return tf.ensure_shape(ops.SparseMatrixMatMul(a=columns, b=upstream), kernel.shape)

    def multiply(weights: Any) -> Any:
        return tf.ensure_shape(ops.SparseMatrixMatMul(a=rows, b=weights), [None, kernel.shape[1]]), compute_gradient

    return tf.custom_gradient(multiply)(tf.convert_to_tensor(kernel))
