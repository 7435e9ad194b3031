"""Holds the train split on the device, and orders its examples into batches."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from traindeck.recipes.plan import TrainingPlan

from .tensors import to_tensor


def to_floats(x: Any) -> Any:
    """Scale uint8 images to 0..1, and return other tensors unchanged. Storing bytes takes a quarter of the memory."""
    return tf.cast(x, tf.float32) * (1 / 255) if x.dtype == tf.uint8 else x


def _to_tensor_without_copy(inputs: NDArray[Any]) -> Any:
    """Convert `inputs` to a tensor, sharing the memory of an aligned memory-mapped array on a CPU."""
    if not (isinstance(inputs, np.memmap) and inputs.flags.c_contiguous and inputs.ctypes.data % 64 == 0):
        return tf.constant(inputs)
    return tf.identity(tf.experimental.dlpack.from_dlpack(inputs.__dlpack__()))  # the identity is on the GPU, if any


def _pack_into_int64(images: NDArray[np.uint8]) -> Any:
    """Pack each image's bytes into a row of int64, because TensorFlow has no GPU kernel that gathers uint8."""
    rows = images.reshape(len(images), -1)
    return tf.constant(np.ascontiguousarray(np.pad(rows, [(0, 0), (0, -rows.shape[1] % 8)])).view(np.int64))


def _unpack_from_int64(packed: Any, shape: tuple[int, ...]) -> Any:
    """Invert `_pack_into_int64`, and return float images of `shape`."""
    rows = tf.reshape(to_floats(tf.bitcast(packed, tf.uint8)), [-1, packed.shape[1] * 8])
    return tf.reshape(rows[:, : math.prod(shape)], [-1, *shape])


class DeviceDataset:
    """Dense or sparse training inputs in device memory."""

    def __init__(self, inputs: Any, *, is_full_batch: bool) -> None:
        """With `is_full_batch`, every batch is the whole split in order, so it is converted only once."""
        self._is_full_batch, self._width = is_full_batch, inputs.shape[1]
        self._shape = inputs.shape[1:]
        self._is_packed = inputs.dtype == np.uint8 and bool(tf.config.list_physical_devices("GPU"))
        if is_full_batch:
            self._data = tf.function(to_floats, autograph=False)(to_tensor(inputs))  # in a graph, it scales in place
        elif self._is_packed:
            self._data = _pack_into_int64(inputs)
        elif isinstance(inputs, np.ndarray):
            self._data = _to_tensor_without_copy(inputs)
        else:
            rows = inputs.indptr.astype(np.int64)
            self._data = [
                tf.RaggedTensor.from_row_splits(values, rows, validate=False)
                for values in (inputs.indices.astype(np.int64), inputs.data)
            ]

    def gather_batch(self, rows: Any) -> Any:
        """Return the examples at the indices `rows` as a float tensor, dense or sparse."""
        if self._is_full_batch:
            return tf.identity(self._data)  # or the graph would show no edge from the input
        if self._is_packed:
            return _unpack_from_int64(tf.gather(self._data, rows), self._shape)
        if not isinstance(self._data, list):
            return to_floats(tf.gather(self._data, rows))
        columns, values = (tf.gather(part, rows) for part in self._data)
        coordinates = tf.raw_ops.RaggedTensorToSparse(
            rt_nested_splits=[columns.row_splits], rt_dense_values=columns.values
        )
        indices = tf.stack([coordinates.sparse_indices[:, 0], columns.values], axis=1)
        return tf.SparseTensor(indices, values.values, [rows.shape[0], self._width])


def get_batch_indices(plan: TrainingPlan, steps: NDArray[np.int64]) -> NDArray[np.int32]:
    """Return the (steps, batch size) example indices of `steps`, which depend only on the seed and the step.

    Compiled code needs a fixed batch size, so an epoch's last batch is padded with other examples. Those are encoded as
    `~index`, and have no weight in the loss.
    """
    epochs, batch_numbers = np.divmod(steps, plan.steps_per_epoch)
    return np.concatenate(
        [_shuffle_epoch(plan, int(epoch))[batch_numbers[epochs == epoch]] for epoch in np.unique(epochs)]
    )


@lru_cache(maxsize=2)
def _shuffle_epoch(plan: TrainingPlan, epoch: int) -> NDArray[np.int32]:
    """Return the (steps per epoch, batch size) example indices of `epoch`."""
    order = np.arange(plan.example_count, dtype=np.int32)
    if plan.steps_per_epoch > 1:
        np.random.default_rng([plan.settings.seed, epoch]).shuffle(order)
    padding = ~order[: plan.steps_per_epoch * plan.batch_size - plan.example_count]
    return np.concatenate([order, padding]).reshape(plan.steps_per_epoch, plan.batch_size)
