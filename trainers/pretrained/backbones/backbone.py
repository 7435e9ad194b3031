"""The base class of pretrained encoders: embed examples as tokens, apply transformer blocks, and pool."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, reduce
from importlib import import_module
from itertools import groupby, pairwise
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf
from safetensors import SafetensorError, safe_open
from traindeck.core.arrays import Array
from traindeck.core.errors import UserError
from traindeck.io.inputs import Inputs
from traindeck.recipes.encoders import TENSORS_FILE, EncoderRecord
from traindeck.recipes.weights import EncoderWeights

from .transformer import DENSE_LAYERS, NORM_LAYERS, Architecture, Tensors, apply_block

_TOKENS_PER_BATCH = 1600
"""Large enough to amortize each matrix product's setup, and small enough for its operands to stay in cache."""
_LEGACY_PARAMETER_NAMES = {"gamma": "weight", "beta": "bias"}


class Backbone(ABC):
    """A frozen transformer. Only examples with equal token counts share a batch, so there is no padding."""

    norm_first: ClassVar[bool]
    layer_names: ClassVar[dict[str, str]]
    """The checkpoint's name for each layer of a block."""
    pooling_depths: ClassVar[tuple[float, ...]] = (1,)
    """The fractions of the depth at which tokens are pooled. The results are concatenated."""
    chunk_size: ClassVar[int]
    """The number of examples that are held in memory while they are grouped by token count."""

    def __init__(self, weights: EncoderWeights, precision: str) -> None:
        self.weights, self.size, self.dtype = weights, weights.record.size, tf.as_dtype(precision)
        config = weights.config
        self.architecture = Architecture(
            config["hidden_size"], config["num_attention_heads"], config["layer_norm_eps"], self.norm_first
        )
        self.depth: int = config["num_hidden_layers"]
        self._block_tensors = [
            self.prepare_block_tensors(self.read_block(block_index), block_index) for block_index in range(self.depth)
        ]
        spec = {name: tf.TensorSpec.from_tensor(tensor) for name, tensor in self._block_tensors[0].items()}
        self._block_function = tf.function(self._apply_block, autograph=False).get_concrete_function(
            tf.TensorSpec([None, None, self.architecture.width]), spec
        )

    @abstractmethod
    def prepare_examples(self, inputs: Inputs) -> list[Array]:
        """Convert each example to the array that `embed` takes: token ids or pixels."""

    @abstractmethod
    def count_tokens(self, prepared: Array) -> int:
        """Return the number of tokens in one prepared example."""

    @abstractmethod
    def embed(self, batch: Array) -> Any:
        """Return the (examples, tokens, width) embeddings of prepared examples of one shape."""

    @abstractmethod
    def pool(self, tokens: Any, attention_mask: Any) -> Any:
        """Return one vector per example.

        `attention_mask` is (examples, tokens), with 1 for a token and 0 for padding.
        """

    def compute_heatmap(self, example: Inputs, gradient: Array, mean_vector: Array) -> Array | None:
        """Return each pixel's contribution to `gradient` · (vector − `mean_vector`).

        Return None if the input is not an image.
        """
        return None

    @cached_property
    def _tensor_file(self) -> Any:
        return safe_open(self.weights.directory / TENSORS_FILE, "numpy")

    def read_tensor(self, name: str) -> Array:
        """Return the checkpoint's tensor with the standard `name`, as float32."""
        try:
            return np.asarray(self._tensor_file.get_tensor(self._stored_names.get(name, name)), np.float32)
        except SafetensorError as error:
            raise UserError(
                f"{self.weights.directory / TENSORS_FILE} is damaged, or another model's: {error}"
            ) from None

    @cached_property
    def _stored_names(self) -> dict[str, str]:
        """Map each tensor's standard name to its name in the file.

        A model saved with a task's head prefixes names with its type. Checkpoints converted from TensorFlow call a
        layer norm's parameters `gamma` and `beta`.
        """
        stored_names = {}
        for stored_name in self._tensor_file.keys():  # noqa: SIM118 (not a mapping)
            layer, _, parameter = stored_name.removeprefix(f"{self.weights.config['model_type']}.").rpartition(".")
            stored_names[f"{layer}.{_LEGACY_PARAMETER_NAMES.get(parameter, parameter)}"] = stored_name
        return stored_names

    def read_layer(self, checkpoint_name: str, layer_name: str) -> dict[str, Array]:
        """Return the weights and biases of the layer `checkpoint_name`, keyed under `layer_name`."""
        return {
            f"{layer_name}/weights": self.read_tensor(f"{checkpoint_name}.weight").T,
            f"{layer_name}/biases": self.read_tensor(f"{checkpoint_name}.bias"),
        }

    def read_block(self, block_index: int) -> dict[str, Array]:
        """Return the tensors of the zero-based block `block_index`."""
        tensors: dict[str, Array] = {}
        for layer in (*DENSE_LAYERS, *NORM_LAYERS):
            tensors |= self.read_layer(f"encoder.layer.{block_index}.{self.layer_names[layer]}", layer)
        return tensors

    def prepare_block_tensors(self, tensors: Tensors, block_index: int) -> dict[str, Any]:
        """Fold constant scale factors into a block's `tensors`, and cast them to this backbone's precision."""
        factors = {
            f"{layer}/{part}": factor
            for layer, factor in self.get_scale_factors(block_index).items()
            for part in ("weights", "biases")
        }
        return self.cast_tensors({name: x * factors[name] if name in factors else x for name, x in tensors.items()})

    def get_scale_factors(self, block_index: int) -> dict[str, Any]:
        """Return the constant factors on the outputs of a block's layers, by layer name."""
        return {"query": (self.architecture.width / self.architecture.head_count) ** -0.5}

    def cast_tensors(self, tensors: Tensors) -> dict[str, Any]:
        """Cast `tensors` to this backbone's precision. Normalization parameters stay float32."""
        return {name: tf.cast(tensor, tf.float32 if "norm" in name else self.dtype) for name, tensor in tensors.items()}

    def _apply_block(self, tokens: Any, tensors: Tensors) -> Any:
        rows = tf.reshape(tokens, [-1, self.architecture.width])
        return tf.reshape(apply_block(rows, tensors, self.architecture, tf.shape(tokens)[0]), tf.shape(tokens))

    def compute_tokens(self, batch: Sequence[Array], depths: Sequence[int]) -> list[Any]:
        """Return the tokens of `batch` after each of the increasing block counts `depths`."""
        states = [
            tf.concat(
                [
                    self.embed(np.stack(list(same_shape_examples)))
                    for _, same_shape_examples in groupby(batch, np.shape)
                ],
                0,
            )
        ]
        for start, end in pairwise([0, *depths]):
            states.append(reduce(self._block_function, self._block_tensors[start:end], states[-1]))
        return states[1:]

    def compute_pooling_tokens(self, batch: Sequence[Array]) -> list[Any]:
        """Return the tokens of `batch` at each of `pooling_depths`."""
        return self.compute_tokens(batch, [round(fraction * self.depth) for fraction in self.pooling_depths])

    def encode_batch(self, batch: Sequence[Array]) -> Array:
        """Return a vector for each prepared example of `batch`. All must have the same token count."""
        return np.concatenate([self._pool_function(tokens) for tokens in self.compute_pooling_tokens(batch)], axis=1)

    @cached_property
    def _pool_function(self) -> Any:
        spec = tf.TensorSpec([None, None, self.architecture.width])
        return tf.function(lambda x: self.pool(x, tf.ones_like(x[..., 0])), [spec], autograph=False)

    def encode(self, inputs: Inputs) -> Array:
        """Return a vector for each of `inputs`."""
        return map_batches(self.encode_batch, self.prepare_examples(inputs), self.count_tokens)


