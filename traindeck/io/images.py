"""Decodes an image as a viewer shows it, and resizes images to one shape."""

import io
import math
import re
import sys
import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from traindeck.core import limits
from traindeck.core.arrays import Array
from traindeck.core.errors import UserError

SUFFIXES = {
    *(".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jpeg", ".jpg"),
    *(".pbm", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"),
}
# Not every format that Pillow knows: it would hand PostScript to another program.
_FORMATS = ("JPEG", "PNG", "AVIF", "BMP", "GIF", "PPM", "TIFF", "WEBP")
FULL_SIZE = "full size"
"""The key in an image's `info` for its stored (width, height), before draft decoding or rotation."""
DEEP_COLOR = "deep colour"
"""The key in a 16-bit color image's `info` for its values, of which Pillow keeps only the high bytes."""
WHITE_LEVELS_BY_MODE = {"F": (1, 255), "I": (255, 65_535)}
"""The usual white levels of high-bit-depth Pillow modes. That of every 16-bit mode is 65,535."""
_DEEP_RAW_MODE = re.compile(r"(RGB[AXa]?|[RGBA]);16([LBN])")
_TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
"""By EXIF orientation. `ImageOps.exif_transpose` also writes the tags again, which fails if one has a wrong type."""
_MULTI_PAGE_SIGNATURES = (b"II", b"MM", b"GIF", b"RIFF")
_REDUCED_RESOLUTION_TAG = 254
_HEIF_BRANDS = (b"ftyphei", b"ftyphev", b"ftypmif", b"ftypmsf")


def decode_image(data: bytes, *, image_size: int) -> Image.Image:
    """Decode `data` to an upright, opaque image: 8-bit gray or RGB, or high bit depth.

    A JPEG is decoded no larger than `image_size` requires. Unreadable data raises `UserError`.
    """
    try:
        image: Image.Image = Image.open(io.BytesIO(data), formats=_select_formats(data))
        if image.width * image.height > limits.IMAGE_PIXELS:
            raise Image.DecompressionBombError
        image.info[FULL_SIZE] = image.size
        scale = min(1, (image_size + 2) / max(image.size))  # a little over, so that it is not taken for a small image
        image.draft(None, (max(1, int(image.width * scale)), max(1, int(image.height * scale))))
        has_deep_color = image.format in ("PNG", "TIFF") and _swap_byte_order(image) is not None
        image.load()
        return _read_deep_color(image, data) if has_deep_color else normalize_image(image)
    except UnidentifiedImageError:
        raise UserError("not an image in a known format") from None
    except Image.DecompressionBombError:
        raise UserError(f"more than {limits.IMAGE_PIXELS:,} pixels") from None
    except MemoryError:
        raise
    except Exception as error:  # Pillow's plugins raise many unrelated types for damaged content
        raise UserError(f"a damaged image: {error}") from None


def _swap_byte_order(image: Any) -> list[Any] | None:
    """Return the tiles that decode the low bytes of an unloaded 16-bit colour image, or None for any other image."""
    tiles = []
    for tile in image.tile:
        raw_mode = tile.args if isinstance(tile.args, str) else tile.args[0]
        if not (match := _DEEP_RAW_MODE.fullmatch(raw_mode)):
            return None
        is_little_endian = match[2] == "L" or (match[2] == "N" and sys.byteorder == "little")
        swapped_mode = f"{match[1]};16{'B' if is_little_endian else 'L'}"
        tiles.append(tile._replace(args=swapped_mode if isinstance(tile.args, str) else (swapped_mode, *tile.args[1:])))
    return tiles or None


def _read_deep_color(image: Image.Image, data: bytes) -> Image.Image:
    """Return `image` with its 16-bit values in `info`. The low bytes come from decoding with swapped byte order."""
    if image.mode == "RGBA" and np.ptp(np.asarray(image.getchannel("A"))):
        return normalize_image(image)
    low_image: Any = Image.open(io.BytesIO(data), formats=_FORMATS)
    low_image.tile = _swap_byte_order(low_image)
    high_image, low_image = (_apply_orientation(part.convert("RGB")) for part in (image, low_image))
    high_image.info[DEEP_COLOR] = np.asarray(high_image, np.uint16) << 8 | np.asarray(low_image)
    return high_image


def describe_unread_pages(data: bytes) -> str | None:
    """Return the pages or frames after the first, such as `pages 2 to 5`. A TIFF's thumbnails do not count."""
    if not data.startswith(_MULTI_PAGE_SIGNATURES) and b"acTL" not in data[:256]:
        return None
    with suppress(Exception):  # the first page has been read, so damage after it is no error
        image: Any = Image.open(io.BytesIO(data), formats=_FORMATS)
        page_count = image.n_frames
        for index in range(1, page_count) if image.format == "TIFF" else ():
            image.seek(index)
            page_count -= image.tag_v2.get(_REDUCED_RESOLUTION_TAG, 0) & 1
        if page_count > 1:
            return "page 2" if page_count == 2 else f"pages 2 to {page_count}"
    return None


def _select_formats(data: bytes) -> tuple[str, ...]:
    """Return the Pillow formats to try for `data`, and register the HEIF plugin if it is needed."""
    if not data.startswith(_HEIF_BRANDS, 4):
        return _FORMATS
    import pillow_heif

    pillow_heif.register_heif_opener(thumbnails=False)
    return "HEIF", "AVIF"


def normalize_image(image: Image.Image) -> Image.Image:
    """Apply the EXIF orientation, and convert an 8-bit image to opaque gray or RGB."""
    image = _apply_orientation(image)
    return image if is_high_bit_depth(image) else _remove_transparency(image)


def _apply_orientation(image: Image.Image) -> Image.Image:
    transposition = None
    with suppress(Exception):  # a viewer ignores broken metadata, for which Pillow raises many types
        transposition = _TRANSPOSITIONS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return image if transposition is None else image.transpose(transposition)


def is_high_bit_depth(image: Image.Image) -> bool:
    """Return whether `image` has over 8 bits a channel. Its black and white levels then depend on the dataset."""
    return image.mode.startswith(("I", "F")) or DEEP_COLOR in image.info


def get_deep_values(image: Image.Image) -> Array:
    """Return a high-bit-depth image's values as (height, width, channels)."""
    return np.asarray(image.info[DEEP_COLOR]) if DEEP_COLOR in image.info else np.asarray(image)[..., None]


def guess_pixel_range(
    values: Array, white_levels: Sequence[float] | None = None, *, stretch: bool = False
) -> tuple[float, float]:
    """Return the black and white levels of pixel `values`: 0, and the first of `white_levels` that none exceeds.

    If no level fits, the range is that of the values and 0, or with `stretch` that of the values alone. The default
    `white_levels` are for a whole dataset, whose maximum is white if it is small, as in digits from 0 to 16.
    """
    low, high = float(values.min()), float(values.max())
    if not math.isfinite(low + high):
        raise UserError("The images hold NaN or infinite values. Replace those with numbers.")
    if white_levels is None:
        white_levels = (1, 255) if values.dtype == np.uint8 else (1, min(high, 32), 255)
    if low >= 0 and (fitting_levels := [level for level in white_levels if high <= level]):
        return 0.0, float(fitting_levels[0])
    return (low, high) if stretch else (min(low, 0.0), max(high, 0.0))


def scale_to_uint8(values: Array, black: Any, white: Any) -> Array:
    """Scale `values` so that `black` is 0 and `white` is 255. NaN becomes 0."""
    if values.dtype == np.uint8 and np.all(black == 0) and np.all(white == 255):
        return values
    scaled = values.astype(np.float32)
    scaled -= black
    scaled *= 255 / (white - black)
    return np.asarray(np.nan_to_num(np.rint(scaled, out=scaled).clip(0, 255, out=scaled), copy=False).astype(np.uint8))


def _remove_transparency(image: Image.Image) -> Image.Image:
    """Composite `image` on white, or on black if it is itself white. Return it as gray or RGB."""
    if image.has_transparency_data:
        image = image.convert("RGBA")
        visible_values = np.asarray(image.convert("L"))[np.asarray(image.getchannel("A")) > 0]
        background = "black" if visible_values.size and np.quantile(visible_values, 0.05) > 215 else "white"
        image = Image.alpha_composite(Image.new("RGBA", image.size, background), image)
    return image if image.mode in ("L", "RGB") else image.convert("L" if image.mode == "1" else "RGB")


def letterbox_image(image: Image.Image, shape: tuple[int, ...]) -> Array:
    """Resize `image` into `shape` (height, width, channels), keeping its aspect ratio, with black padding."""
    if len(image.mode) != shape[2]:
        image = image.convert("L" if shape[2] == 1 else "RGB")
    return np.asarray(_resize_and_pad(image, shape, 0)).reshape(shape)


def letterbox_deep_image(image: Image.Image, shape: tuple[int, ...]) -> Array:
    """Letterbox a high-bit-depth image as floats, with NaN as the padding.

    The result has one channel for gray, and three for color unless `shape` asks for one.
    """
    values = get_deep_values(image).astype(np.float32)
    if values.shape[2] == 3 and shape[2:] == (1,):
        values = (values @ np.array([0.299, 0.587, 0.114], np.float32))[..., None]
    channels = (Image.fromarray(np.ascontiguousarray(channel)) for channel in np.moveaxis(values, 2, 0))
    return np.stack([np.asarray(_resize_and_pad(channel, shape, np.nan)) for channel in channels], axis=2)


def _resize_and_pad(image: Image.Image, shape: tuple[int, ...], fill_value: float) -> Image.Image:
    height, width = shape[:2]
    if image.size == (width, height):
        return image
    scale = min(width / image.width, height / image.height)
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    canvas = Image.new(image.mode, (width, height), fill_value)
    canvas.paste(
        image.resize(size, Image.Resampling.BILINEAR, reducing_gap=3), ((width - size[0]) // 2, (height - size[1]) // 2)
    )
    return canvas


def measure_padding(pixels: Array) -> tuple[int, int]:
    """Return the numbers of black rows and of black columns that an image has on both of its sides."""
    nonblack_masks = pixels.reshape(len(pixels), -1).any(axis=1), pixels.max(axis=0).any(axis=1)
    rows, columns = (int(min(np.argmax(line), np.argmax(np.flip(line)))) for line in nonblack_masks)
    return rows, columns


def to_pillow_image(pixels: Array) -> Image.Image:
    return Image.fromarray(np.ascontiguousarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels))


def letterbox_images(images: Array | Sequence[Array], shape: tuple[int, ...]) -> Array:
    """Letterbox uint8 arrays of any sizes into one array of (n, *shape)."""
    limits.check_images(len(images), shape)
    return np.fromiter(
        (letterbox_image(to_pillow_image(pixels), shape) for pixels in images), (np.uint8, shape), len(images)
    )


def suppress_size_warnings() -> AbstractContextManager[None]:
    """Return a context that hides Pillow's warnings about large images that are within our limit."""
    return warnings.catch_warnings(action="ignore")
