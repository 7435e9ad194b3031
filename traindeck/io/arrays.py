"""Converts arrays, tensors and labels from any framework to NumPy."""

from typing import Any

import numpy as np

from traindeck.core.arrays import Array
from traindeck.core.errors import UserError


def is_dataframe(value: Any) -> bool:
    return hasattr(value, "columns") and hasattr(value, "dtypes")


def to_numpy_array(value: Any) -> Array:
    """Convert a list, a DataFrame, or a tensor of any framework to a NumPy array."""
    if hasattr(value, "detach"):  # PyTorch, whose tensors may be on a GPU, or of a type that NumPy lacks
        value = value.detach().cpu()
        value = (value.float() if value.is_floating_point() else value).numpy()
    if isinstance(value, list | tuple) and value:
        if isinstance(value[0], str):
            return np.array(value, dtype=object)
        if hasattr(value[0], "detach"):
            value = list(map(to_numpy_array, value))
    if is_dataframe(value) and all(getattr(dtype, "kind", "O") in "biuf" for dtype in value.dtypes):
        return np.asarray(value, np.float64)  # NumPy would convert mixed dtypes to objects
    try:
        return np.asarray(value)
    except ValueError:
        raise UserError("The examples differ in shape. Give them as the model received them, in one array.") from None


def to_channels_last(images: Array) -> Array:
    """Return a batch of images as (n, height, width, channels), with 1 or 3 channels."""
    if images.ndim == 3:
        return images[..., None]
    if images.shape[3] in (1, 3):
        return images
    if images.shape[1] in (1, 3):
        return images.transpose(0, 2, 3, 1)
    raise UserError(f"Images need 1 or 3 channels, and these have the shape {images.shape[1:]}.")


def format_labels(values: Array) -> list[str]:
    """Return labels as strings, from whole numbers, names, a column of either, or one-hot rows."""
    if values.ndim == 2 and values.shape[1] > 1:
        if values.dtype.kind not in "biuf" or not np.allclose(values.sum(axis=1), 1, atol=1e-3):
            raise UserError("Labels in rows must be one-hot for classes, or 0 and 1 with target_type=multilabel.")
        values = values.argmax(axis=1)
    if values.size != len(values):
        raise UserError(f"Labels must be one class for each example, not an array of {values.shape}.")
    if values.dtype.kind == "f":
        if not np.isfinite(values).all() or (values != np.round(values)).any():
            raise UserError("Classes must be whole numbers or names. To predict a number, set target_type=regression.")
        values = values.astype(np.int64)
    return to_strings(values.ravel())


def to_strings(values: Array) -> list[str]:
    """Return the elements of a one-dimensional array as strings. Bytes are decoded as UTF-8."""
    return [value.decode(errors="replace") if isinstance(value, bytes) else str(value) for value in values.tolist()]
