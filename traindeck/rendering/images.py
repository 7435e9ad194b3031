"""Encodes images and heat maps for HTML."""

import base64
import io

import numpy as np
from PIL import Image

from traindeck.core.arrays import Array
from traindeck.io.images import to_pillow_image


def encode_png(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def encode_data_uri(content: bytes, image_format: str) -> str:
    return f"data:image/{image_format};base64,{base64.b64encode(content).decode()}"


def encode_png_data_uri(pixels: Array) -> str:
    return encode_data_uri(encode_png(to_pillow_image(pixels)), "png")


def overlay_attributions(pixels: Array, heat: Array) -> Array:
    """Return `pixels` dimmed, with orange where `heat` is positive and blue where it is negative."""
    attributions = heat[..., None]
    strength = (
        np.abs(attributions) / (np.quantile(np.abs(attributions), 0.99) or np.abs(attributions).max() or 1)
    ).clip(0, 1)
    color = np.where(attributions > 0, (255, 160, 0), (60, 160, 255))
    return np.asarray((0.35 * pixels.mean(axis=2, keepdims=True) * (1 - strength) + color * strength).astype(np.uint8))
