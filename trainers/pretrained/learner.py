"""Trains a head on frozen encoders' vectors and then, with `unfreeze`, fine-tunes the last blocks."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from traindeck.core.arrays import Array
from traindeck.core.digests import mix_digests
from traindeck.datasets.split import Split
from traindeck.modalities.registry import create_modality
from traindeck.modalities.schema import Schema
from traindeck.recipes.plan import TrainingPlan
from traindeck.runs.encoder_outputs import load_stored_vectors
from traindeck.runs.record import Runtime
from traindeck.runs.run_directory import RunDirectory
from traindeck.targets.calibrator import Calibrator

from ..learner import Evaluation, Learner, TrainingContext
from ..neural import hardware
from ..neural.graph import serialize_scoped_graph
from ..neural.precision import has_fast_bfloat16
from ..objectives import compute_mean_loss
from ..selection import get_selection_split
from .dataset_encoding import encode_run
from .encoder_inputs import EncoderInputs
from .fine_tuning import FineTuner
from .head import Head, compute_ngram_features
from .head_training import HeadTrainingData, KernelFeatures, OutputLayers
from .model import PretrainedModel
from .ngrams import NgramVectorizer
from .regularization import choose_rate_scale, make_trial_plan, select_scoring_folds

_PREDICTION_BATCH_SIZE = 2_048
_MAX_KERNEL_FEATURE_VALUES = 150_000_000
"""The limit on examples times landmarks, which are held in memory. Large datasets get fewer landmarks."""
_MAX_NGRAMS, _MAX_NGRAM_WEIGHTS = 100_000, 8_000_000


class _EncodedSplit(NamedTuple):
    split: Split
    vectors: Array
    ngrams: Any


class PretrainedLearner(Learner):
    def __init__(self, context: TrainingContext) -> None:
        settings, train, target = context.settings, context.train, context.target
        self._context, self.plan, modality = (
            context,
            TrainingPlan(settings, len(train)),
            create_modality(context.schema),
        )
        self.preprocessor = modality.fit_preprocessor(train.inputs[:0], settings.words)[0]
        self.max_steps_per_call = 1 if settings.unfreeze else 256
        encoder_inputs = EncoderInputs(context)
        encode_run(context, encoder_inputs)
        max_ngrams = min(_MAX_NGRAMS, _MAX_NGRAM_WEIGHTS // target.output_count)
        texts = modality.extract_texts(train.inputs)
        self._ngrams = None if texts is None else NgramVectorizer.fit(texts, max_ngrams)
        self._encoded_train = self._load_encoded_split(train)
        landmarks = _select_landmarks(
            train,
            target.get_strata(train.labels),
            min(settings.hidden[0], max(512, _MAX_KERNEL_FEATURE_VALUES // len(train))),
        )
        kernel_features = KernelFeatures(self._encoded_train.vectors, landmarks, context.encoders[0].width)
        self._head_data = HeadTrainingData(
            self.plan.head_plan, kernel_features, self._encoded_train.ngrams, train.labels, target
        )
        sample_weights = context.compute_sample_weights(train.labels)
        self._sample_weights = np.ones(len(train), np.float32) if sample_weights is None else sample_weights
        self._output_layer = OutputLayers(self._head_data, self._sample_weights[None])
        self._output_layer.rate_scale = self._choose_rate_scale()
        self._fine_tuner = None
        if settings.unfreeze:
            self._fine_tuner = FineTuner(
                context, self.plan.fine_tuning_plan, encoder_inputs, self._encoded_train.vectors, self._sample_weights
            )
        self._head_step_count, self._is_fine_tuned = 0, False

    def _choose_rate_scale(self) -> float:
        """Return the factor on the head's learning rate that does best on held-out examples.

        It depends only on the data and the settings, so a resumed run makes the same choice.
        """
        context, head_data = self._context, replace(self._head_data, plan=make_trial_plan(self.plan.head_plan))
        step_count = head_data.plan.total_steps
        if (selection_split := get_selection_split(context)) is not None:
            outputs, labels = OutputLayers(head_data, self._sample_weights[None]), selection_split.labels
            predict = partial(self._predict_split, outputs, self._load_encoded_split(selection_split))
        elif len(np.unique(context.folds)) > 1:
            fold_indices = select_scoring_folds(context.folds)
            outputs = self._make_fold_output_layers(head_data, fold_indices)
            labels = context.train.labels[np.isin(context.folds, fold_indices)]
            predict = partial(self._predict_folds, outputs, fold_indices)
        else:
            return 1.0

        def predict_held_out(scale: float) -> Array:
            phase = f"Trying the head at a learning rate of {scale * context.settings.learning_rate:.3g}"
            outputs.retrain(scale, step_count, lambda step: context.on_progress(phase, step, step_count))
            return predict()

        return choose_rate_scale(predict_held_out, context.target, labels, context.compute_sample_weights(labels))

    @classmethod
    def choose_runtime(cls, plan: TrainingPlan, schema: Schema, threads: int) -> Runtime:
        requested_precision = plan.settings.precision
        use_bfloat16 = requested_precision == "bfloat16" or (requested_precision == "auto" and has_fast_bfloat16())
        precision = "bfloat16" if use_bfloat16 else "float32"
        return hardware.choose_runtime(plan, schema).model_copy(update={"precision": precision})

    @classmethod
    def get_library_versions(cls) -> dict[str, str]:
        return {"tensorflow": tf.__version__}

    def prepare_split(self, split: Split) -> _EncodedSplit:
        return (
            self._encoded_train
            if np.array_equal(split.keys, self._encoded_train.split.keys)
            else self._load_encoded_split(split)
        )

    def _load_encoded_split(self, split: Split) -> _EncodedSplit:
        """Return `split` with its stored encoder vectors and its n-gram features."""
        context = self._context
        assert context.dataset and context.run_directory
        vectors = load_stored_vectors(
            context.dataset,
            RunDirectory(context.run_directory).data_directory,
            context.encoders,
            context.runtime.precision,
            split,
        )
        return _EncodedSplit(split, vectors, compute_ngram_features(self._ngrams, split.inputs))

    def advance(self, first_step: int, step_count: int) -> dict[str, Array]:
        steps = [self._train_step(step) for step in range(first_step, first_step + step_count)]
        return {tag: np.array([scalars[tag] for scalars in steps]) for tag in steps[0]}

    def _train_step(self, step: int) -> dict[str, float]:
        """Train the head, or after its last step the unfrozen blocks. Return the step's scalars."""
        if self._fine_tuner and step >= (first_step := self.plan.head_plan.total_steps):
            self._is_fine_tuned = True
            return self._fine_tuner.train_step(step - first_step)
        self._head_step_count = step + 1
        return self._output_layer.train_step(step)

    def _build_model(self, head: Head) -> PretrainedModel:
        context = self._context
        return PretrainedModel(context.encoders, context.runtime.precision, head, self._ngrams)

    def _predict_outputs(self, head: Head, encoded: _EncodedSplit, fine_tuner: FineTuner | None = None) -> Array:
        """Predict `encoded` with `head`, averaged with the fine-tuned blocks if `fine_tuner` is given."""
        batches, model = [], self._build_model(head)
        for index in range(0, len(encoded.vectors), _PREDICTION_BATCH_SIZE):
            rows = slice(index, index + _PREDICTION_BATCH_SIZE)
            head_outputs = head.compute_outputs(
                encoded.vectors[rows], None if encoded.ngrams is None else encoded.ngrams[rows]
            )
            tuned_outputs = fine_tuner and fine_tuner.predict_outputs(encoded.split, range(len(encoded.vectors))[rows])
            batches.append(model.combine_outputs(head_outputs, tuned_outputs))
        return np.concatenate(batches)

    def evaluate(self, prepared: _EncodedSplit, labels: Array) -> Evaluation:
        outputs = self._predict_outputs(
            self._output_layer.build_head(), prepared, self._fine_tuner if self._is_fine_tuned else None
        )
        weights = self._context.compute_sample_weights(labels)
        return Evaluation(outputs, compute_mean_loss(self._context.target, outputs, labels, weights))

    @property
    def can_calibrate_on_folds(self) -> bool:
        return not self._is_fine_tuned

    def predict_out_of_fold(self) -> Array | None:
        """Predict each fold with a head that trains as long as the run's did, but without that fold.

        Only frozen vectors are used, because the fine-tuned blocks have seen every label.
        """
        fold_indices = np.unique(self._context.folds)
        if len(fold_indices) < 2:
            return None
        outputs = self._make_fold_output_layers(self._head_data, fold_indices)
        outputs.retrain(self._output_layer.rate_scale, self._head_step_count)
        return self._predict_folds(outputs, fold_indices)

    def _make_fold_output_layers(self, head_data: HeadTrainingData, fold_indices: Array) -> OutputLayers:
        """Return an output layer for each of `fold_indices`, in which that fold's examples have no weight."""
        return OutputLayers(head_data, self._sample_weights * (self._context.folds != fold_indices[:, None]))

    def _predict_folds(self, layers: OutputLayers, fold_indices: Array) -> Array:
        """Return raw outputs for the train examples in `fold_indices`, each from the layer that left it out."""
        train, folds, ngrams = self._context.train, self._context.folds, self._encoded_train.ngrams
        outputs = np.empty((len(train), self._context.target.output_count), np.float32)
        for layer, fold in enumerate(fold_indices):
            rows = np.flatnonzero(folds == fold)
            encoded = _EncodedSplit(train, self._encoded_train.vectors[rows], None if ngrams is None else ngrams[rows])
            outputs[rows] = self._predict_outputs(layers.build_head(layer), encoded)
        return outputs[np.isin(folds, fold_indices)]

    def _predict_split(self, outputs: OutputLayers, encoded: _EncodedSplit) -> Array:
        return self._predict_outputs(outputs.build_head(), encoded)

    def get_weight_histograms(self) -> dict[str, Array]:
        weights, landmark_count = (
            self._output_layer.weights.numpy(),
            self._head_data.kernel_features.train_features.shape[1],
        )
        tags = {"Output/weights": weights[:landmark_count]} | (
            {"Ngrams/weights": weights[landmark_count:]} if self._ngrams else {}
        )
        return tags | {name: variable.numpy() for name, variable in self._tuned_variables.items()}

    @property
    def _tuned_variables(self) -> dict[str, Any]:
        return self._fine_tuner.variables if self._fine_tuner else {}

    def serialize_graph(self) -> bytes | None:
        """Serialize one step from the encoder's vectors on.

        It shows the kernel features, although they are precomputed.
        """

        def train_step(vectors: Any, head_arguments: list[Any], tuning_arguments: list[Any]) -> None:
            with tf.name_scope("Encoder"):
                vectors = tf.identity(vectors, "vectors")
            self._output_layer.update(self._head_data.kernel_features(vectors), *head_arguments)
            if self._fine_tuner:
                with tf.name_scope("Encoder/"):
                    tokens = tf.identity(tuning_arguments[0], "tokens")
                self._fine_tuner.update(tokens, *tuning_arguments[1:])

        vectors = tf.TensorSpec([self.plan.batch_size, self._encoded_train.vectors.shape[1]])
        signature = vectors, self._output_layer.signature[1:], self._fine_tuner.signature if self._fine_tuner else []
        return serialize_scoped_graph(tf.function(train_step, autograph=False).get_concrete_function(*signature).graph)

    def get_model_state(self) -> list[Array]:
        tuned = [variable.numpy() for variable in self._tuned_variables.values()] if self._is_fine_tuned else []
        return [np.array(self._head_step_count), self._output_layer.weights.numpy(), *tuned]

    def get_optimizer_state(self) -> list[Array]:
        return (
            [slot.numpy() for slot in self._fine_tuner.optimizer.variables]
            if self._fine_tuner and self._is_fine_tuned
            else []
        )

    def restore(self, model_state: list[Array], optimizer_state: list[Array] | None = None) -> None:
        self._head_step_count, self._is_fine_tuned = int(model_state[0]), len(model_state) > 2
        self._output_layer.weights.assign(model_state[1])
        if self._fine_tuner and self._is_fine_tuned:
            variables = [
                *self._fine_tuner.variables.values(),
                *(self._fine_tuner.optimizer.variables if optimizer_state else ()),
            ]
            for variable, value in zip(variables, [*model_state[2:], *(optimizer_state or ())], strict=True):
                variable.assign(value)

    def save_model(self, directory: Path, calibrator: Calibrator) -> str | None:
        model = self._build_model(self._output_layer.build_head())
        if self._is_fine_tuned:
            tuned = {name: variable.numpy() for name, variable in self._tuned_variables.items()}
            model = replace(model, unfrozen=self._context.settings.unfreeze, tuned=tuned)
        model.save(directory)
        return None


def _select_landmarks(train: Split, strata: Array, count: int) -> Array:
    """Return `count` indices of `train`, taken from its `strata` in turn, so that a rare class is fully included.

    The choice does not depend on the seed, so a continued run can reuse the weights.
    """
    order = np.lexsort((mix_digests(train.keys, 0), strata))
    rank_in_stratum = np.arange(len(order)) - np.searchsorted(strata[order], strata[order])
    return order[np.argsort(rank_in_stratum, kind="stable")[:count]]
