"""The head: a Gaussian kernel machine on encoder vectors, with selected train examples as landmarks.

It makes better use of a few thousand vectors than a linear layer or a ReLU network does.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf
from traindeck.core.arrays import Array
from traindeck.io.inputs import Inputs
from traindeck.targets.target import Objective

from .ngrams import NgramVectorizer

_KERNEL_SHARPNESS = 1.5
"""The factor on the cosine similarity in the kernel's exponent."""
_SOFTPLUS_SCALE, _LOGIT_SCALE = 10.0, 3.0
_NGRAM_KERNEL_WEIGHT = 0.2
"""The weight of word n-grams in the kernel, and that of character n-grams. The encoder vector has weight 1."""


def normalize_vectors(vectors: Any, mean_vector: Array, width: int) -> Any:
    """Subtract `mean_vector` and scale each row to unit length, giving each segment of `width` columns equal norm."""
    with tf.name_scope("Centre"):
        parts = tf.math.l2_normalize(tf.reshape(vectors - mean_vector, [-1, len(mean_vector) // width, width]), -1)
        return tf.reshape(parts, [-1, len(mean_vector)]) * (width / len(mean_vector)) ** 0.5


def compute_rbf_kernel(normalized: Any, landmarks: Any) -> Any:
    """Return the (examples, landmarks) Gaussian kernel between two sets of unit vectors."""
    with tf.name_scope("Hidden"):
        return tf.exp(_KERNEL_SHARPNESS * (tf.matmul(normalized, landmarks, transpose_b=True) - 1))


def convert_scores_to_logits(scores: Any) -> Any:
    """Convert least-squares `scores`, which estimate probabilities but may be negative, to logits."""
    return _LOGIT_SCALE * tf.math.log(tf.nn.softplus(tf.maximum(_SOFTPLUS_SCALE * scores, -30)))


@dataclass(frozen=True)
class LeastSquaresLink:
    """How least-squares estimates of an objective's dense labels become its raw outputs."""

    to_outputs: Callable[[Any], Any]
    slope: float
    intercept: float
    """A linear approximation of `to_outputs`, which initializes the output layer for fine-tuning."""
    loss_tolerance: float
    """A smaller difference in the mean loss does not count when the regularization is chosen."""


LINKS: dict[Objective, LeastSquaresLink] = {
    "softmax": LeastSquaresLink(convert_scores_to_logits, 8.0, 0.0, 1e-3),
    "sigmoid": LeastSquaresLink(
        lambda scores: convert_scores_to_logits(scores) - convert_scores_to_logits(1 - scores), 10.0, -5.0, 1e-4
    ),
    "squared_error": LeastSquaresLink(lambda scores: scores, 1.0, 0.0, 1e-3),
}


def compute_ngram_features(ngrams: NgramVectorizer | None, inputs: Inputs) -> Any:
    """Return the weighted sparse TF-IDF features of the texts in `inputs`, or None without a vocabulary."""
    return ngrams and ngrams.transform(inputs.strings[0].to_pylist()) * np.float32(_NGRAM_KERNEL_WEIGHT**0.5)


@dataclass(frozen=True)
class Head:
    objective: Objective
    mean_vector: Array
    width: int
    landmarks: Array
    weights: Array
    """Of shape (landmarks, outputs)."""
    ngram_weights: Array
    biases: Array

    def compute_outputs(self, vectors: Any, ngram_features: Any = None) -> Any:
        """Return raw outputs for encoder `vectors`, and for texts their `ngram_features`."""
        scores = (
            compute_rbf_kernel(normalize_vectors(vectors, self.mean_vector, self.width), self.landmarks) @ self.weights
            + self.biases
        )
        return LINKS[self.objective].to_outputs(
            scores if ngram_features is None else scores + ngram_features @ self.ngram_weights
        )
