"""Formats a model's predictions as the rows of `predict --json`."""

from collections.abc import Sequence
from typing import Any

from traindeck.core.arrays import Array
from traindeck.targets.calibrator import Calibrator
from traindeck.targets.target import Target
from traindeck.targets.threshold import Threshold

UNRECOGNIZED_WARNING = "Nothing in it was seen in training, so the answer is only the model's leaning."


def format_predictions(
    names: Sequence[str],
    target: Target,
    scores: Array,
    is_recognized: Array,
    calibrator: Calibrator,
    thresholds: Sequence[Threshold] = (),
) -> list[dict[str, Any]]:
    """Return a row for each of `names`, from its calibrated `scores` and the `thresholds` that the user has set."""
    columns = {"input": names} | target.build_output_columns(
        scores, target.predict_labels(scores, calibrator, thresholds)
    )
    rows = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    applied = [{"class": threshold.label, "value": threshold.value} for threshold in thresholds]
    for row, has_known_features in zip(rows, is_recognized.tolist(), strict=True):
        if not has_known_features:
            row["warning"] = UNRECOGNIZED_WARNING
        if len(applied) == 1:
            row["threshold"] = applied[0]
        elif applied:
            row["thresholds"] = applied
    return rows
