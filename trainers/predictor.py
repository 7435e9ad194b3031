"""The interface of a saved model. Predictors import no datasets, runs or jobs, so that a bundle can include them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from traindeck.core.arrays import Array
from traindeck.io.inputs import Inputs
from traindeck.modalities.base import Preprocessor
from traindeck.modalities.schema import Schema
from traindeck.targets.calibrator import Calibrator
from traindeck.targets.model_outputs import OutputKind

from .objectives import OBJECTIVES, get_output_transform


@dataclass(frozen=True)
class SavedModel:
    """The location and metadata that a predictor loads a model from."""

    directory: Path
    schema: Schema
    preprocessor: Preprocessor
    calibrator: Calibrator = field(default_factory=Calibrator)
    output_kind: OutputKind | None = None
    """None if it must be inferred from the model."""
    custom_objects: dict[str, Any] | None = None
    """The globals of the user's model file, if they have chosen to trust it."""


class Predictor(ABC):
    family: ClassVar[str]
    """The name of its package in `trainers`."""

    def __init__(self, saved_model: SavedModel) -> None:
        self.saved_model, self.target = saved_model, saved_model.schema.target

    @abstractmethod
    def predict_outputs(self, inputs: Inputs) -> Array:
        """Return the raw outputs, as the learner did. Each row is independent of the rest of the batch."""

    def predict_scores(self, inputs: Inputs) -> Array:
        """Return calibrated probabilities, or numbers with their intervals."""
        return self.target.compute_scores(self.predict_outputs(inputs), self.saved_model.calibrator)

    def compute_output_weights(self, example: Inputs) -> Array:
        """Return the weights of the raw outputs whose sum an explanation of `example` attributes.

        That sum is the predicted class's logit margin, the likeliest tag's logit, or the number in the label's unit.
        """
        calibrator = self.saved_model.calibrator
        selection = OBJECTIVES[self.target.objective].select_outputs(self.predict_scores(example)[0])
        return np.asarray(selection * get_output_transform(self.target, calibrator)[0], np.float32)

    def list_bundle_files(self) -> dict[str, Path]:
        """Return the files that a bundle needs besides the run's `model.*`, by their path in the bundle."""
        return {}

    def has_known_features(self, inputs: Inputs) -> Array:
        """Return whether each input contains anything that the model can use, such as a known word."""
        return self.saved_model.preprocessor.flag_recognized(inputs)

    @abstractmethod
    def compute_attribution(self, example: Inputs) -> tuple[Array, list[str]]:
        """Return each pixel's, word's or column's contribution to one example's prediction, and a text's words."""

    @abstractmethod
    def embed(self, inputs: Inputs, max_dimension: int) -> Any:
        """Return the model's representation of `inputs`: sparse, or dense with at most `max_dimension` columns."""

    def embed_stored(self, inputs: Inputs, load_vectors: Callable[[], Array], max_dimension: int) -> Any:
        """Like `embed`, for the run's own examples. `load_vectors` returns their stored encoder vectors, if any."""
        return self.embed(inputs, max_dimension)


def make_random_projection(width: int, max_dimension: int) -> Callable[[Any], Any]:
    """Return a function that projects vectors of `width` columns to at most `max_dimension`.

    The projection is random and seeded, and approximately preserves angles.
    """
    if width <= max_dimension:
        return lambda vectors: vectors
    projection = np.random.default_rng(0).standard_normal((width, max_dimension), np.float32)
    return lambda vectors: vectors @ projection
