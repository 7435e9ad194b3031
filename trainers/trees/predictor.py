"""Predicts with boosted trees: the mean of the folds' models, optionally blended with a linear model."""

from itertools import batched
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
from scipy import sparse, special
from traindeck.core.arrays import Array
from traindeck.core.errors import UserError
from traindeck.io.inputs import Inputs
from traindeck.modalities.tabular.preprocessor import DATE_PARTS, TabularPreprocessor

from ..predictor import Predictor, SavedModel, make_random_projection
from .ensemble import Blend, Link, append_error_estimates, apply_link, stack_candidates

BLEND_FILE = "model.npz"


def get_booster_filename(index: int) -> str:
    """Boosters are numbered fold by fold, and those of the error model come last."""
    return f"model.{index}.txt"


def build_tree_features(preprocessor: TabularPreprocessor, inputs: Inputs) -> Any:
    """Return the feature matrix of `inputs`: numbers, date parts, category codes, then TF-IDF columns.

    It is sparse if there is a text column.
    """
    numbers, dates = preprocessor.split_numbers_and_dates(inputs)
    dense_features = np.column_stack(
        [numbers, dates.reshape(len(inputs), -1), *preprocessor.encode_categories(inputs)]
    ).astype(np.float64)
    dense_features[np.isinf(dense_features)] = np.nan
    word_features = preprocessor.encode_texts(inputs)
    return (
        sparse.csr_matrix(sparse.hstack([sparse.csr_array(dense_features), *word_features]))
        if word_features
        else dense_features
    )


def get_feature_columns(preprocessor: TabularPreprocessor) -> Array:
    """Return the index of the input column that each tree feature comes from."""
    return preprocessor.map_features_to_columns(date_width=len(DATE_PARTS), category_widths=1)


class TreesPredictor(Predictor):
    family = "trees"

    def __init__(self, saved_model: SavedModel) -> None:
        super().__init__(saved_model)
        assert isinstance(saved_model.preprocessor, TabularPreprocessor)
        self._preprocessor = saved_model.preprocessor
        try:
            with np.load(saved_model.directory / BLEND_FILE) as arrays:
                self._blend = Blend(np.atleast_1d(arrays["tree_share"]), arrays["weights"], arrays["biases"])
                default_link = "binary" if self.target.output_count == 2 else "identity"
                self._links: list[Link] = np.atleast_1d(arrays.get("links", default_link)).tolist()
                booster_count, error_booster_count = (
                    int(arrays["folds"]) * len(self._links),
                    int(arrays.get("error_folds", 0)),
                )
            boosters = [
                _load_booster(saved_model.directory / get_booster_filename(index))
                for index in range(booster_count + error_booster_count)
            ]
        except (OSError, ValueError, KeyError, lightgbm.basic.LightGBMError) as error:
            raise UserError(f"The saved model is damaged: {error}") from None
        self._folds = [
            list(zip(self._links, fold, strict=True))
            for fold in batched(boosters[:booster_count], len(self._links), strict=True)
        ]
        self._error_boosters = boosters[booster_count:]

    def predict_outputs(self, inputs: Inputs) -> Array:
        features, target = build_tree_features(self._preprocessor, inputs), self.target
        fold_outputs = (
            stack_candidates(
                [apply_link(link, booster.predict(features, raw_score=True), target) for link, booster in fold], target
            )
            for fold in self._folds
        )
        linear_features = self._preprocessor.encode(inputs) if self._blend.weights.size else None
        outputs = self._blend.compute_outputs(np.mean(list(fold_outputs), axis=0), linear_features)
        return append_error_estimates(outputs, features, self._error_boosters)

    def _compute_shap_values(self, link: Link, booster: Any, features: Array) -> Array:
        """Return the (features, columns) contributions of one row's `features` to a booster's linked outputs."""
        values = booster.predict(features, pred_contrib=True).reshape(-1, features.shape[1] + 1).T
        contributions, base = values[:-1], values[-1]
        if link == "log":  # each keeps its fraction of the difference from the base value
            return np.asarray(contributions * np.exp(base) * special.exprel(contributions.sum()))
        return apply_link(link, contributions, self.target)

    def compute_attribution(self, example: Inputs) -> tuple[Array, list[str]]:
        """Return each column's sum of LightGBM's SHAP values and the linear model's terms."""
        output_weights, features = (
            self.compute_output_weights(example),
            build_tree_features(self._preprocessor, example),
        )
        features = features if isinstance(features, np.ndarray) else features.toarray()
        fold_contributions = [
            stack_candidates(
                [self._compute_shap_values(link, booster, features) for link, booster in fold], self.target
            )
            for fold in self._folds
        ]
        contributions = np.tensordot(self._blend.tree_share, np.mean(fold_contributions, axis=0), 1) @ output_weights
        attribution = np.bincount(get_feature_columns(self._preprocessor), contributions, len(self._preprocessor.kinds))
        if self._blend.weights.size:
            linear_features = sparse.csr_array(self._preprocessor.encode(example)).toarray()[0]
            attribution += self._preprocessor.aggregate_attributions(
                np.arange(len(linear_features)), linear_features * (self._blend.weights @ output_weights)
            )[0]
        return attribution, []

    def embed(self, inputs: Inputs, max_dimension: int) -> Any:
        encoded = self._preprocessor.encode(inputs)
        return (
            make_random_projection(encoded.shape[1], max_dimension)(encoded)
            if isinstance(encoded, np.ndarray)
            else encoded
        )


def _load_booster(path: Path) -> Any:
    return lightgbm.Booster(model_str=path.read_text(encoding="utf-8"))
