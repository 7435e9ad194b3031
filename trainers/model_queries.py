"""The trainer's requests about a saved model: predictions, attributions, embeddings and similar examples."""

from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from traindeck.core.arrays import Array
from traindeck.core.errors import UserError
from traindeck.datasets.info import DataInfo
from traindeck.datasets.split import Split
from traindeck.io.inputs import Inputs
from traindeck.jobs import execution_grants
from traindeck.runs.run_snapshot import RunSnapshot

from .predictor import SavedModel
from .registry import get_predictor_type

_MAX_CACHED_EMBEDDING_VALUES = 2**25
"""The number of floats that are kept in memory for finding similar examples."""
_SVD_COMPONENT_COUNT, _MAX_SVD_EXAMPLES = 100, 5_000


class LoadedModel:
    """A run's predictor, with cached embeddings of its train split."""

    def __init__(self, run: RunSnapshot, trusted: bool) -> None:
        assert run.record.data
        self._run, self._data_info = run, run.record.data
        predictor_type = get_predictor_type(run.record.config.get("model") if run.record.kind == "recipe" else None)
        has_code = run.directory.model_source_file.exists()
        custom_objects: dict[str, Any] | None = {} if trusted else None
        if has_code and trusted:
            from .neural.custom_model import run_model_source

            custom_objects = run_model_source(run.directory.model_source_file, run.get_recipe().settings)
        saved_model = SavedModel(
            run.path,
            self._data_info,
            run.load_preprocessor(),
            run.record.calibrator,
            run.record.outputs,
            custom_objects,
        )
        try:
            self.predictor = predictor_type(saved_model)
        except UserError:
            if has_code and not trusted:
                raise execution_grants.make_untrusted_code_error(run.directory, "predict", "INPUT") from None
            raise

    def _embed_examples(self, examples: Split, max_dimension: int) -> Any:
        load_vectors = partial(self._run.load_encoder_vectors, examples)
        return self.predictor.embed_stored(examples.inputs, load_vectors, max_dimension)

    def find_similar(self, example: Inputs, count: int) -> Array:
        """Return the indices of the `count` train examples with the highest cosine similarity to `example`."""
        if "train" not in self._data_info.splits:
            return np.empty(0, np.int64)
        similarities = (
            self._normalized_train_embeddings @ _normalize_rows(self.predictor.embed(example, self._max_dimension)).T
        )
        similarities = similarities if isinstance(similarities, np.ndarray) else similarities.toarray()
        return np.argsort(-similarities.ravel(), kind="stable")[:count]

    @cached_property
    def _normalized_train_embeddings(self) -> Any:
        return _normalize_rows(self._embed_examples(self._run.load_dataset().load_split("train"), self._max_dimension))

    @property
    def _max_dimension(self) -> int:
        return max(64, _MAX_CACHED_EMBEDDING_VALUES // self._data_info.splits["train"].count)

    def embed_split(self, split: str) -> Array:
        """Return dense embeddings of the split named `split`. All splits share one space."""
        vectors = self._embed_examples(
            self._run.load_dataset().load_split(split), get_max_embedding_dimension(self._data_info)
        )
        return np.asarray(vectors if isinstance(vectors, np.ndarray) else vectors @ self._svd_components.T, np.float32)

    @cached_property
    def _svd_components(self) -> Any:
        """The basis that reduces sparse embeddings, as in latent semantic analysis."""
        from sklearn.utils.extmath import randomized_svd

        first_split = self._run.load_dataset().load_split(self._run.splits[0])
        sample = first_split[np.arange(0, len(first_split), len(first_split) // _MAX_SVD_EXAMPLES + 1)]
        vectors = self._embed_examples(sample, get_max_embedding_dimension(self._data_info))
        return randomized_svd(vectors, _SVD_COMPONENT_COUNT, n_iter=2, random_state=0)[2]


def get_max_embedding_dimension(info: DataInfo) -> int:
    """Return the embedding dimension at which all splits together take about 128 MB."""
    return min(1024, max(128, 2**25 // sum(split.count for split in info.splits.values())))


def _normalize_rows(vectors: Any) -> Any:
    """L2-normalize each row of a dense or sparse matrix."""
    norms = np.sqrt((vectors * vectors).sum(axis=1)).clip(1e-12)
    scaled = vectors * (1 / norms)[:, None]
    return scaled if isinstance(scaled, np.ndarray) else scaled.tocsr()


@lru_cache(maxsize=3)
def _load_cached_model(path: str, trusted: bool, _version: int) -> LoadedModel:
    """`_version` is part of the cache key, so that a retrained run is loaded again."""
    return LoadedModel(RunSnapshot.read(Path(path)), trusted)


def load_model(path: str, trusted: bool) -> LoadedModel:
    """Return the model of the run at `path`. `trusted` allows it to execute the user's model file."""
    return _load_cached_model(
        path, trusted, RunSnapshot.read(Path(path)).directory.preprocessor_file.stat().st_mtime_ns
    )


def preload_model(path: str) -> None:
    """Load the model and explain one example, so that the first real request finds it compiled."""
    run = RunSnapshot.read(Path(path))
    load_model(path, False).predictor.compute_attribution(run.load_dataset().load_split(run.splits[0]).inputs[:1])


def predict(path: str, inputs: list[Any], trusted: bool) -> list[Array]:
    """Return the calibrated scores for the serialized `inputs`, and whether each has any known feature."""
    predictor, examples = load_model(path, trusted).predictor, Inputs.from_message(inputs)
    return [predictor.predict_scores(examples), predictor.has_known_features(examples)]


def embed(path: str, split: str) -> Array:
    """Return dense embeddings of the split named `split`."""
    return load_model(path, False).embed_split(split)


def explain(path: str, example: list[Any], similar: int) -> dict[str, Any]:
    """Return the attribution of the serialized `example`, and the indices of the `similar` nearest train examples."""
    model, inputs = load_model(path, False), Inputs.from_message(example)
    attribution, words = model.predictor.compute_attribution(inputs)
    return {"influence": attribution, "words": words, "similar": model.find_similar(inputs, similar) if similar else []}
