"""Converts an image that a script logs, in any supported form, to PNG."""

import io
from collections.abc import Sequence
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from traindeck.core.errors import UserError, describe_error
from traindeck.io.arrays import to_numpy_array
from traindeck.io.images import guess_pixel_range

_VALID_CHANNEL_COUNTS = (1, 3, 4)


def encode_png(image: Any, pixel_range: Sequence[float] | None = None) -> tuple[bytes, tuple[int, int]]:
    """Return the PNG bytes of `image`, and its (width, height). `pixel_range` gives the values of black and white."""
    if hasattr(image, "savefig"):  # a Matplotlib figure
        image.savefig(buffer := io.BytesIO(), format="png")
        image = Image.open(buffer)
    elif isinstance(image, str | PathLike):
        try:
            with Image.open(image) as opened:
                image = ImageOps.exif_transpose(opened)
        except OSError as error:
            raise UserError(f"{image} cannot be read as an image. {describe_error(error)}") from None
    if not isinstance(image, Image.Image) or image.mode.startswith(("I", "F")):
        image = Image.fromarray(_scale_to_uint8(_to_channels_last(to_numpy_array(image)), pixel_range))
    if image.mode not in ("L", "RGB", "RGBA"):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    image.save(png := io.BytesIO(), "PNG", compress_level=1)
    return png.getvalue(), image.size


def _to_channels_last(pixels: NDArray[Any]) -> NDArray[Any]:
    shape = pixels.shape
    if pixels.ndim == 4 and len(pixels) == 1:
        pixels = pixels[0]
    if pixels.ndim == 3 and pixels.shape[2] not in _VALID_CHANNEL_COUNTS:
        pixels = pixels.transpose(1, 2, 0)
    is_image = pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in _VALID_CHANNEL_COUNTS)
    if not is_image or not pixels.size or pixels.dtype.kind not in "biuf":
        raise UserError(
            "log_image takes one image: a path, a Pillow image, a Matplotlib figure, or an array of numbers with "
            f"1, 3 or 4 channels, first or last. This has the shape {shape}."
        )
    return pixels[..., 0] if pixels.shape[2:] == (1,) else pixels


def _scale_to_uint8(pixels: NDArray[Any], pixel_range: Sequence[float] | None) -> NDArray[np.uint8]:
    if pixels.dtype == np.uint8 and pixel_range is None:
        return pixels
    values = pixels.astype(np.float64)
    finite = values[np.isfinite(values)]
    if pixel_range is not None:
        if len(pixel_range) != 2 or pixel_range[0] >= pixel_range[1]:
            raise UserError(f"pixel_range is the values of black and white, as in (-1, 1), not {pixel_range}.")
        low, high = pixel_range
    else:
        white_levels = (1, 255) if (finite % 1 == 0).all() else (1,)
        low, high = guess_pixel_range(finite, white_levels, stretch=True) if finite.size else (0, 1)
    return np.asarray((np.nan_to_num((values - low) / (high - low or 1)).clip(0, 1) * 255).round(), np.uint8)
