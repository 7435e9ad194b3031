"""Trains the head's output layer by least squares, which gets more out of a kernel than cross-entropy does.

A step is implicit: it solves for the update that fits its batch while moving the weights least. So no learning rate,
batch size or class weight makes it diverge, and the rate says how closely the examples are fitted in the end.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf
from scipy.linalg import lapack
from traindeck.core.arrays import Array
from traindeck.recipes.plan import TrainingPlan
from traindeck.targets.target import Target

from ..neural.batches import get_batch_indices
from ..neural.losses import TENSOR_OBJECTIVES
from .head import LINKS, Head, compute_rbf_kernel, normalize_vectors

_BATCH_SIZE = 2_048
_COLUMN_PADDING_MULTIPLE = 2_048
"""A batch's n-gram columns are padded to a multiple of this, since oneDNN compiles a kernel for each shape."""


class KernelFeatures:
    """Whitened kernel values against the landmarks (Nyström features), so dot products of rows equal the kernel."""

    def __init__(self, vectors: Array, landmark_indices: Array, width: int) -> None:
        self.mean_vector, self.width = vectors.mean(axis=0, dtype=np.float64).astype(np.float32), width
        self.landmarks = normalize_vectors(vectors[landmark_indices], self.mean_vector, width)
        kernel = np.array(compute_rbf_kernel(self.landmarks, self.landmarks))
        kernel[np.diag_indices(len(kernel))] = 1 + 1e-6 * max(len(kernel), 1_000)  # duplicates would make it singular
        self.whitening = tf.constant(lapack.strtri(lapack.spotrf(kernel.T, overwrite_a=True)[0], overwrite_c=True)[0])
        self.train_features = np.empty((len(vectors), len(landmark_indices)), np.float32)
        for index in range(0, len(vectors), _BATCH_SIZE):
            self.train_features[index : index + _BATCH_SIZE] = self(vectors[index : index + _BATCH_SIZE])

    def __call__(self, vectors: Any) -> Any:
        """Return the features of encoder `vectors`."""
        kernel = compute_rbf_kernel(normalize_vectors(vectors, self.mean_vector, self.width), self.landmarks)
        with tf.name_scope("Whiten"):
            return kernel @ self.whitening


@dataclass(frozen=True)
class HeadTrainingData:
    plan: TrainingPlan
    kernel_features: KernelFeatures
    ngrams: Any
    """The sparse n-gram features of the train split, or None for images."""
    labels: Array
    target: Target