def group_by_token_count(examples: Sequence[Array], count_tokens: Callable[[Array], int]) -> list[list[int]]:
    """Return batches of indices into `examples`, each with one token count and about `_TOKENS_PER_BATCH` tokens."""
    by_length = defaultdict(list)
    for index in sorted(range(len(examples)), key=lambda index: examples[index].shape):
        by_length[count_tokens(examples[index])].append(index)
    return [
        part.tolist()
        for length, indices in by_length.items()
        for part in np.array_split(indices, math.ceil(len(indices) / max(1, _TOKENS_PER_BATCH // length)))
    ]


def map_batches(
    function: Callable[[list[Array]], Any], examples: Sequence[Array], count_tokens: Callable[[Array], int]
) -> Array:
    """Apply `function` to batches of `examples` with equal token counts, and return its rows in the original order."""
    batch_indices = group_by_token_count(examples, count_tokens)
    with ThreadPoolExecutor(2) as executor:  # two batches keep both cores busy during small operations
        rows = np.concatenate(
            list(executor.map(function, ([examples[index] for index in batch] for batch in batch_indices)))
        )
    return rows[np.argsort(np.concatenate(batch_indices))]


def get_backbone_type(record: EncoderRecord) -> type[Backbone]:
    """Import and return the `Backbone` subclass of the record's family."""
    backbone_class: type[Backbone] = getattr(
        import_module(f"{__package__}.{record.family}"), record.family.capitalize()
    )
    return backbone_class
