"""Fine-tunes an encoder's last blocks with AdamW, after the head has been trained."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf
from traindeck.core.arrays import Array
from traindeck.datasets.split import Split
from traindeck.recipes.plan import TrainingPlan

from ..learner import TrainingContext
from ..neural.batches import get_batch_indices
from ..neural.losses import TENSOR_OBJECTIVES
from ..neural.optimizers import Optimizer
from .backbones.backbone import map_batches
from .encoder_inputs import EncoderInputs
from .head import LINKS
from .tuned_blocks import BLOCK_SCOPE, OUTPUT_SCOPE, TunedBlocks

_MAX_TOKEN_CACHE_BYTES = 2**30
"""For examples beyond this limit, the frozen blocks run again in each epoch."""
_TOKEN_PADDING_MULTIPLE = 8


class FineTuner:
    def __init__(
        self,
        context: TrainingContext,
        plan: TrainingPlan,
        encoder_inputs: EncoderInputs,
        vectors: Array,
        sample_weights: Array,
    ) -> None:
        """`vectors` are the frozen encoders' vectors of the train split, and `sample_weights` has one per example."""
        self._context, self._plan, self._encoder_inputs, self._sample_weights = (
            context,
            plan,
            encoder_inputs,
            sample_weights,
        )
        self._objective = TENSOR_OBJECTIVES[context.target.objective]
        self._backbone = backbone = encoder_inputs.load_backbone(0)
        first_block = backbone.depth - context.settings.unfreeze
        width = backbone.pool(tf.ones([1, 2, backbone.architecture.width]), tf.ones([1, 2])).shape[1]
        last_depth_vectors = vectors[:, (len(backbone.pooling_depths) - 1) * width :][:, :width]
        initial_tensors = self._fit_initial_output_layer(last_depth_vectors)
        for block_index in range(first_block, backbone.depth):
            initial_tensors |= {
                BLOCK_SCOPE.format(block_index + 1) + name: x for name, x in backbone.read_block(block_index).items()
            }
        self.variables = {name: tf.Variable(x, name=name) for name, x in initial_tensors.items()}
        self.blocks = TunedBlocks(backbone, first_block, self.variables)
        self.optimizer = Optimizer(plan.settings, list(self.variables.values()))
        self.signature = [
            tf.TensorSpec([None, None, backbone.architecture.width], name="tokens"),
            tf.TensorSpec([None, None], tf.bool, "padding"),
            self._objective.make_label_spec(None, context.target.output_count),
            tf.TensorSpec([None], name="tuning_shares"),
            tf.TensorSpec([], name="tuning_rate"),
            tf.TensorSpec([], tf.int32, "tuning_step"),
        ]
        self._update_function = tf.function(self.update, self.signature, autograph=False)
        self._forward_function = tf.function(self.blocks.compute_outputs, self.signature[:1], autograph=False)
        self._token_cache: dict[int, Array] = {}
        self._token_cache_bytes = 0

    def _fit_initial_output_layer(self, vectors: Array) -> dict[str, Array]:
        """Fit the output layer to the frozen `vectors` by ridge regression.

        Gradients from a random one would damage the blocks in the first steps.
        """
        sample = slice(None, None, len(vectors) // 20_000 + 1)
        mean_vector, sample_weights = vectors[sample].mean(axis=0), self._sample_weights[sample, None]
        x = np.asarray(tf.math.l2_normalize(vectors[sample] - mean_vector, -1))
        targets = self._context.target.encode_dense(self._context.train.labels[sample])
        prior = (targets * sample_weights).sum(axis=0) / sample_weights.sum()
        weights = np.linalg.solve(
            (x * sample_weights).T @ x + np.eye(x.shape[1]), (x * sample_weights).T @ (targets - prior)
        )
        link = LINKS[self._context.target.objective]
        tensors = {
            "middle": mean_vector,
            "weights": link.slope * weights,
            "biases": link.slope * prior + link.intercept,
        }
        return {OUTPUT_SCOPE + name: tensor.astype(np.float32) for name, tensor in tensors.items()}

    def _get_frozen_tokens(self, split: Split, indices: Sequence[int]) -> list[Array]:
        """Return the frozen blocks' output for each example.

        Each is computed in a batch of one. A matrix product rounds differently for different row counts, so a shared
        batch would make the cached tokens depend on the step at which this process started.
        """
        digests = split.digests[indices].tolist()
        tokens = {digest: self._token_cache[digest] for digest in digests if digest in self._token_cache}
        if missing := {digest: index for digest, index in zip(digests, indices, strict=True) if digest not in tokens}:
            prepared = self._backbone.prepare_examples(self._encoder_inputs.read(split, list(missing.values())))
            with ThreadPoolExecutor(2) as executor:
                outputs = executor.map(self.blocks.compute_frozen_tokens, ([example] for example in prepared))
                for digest, output in zip(missing, outputs, strict=True):
                    tokens[digest] = np.asarray(output)[0]
                    if self._token_cache_bytes < _MAX_TOKEN_CACHE_BYTES:
                        self._token_cache[digest] = tokens[digest]
                        self._token_cache_bytes += tokens[digest].nbytes
        return [tokens[digest] for digest in digests]

    def train_step(self, step: int) -> dict[str, float]:
        """Train on the batch of `step`. Return its scalars before the update, by tag."""
        steps, train = np.array([step]), self._context.train
        rows, learning_rate = (
            get_batch_indices(self._plan, steps)[0],
            float(self._plan.compute_learning_rates(steps)[0]),
        )
        rows = rows[rows >= 0]
        example_tokens = self._get_frozen_tokens(train, rows.tolist())
        lengths = np.array([len(tokens) for tokens in example_tokens])
        padding = np.arange(lengths.max() + -lengths.max() % _TOKEN_PADDING_MULTIPLE) >= lengths[:, None]
        tokens = np.zeros((*padding.shape, example_tokens[0].shape[1]), np.float32)
        tokens[~padding] = np.concatenate(example_tokens)
        labels = self._objective.encode_labels(self._context.target, train.labels[rows])
        scalars = self._update_function(tokens, padding, labels, self._sample_weights[rows], learning_rate, step)
        return {tag: float(value) for tag, value in scalars.items()} | {"learning_rate": learning_rate}

    def update(self, tokens: Any, padding: Any, labels: Any, sample_weights: Any, learning_rate: Any, step: Any) -> Any:
        """Apply one AdamW update with clipped gradients. Return the step's scalars."""
        with tf.GradientTape() as tape:
            outputs = self.blocks.compute_outputs(tokens, padding)
            with tf.name_scope("Tuned_loss"):
                losses = self._objective.compute_losses(outputs, labels, smoothing=self._plan.settings.label_smoothing)
                loss = tf.reduce_mean(losses * sample_weights)
                scalars = self._objective.compute_step_scalars(loss, outputs, labels, tf.ones_like(sample_weights))
        with tf.name_scope("Tuned_optimizer"):
            gradients = tape.gradient(loss, list(self.variables.values()), unconnected_gradients="zero")
            self.optimizer.apply_gradients(tf.clip_by_global_norm(gradients, 1.0)[0], learning_rate, step)
        return scalars

    def predict_outputs(self, split: Split, rows: range) -> Array:
        """Return the fine-tuned blocks' raw outputs for the examples `rows` of `split`."""
        chunks = []
        for index in range(0, len(rows), chunk_size := min(self._backbone.chunk_size, 512)):
            example_tokens = self._get_frozen_tokens(split, list(rows[index : index + chunk_size]))
            chunks.append(map_batches(lambda batch: self._forward_function(np.stack(batch)), example_tokens, len))
        return np.concatenate(chunks)
