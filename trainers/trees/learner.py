"""Boosted trees: models for each fold of the train split, stopped early on held-out rows, and then averaged."""

import io
import json
import platform
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import batched, repeat
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
from threadpoolctl import threadpool_limits
from traindeck.core.arrays import Array
from traindeck.core.files import write_atomic
from traindeck.datasets.split import Split
from traindeck.datasets.splitter import FOLD_COUNT
from traindeck.modalities.schema import Schema
from traindeck.modalities.tabular.preprocessor import TabularPreprocessor
from traindeck.recipes.plan import TrainingPlan
from traindeck.runs.record import Runtime
from traindeck.targets.calibrator import Calibrator

from ..learner import Evaluation, Learner, TrainingContext
from ..objectives import compute_mean_loss
from ..selection import get_selection_split
from . import error_model
from .boosters import BOOSTER_PLANNERS, BoosterSpec
from .ensemble import Blend, append_error_estimates, apply_link, stack_candidates
from .fold_model import FoldModel, FoldProgress, IncrementalScores
from .predictor import BLEND_FILE, build_tree_features, get_booster_filename, get_feature_columns

_MAX_ROWS_FOR_LINEAR = 10_000
_MAX_LINEAR_COEFFICIENTS = 300_000
_LINEAR_BLEND_WEIGHTS = (0.0, 0.25, 0.5, 0.75, 0.9)


@dataclass(frozen=True)
class _PreparedSplit:
    features: Any
    raw_scores: list[IncrementalScores]
    linear_features: Any


