"""Infers the schema of an array of examples: images, rows of numbers or texts."""

import math
from collections.abc import Sequence

import numpy as np

from traindeck.core import limits
from traindeck.core.arrays import Array
from traindeck.core.digests import compute_digests
from traindeck.core.errors import UserError
from traindeck.datasets.schema_inference.files import make_text_inputs
from traindeck.datasets.schema_inference.inferred_inputs import InferredInputs, require_modality
from traindeck.io import images
from traindeck.io.arrays import to_channels_last, to_strings
from traindeck.io.inputs import Inputs
from traindeck.modalities.options import DataOptions
from traindeck.modalities.schema import Column, Schema

_MIN_FLAT_IMAGE_SIZE = 14
_SAMPLE_SIZE = 500


def check_array_size(shape: Sequence[int], dtype: np.dtype, options: DataOptions) -> None:
    """Raise `UserError` if an array of `shape` would exceed the memory limit. Rows take 8 bytes a number."""
    square = len(shape) == 2 and math.isqrt(shape[1]) ** 2 == shape[1] >= _MIN_FLAT_IMAGE_SIZE**2 and dtype != np.int8
    may_be_images = options.modality != "rows" and (
        square or len(shape) > 3 or (len(shape) == 3 and min(shape[1:]) >= 4)
    )
    size = math.prod(shape) * (dtype.itemsize if may_be_images else max(dtype.itemsize, 8))
    limits.check_limit("bytes of numbers", size, limits.PREPARED_BYTES)


def infer_array_inputs(values: Array, in_train: Array, options: DataOptions) -> InferredInputs:
    """Infer whether `values` are texts, images or rows, from the examples that `in_train` flags."""
    if values.dtype.kind in "OSU" and values.size == len(values):
        require_modality(options, "texts", "texts")
        return make_text_inputs(to_strings(values.ravel()))
    if values.dtype.kind not in "biuf" or not 1 <= values.ndim <= 4 or not values.size:
        raise UserError(f"Inputs must be images, rows of numbers or texts, not {values.dtype} of {values.shape}.")
    train = values if in_train.all() or not in_train.any() else values[: in_train.argmin() or None]
    if options.modality == "pictures" or (options.modality is None and are_images(train)):
        return infer_pixel_inputs(values, train, options)
    require_modality(options, "rows", "numbers")
    limits.check_limit("bytes of numbers", 8 * values.size, limits.PREPARED_BYTES)
    rows = values.reshape(len(values), -1).astype(np.float64)
    names = [f"x{index}" for index in range(rows.shape[1])]
    columns = tuple(Column(name=name, kind="number") for name in names)
    # Imported here, since it loads Arrow's kernels, which images do not need.
    from traindeck.modalities.tabular.row_identity import digest_cells, digest_rows, flag_chance_collisions

    cell_digests = list(map(digest_cells, rows.T))
    digests = digest_rows(dict(zip(names, cell_digests, strict=True)), len(rows))
    by_chance = flag_chance_collisions(digests, cell_digests)
    schema = Schema(modality="rows", shape=values.shape[1:], columns=columns, positional=True)
    return InferredInputs(schema, Inputs(rows), digests, by_chance=by_chance)


def are_images(values: Array) -> bool:
    """Return whether the shape and values are those of images.

    A time series has few channels for its length, and an embedding has neither 256 levels nor spatial smoothness.
    """
    if values.ndim == 4:
        return values.shape[3] in (1, 3) or values.shape[1] in (1, 3)
    sample = values[:: len(values) // _SAMPLE_SIZE + 1].astype(np.float32)
    if values.ndim == 3:
        low, high = sorted(values.shape[1:])
        return low >= 4 and (low == high or (_has_256_levels(sample) and (low >= 8 or high < 2 * low)))
    image_size = math.isqrt(values.shape[1]) if values.ndim == 2 else 0
    if image_size < _MIN_FLAT_IMAGE_SIZE or image_size * image_size != values.shape[1] or not np.isfinite(sample).all():
        return False
    return _has_256_levels(sample) or _is_smooth(sample.reshape(-1, image_size, image_size))


def _has_256_levels(sample: Array) -> bool:
    """Return whether the values look like 8-bit pixels, from 0 to 255 or scaled to 0 to 1."""
    if not (sample.min() >= 0 and sample.max() <= 255):
        return False
    levels = sample * 255 if sample.max() <= 1 else sample
    return bool(np.abs(levels - np.round(levels)).max() < 0.02 and levels.max() > 127 and len(np.unique(levels)) > 2)


def _is_smooth(image_array: Array) -> bool:
    """Return whether adjacent pixels are correlated, both horizontally and vertically."""
    centered = image_array - image_array.mean(axis=0)
    across, down = (centered[:, :, 1:] * centered[:, :, :-1]).mean(), (centered[:, 1:] * centered[:, :-1]).mean()
    return bool(min(across, down) > 0.5 * (centered**2).mean() > 0)


def infer_pixel_inputs(values: Array, train: Array, options: DataOptions) -> InferredInputs:
    """Convert `values` to uint8 images, with the black and white levels of `train` unless a setting gives them."""
    image_size = math.isqrt(values.shape[1]) if values.ndim == 2 else 0
    if values.ndim < 3 and (not image_size or image_size * image_size != values.shape[1]):
        raise UserError(f"These are no images: each has {math.prod(values.shape[1:]):,} values, which make no square.")
    image_array = to_channels_last(values.reshape(-1, image_size, image_size) if image_size else values)
    limits.check_images(len(image_array), image_array.shape[1:])
    data_range = images.guess_pixel_range(train)
    black, white = options.pixel_range or data_range
    pixels = _scale_in_chunks(image_array, black, white)
    default_pixels = pixels if (black, white) == data_range else _scale_in_chunks(image_array, *data_range)
    digests = compute_digests(image.tobytes() for image in default_pixels)
    if options.image_size and pixels.shape[1:3] != (options.image_size,) * 2:
        pixels = images.letterbox_images(pixels, (options.image_size, options.image_size, pixels.shape[3]))
    schema = Schema(
        modality="pictures",
        shape=pixels.shape[1:],
        pixel_type="floats" if values.dtype.kind == "f" else "bytes" if white == 255 else "integers",
        pixel_range=(black, white),
    )
    return InferredInputs(schema, Inputs(pixels), digests)


def _scale_in_chunks(image_array: Array, black: float, white: float) -> Array:
    """Scale images to uint8 a chunk at a time, since scaling needs four bytes for each value."""
    if image_array.dtype == np.uint8 and (black, white) == (0, 255):
        return image_array
    parts = np.array_split(image_array, image_array.size // 2**24 + 1)
    return np.concatenate([images.scale_to_uint8(part, black, white) for part in parts])
