"""An encoder's fine-tuned last blocks, with their own linear output layer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf
from traindeck.core.arrays import Array

from .backbones.backbone import Backbone
from .backbones.transformer import Tensors, apply_block

BLOCK_SCOPE, OUTPUT_SCOPE = "Block_{}/", "Tuned_output/"


@dataclass(frozen=True)
class TunedBlocks:
    backbone: Backbone
    first_block: int
    """The index of the first fine-tuned block. The blocks before it are frozen."""
    tensors: Tensors

    def compute_frozen_tokens(self, batch: Sequence[Array]) -> Any:
        """Return the output of the frozen blocks for prepared examples with equal token counts."""
        return self.backbone.compute_tokens(batch, [self.first_block])[0]

    def compute_embeddings(self, tokens: Any, padding: Any = None) -> Any:
        """Apply the fine-tuned blocks to `tokens`, then pool, center and L2-normalize."""
        shape, architecture = tf.shape(tokens), self.backbone.architecture
        rows = tf.reshape(tokens, [-1, architecture.width])
        for block_index in range(self.first_block, self.backbone.depth):
            with tf.name_scope(scope := BLOCK_SCOPE.format(block_index + 1)):
                block_tensors = {
                    name.removeprefix(scope): x for name, x in self.tensors.items() if name.startswith(scope)
                }
                rows = apply_block(
                    rows,
                    self.backbone.prepare_block_tensors(block_tensors, block_index),
                    architecture,
                    shape[0],
                    padding,
                )
        with tf.name_scope("Pool"):
            attention_mask = tf.ones(shape[:2]) if padding is None else 1 - tf.cast(padding, tf.float32)
            pooled = self.backbone.pool(tf.reshape(rows, [shape[0], -1, architecture.width]), attention_mask)
            return tf.math.l2_normalize(pooled - self.tensors[f"{OUTPUT_SCOPE}middle"], -1)

    def compute_outputs(self, tokens: Any, padding: Any = None) -> Any:
        """Return raw outputs for the frozen blocks' `tokens`. `padding` is true where there is no token."""
        embeddings = self.compute_embeddings(tokens, padding)
        with tf.name_scope(OUTPUT_SCOPE):
            return embeddings @ self.tensors[f"{OUTPUT_SCOPE}weights"] + self.tensors[f"{OUTPUT_SCOPE}biases"]
