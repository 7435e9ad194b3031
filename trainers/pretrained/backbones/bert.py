"""BERT and its sentence encoders, for texts."""

from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf
from tokenizers import Tokenizer, Truncation
from traindeck.core.arrays import Array
from traindeck.core.errors import UserError
from traindeck.io.inputs import Inputs
from traindeck.recipes.encoders import TOKENIZER_FILE, Pooling

from .backbone import Backbone
from .transformer import apply_layer_norm

_MAX_CHARACTERS_PER_TOKEN = 20
"""An upper bound for any script, which lets a very long text be truncated before it is tokenized."""


class Bert(Backbone):
    norm_first = False
    chunk_size = 4_096
    layer_names = {
        "query": "attention.self.query",
        "key": "attention.self.key",
        "value": "attention.self.value",
        "attended": "attention.output.dense",
        "expand": "intermediate.dense",
        "contract": "output.dense",
        "attention_norm": "attention.output.LayerNorm",
        "feed_forward_norm": "output.LayerNorm",
    }

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._word_embeddings = self.read_tensor("embeddings.word_embeddings.weight")
        first_segment = self.read_tensor("embeddings.token_type_embeddings.weight")[0]
        self._position_embeddings = self.read_tensor("embeddings.position_embeddings.weight") + first_segment
        self._embedding_norm = self.cast_tensors(self.read_layer("embeddings.LayerNorm", "first_norm"))
        path = self.weights.directory / TOKENIZER_FILE
        try:
            tokenizer = Tokenizer.from_file(str(path))
            tokenizer.padding, tokenizer.truncation = (
                None,
                Truncation(max_length=min(self.size, len(self._position_embeddings))),
            )
            self._tokenizer = tokenizer.compile()
        except ValueError as error:
            raise UserError(f"{path} is damaged: {error}") from None

    def prepare_examples(self, inputs: Inputs) -> list[Array]:
        prefix, max_characters = self.weights.record.prefix, _MAX_CHARACTERS_PER_TOKEN * self.size
        texts = [prefix + text[:max_characters] for text in inputs.strings[0].to_pylist()]
        return [np.array(encoding.ids, np.int32) for encoding in self._tokenizer.encode_batch(texts)]

    def count_tokens(self, prepared: Array) -> int:
        return len(prepared)

    def embed(self, batch: Array) -> Any:
        return self._normalize_function(self._word_embeddings[batch] + self._position_embeddings[: batch.shape[1]])

    @cached_property
    def _normalize_function(self) -> Any:
        spec, epsilon = tf.TensorSpec([None, None, self.architecture.width]), self.architecture.epsilon
        return tf.function(
            lambda x: apply_layer_norm(x, self._embedding_norm, "first_norm", epsilon), [spec], autograph=False
        )

    def pool(self, tokens: Any, attention_mask: Any) -> Any:
        return tf.concat(
            [_pool_tokens(mode, tokens, attention_mask[..., None]) for mode in self.weights.record.pooling], 1
        )


def _pool_tokens(mode: Pooling, tokens: Any, mask: Any) -> Any:
    """Reduce `tokens` (examples, tokens, width) over tokens. `mask` is (examples, tokens, 1), with 0 for padding."""
    if mode == "cls":
        return tokens[:, 0]
    if mode == "max":
        return tf.reduce_max(tokens - 1e9 * (1 - mask), axis=1)
    if mode == "lasttoken":
        return tf.gather(tokens, tf.math.count_nonzero(mask[..., 0], axis=1) - 1, batch_dims=1)
    weights = tf.cumsum(mask, axis=1) * mask if mode == "weightedmean" else mask
    total_weight = tf.reduce_sum(weights, axis=1)
    divisor = tf.sqrt(total_weight) if mode == "mean_sqrt_len_tokens" else total_weight
    return tf.reduce_sum(tokens * weights, axis=1) / divisor
