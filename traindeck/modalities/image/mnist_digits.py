"""Converts a photo or a drawing to MNIST's form: light on black, 20 pixels tall or wide, and centered by mass."""

import numpy as np
from PIL import Image, ImageOps

from traindeck.core.arrays import Array
from traindeck.core.errors import UserError

WORKING_SIZE = 280
_IMAGE_SIZE, _DIGIT_SIZE = 28, 20
_MIN_STROKE_FRACTION = 0.085
"""The minimum stroke width, relative to the digit's size. A thinner one would vanish when downscaled."""


def convert_to_mnist(image: Image.Image) -> Array:
    """Return the digit in `image` as a (28, 28, 1) uint8 array."""
    from scipy import ndimage

    gray = image.convert("L")
    pixels = np.asarray(gray)
    if pixels.shape == (_IMAGE_SIZE, _IMAGE_SIZE) and np.median(pixels) == 0:
        return pixels[..., None]
    ink = _extract_ink(_crop_to_paper(np.asarray(ImageOps.contain(gray, (WORKING_SIZE, WORKING_SIZE)), np.float32)))
    rows, columns = np.nonzero(ink)
    ink = ink[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
    stroke = 2 * np.quantile(ndimage.distance_transform_edt(np.pad(ink > 0, 1))[1:-1, 1:-1][ink > 0], 0.9)
    if (dilation := round(_MIN_STROKE_FRACTION * max(ink.shape) - stroke)) > 0:
        ink = ndimage.maximum_filter(np.pad(ink, (dilation + 1) // 2), dilation + 1)
    size = [max(1, round(length * _DIGIT_SIZE / max(ink.shape))) for length in ink.shape]
    small = np.asarray(Image.fromarray(ink).resize((size[1], size[0]), Image.Resampling.LANCZOS)).clip(0, None)
    top, left = (
        int(np.clip(round(_IMAGE_SIZE / 2 - center), 0, _IMAGE_SIZE - length))
        for center, length in zip(ndimage.center_of_mass(small), size, strict=True)
    )
    digit = np.zeros((_IMAGE_SIZE, _IMAGE_SIZE, 1), np.uint8)
    digit[top : top + size[0], left : left + size[1], 0] = (small * (255 / min(small.max(), 1))).clip(0, 255)
    return digit


def _crop_to_paper(gray: Array) -> Array:
    """Crop a photo that shows the desk to the paper's bounding box, and fill the corners with paper.

    Paper is a light region that is too broad to be a stroke, and that contains something dark.
    """
    from scipy import ndimage

    smooth = ndimage.gaussian_filter(gray, 1.2)
    dark, light = np.quantile(smooth, (0.02, 0.98))
    components, count = ndimage.label(smooth > (dark + light) / 2)
    if light - dark < 50 or not count:
        return gray
    blank = components == 1 + np.bincount(components.ravel())[1:].argmax()
    paper = ndimage.binary_fill_holes(blank)
    desk_at_border = 1 - np.concatenate([paper[0], paper[-1], paper[:, 0], paper[:, -1]]).mean()
    is_broad = ndimage.minimum_filter(blank, WORKING_SIZE // 9).any()
    if desk_at_border < 0.15 or not is_broad or not 0.8 < blank.sum() / paper.sum() < 0.999:
        return gray
    paper = ndimage.minimum_filter(paper, 9)  # without its edge and that edge's shadow
    nearest = ndimage.distance_transform_edt(~(paper & blank), return_distances=False, return_indices=True)
    return np.asarray(np.where(paper, gray, smooth[*nearest])[ndimage.find_objects(paper.astype(int))[0]])


def _extract_ink(gray: Array) -> Array:
    """Return the ink's intensity from 0 to 1, without the paper, its shading, its noise or small specks."""
    from scipy import ndimage

    smooth = ndimage.gaussian_filter(gray, 1.2)
    border = np.concatenate([smooth[0], smooth[-1], smooth[:, 0], smooth[:, -1]])
    if np.median(border) > (smooth.min() + smooth.max()) / 2:
        smooth = 255 - smooth
    ink = ndimage.white_tophat(smooth, WORKING_SIZE // 3)
    ink -= np.median(ink)
    noise_level = 1.5 * np.median(np.abs(ink))
    if ink.max() < max(12, 7 * noise_level):
        raise UserError("there is no digit to be seen in it")
    components, _ = ndimage.label(ink > max(0.4 * ink.max(), 4 * noise_level), np.ones((3, 3)))
    areas = np.bincount(components.ravel())
    areas[0] = 0
    keep_mask = (areas >= 0.08 * areas.max())[components]
    return np.asarray((ink / np.quantile(ink[keep_mask], 0.5)).clip(0, 1) * keep_mask, np.float32)