class TreesLearner(Learner):
    preprocessor: TabularPreprocessor
    max_steps_per_call, uses_all_steps = 100, False

    def __init__(self, context: TrainingContext) -> None:
        train = context.train
        self.plan, self._context, self._target = TrainingPlan(context.settings, len(train)), context, context.target
        self.preprocessor = TabularPreprocessor.fit(train.inputs, context.schema)
        self._executor = ThreadPoolExecutor(min(context.runtime.threads, FOLD_COUNT))
        self._folds = [
            (np.flatnonzero(context.folds != fold), np.flatnonzero(context.folds == fold))
            for fold in np.unique(context.folds)
        ]
        """Each fold's training rows and held-out rows."""
        if len(self._folds) == 1:  # nothing can be held out, so one model trains on every row
            self._folds = [(np.arange(len(train)), np.arange(len(train)))]
        self._selection_split = get_selection_split(context)
        self._booster_plan = BOOSTER_PLANNERS[self._target.objective](self._target, train.labels)
        self._specs = [spec for candidate in self._booster_plan.candidates for spec in candidate]
        category_columns = self.preprocessor.find_column_indices("category")
        self._categorical_features = np.flatnonzero(
            np.isin(get_feature_columns(self.preprocessor), category_columns)
        ).tolist()
        self._fold_models: list[FoldModel] = []
        """Fold by fold, a model for each of `_specs`."""
        self._out_of_fold_scores: list[IncrementalScores] = []
        self._add_fold_models()
        self._error_model: error_model.ErrorModel | None = None

    def _add_fold_models(self) -> None:
        """Create each fold's untrained models, which stop on that fold or on the selection split."""
        context, split, shared_parameters = self._context, self._selection_split, self._choose_parameters()
        features, labels = build_tree_features(self.preprocessor, context.train.inputs), context.train.labels
        selection_data = None if split is None else (build_tree_features(self.preprocessor, split.inputs), split.labels)
        for training_rows, held_out_rows in self._folds:
            training_data = features[training_rows], labels[training_rows]
            held_out_data = features[held_out_rows], labels[held_out_rows]
            for spec in self._specs:
                parameters = shared_parameters | spec.parameters
                training = self._make_dataset(spec, parameters, *training_data)
                stopping = self._make_dataset(spec, parameters, *(selection_data or held_out_data), training)
                self._fold_models.append(
                    FoldModel(parameters, training, stopping, self._booster_plan.patience_times_rate)
                )
                self._out_of_fold_scores.append(IncrementalScores(self._fold_models[-1], held_out_data[0]))

    def _make_dataset(
        self, spec: BoosterSpec, parameters: dict[str, Any], features: Any, labels: Array, reference: Any = None
    ) -> Any:
        weights, categorical = self._context.compute_sample_weights(labels), self._categorical_features
        return lightgbm.Dataset(
            features, spec.encode_labels(labels), reference, weights, categorical_feature=categorical, params=parameters
        )

    def _choose_parameters(self) -> dict[str, Any]:
        """Return the LightGBM parameters that all boosters share, for the settings and the size of the table."""
        settings, row_count = self._context.settings, len(self._context.train)
        class_count = self._specs[0].parameters.get("num_class", 2)
        # A tree that lacks one column of an interaction cannot learn it, so only large, wide tables sample per tree.
        is_large_and_wide = row_count >= 10_000 and len(self.preprocessor.kinds) >= 8
        column_sampling = {"feature_fraction": 0.6} if is_large_and_wide else {"feature_fraction_bynode": 0.8}
        return {
            "learning_rate": settings.learning_rate,
            "num_leaves": int(np.clip(row_count * min(class_count, 4) ** 2 / 4_000, 16, 63)),
            "min_data_in_leaf": int(np.clip(row_count / class_count / 20, 1, np.clip(row_count / 200, 10, 20))),
            "min_data_in_bin": 1 if row_count < 200 else 3,
            # LightGBM's defaults for categories, 100 and 10, rule out most splits of a small table.
            "min_data_per_group": int(np.clip(row_count / 200, 1, 100)),
            "cat_smooth": float(np.clip(row_count / 1_000, 3, 10)),
            **column_sampling,
            "lambda_l2": 1.0 + settings.weight_decay,
            "feature_pre_filter": False,
            "seed": settings.seed,
            "deterministic": True,
            "force_col_wise": True,
            "num_threads": max(1, self._context.runtime.threads // FOLD_COUNT),
            "verbosity": -1,
            **self._booster_plan.parameters,
            **({"num_leaves": settings.leaves} if settings.leaves else {}),
        }

    @classmethod
    def choose_runtime(cls, plan: TrainingPlan, schema: Schema, threads: int) -> Runtime:
        return Runtime(device=f"CPU: {platform.machine()}", threads=threads, precision="float32", xla=False)

    @classmethod
    def get_library_versions(cls) -> dict[str, str]:
        return {"lightgbm": lightgbm.__version__}

    def advance(self, first_step: int, step_count: int) -> dict[str, Array]:
        previous_losses = [(fold.progress.train_loss, fold.progress.best_loss) for fold in self._fold_models]
        losses_by_fold = list(self._executor.map(lambda fold: fold.advance(step_count), self._fold_models))
        round_count = max(1, *map(len, losses_by_fold))
        padded = [
            (losses + [(losses or [last])[-1]] * round_count)[:round_count]
            for losses, last in zip(losses_by_fold, previous_losses, strict=True)
        ]
        means = np.mean(padded, axis=0)
        stopping_tag = "out_of_fold_loss" if self._selection_split is None else "early_stopping_loss"
        return {"loss": means[:, 0], stopping_tag: means[:, 1]}

    @property
    def has_converged(self) -> bool:
        return all(fold.progress.finished for fold in self._fold_models)

    @cached_property
    def _linear_model(self) -> tuple[Array, Array] | None:
        """The mean of the folds' linear models and their out-of-fold outputs, or None for a large table."""
        context, train, target = self._context, self._context.train, self._target
        if len(train) > _MAX_ROWS_FOR_LINEAR:
            return None
        features = self.preprocessor.encode(train.inputs)
        if features.shape[1] * target.output_count > _MAX_LINEAR_COEFFICIENTS:
            return None
        from .linear_model import fit_linear_model

        models, outputs = [], np.zeros((len(train), target.output_count))
        with threadpool_limits(1, "blas"):  # the products are too small to share
            for rows, held_out in self._folds:
                labels, penalty = train.labels[rows], self._booster_plan.linear_penalty
                model = fit_linear_model(
                    features[rows], target, labels, context.compute_sample_weights(labels), penalty
                )
                outputs[held_out] = features[held_out] @ model[:-1] + model[-1]
                models.append(model)
        return np.mean(models, axis=0), outputs

    def _iter_fold_outputs(self, raw_scores: list[IncrementalScores], rounds: Iterable[int | None]) -> Iterator[Array]:
        """Yield each fold's (candidates, examples, outputs) array, with each booster cut at its entry of `rounds`."""
        scores = self._executor.map(IncrementalScores.compute_raw_scores, raw_scores, rounds)
        for fold_scores in batched(scores, len(self._specs), strict=True):
            columns = [
                apply_link(spec.link, values, self._target)
                for spec, values in zip(self._specs, fold_scores, strict=True)
            ]
            yield stack_candidates(columns, self._target)

    def _compute_out_of_fold_tree_outputs(self) -> Array:
        """Cut each fold's models at the median best round of the other folds, so its own labels do not choose it."""
        best_rounds = np.reshape([model.progress.best_round for model in self._fold_models], (len(self._folds), -1))
        if len(best_rounds) > 1:
            medians = [np.median(np.delete(best_rounds, fold, axis=0), axis=0) for fold in range(len(best_rounds))]
            best_rounds = np.array(medians, int)
        outputs = np.zeros((len(self._booster_plan.candidates), len(self._context.train), self._target.output_count))
        fold_outputs = self._iter_fold_outputs(self._out_of_fold_scores, best_rounds.ravel().tolist())
        for (_, held_out), values in zip(self._folds, fold_outputs, strict=True):
            outputs[:, held_out] = values
        return outputs

    def _compute_tree_outputs(self, prepared: _PreparedSplit) -> Array:
        """Return each candidate's mean over the folds, with every booster at its best round."""
        return np.asarray(np.mean(list(self._iter_fold_outputs(prepared.raw_scores, repeat(None))), axis=0))

    def _compute_out_of_fold_components(self) -> Array:
        """Return the out-of-fold outputs of the tree candidates and then, if there is one, of the linear model."""
        tree_outputs = self._compute_out_of_fold_tree_outputs()
        return np.concatenate([tree_outputs, self._linear_model[1][None]]) if self._linear_model else tree_outputs

    @cached_property
    def _blend_options(self) -> list[Array]:
        """The weights of the components to choose among: all tree candidates or one, with each linear weight."""
        count = len(self._booster_plan.candidates)
        tree_weights = [np.full(count, 1 / count), *(np.eye(count) if count > 1 else ())]
        if self._linear_model is None:
            return tree_weights
        return [np.append((1 - linear) * trees, linear) for trees in tree_weights for linear in _LINEAR_BLEND_WEIGHTS]

    def _choose_component_weights(self, components: Array, labels: Array) -> Array:
        """Return the entry of `_blend_options` whose sum of `components` has the lowest loss on `labels`."""
        return min(
            self._blend_options, key=lambda weights: self._compute_loss(np.tensordot(weights, components, 1), labels)
        )

    @cached_property
    def _prepared_selection_split(self) -> _PreparedSplit:
        assert self._selection_split is not None
        return self.prepare_split(self._selection_split)

    def _choose_blend(self) -> Blend:
        """Return the blend with the lowest loss on the selection split, or else out of fold."""
        model = self._linear_model[0] if self._linear_model else None
        if len(self._blend_options) == 1:
            weights = self._blend_options[0]
        elif self._selection_split is None:
            weights = self._choose_component_weights(self._compute_out_of_fold_components(), self._context.train.labels)
        else:
            prepared = self._prepared_selection_split
            components = self._compute_tree_outputs(prepared)
            if model is not None:
                components = np.concatenate([components, [prepared.linear_features @ model[:-1] + model[-1]]])
            weights = self._choose_component_weights(components, self._selection_split.labels)
        if model is None:
            return Blend(weights, np.empty((0, 0)), np.empty(0))
        return Blend(weights[:-1], weights[-1] * model[:-1], weights[-1] * model[-1])

    def _compute_out_of_fold_outputs(self) -> Array:
        """Return blended out-of-fold outputs. Each fold uses the weights that are best on the other folds."""
        components, labels = self._compute_out_of_fold_components(), self._context.train.labels
        if len(components) == 1:
            return np.asarray(components[0])
        outputs = np.empty(components.shape[1:])
        for rows, held_out in self._folds:
            weights = self._choose_component_weights(components[:, rows], labels[rows])
            outputs[held_out] = np.tensordot(weights, components[:, held_out], 1)
        return outputs

    def _compute_loss(self, outputs: Array, labels: Array) -> float:
        return compute_mean_loss(self._target, outputs, labels, self._context.compute_sample_weights(labels))

    def prepare_split(self, split: Split) -> _PreparedSplit:
        features = build_tree_features(self.preprocessor, split.inputs)
        linear_features = self.preprocessor.encode(split.inputs) if self._linear_model else None
        return _PreparedSplit(
            features, [IncrementalScores(model, features) for model in self._fold_models], linear_features
        )

    def evaluate(self, prepared: _PreparedSplit, labels: Array) -> Evaluation:
        outputs = self._choose_blend().compute_outputs(self._compute_tree_outputs(prepared), prepared.linear_features)
        error_boosters = self._error_model.boosters if self._error_model else []
        return Evaluation(
            append_error_estimates(outputs, prepared.features, error_boosters), self._compute_loss(outputs, labels)
        )

    def finalize(self) -> None:
        """Fit the error model, if the target has intervals and there are enough held-out rows."""
        train = self._context.train
        if not self._booster_plan.estimates_errors or len(train) < error_model.MIN_ROW_COUNT or len(self._folds) == 1:
            return
        outputs = self._compute_out_of_fold_outputs()
        self._error_model = error_model.fit_error_model(
            build_tree_features(self.preprocessor, train.inputs),
            outputs,
            np.abs(outputs - self._target.encode_dense(train.labels))[:, 0],
            self._folds,
            self._choose_parameters(),
            self._categorical_features,
            self._executor,
        )

    def predict_out_of_fold(self) -> Array | None:
        if len(self._folds) == 1:
            return None
        outputs = self._compute_out_of_fold_outputs()
        return np.column_stack([outputs, self._error_model.out_of_fold_estimates]) if self._error_model else outputs

    def get_weight_histograms(self) -> dict[str, Array]:
        if not (boosters := [fold.booster for fold in self._fold_models if fold.booster]):
            return {}
        gains = np.mean([booster.feature_importance("gain") for booster in boosters], axis=0)
        return {
            "Trees/gain_by_column": np.bincount(get_feature_columns(self.preprocessor), gains),
            f"Trees/out_of_fold_{self._booster_plan.output_name}": self._compute_out_of_fold_tree_outputs(),
        }

    def get_model_state(self) -> list[Array]:
        texts = [
            json.dumps([asdict(fold.progress) for fold in self._fold_models]),
            *(fold.serialize() for fold in self._fold_models),
        ]
        return [np.frombuffer(text.encode(), np.uint8) for text in texts]

    def restore(self, model_state: list[Array], optimizer_state: list[Array] | None = None) -> None:
        progress, *texts = (part.tobytes().decode() for part in model_state)
        for fold, text, fold_progress in zip(self._fold_models, texts, json.loads(progress), strict=True):
            fold.restore(text, FoldProgress(**fold_progress))

    def start_from(self, model_state: list[Array]) -> None:
        """Continue each fold from its best round, with early stopping reset."""
        self.restore(model_state)
        for fold in self._fold_models:
            best_round = fold.progress.best_round
            fold.restore(fold.serialize(best_round), replace(fold.progress, rounds=best_round, finished=False))

    def save_model(self, directory: Path, calibrator: Calibrator) -> str | None:
        error_boosters = self._error_model.boosters if self._error_model else []
        texts = [model.serialize(model.progress.best_round) for model in self._fold_models]
        for index, text in enumerate([*texts, *(booster.model_to_string() for booster in error_boosters)]):
            write_atomic(directory / get_booster_filename(index), text)
        layout: dict[str, Any] = {
            "folds": len(self._folds),
            "links": [spec.link for spec in self._specs],
            "error_folds": len(error_boosters),
        }
        np.savez(file := io.BytesIO(), allow_pickle=False, **layout, **vars(self._choose_blend()))
        write_atomic(directory / BLEND_FILE, file.getvalue())
        return None
