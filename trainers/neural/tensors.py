"""Converts NumPy and SciPy matrices to tensors."""

from typing import Any

import numpy as np
import tensorflow as tf


def to_tensor(inputs: Any) -> Any:
    """Convert a NumPy array to a tensor, or a SciPy sparse matrix to a `SparseTensor`."""
    if isinstance(inputs, np.ndarray):
        return tf.constant(inputs)
    return tf.SparseTensor(np.column_stack(inputs.tocoo().coords).astype(np.int64), inputs.data, inputs.shape)
