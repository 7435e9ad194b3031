"""Saves and reads a split's scores, with its labels and its fingerprint."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import numpy as np

from traindeck.core.errors import UserError
from traindeck.core.files import open_atomic
from traindeck.targets.metric_definitions import TargetType
from traindeck.targets.predictions import Predictions
from traindeck.targets.registry import TARGETS

OUT_OF_FOLD = "train.folds"
"""Predictions for the train split, each from a model that did not train on that example."""


def save_predictions(predictions: Predictions, path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    target, labels = predictions.target, predictions.labels
    arrays = {"probabilities" if target.classes else "values": predictions.scores}
    if predictions.thresholds is not None:
        arrays["thresholds"] = predictions.thresholds
    save_arrays(
        path,
        index=np.arange(len(labels), dtype=np.int32),
        label=labels.astype(np.int32) if labels.dtype.kind == "i" else labels,
        classes=np.array(target.classes, str),
        target_type=target.type,
        label_statistics=(target.mean, target.scale),
        fingerprint=predictions.fingerprint,
        step=predictions.step,
        **arrays,
    )


def read_predictions(path: Path) -> Predictions:
    with open_arrays(path) as saved:
        labels, classes = saved["label"], tuple(saved["classes"].tolist())
        target_class = TARGETS[cast(TargetType, str(saved.get("target_type", "multiclass")))]
        return Predictions(
            labels.astype(np.int64) if labels.dtype.kind == "i" else labels,
            saved["probabilities" if classes else "values"],
            target_class(classes, *map(float, saved.get("label_statistics", ()))),
            str(saved["fingerprint"]),
            int(saved["step"]),
            saved.get("thresholds"),
        )


def save_embeddings(vectors: Any, path: Path) -> None:
    """Save the embeddings that a script logged. None removes those of earlier predictions."""
    if vectors is None:
        path.unlink(missing_ok=True)
        return
    path.parent.mkdir(exist_ok=True)
    save_arrays(path, vectors=vectors)


def save_arrays(path: Path, **arrays: Any) -> None:
    with open_atomic(path) as file:
        np.savez(file, allow_pickle=False, **arrays)


@contextmanager
def open_arrays(path: Path) -> Iterator[Any]:
    """Open an .npz file of a run. Raises `UserError` if the zip checksums show damage."""
    try:
        with np.load(path) as saved:
            yield saved
    except (zipfile.BadZipFile, KeyError, EOFError, ValueError) as error:
        raise UserError(f"{path} is damaged ({error}). Train the run again to replace it.") from None
