"""Finds a run's weak slices, and ranks the columns that its model relies on."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from traindeck.core.arrays import Array
from traindeck.core.errors import UserError, make_unknown_name_error
from traindeck.evaluation import embeddings
from traindeck.evaluation.result_cache import Arrays, ProgressCallback, compute_cached, pack_groups, unpack_groups
from traindeck.evaluation.split_evaluation import SplitEvaluation
from traindeck.io.inputs import Inputs
from traindeck.jobs import model_requests
from traindeck.modalities.analysis.slice_features import SliceFeature, make_metadata_features
from traindeck.statistics import neighbors
from traindeck.statistics.slices import Slice, find_slices, slice_by_feature

CLUSTER, LABEL = "cluster", "label"
_CLUSTER_COUNTS = (16, 6, 40)
_MIN_MEAN_CLUSTER_SIZE = 15
_SHUFFLED_ROWS = 1_000


def collect_slice_features(evaluation: SplitEvaluation) -> list[SliceFeature]:
    """Return the features of the inputs and of the metadata, except for row ids."""
    id_columns = {column.name for column in evaluation.data.columns if column.row_id}
    metadata_features = (
        make_metadata_features(name, cells)
        for name, cells in evaluation.examples.metadata.items()
        if name not in id_columns
    )
    return evaluation.run.get_modality().compute_slice_features(evaluation.examples.inputs) + [
        feature for features in metadata_features for feature in features
    ]


def _make_cluster_features(evaluation: SplitEvaluation, vectors: Array | None) -> list[SliceFeature]:
    """Cluster `vectors` at several granularities, since a weak group may have any size."""
    counts = [
        count for count in _CLUSTER_COUNTS if count * _MIN_MEAN_CLUSTER_SIZE <= len(evaluation.predictions.labels)
    ]
    if vectors is None or not counts:
        return []
    vectors, features = (
        neighbors.project_on_principal_components(
            neighbors.project_randomly(neighbors.normalize_embeddings(vectors), 256), 32
        ),
        [],
    )
    for count in counts:
        cluster_indices, central_indices = neighbors.cluster_vectors(vectors, count)
        levels = [
            _describe_cluster(evaluation, np.flatnonzero(cluster_indices == cluster_index), central_index)
            for cluster_index, central_index in enumerate(central_indices.tolist())
        ]
        features.append(SliceFeature(CLUSTER, "cluster", cluster_indices, levels))
    return features


def _describe_cluster(evaluation: SplitEvaluation, members: Array, central_index: int) -> str:
    counts = evaluation.target.count_labels(evaluation.predictions.labels[members])
    description, commonest = (
        f"the embedding is in the cluster around #{central_index}",
        max(counts, key=counts.__getitem__),
    )
    return f"{description} (mostly {commonest})" if counts[commonest] > 0.6 * len(members) else description


def find_weak_slices(
    evaluation: SplitEvaluation, on_progress: ProgressCallback = str, *, use_model: bool = True
) -> list[Slice]:
    """Return the split's weak slices.

    Unless `use_model`, no trainer starts, and only logged embeddings are clustered.
    """
    run = evaluation.run
    uses_model = use_model and model_requests.has_model(run) and not embeddings.has_interpretable_columns(evaluation)

    def compute_slices() -> Arrays:
        logged_embeddings = embeddings.load_logged_embeddings(evaluation)
        # Within a class, the model's own clusters would only separate the misclassified examples.
        model_embeddings = (
            embeddings.compute_model_embeddings(evaluation, on_progress)
            if uses_model and logged_embeddings is None
            else None
        )
        on_progress("Searching for slices")
        features = collect_slice_features(evaluation) + _make_cluster_features(evaluation, logged_embeddings)
        weak_slices = find_slices(
            features,
            evaluation.target.get_slice_scopes(evaluation.predictions.labels),
            evaluation.target.flag_slice_errors(evaluation.predictions),
            _make_cluster_features(evaluation, model_embeddings),
        )
        fields = json.dumps([vars(weak_slice) | {"indices": None} for weak_slice in weak_slices])
        return pack_groups([weak_slice.indices for weak_slice in weak_slices]) | {"facts": np.array(fields)}

    arrays = compute_cached(run, f"slices-{evaluation.split}-{uses_model}", compute_slices)
    stored = zip(json.loads(str(arrays["facts"])), unpack_groups(arrays), strict=True)
    return [Slice(**fields | {"indices": indices}) for fields, indices in stored]


def list_feature_names(evaluation: SplitEvaluation) -> list[str]:
    def collect_names() -> Arrays:
        return {
            "names": np.array(list(dict.fromkeys(feature.name for feature in collect_slice_features(evaluation))), str)
        }

    return list(compute_cached(evaluation.run, f"properties-{evaluation.split}", collect_names)["names"].tolist())


def slice_by_name(evaluation: SplitEvaluation, name: str, on_progress: ProgressCallback = str) -> list[Slice]:
    """Return a slice for every value of the column or feature called `name`."""
    predictions, target = evaluation.predictions, evaluation.target
    distinct_labels, label_indices = np.unique(predictions.labels, axis=0, return_inverse=True)
    label = SliceFeature(evaluation.data.label_column or LABEL, "number", predictions.labels)
    if target.classes:
        label = SliceFeature(label.name, "category", label_indices, list(map(target.format_label, distinct_labels)))
    features = [*collect_slice_features(evaluation), label, replace(label, name=LABEL)]
    matches = [feature for feature in features if feature.name == name] or [
        candidate for candidate in features if candidate.name.casefold() == name.casefold()
    ]
    if not matches and name == CLUSTER:
        matches = _make_cluster_features(evaluation, embeddings.get_embeddings(evaluation, on_progress))
        if not matches:
            raise UserError(f"The {evaluation.split} split has too few examples to cluster.")
    if not matches:
        raise make_unknown_name_error(
            "column or property", name, dict.fromkeys([*(feature.name for feature in features), CLUSTER])
        )
    return slice_by_feature(matches[0], target.flag_slice_errors(predictions))


def list_slice_rows(
    evaluation: SplitEvaluation, by: str | None = None, on_progress: ProgressCallback = str
) -> list[dict[str, Any]]:
    """Return the JSON rows of the weak slices, or of every value of the feature `by`."""
    return [
        {
            "description": entry.description,
            "label": None if entry.label is None else evaluation.classes[entry.label],
            "count": len(entry.indices),
            "errors": entry.errors,
            "error_rate": entry.error_rate,
            "rest_error_rate": entry.rest_error_rate,
            "error_pattern": evaluation.target.describe_errors(evaluation.predictions, entry.indices),
            "p_value": entry.p_value,
            "indices": entry.indices.tolist(),
        }
        for entry in (
            find_weak_slices(evaluation, on_progress) if by is None else slice_by_name(evaluation, by, on_progress)
        )
    ]


def has_importance(evaluation: SplitEvaluation) -> bool:
    run = evaluation.run
    return model_requests.has_model(run) and embeddings.has_interpretable_columns(evaluation)


def compute_column_importance(evaluation: SplitEvaluation, on_progress: ProgressCallback = str) -> list[dict[str, Any]]:
    """Return how much shuffling each column raises the loss and lowers the accuracy, the most important first."""
    model_requests.require_model(evaluation.run)
    if not has_importance(evaluation):
        raise UserError("Columns can be ranked only for a model that takes from 2 to 100 columns of a table.")

    def compute_changes() -> Arrays:
        on_progress("Shuffling each column in turn")
        rng = np.random.default_rng(0)
        rows = np.resize(rng.permutation(len(evaluation.examples)), _SHUFFLED_ROWS)
        shuffled_inputs = evaluation.run.get_modality().permute_columns(
            evaluation.examples.inputs[rows], rng.permutation(len(rows))
        )
        with model_requests.open_predictor(evaluation.run) as predict:
            scores = predict(Inputs.concatenate(list(shuffled_inputs.values())))[0]
        before = evaluation.predictions.select(rows)
        after = [replace(before, scores=part) for part in np.split(scores, len(shuffled_inputs))]
        return {
            "column": np.array(list(shuffled_inputs)),
            "loss_rise": np.array([shuffled.losses.mean() - before.losses.mean() for shuffled in after]),
            "accuracy_fall": np.array([shuffled.is_wrong.mean() - before.is_wrong.mean() for shuffled in after]),
        }

    arrays = compute_cached(evaluation.run, f"importance-{evaluation.split}", compute_changes)
    order = np.argsort(-arrays["loss_rise"], kind="stable")
    return [{key: values[index].item() for key, values in arrays.items()} for index in order]
