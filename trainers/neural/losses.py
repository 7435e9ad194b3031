"""The TensorFlow form of each training objective: its labels, its losses and its last layer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf
from traindeck.core.arrays import Array
from traindeck.targets.target import Objective, Target

_HINGE_MARGIN = 4.0
"""Scaling the scores changes no prediction. At this scale, their softmax is roughly calibrated."""


@dataclass(frozen=True)
class TensorObjective:
    encode_labels: Callable[[Target, Array], Array]
    """Converts labels to the form that the graph takes: class indices, or dense rows."""
    make_label_spec: Callable[[int | None, int], Any]
    """Maps a batch size and the output count to the `TensorSpec` of encoded labels."""
    to_dense: Callable[[Any, int, float], Any]
    """Maps encoded labels, the output count and the label smoothing to the (n, k) values to fit."""
    losses: Mapping[str, Callable[[Any, Any], Any]]
    """For each value of the setting `loss`, a function from outputs and dense labels to (n, k) terms to be summed."""
    activation: str
    """The name of the Keras activation that ends a saved model."""
    flag_correct: Callable[[Any, Any], Any] | None = None
    """Maps outputs and encoded labels to whether each example is right, if accuracy is defined."""

    def compute_losses(self, outputs: Any, labels: Any, loss: str | None = None, smoothing: float = 0) -> Any:
        """Return each example's `loss`, which by default is the first of `losses`."""
        compute_terms = self.losses[loss or next(iter(self.losses))]
        return tf.reduce_sum(compute_terms(outputs, self.to_dense(labels, outputs.shape[1], smoothing)), axis=1)

    def compute_step_scalars(self, loss: Any, outputs: Any, labels: Any, example_mask: Any) -> dict[str, Any]:
        """Return a batch's `loss` and, if it is defined, its accuracy, by tag."""
        if self.flag_correct is None:
            return {"loss": loss}
        is_correct = tf.cast(self.flag_correct(outputs, labels), tf.float32)
        accuracy = tf.math.divide_no_nan(tf.reduce_sum(is_correct * example_mask), tf.reduce_sum(example_mask))
        return {"loss": loss, "accuracy": accuracy}


def _compute_softmax_binary_cross_entropy(logits: Any, dense: Any) -> Any:
    clipped = tf.clip_by_value(tf.nn.softmax(logits), 1e-10, 0.9999999)
    return -(dense * tf.math.log(clipped) + (1 - dense) * tf.math.log(1 - clipped))


def _compute_squared_hinge(logits: Any, dense: Any) -> Any:
    """The loss of a one-against-the-rest support vector machine."""
    return tf.square(tf.nn.relu(1 - (2 * dense - 1) * logits / _HINGE_MARGIN))


def _encode_dense(target: Target, labels: Array) -> Array:
    return target.encode_dense(labels)


def _make_dense_spec(batch_size: int | None, output_count: int) -> Any:
    return tf.TensorSpec([batch_size, output_count])


TENSOR_OBJECTIVES: dict[Objective, TensorObjective] = {
    "softmax": TensorObjective(
        encode_labels=lambda target, labels: labels.astype(np.int32),
        make_label_spec=lambda batch_size, _: tf.TensorSpec([batch_size], tf.int32),
        to_dense=lambda labels, count, smoothing: tf.one_hot(
            labels, count, 1 - smoothing + smoothing / count, smoothing / count, dtype=tf.float32
        ),
        losses={
            "cross_entropy": lambda logits, dense: -dense * tf.nn.log_softmax(logits),
            "binary_cross_entropy": _compute_softmax_binary_cross_entropy,
            "squared_error": lambda logits, dense: tf.square(tf.nn.softmax(logits) - dense),
            "hinge": _compute_squared_hinge,
        },
        activation="softmax",
        flag_correct=lambda logits, labels: tf.equal(tf.argmax(logits, 1, tf.int32), labels),
    ),
    "sigmoid": TensorObjective(
        encode_labels=_encode_dense,
        make_label_spec=_make_dense_spec,
        to_dense=lambda labels, _, smoothing: labels * (1 - smoothing) + smoothing / 2,
        losses={
            # The mean over the tags, like the metric `loss`.
            "binary_cross_entropy": lambda logits, dense: (tf.nn.softplus(logits) - dense * logits) / logits.shape[1],
            "squared_error": lambda logits, dense: tf.square(tf.nn.sigmoid(logits) - dense),
            "hinge": _compute_squared_hinge,
        },
        activation="sigmoid",
    ),
    "squared_error": TensorObjective(
        encode_labels=_encode_dense,
        make_label_spec=_make_dense_spec,
        to_dense=lambda labels, *_: labels,
        losses={"squared_error": lambda outputs, dense: tf.square(outputs - dense)},
        activation="linear",
    ),
}
