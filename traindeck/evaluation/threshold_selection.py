"""Chooses, stores and reports the decision thresholds of two classes or of tags. The test split is never used."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from traindeck.core.arrays import Array
from traindeck.core.errors import UserError, format_list
from traindeck.datasets.info import CROSS_VALIDATION, DataInfo
from traindeck.evaluation.split_evaluation import evaluate_split
from traindeck.runs.editing import require_traindeck_run
from traindeck.runs.prediction_files import OUT_OF_FOLD
from traindeck.runs.run_directory import RunDirectory
from traindeck.runs.run_snapshot import RunSnapshot, load_predictions
from traindeck.targets import threshold_curve
from traindeck.targets.predictions import Predictions
from traindeck.targets.threshold import Threshold


def set_threshold(
    run: RunSnapshot,
    label: object = None,
    *,
    recall: float | None = None,
    precision: float | None = None,
    value: float | None = None,
    clear: bool = False,
) -> dict[str, Any]:
    """Set or clear the threshold for the class `label`, and return its report. With no option, only report it."""
    options = {"recall": recall, "precision": precision, "value": value}
    requested = {name: number for name, number in options.items() if number is not None}
    evaluation = evaluate_split(run)
    is_per_tag = evaluation.target.has_threshold_per_class
    if len(requested) + clear > 1 or (label is not None and not requested and not clear and not is_per_tag):
        raise UserError("Give exactly one of recall, precision, value and clear.")
    for name, number in requested.items():
        if not 0 <= number <= 1 or (number == 0 and name != "value"):
            raise UserError(f"{name} cannot be {number:g}. It allows a fraction up to 1, such as 0.9.")
    if problem := evaluation.target.threshold_problem:
        raise UserError(problem)
    if clear:
        require_traindeck_run(run, "change")
        _write_threshold(run.directory, None, _resolve_class(run, label) if is_per_tag and label is not None else None)
    elif value is not None:
        save_threshold(run, Threshold(label=_resolve_class(run, label), value=value))
    elif requested:
        save_threshold(run, choose_threshold(run, label, recall=recall, precision=precision))
    return report_threshold(run, None if clear and label is None else find_threshold(run, label))


def find_threshold(run: RunSnapshot, label: object = None) -> Threshold | None:
    """Return the threshold in force: the user's, or else for the tag `label` the one chosen on validation."""
    thresholds, predictions = run.directory.read_annotations().thresholds, run.load_predictions(None)
    if not predictions.target.has_threshold_per_class:
        return thresholds[-1] if thresholds else None
    class_name = _resolve_class(run, label)
    default = 0.5 if predictions.thresholds is None else predictions.thresholds[predictions.classes.index(class_name)]
    requested = (threshold for threshold in thresholds if threshold.label == class_name)
    return next(requested, Threshold(label=class_name, value=float(default)))


def choose_threshold(
    run: RunSnapshot, label: object, *, recall: float | None = None, precision: float | None = None
) -> Threshold:
    """Return the threshold that meets the `recall` or `precision` goal, or raise `UserError` if none does."""
    class_name, data = _resolve_class(run, label), evaluate_split(run).data
    if data.selection_split not in run.splits:
        raise UserError(f"'{run.name}' has no validation predictions to choose a threshold on. Give its value instead.")
    samples = _load_selection_predictions(run.directory, data)
    curve = _compute_curve(samples, class_name)
    if not curve.positives:
        raise UserError(
            f"The validation split has no example of {class_name} to choose on. Give the threshold's value."
        )
    threshold = _fit_threshold(Threshold(label=class_name, value=0.5, recall=recall, precision=precision), samples)
    if not threshold.meets_goal:
        raise UserError(
            f"No threshold gives {class_name} a precision of {precision:g} on {describe_selection_data(run)}. "
            f"The highest is {np.floor(curve.precision.max() * 1000) / 1000:g}."
        )
    return threshold


def refit_threshold(run_directory: RunDirectory, data: DataInfo) -> None:
    """Choose each of the run's thresholds again from its goal, after new predictions have been saved."""
    goals = [threshold for threshold in run_directory.read_annotations().thresholds if threshold.goal]
    if not goals or not run_directory.get_predictions_file(data.selection_split).exists():
        return
    samples = _load_selection_predictions(run_directory, data)
    for goal in goals:
        is_applicable = not data.target.threshold_problem and goal.label in data.classes
        _write_threshold(run_directory, _fit_threshold(goal, samples) if is_applicable else None, goal.label)


