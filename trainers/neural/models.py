"""The built-in networks, as plain Keras models that end in raw outputs.

A layer named `Conv1_pool` belongs to the block `Conv1`, which is one scope in the graph.
"""

import math
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras import layers
from traindeck.core.errors import UserError
from traindeck.recipes.settings import Settings

MAX_WEIGHT_COUNT = 300_000_000


def build_model(settings: Settings, shape: tuple[int, ...], output_count: int, *, sparse: bool = False) -> Any:
    """Build the built-in Keras model that `settings` name, for inputs of `shape`."""
    factory = _LayerFactory(settings)
    body_builders = {
        "conv": _build_conv_layers,
        "fast_conv": _build_fast_conv_layers,
        "deep_conv": _build_deep_conv_layers,
    }
    model_layers = (
        list(body_builders[settings.model](factory, min(shape[:2]))) if settings.model in body_builders else []
    )
    if len(shape) > 1:
        model_layers.append(layers.Flatten(name="Hidden1_flatten" if settings.hidden else "Output_flatten"))
    for number, unit_count in enumerate(settings.hidden, 1):
        model_layers += [
            layers.Dense(unit_count, name=f"Hidden{number}", **factory.make_initializers()),
            factory.make_activation(f"Hidden{number}"),
        ]
    dropout_seed = factory.draw_seed()
    if settings.dropout:
        model_layers.append(layers.Dropout(settings.dropout, seed=dropout_seed, name="Output_dropout"))
    model_layers.append(layers.Dense(output_count, name="Output", **factory.make_initializers()))
    _check_weight_count(model_layers, shape)
    return keras.Sequential([keras.Input(shape, sparse=sparse, name="Input"), *model_layers], name=settings.model)


def _check_weight_count(model_layers: list[Any], shape: tuple[int, ...]) -> None:
    """Raise `UserError` if `model_layers` would have more than `MAX_WEIGHT_COUNT` weights."""
    weight_count, current_shape = 0, (None, *shape)
    for layer in model_layers:
        if isinstance(layer, layers.Dense | layers.Conv2D):
            width = layer.units if isinstance(layer, layers.Dense) else layer.filters * math.prod(layer.kernel_size)
            weight_count += current_shape[-1] * width
        current_shape = layer.compute_output_shape(current_shape)
    if weight_count > MAX_WEIGHT_COUNT:
        raise UserError(
            f"The model would have {weight_count:,} weights, and the limit is {MAX_WEIGHT_COUNT:,}. "
            "Make hidden, filters or image_size smaller."
        )


class _LayerFactory:
    """Makes layers with the initializers and activation of the settings, each with its own seed."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._random = np.random.default_rng(settings.seed)

    def draw_seed(self) -> int:
        return int(self._random.integers(1, 2**31 - 1))

    def make_initializers(self) -> dict[str, Any]:
        """Return the kernel and bias initializers of one layer, as keyword arguments."""
        settings, seed, initializers = self.settings, self.draw_seed(), keras.initializers
        kernel_initializers = {
            "glorot": initializers.GlorotUniform(seed=seed),
            "he": initializers.HeNormal(seed=seed),
            "normal": initializers.RandomNormal(stddev=settings.weight_std, seed=seed),
            "truncated_normal": initializers.TruncatedNormal(stddev=settings.weight_std, seed=seed),
            "zeros": initializers.Zeros(),
        }
        bias_initializer = (
            initializers.RandomNormal(stddev=settings.bias_std, seed=self.draw_seed())
            if settings.bias_std
            else initializers.Zeros()
        )
        return {"kernel_initializer": kernel_initializers[settings.init], "bias_initializer": bias_initializer}

    def make_convolution(self, name: str, filters: int, kernel_size: int, **options: Any) -> Any:
        return layers.Conv2D(filters, kernel_size, name=name, **options, **self.make_initializers())

    def make_pooling(self, block: str) -> Any:
        """Return max pooling. Before a monotonic activation it gives the same result for a quarter of the work."""
        return layers.MaxPool2D(padding="same", name=f"{block}_pool")

    def make_activation(self, block: str) -> Any:
        return layers.Activation(self.settings.activation, name=f"{block}_{self.settings.activation}")


def _build_conv_layers(factory: _LayerFactory, image_size: int) -> Iterator[Any]:
    """Yield a 5x5 convolution, pooling and an activation for each entry of `filters`."""
    for number, filters in enumerate(factory.settings.filters, 1):
        name = f"Conv{number}"
        yield from (
            factory.make_convolution(name, filters, 5, padding="same"),
            factory.make_pooling(name),
            factory.make_activation(name),
        )


def _build_fast_conv_layers(factory: _LayerFactory, image_size: int) -> Iterator[Any]:
    """Yield a wide strided convolution, then 3x3 convolutions with pooling until the feature map is at most 7x7."""
    first_filters, *remaining_filters = factory.settings.filters
    stride = 1 if image_size < 16 else 2 if image_size < 48 else 4
    kernel_size = min(image_size, {1: 3, 2: 6, 4: 8}[stride])
    yield from (
        factory.make_convolution("Conv1", first_filters, kernel_size, strides=stride),
        factory.make_activation("Conv1"),
    )
    image_size, number = (image_size - kernel_size) // stride + 1, 1
    while remaining_filters or image_size > 7:
        number += 1
        name, filters = (
            f"Conv{number}",
            remaining_filters.pop(0) if remaining_filters else 2 * factory.settings.filters[-1],
        )
        yield factory.make_convolution(name, filters, 3, padding="valid" if image_size > 4 else "same")
        yield from (factory.make_pooling(name), factory.make_activation(name))
        image_size = math.ceil((image_size - 2 if image_size > 4 else image_size) / 2)


def _build_deep_conv_layers(factory: _LayerFactory, image_size: int) -> Iterator[Any]:
    """Yield batch-normalized convolutions. Every second one has stride 2, as does any on a map over 40 pixels."""
    for number, filters in enumerate(factory.settings.filters, 1):
        stride = 2 if image_size > 40 or (number % 2 == 0 and image_size > 4) else 1
        name, kernel_size = f"Conv{number}", 5 if number == 1 else 3
        yield factory.make_convolution(name, filters, kernel_size, strides=stride, padding="same", use_bias=False)
        yield from (layers.BatchNormalization(momentum=0.9, name=f"{name}_norm"), factory.make_activation(name))
        image_size = math.ceil(image_size / stride)