class OutputLayers:
    """Several output layers that train together, each with its own sample weights. A fold's are 0 for its examples."""

    def __init__(self, head_data: HeadTrainingData, sample_weights: Array) -> None:
        """`sample_weights` has the shape (layers, examples)."""
        self._head_data, self._sample_weights = head_data, sample_weights.astype(np.float32)
        self.rate_scale = 1.0
        """Multiplies the plan's learning rate."""
        target = head_data.target
        layer_count, output_count = len(sample_weights), target.output_count
        self._objective = TENSOR_OBJECTIVES[target.objective]
        self._labels = self._objective.encode_labels(target, head_data.labels)
        totals = self._sample_weights @ target.encode_dense(head_data.labels)
        self.biases = totals / self._sample_weights.sum(axis=1, keepdims=True)
        self._landmark_count = head_data.kernel_features.train_features.shape[1]
        feature_count = self._landmark_count + (0 if head_data.ngrams is None else head_data.ngrams.shape[1])
        self.weights = tf.Variable(tf.zeros([feature_count, layer_count * output_count]), name="weights")
        batch_size = head_data.plan.batch_size
        self.signature = [
            tf.TensorSpec([batch_size, self._landmark_count], name="hidden"),
            tf.TensorSpec([batch_size, None], name="ngrams"),
            tf.TensorSpec([None], tf.int32, "columns"),
            self._objective.make_label_spec(batch_size, output_count),
            tf.TensorSpec([layer_count, batch_size], name="shares"),
            tf.TensorSpec([], name="rate"),
            tf.TensorSpec([], tf.int32, "step"),
        ]
        self._update_function = tf.function(self.update, self.signature, autograph=False)

    def train_step(self, step: int) -> dict[str, float]:
        """Train on the batch of `step`. Return its scalars before the update, by tag."""
        head_data, steps = self._head_data, np.array([step])
        rows, learning_rate = (
            get_batch_indices(head_data.plan, steps)[0],
            self.rate_scale * float(head_data.plan.compute_learning_rates(steps)[0]),
        )
        example_mask, rows = rows >= 0, np.maximum(rows, ~rows)
        labels, sample_weights = self._labels[rows], self._sample_weights[:, rows] * example_mask
        scalars = self._update_function(
            head_data.kernel_features.train_features[rows],
            *self._gather_ngram_batch(rows),
            labels,
            sample_weights,
            learning_rate,
            step,
        )
        return {tag: float(value) for tag, value in scalars.items()} | {"learning_rate": learning_rate}

    def retrain(self, rate_scale: float, step_count: int, on_step: Callable[[int], None] = lambda step: None) -> None:
        """Train from zero weights for the plan's first `step_count` steps."""
        self.rate_scale = rate_scale
        self.weights.assign(tf.zeros_like(self.weights))
        for step in range(step_count):
            on_step(step)
            self.train_step(step)

    def _gather_ngram_batch(self, rows: Array) -> tuple[Array, Array]:
        """Return the n-gram features of `rows` as a dense matrix of only the columns in use, and those columns."""
        if self._head_data.ngrams is None:
            return np.zeros((len(rows), 0), np.float32), np.zeros(0, np.int32)
        batch = self._head_data.ngrams[rows]
        is_used = np.zeros(batch.shape[1], bool)
        is_used[batch.indices] = True
        columns = np.flatnonzero(is_used).astype(np.int32)
        columns = np.pad(columns, (0, -len(columns) % _COLUMN_PADDING_MULTIPLE))
        values = np.zeros((len(rows), len(columns)), np.float32)
        row_indices = np.repeat(np.arange(len(rows)), np.diff(batch.indptr))
        values[row_indices, (np.cumsum(is_used) - 1)[batch.indices]] = batch.data
        return values, columns

    def update(
        self,
        kernel_features: Any,
        ngrams: Any,
        columns: Any,
        labels: Any,
        sample_weights: Any,
        learning_rate: Any,
        step: Any,
    ) -> Any:
        """Apply one implicit least-squares update to every layer. Return the first layer's scalars."""
        settings, (layer_count, output_count) = self._head_data.plan.settings, self.biases.shape
        with tf.name_scope("Join"):
            x, indices = (
                tf.concat([kernel_features, ngrams], 1),
                tf.concat([tf.range(self._landmark_count), columns + self._landmark_count], 0),
            )
        if settings.dropout:
            with tf.name_scope("Dropout"):
                x = tf.nn.experimental.stateless_dropout(x, settings.dropout, tf.stack([settings.seed, step]))
        with tf.name_scope("Output"):
            products = tf.reshape(x @ self.weights.sparse_read(indices), [-1, layer_count, output_count])
            scores = tf.transpose(products, [1, 0, 2]) + self.biases[:, None]
        with tf.name_scope("Loss"):
            errors = self._objective.to_dense(labels, output_count, settings.label_smoothing) - scores
            outputs = LINKS[self._head_data.target.objective].to_outputs(scores[0])
            losses = self._objective.compute_losses(outputs, labels)
            example_mask = tf.sign(sample_weights[0])
            loss = tf.math.divide_no_nan(tf.reduce_sum(losses * sample_weights[0]), tf.reduce_sum(example_mask))
        with tf.name_scope("Accuracy"):
            scalars = self._objective.compute_step_scalars(loss, outputs, labels, example_mask)
        with tf.name_scope("Optimizer"):
            sqrt_weights = tf.cast(tf.sqrt(sample_weights * learning_rate), tf.float64)[..., None]
            kernel = tf.cast(tf.matmul(x, x, transpose_b=True), tf.float64)
            system = sqrt_weights * kernel * tf.transpose(sqrt_weights, [0, 2, 1]) + tf.eye(
                kernel_features.shape[0], dtype=tf.float64
            )
            dual_coefficients = sqrt_weights * tf.linalg.cholesky_solve(
                tf.linalg.cholesky(system), sqrt_weights * tf.cast(errors, tf.float64)
            )
            dual_coefficients = tf.reshape(
                tf.transpose(tf.cast(dual_coefficients, tf.float32), [1, 0, 2]), [-1, layer_count * output_count]
            )
            if settings.weight_decay:
                self.weights.assign(self.weights / (1 + learning_rate * settings.weight_decay))
            self.weights.scatter_add(tf.IndexedSlices(tf.matmul(x, dual_coefficients, transpose_a=True), indices))
        return scalars

    def build_head(self, layer: int = 0) -> Head:
        """Return the `Head` of `layer`, with the whitening folded into its weights so that it need not be saved."""
        kernel_features, output_count = self._head_data.kernel_features, self._head_data.target.output_count
        weights = self.weights[:, layer * output_count : (layer + 1) * output_count]
        landmark_weights, ngram_weights = (
            np.asarray(kernel_features.whitening @ weights[: self._landmark_count]),
            np.asarray(weights[self._landmark_count :]),
        )
        return Head(
            self._head_data.target.objective,
            kernel_features.mean_vector,
            kernel_features.width,
            np.asarray(kernel_features.landmarks),
            landmark_weights,
            ngram_weights,
            self.biases[layer],
        )