def save_threshold(run: RunSnapshot, threshold: Threshold | None) -> None:
    """Store `threshold` in place of the run's, or of the same tag's. None clears all."""
    require_traindeck_run(run, "change")
    is_per_tag = evaluate_split(run).target.has_threshold_per_class
    _write_threshold(run.directory, threshold, threshold.label if threshold and is_per_tag else None)


def report_threshold(run: RunSnapshot, threshold: Threshold | None) -> dict[str, Any]:
    """Return the threshold, its goal, and its precision and recall on each held-out split."""
    report: dict[str, Any] = dict.fromkeys(("class", "threshold", "goal", "validation", "test"))
    if threshold is None:
        return report
    class_name = _resolve_class(run, threshold.label)
    for split in run.splits:
        if split != "train":
            point = _compute_curve([run.load_predictions(split)], class_name, np.array([threshold.value]))
            report[split] = {"precision": float(point.precision[0]), "recall": float(point.recall[0])}
    return report | {"class": threshold.label, "threshold": threshold.value, "goal": threshold.goal}


def describe_selection_data(run: RunSnapshot) -> str:
    """Name the predictions that the run's threshold is chosen on."""
    data = evaluate_split(run).data
    return " and ".join(_get_selection_names(run.directory, data)).replace(OUT_OF_FOLD, "out-of-fold predictions")


def _get_selection_names(run_directory: RunDirectory, data: DataInfo) -> list[str]:
    """Out-of-fold predictions add evidence, except under a time split, where their models have seen later rows."""
    if data.is_cross_validated:
        return [CROSS_VALIDATION]
    if data.time_column or not run_directory.get_predictions_file(OUT_OF_FOLD).exists():
        return ["validation"]
    return ["validation", OUT_OF_FOLD]


def _load_selection_predictions(run_directory: RunDirectory, data: DataInfo) -> list[Predictions]:
    return [
        load_predictions(run_directory.get_predictions_file(name)) for name in _get_selection_names(run_directory, data)
    ]


def _fit_threshold(goal: Threshold, samples: Sequence[Predictions]) -> Threshold:
    """Meet `goal` on the pooled `samples`, and where possible also on the first of them alone.

    If no threshold meets it, return the most precise one, with `meets_goal` false.
    """
    pooled = _compute_curve(samples, goal.label)
    curves = [pooled, _compute_curve(samples[:1], goal.label, pooled.thresholds)]
    meets_pooled, meets_first = (
        curve.recall >= goal.recall if goal.recall else curve.precision >= (goal.precision or 0) for curve in curves
    )
    is_candidate = meets_pooled & meets_first if (meets_pooled & meets_first).any() else meets_pooled
    if not is_candidate.any():
        index = int(pooled.precision.argmax())
    elif goal.recall:
        index = int(is_candidate.argmax())
    else:
        index = int(np.where(is_candidate, pooled.true_positives, -1).argmax())
    # Halfway to the next score, so that rounding in a later prediction moves no example across it.
    value = float(pooled.thresholds[index : index + 2].mean())
    return goal.model_copy(update={"value": value, "meets_goal": bool(is_candidate.any())})


def _compute_curve(
    samples: Sequence[Predictions], class_name: str, thresholds: Array | None = None
) -> threshold_curve.ThresholdCurve:
    class_index = samples[0].classes.index(class_name)
    is_positive = np.concatenate([sample.target.flag_class(sample.labels, class_index) for sample in samples])
    scores = np.concatenate([sample.scores[:, class_index] for sample in samples])
    return threshold_curve.compute_threshold_curve(is_positive, scores, thresholds)


def _write_threshold(run_directory: RunDirectory, threshold: Threshold | None, replaced_label: str | None) -> None:
    """Remove the threshold of `replaced_label`, or all if that is None, and add `threshold`."""
    annotations = run_directory.read_annotations()
    kept = [entry for entry in annotations.thresholds if replaced_label not in (None, entry.label)]
    thresholds = (*kept, threshold) if threshold else tuple(kept)
    run_directory.save_annotations(annotations.model_copy(update={"thresholds": thresholds}))


def _resolve_class(run: RunSnapshot, label: object) -> str:
    """Return the name of the class or tag that `label` spells, after checking that the run can have a threshold."""
    evaluation = evaluate_split(run)
    if problem := evaluation.target.threshold_problem:
        raise UserError(problem)
    if (class_index := evaluation.resolve_class(label)) is None:
        raise UserError(f"Say which class the threshold is for: {format_list(evaluation.classes)}.")
    return evaluation.classes[class_index]
