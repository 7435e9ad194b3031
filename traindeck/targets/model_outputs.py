"""Converts a model's outputs, which may be logits, softmax or sigmoid values, to probabilities."""

from typing import Literal, get_args

import numpy as np

from traindeck.core.arrays import Array
from traindeck.core.errors import make_unknown_name_error

OutputKind = Literal["logits", "softmax", "sigmoid"]


def parse_output_kind(name: str) -> OutputKind:
    for kind in get_args(OutputKind):
        if kind == name.strip().lower():
            return kind  # type: ignore[no-any-return]
    raise make_unknown_name_error("kind of outputs", name, get_args(OutputKind))


def infer_output_kinds(outputs: Array) -> list[OutputKind]:
    """Return the kinds that a whole split's `outputs` could be, the most likely first."""
    outputs = outputs.reshape(len(outputs), -1)
    if outputs.min() < 0 or outputs.max() > 1 + 1e-3:
        return ["logits"]
    sums_to_one = outputs.shape[1] > 1 and np.allclose(outputs.sum(axis=1), 1, atol=1e-2)
    return ["softmax", "sigmoid", "logits"] if sums_to_one else ["sigmoid", "logits"]


def to_probabilities(outputs: Array, kind: OutputKind) -> Array:
    """Return (n, classes) probabilities.

    A single column is the second of two classes. Independent sigmoids are scaled to sum to 1.
    """
    outputs = np.asarray(outputs, np.float32).reshape(len(outputs), -1)
    if outputs.shape[1] == 1:
        outputs = np.hstack([np.zeros_like(outputs) if kind == "logits" else 1 - outputs, outputs])
    if kind == "softmax":
        return outputs
    weights = np.exp(outputs - outputs.max(axis=1, keepdims=True)) if kind == "logits" else outputs + np.float32(1e-30)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))
