"""Predicts with a head on pretrained encoders."""

import re
import unicodedata
from collections.abc import Callable
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from traindeck.core.arrays import Array
from traindeck.core.errors import UserError
from traindeck.io.arrow_arrays import make_string_array
from traindeck.io.inputs import Inputs
from traindeck.io.writing_systems import has_unspaced_script
from traindeck.modalities.text.tokenizer import tokenize_text
from traindeck.recipes.encoders import EncoderRecord
from traindeck.recipes.weights import EncoderWeights, find_weights_in

from ..neural.precision import has_fast_bfloat16
from ..predictor import Predictor, SavedModel, make_random_projection
from .backbones.backbone import Backbone, get_backbone_type, map_batches
from .head import compute_ngram_features, normalize_vectors
from .model import PretrainedModel
from .shapley import compute_shapley_values
from .tuned_blocks import TunedBlocks

_MAX_EXPLAINED_WORDS, _MAX_CANDIDATE_WORDS, _MAX_EXPLAINED_CHARACTERS = 24, 300, 4_000
"""Limits for explaining a text. Each word costs at least two passes through the encoders."""
_EXPLANATION_TOKEN_BUDGET = 1_500
"""The number of coalitions that are evaluated, times the number of tokens in the text."""


class PretrainedPredictor(Predictor):
    family = "pretrained"

    def __init__(self, saved_model: SavedModel) -> None:
        super().__init__(saved_model)
        self._model = PretrainedModel.load(saved_model.directory, self.target.objective)

    @cached_property
    def _backbones(self) -> list[Backbone]:
        precision = self._model.precision if has_fast_bfloat16() else "float32"
        return [get_backbone_type(record)(self._find_weights(record), precision) for record in self._model.encoders]

    def _find_weights(self, record: EncoderRecord) -> EncoderWeights:
        """Return the encoder's files from the bundle, or else from the cache, downloading them if necessary."""
        if not (bundled_directory := self.saved_model.directory / _get_bundle_subdirectory(record)).exists():
            from traindeck.recipes.downloads import fetch_weights

            return fetch_weights(record)
        if weights := find_weights_in(bundled_directory, record):
            return weights
        raise UserError(f"{bundled_directory} does not hold the weights that this model used. Make the bundle again.")

    def list_bundle_files(self) -> dict[str, Path]:
        records = self._model.encoders
        return {
            f"{_get_bundle_subdirectory(record)}/{file.name}": file
            for record in records
            for file in self._find_weights(record).files
        }

    def _split_into_batches(self, inputs: Inputs) -> list[Inputs]:
        batch_size = self._backbones[0].chunk_size
        return [inputs[index : index + batch_size] for index in range(0, len(inputs), batch_size)]

    def _encode(self, inputs: Inputs) -> Array:
        """Return the concatenated vectors of all the encoders."""
        return np.concatenate([backbone.encode(inputs) for backbone in self._backbones], axis=1)

    def _compute_head_outputs(self, inputs: Inputs, vectors: Any) -> Any:
        return self._model.head.compute_outputs(vectors, compute_ngram_features(self._model.ngrams, inputs))

    def _compute_tuned_outputs(self, inputs: Inputs) -> Array | None:
        """Return the fine-tuned blocks' raw outputs, or None if no block was unfrozen."""
        if not self._model.unfrozen:
            return None
        backbone, tuned_blocks = self._backbones[0], self._tuned_blocks
        prepared = backbone.prepare_examples(inputs)
        return map_batches(
            lambda batch: tuned_blocks.compute_outputs(tuned_blocks.compute_frozen_tokens(batch)),
            prepared,
            backbone.count_tokens,
        )

    @cached_property
    def _tuned_blocks(self) -> TunedBlocks:
        backbone, tensors = self._backbones[0], {name: tf.constant(x) for name, x in self._model.tuned.items()}
        return TunedBlocks(backbone, backbone.depth - self._model.unfrozen, tensors)

    def predict_outputs(self, inputs: Inputs) -> Array:
        return np.concatenate(
            [
                self._model.combine_outputs(
                    self._compute_head_outputs(batch, self._encode(batch)), self._compute_tuned_outputs(batch)
                )
                for batch in self._split_into_batches(inputs)
            ]
        )

    def has_known_features(self, inputs: Inputs) -> Array:
        """Return False only for blank texts, since an encoder also represents words that training never saw."""
        texts = inputs.strings[0].to_pylist() if inputs.strings else ["any"] * len(inputs)
        return np.array([bool(text.strip()) for text in texts], bool)

    def compute_attribution(self, example: Inputs) -> tuple[Array, list[str]]:
        output_weights, vector = self.compute_output_weights(example), tf.constant(self._encode(example))
        with tf.GradientTape() as tape:
            tape.watch(vector)
            weighted_sum = tf.reduce_sum(self._compute_head_outputs(example, vector) * output_weights)
        heatmap = self._backbones[0].compute_heatmap(
            example, np.asarray(tape.gradient(weighted_sum, vector))[0], self._model.head.mean_vector
        )
        return self._attribute_to_words(example, vector, output_weights) if heatmap is None else (heatmap.ravel(), [])

    def _attribute_to_words(self, example: Inputs, vector: Any, output_weights: Array) -> tuple[Array, list[str]]:
        """Return the Shapley value of each word for the outputs' sum under `output_weights`, and the words.

        In a long text, the words whose n-grams matter most are attributed, and the others stay in every coalition.
        """
        text = unicodedata.normalize("NFKC", example.strings[0][0].as_py()[:_MAX_EXPLAINED_CHARACTERS])
        candidates = list(dict.fromkeys(tokenize_text(text, "word")))[:_MAX_CANDIDATE_WORDS]
        spans = {word: word_spans for word in candidates if (word_spans := _find_spans(text, word))}
        texts = Inputs.from_texts(
            make_string_array([text, *(_remove_spans(text, word_spans) for word_spans in spans.values())])
        )
        ngram_sums = (
            np.asarray(self._compute_head_outputs(texts, tf.repeat(vector, len(texts), axis=0))) @ output_weights
        )
        ranking = np.argsort(-np.abs(ngram_sums[1:] - ngram_sums[0]), kind="stable")
        words = [list(spans)[index] for index in np.sort(ranking[:_MAX_EXPLAINED_WORDS])]

        def compute_weighted_sums(coalitions: Array) -> Array:
            absent_spans = [
                [span for word in compress(words, ~coalition) for span in spans[word]] for coalition in coalitions
            ]
            inputs = Inputs.from_texts(make_string_array(_remove_spans(text, absent) for absent in absent_spans))
            return np.asarray(self.predict_outputs(inputs) @ output_weights)

        token_count = len(self._backbones[0].prepare_examples(example)[0])
        return compute_shapley_values(
            compute_weighted_sums, len(words), _EXPLANATION_TOKEN_BUDGET // token_count
        ), words

    def embed(self, inputs: Inputs, max_dimension: int) -> Any:
        vectors = np.concatenate([self._encode(batch) for batch in self._split_into_batches(inputs)])
        return self._to_embeddings(vectors, max_dimension)

    def embed_stored(self, inputs: Inputs, load_vectors: Callable[[], Array], max_dimension: int) -> Any:
        return self._to_embeddings(load_vectors(), max_dimension)

    def _to_embeddings(self, vectors: Array, max_dimension: int) -> Array:
        """Normalize encoder `vectors` as the head does, and project them to at most `max_dimension` columns."""
        head, project = self._model.head, make_random_projection(vectors.shape[1], max_dimension)
        batches = (
            normalize_vectors(vectors[index : index + 4096], head.mean_vector, head.width)
            for index in range(0, len(vectors), 4096)
        )
        return np.concatenate(list(map(project, batches)))


def _get_bundle_subdirectory(record: EncoderRecord) -> str:
    return f"encoders/{record.digest[:12]}"


def _find_spans(text: str, word: str) -> list[tuple[int, int]]:
    """Return the (start, end) offsets of each occurrence of `word` in `text`, ignoring case."""
    pattern = re.escape(word) if has_unspaced_script(word) else rf"(?<!\w){re.escape(word)}(?!\w)"
    return [match.span() for match in re.finditer(pattern, text, flags=re.IGNORECASE)]


def _remove_spans(text: str, spans: list[tuple[int, int]]) -> str:
    """Return `text` without `spans`, which may overlap, as the character pairs of unspaced scripts do."""
    removed_indices = {index for span in spans for index in range(*span)}
    return "".join(character for index, character in enumerate(text) if index not in removed_indices)
