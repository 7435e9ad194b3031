"""The transformer block that every encoder is made of.

Tokens are the rows of one matrix, and each product is followed at once by its bias and activation. TensorFlow then
hands the three to oneDNN as one operation. The products take the weights' type; sums and norms stay in float32.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

Tensors = Mapping[str, Any]
"""Constants or variables, keyed by `LAYER/weights` and `LAYER/biases`."""
DENSE_LAYERS = ("query", "key", "value", "attended", "expand", "contract")
NORM_LAYERS = ("attention_norm", "feed_forward_norm")


@dataclass(frozen=True)
class Architecture:
    width: int
    head_count: int
    epsilon: float
    norm_first: bool
    """Whether each sublayer normalizes its input, as in a ViT, or its residual sum, as in BERT."""


def apply_layer_norm(x: Any, tensors: Tensors, name: str, epsilon: float) -> Any:
    """Normalize the last axis of `x` with the parameters `name` of `tensors`."""
    with tf.name_scope(name):
        centered = x - tf.reduce_mean(x, -1, keepdims=True)
        variance = tf.reduce_mean(tf.square(centered), -1, keepdims=True)
        # In float32, the last rows of a batch use another approximation of rsqrt, so results would depend on position.
        scale = tf.cast(tf.math.rsqrt(tf.cast(variance, tf.float64) + epsilon), tf.float32)
        return centered * scale * tensors[f"{name}/weights"] + tensors[f"{name}/biases"]


def apply_dense(x: Any, tensors: Tensors, name: str) -> Any:
    """Apply the dense layer `name` of `tensors`, in the dtype of its weights."""
    with tf.name_scope(name):
        weights = tensors[f"{name}/weights"]
        return tf.nn.bias_add(tf.matmul(tf.cast(x, weights.dtype), weights), tensors[f"{name}/biases"])


def apply_block(x: Any, tensors: Tensors, architecture: Architecture, example_count: Any, padding: Any = None) -> Any:
    """Apply one transformer block to `x`, of shape (examples × tokens, width).

    `padding` is (examples, tokens), and true where there is no token.
    """
    width, head_count = architecture.width, architecture.head_count

    def attention(x: Any) -> Any:
        x = tf.cast(x, tensors["query/weights"].dtype)
        query, key, value = (
            tf.transpose(
                tf.reshape(apply_dense(x, tensors, name), [example_count, -1, head_count, width // head_count]),
                [0, 2, 1, 3],
            )
            for name in ("query", "key", "value")
        )
        scores = tf.matmul(query, key, transpose_b=True)  # the query's weights hold the usual scale
        if padding is not None:
            scores -= 1e9 * tf.cast(padding, scores.dtype)[:, None, None, :]
        mixed = tf.transpose(tf.matmul(tf.nn.softmax(scores), value), [0, 2, 1, 3])
        return apply_dense(tf.reshape(mixed, [-1, width]), tensors, "attended")

    def feed_forward(x: Any) -> Any:
        return apply_dense(tf.nn.gelu(apply_dense(x, tensors, "expand")), tensors, "contract")

    for sublayer, norm in zip((attention, feed_forward), NORM_LAYERS, strict=True):
        with tf.name_scope(sublayer.__name__):
            if architecture.norm_first:
                x += tf.cast(sublayer(apply_layer_norm(x, tensors, norm, architecture.epsilon)), tf.float32)
            else:
                x = apply_layer_norm(x + tf.cast(sublayer(x), tf.float32), tensors, norm, architecture.epsilon)
    return x
