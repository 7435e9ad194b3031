"""A convolution as a product in the frequency domain, which takes far less arithmetic for a wide kernel.

It is made of real matrix products alone, which a CPU does much better than `tf.signal.fft2d`. A complex number is a
pair along an axis of its own. The frequencies lie halfway between the usual ones, so that none is its own mirror image,
and half of the horizontal frequencies are enough.
"""

from typing import Any

import numpy as np
import tensorflow as tf
from traindeck.core.arrays import Array

_MIN_KERNEL_SIZE, _MIN_CHANNELS, _MIN_BATCH_SIZE, _IMAGE_SIZES = 5, 16, 32, range(8, 33)


def is_faster_than_direct(x: Any, kernel: Any) -> bool:
    """Return whether `convolve` beats a direct convolution of `x` with `kernel`, at stride 1 and "SAME" padding."""
    batch_size, height, width, channels = x.shape
    is_large_enough = (
        kernel.shape[0] >= _MIN_KERNEL_SIZE
        and channels >= _MIN_CHANNELS
        and (batch_size or _MIN_BATCH_SIZE) >= _MIN_BATCH_SIZE
    )
    return is_large_enough and height in _IMAGE_SIZES and width in _IMAGE_SIZES


def convolve(x: Any, kernel: Any) -> Any:
    """Compute `tf.nn.conv2d(x, kernel, 1, "SAME")` for a square kernel of odd size."""
    (_, height, width, channels), (size, _, _, filters) = x.shape, kernel.shape
    radius = size // 2
    vertical_frequencies, horizontal_frequencies = _get_frequencies(height + radius), _get_frequencies(width + radius)
    horizontal_frequencies = horizontal_frequencies[: len(horizontal_frequencies) // 2]
    frequency_count = len(vertical_frequencies) * len(horizontal_frequencies)
    row_transform = (
        _to_real_blocks(_build_dft_matrix(horizontal_frequencies, np.arange(width)))[..., 0]
        .transpose(1, 0, 2)
        .reshape(-1, width)
    )
    column_transform = _to_real_blocks(_build_dft_matrix(vertical_frequencies, np.arange(height))).reshape(
        -1, 2 * height
    )
    with tf.name_scope("Fourier"):
        x = row_transform @ tf.reshape(tf.transpose(x, [1, 2, 0, 3]), [height, width, -1])
        x = tf.reshape(
            column_transform @ tf.reshape(x, [2 * height, -1]),
            [len(vertical_frequencies), 2, len(horizontal_frequencies), -1, channels],
        )
        x = tf.reshape(tf.transpose(x, [0, 2, 3, 1, 4]), [frequency_count, -1, 2 * channels])
    with tf.name_scope("Kernel"):
        offsets = np.arange(size) - radius
        kernel_transform = (
            _to_real_blocks(
                np.kron(
                    _build_dft_matrix(vertical_frequencies, offsets), _build_dft_matrix(horizontal_frequencies, offsets)
                )
            ).transpose(0, 1, 3, 2)
            / frequency_count
        )
        parts = [tf.pad(kernel, [[0, 0], [0, 0], [0, 0], padding]) for padding in ([0, filters], [filters, 0])]
        kernel = kernel_transform.reshape(2 * frequency_count, -1) @ tf.reshape(tf.stack(parts), [2 * size**2, -1])
    y = x @ tf.reshape(kernel, [frequency_count, 2 * channels, 2 * filters])
    with tf.name_scope("Inverse"):
        y = tf.transpose(
            tf.reshape(y, [len(vertical_frequencies), len(horizontal_frequencies), -1, 2, filters]), [0, 3, 1, 2, 4]
        )
        y = tf.reshape(
            column_transform.T @ tf.reshape(y, [2 * len(vertical_frequencies), -1]), [height, len(row_transform), -1]
        )
        return tf.transpose(tf.reshape(row_transform.T @ y, [height, width, -1, filters]), [2, 0, 1, 3])


def _get_frequencies(length: int) -> Array:
    """Return enough half-integer frequencies for `length` samples that wraparound stays within the padding."""
    count = length + length % 2
    return (np.arange(count) + 0.5) / count


def _build_dft_matrix(frequencies: Array, positions: Array) -> Array:
    """Return the complex (frequencies, positions) matrix of the discrete Fourier transform."""
    return np.asarray(np.exp(-2j * np.pi * np.outer(frequencies, positions)))


def _to_real_blocks(matrix: Array) -> Array:
    """Return the complex `matrix` as (rows, 2, columns, 2), with each entry as a real 2x2 block."""
    return np.array([[matrix.real, -matrix.imag], [matrix.imag, matrix.real]], np.float32).transpose(2, 0, 3, 1)
