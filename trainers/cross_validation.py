"""The one cross-validation: each train example is predicted by a model that was trained without its fold."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from traindeck.core.arrays import Array
from traindeck.core.errors import UserError
from traindeck.datasets.splitter import FOLD_COUNT, Splitter
from traindeck.recipes.plan import TrainingPlan
from traindeck.runs.prediction_files import OUT_OF_FOLD, save_predictions
from traindeck.runs.run_snapshot import RunSnapshot
from traindeck.targets.predictions import Predictions
from traindeck.targets.target import Objective

from . import startup
from .learner import TrainingContext, get_trusted_source
from .registry import get_learner_type
from .scoring import build_predictions

_MIN_RETAINED_SKILL = 0.5
"""The fraction of the run's gain over chance that each fold's model must reach."""


def cross_validate(context: TrainingContext, folds: Array, schedule_fraction: float) -> Array:
    """Train a new learner without each of the `folds`, and return the raw out-of-fold outputs.

    Each trains for `schedule_fraction` of its steps. No learner sees its held-out fold, not even to stop early.
    """
    train, learner_type = context.train, get_learner_type(context.settings.model)
    outputs = np.zeros((len(train), context.target.output_count), np.float32)
    for fold in np.unique(folds):
        held_out = np.flatnonzero(folds == fold)
        learner = learner_type(replace(context, train=train[np.flatnonzero(folds != fold)]))
        step_count = max(1, round(schedule_fraction * learner.plan.total_steps))
        for step in range(0, step_count, learner.max_steps_per_call):
            learner.advance(step, min(learner.max_steps_per_call, step_count - step))
            if learner.has_converged:
                break
        examples = train[held_out]
        outputs[held_out] = learner.evaluate(learner.prepare_split(examples), examples.labels).outputs
    return outputs


def save_out_of_fold_predictions(path: str, fold_count: int, trusted: bool) -> None:
    """Cross-validate the finished run at `path`, as far through its schedule as it trained, and store the result."""
    run = RunSnapshot.read(Path(path))
    settings, dataset = run.get_recipe().settings, run.load_dataset()
    source = get_trusted_source(run.directory, settings, trusted, "suspects", "--folds", str(fold_count))
    train, info = dataset.load_split("train"), dataset.info
    runtime = get_learner_type(settings.model).choose_runtime(
        TrainingPlan(settings, len(train)), info, startup.thread_count
    )
    if run.record.encoders and run.record.runtime:  # the run's vectors are in its own precision
        runtime = runtime.model_copy(update={"precision": run.record.runtime.precision})
    context = TrainingContext(settings, info, train, runtime, source, dataset, run.path, encoders=run.record.encoders)
    folds = context.folds
    if fold_count != FOLD_COUNT:
        strata = context.target.get_strata(train.source_labels)
        folds = Splitter(strata, train.units, train.times, info.fold_seed).assign_folds(fold_count)
    if len(np.unique(folds)) < 2:
        raise UserError("The train split is all copies, or one group, so no part of it can be held out.")
    outputs = cross_validate(context, folds, run.record.step / (run.record.total_steps or 1))
    if not np.isfinite(outputs).all():
        raise UserError("Training on a fold diverged. Use a run with a lower learning_rate.")
    target, weights = context.target, context.compute_sample_weights(train.labels)
    calibrator = target.fit_calibrator(outputs, train.labels, weights, calibrate=settings.calibrate)
    fingerprint = run.load_predictions("train").fingerprint
    predictions = build_predictions(target, outputs, train.labels, calibrator, fingerprint, run.record.step)
    _check_fold_scores(run, predictions, folds)
    save_predictions(predictions, run.directory.get_predictions_file(OUT_OF_FOLD))


def _estimate_class_baseline(labels: Array) -> tuple[float, float]:
    class_counts = np.unique(labels, return_counts=True)[1]
    return 1 / len(class_counts), np.sqrt((0.25 / class_counts).sum()) / len(class_counts)


def _estimate_tag_baseline(labels: Array) -> tuple[float, float]:
    minority_counts = np.minimum(labels.sum(axis=0), (~labels).sum(axis=0)).clip(1)
    return 0.5, np.sqrt((0.25 / minority_counts).sum()) / len(minority_counts)


_SKILL_METRICS: dict[Objective, tuple[str, Callable[[Array], tuple[float, float]]]] = {
    "softmax": ("balanced_accuracy", _estimate_class_baseline),
    "sigmoid": ("auc", _estimate_tag_baseline),
    "squared_error": ("r2", lambda labels: (0.0, 2 / len(labels) ** 0.5)),
}
"""The metric that checks a fold, and a function from its labels to that metric's chance level and standard error."""


def _check_fold_scores(run: RunSnapshot, predictions: Predictions, folds: Array) -> None:
    """Raise `UserError` if a fold's model scores far below the run, by more than three standard errors."""
    name, estimate_baseline = _SKILL_METRICS[predictions.target.objective]
    metric = predictions.target.metrics[name]
    # The lowest split is the reference, since wrong labels in train lower what any fold can score.
    run_score = min(getattr(metrics, name) or 0 for metrics in run.record.metrics.values())
    for fold in np.unique(folds).tolist():
        fold_predictions = predictions.select(np.flatnonzero(folds == fold))
        score, (chance, standard_error) = (
            fold_predictions.compute_metric(name),
            estimate_baseline(fold_predictions.labels),
        )
        min_score = min(chance + _MIN_RETAINED_SKILL * (run_score - chance), run_score - 3 * standard_error)
        if score is not None and score < min_score:
            raise UserError(
                f"The {metric.title} of fold {fold + 1}'s model is {metric.format_value(score)}, and the run's is "
                f"{metric.format_value(run_score)}. Such folds would misjudge the labels, so they were not stored. "
                "Use more folds, or a run that trains more steadily: a lower learning_rate, or more steps."
            )
