"""Reads the matrices of a TensorFlow checkpoint, which TensorBoard's Projector shows as embeddings."""

from typing import Any

import numpy as np
import tensorflow as tf
from traindeck.core.arrays import Array
from traindeck.core.errors import UserError


def list_matrices(prefix: str) -> dict[str, list[int]]:
    """Return the shape of each two-dimensional floating-point tensor in the checkpoint `prefix`, by tensor name."""
    reader = _open_checkpoint(prefix)
    dtypes = reader.get_variable_to_dtype_map()
    shapes = reader.get_variable_to_shape_map()
    return {name: list(shape) for name, shape in sorted(shapes.items()) if len(shape) == 2 and dtypes[name].is_floating}


def read_matrix(prefix: str, name: str) -> Array:
    """Return the tensor `name` of the checkpoint `prefix` as float32."""
    try:
        return np.asarray(_open_checkpoint(prefix).get_tensor(name), np.float32)
    except tf.errors.OpError as error:
        raise UserError(f"Cannot read the tensor {name} of the checkpoint {prefix}: {error.message}") from None


def _open_checkpoint(prefix: str) -> Any:
    try:
        return tf.train.load_checkpoint(prefix)
    except (tf.errors.OpError, ValueError) as error:
        raise UserError(f"Cannot read the checkpoint {prefix}: {error}") from None
