"""Sentences that say what a run's saved threshold does to its predictions."""

from typing import Any

import numpy as np

from traindeck.core.arrays import Array
from traindeck.core.formatting import format_percent
from traindeck.evaluation.split_evaluation import SplitEvaluation
from traindeck.rendering.headline import format_split
from traindeck.targets.target import Target
from traindeck.targets.threshold import Threshold
from traindeck.targets.threshold_curve import compute_threshold_curve


def describe_decision(threshold: Threshold, target: Target, scores: Array, predicted: Any) -> str:
    """Say how `threshold` decides one example that has these `scores` and the label `predicted`."""
    if threshold.label not in target.classes:
        return ""
    probability = float(scores[target.classes.index(threshold.label)])
    relation = "reaches" if probability >= threshold.value else "is below"
    return (
        f"The answer is {target.format_label(predicted)}, because {threshold.label} at {format_percent(probability)} "
        f"{relation} the saved threshold of {format_percent(threshold.value)}."
    )


def describe_effect(evaluation: SplitEvaluation) -> str:
    """Say what the run's saved thresholds give on the evaluated split. The result is empty if it has none."""
    predictions, sentences = evaluation.predictions, []
    for threshold in evaluation.run.annotations.thresholds:
        if threshold.label not in evaluation.classes:
            continue
        sentences.append(str(threshold))
        class_index = evaluation.classes.index(threshold.label)
        if (is_positive := evaluation.target.flag_class(predictions.labels, class_index)).any():
            point = compute_threshold_curve(
                is_positive, predictions.scores[:, class_index], np.array([threshold.value])
            )
            precision, recall = format_percent(point.precision[0]), format_percent(point.recall[0])
            sentences.append(
                f"On {format_split(evaluation.split)} that gives a precision of {precision} and a recall of {recall}."
            )
    return " ".join([*sentences, "The other figures here are computed without saved thresholds."]) if sentences else ""
