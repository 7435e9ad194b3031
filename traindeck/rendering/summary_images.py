"""Draws the images that a run logs for TensorBoard: its confusion matrix or scatter plot, and its worst mistakes."""

import unicodedata
from collections.abc import Mapping
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from traindeck.io.images import to_pillow_image
from traindeck.modalities.base import Preview
from traindeck.rendering.confusion_matrix import build_cells
from traindeck.rendering.scatter_plots import ScatterPlot
from traindeck.targets.classification_report import compute_confusion_matrix
from traindeck.targets.predictions import Predictions

# TensorBoard shrinks an image wider than about 340 pixels, which blurs its text.
_CELL_SIZE, _TILE_SIZE, _TILE_COLUMN_COUNT = 29, 56, 5
_PLOT_SIZE, _PLOT_LEFT, _PLOT_TOP = 250, 72, 8
_MAX_PLOT_POINTS = 3_000


@cache
def _load_font() -> ImageFont.ImageFont | ImageFont.FreeTypeFont:
    return ImageFont.load_default(11)


@lru_cache(maxsize=2048)
def _render_text_mask(text: str) -> Image.Image:
    """Return `text` as an 8-bit mask. It is cached, because drawing text is slow and a matrix repeats its numbers."""
    mask = Image.new("L", (int(_load_font().getlength(text)) + 1, 15))
    ImageDraw.Draw(mask).text((0, 0), text, 255, _load_font())
    return mask


def _to_ascii(text: str, fallback: str) -> str:
    """Return `text` in ASCII, which is all that Pillow's font has: without accents, or else `fallback`."""
    unaccented = "".join(letter for letter in unicodedata.normalize("NFKD", text) if not unicodedata.combining(letter))
    return unaccented[:24] if unaccented.isascii() else fallback


def _format_label(predictions: Predictions, label: Any) -> str:
    """Return `label` in ASCII, with the indices of its classes or tags where their names have none."""
    target = predictions.target
    text = target.format_short_label(label)
    if text.isascii():
        return text[:24]
    labels = np.asarray([label])
    indices = [str(index) for index in range(len(target.classes)) if target.flag_class(labels, index)[0]]
    return _to_ascii(text, f"class {';'.join(indices)}")


def _draw_centered_text(image: Image.Image, text: str, x: int, y: int, color: str = "black") -> None:
    """Draw `text` on one line, centered at (`x`, `y`)."""
    mask = _render_text_mask(" ".join(text.split()))
    image.paste(color, (x - mask.width // 2, y - mask.height // 2), mask)


def draw_confusion_matrix(predictions: Predictions) -> Image.Image:
    rows = build_cells(compute_confusion_matrix(predictions))
    names = [_format_label(predictions, row[0].label) for row in rows]
    margin = 30 + 7 * max(map(len, names))
    size = margin + _CELL_SIZE * len(rows)
    image = Image.new("RGB", (size + 8, size + 8), "white")
    for index, name in enumerate(names):
        _draw_centered_text(image, name, 10 + margin // 2, margin + index * _CELL_SIZE + _CELL_SIZE // 2)
        mask = _render_text_mask(name) if len(name) < 6 else _render_text_mask(name).rotate(90, expand=True)
        image.paste(
            "black", (margin + index * _CELL_SIZE + (_CELL_SIZE - mask.width) // 2, margin - 4 - mask.height), mask
        )
    _draw_centered_text(image, "predicted", (margin + size) // 2, 9)
    image.paste("black", (2, (margin + size) // 2), _render_text_mask("label").rotate(90, expand=True))
    for y, row in enumerate(rows):
        for x, cell in enumerate(row):
            left, top = margin + x * _CELL_SIZE, margin + y * _CELL_SIZE
            red, green, blue = (round(250 + (end - 250) * cell.shade) for end in (213, 94, 0))
            image.paste(
                (214, 232, 244) if x == y else (red, green, blue),
                (left, top, left + _CELL_SIZE - 1, top + _CELL_SIZE - 1),
            )
            if cell.count:
                _draw_centered_text(image, str(cell.count), left + _CELL_SIZE // 2, top + _CELL_SIZE // 2)
    return image


def draw_mistakes(predictions: Predictions, previews: Mapping[int, Preview]) -> Image.Image:
    format_name = partial(_format_label, predictions)
    pixel_arrays = [preview.image for preview in previews.values() if preview.image is not None]
    captions = [
        f"#{index} {format_name(predictions.labels[index])} > {format_name(predictions.predicted[index])}"
        for index in previews
    ]
    if not pixel_arrays:
        image = Image.new("RGB", (900, 18 * len(previews) + 8), "white")
        for line, (index, caption) in enumerate(zip(previews, captions, strict=True)):
            excerpt = " ".join(str(previews[index].text).split())[:90]
            image.paste("black", (6, 4 + 18 * line), _render_text_mask(f"{caption}:  {excerpt}"))
        return image
    width, height = (
        max(_TILE_SIZE + 8, *(_render_text_mask(caption).width + 8 for caption in captions)),
        _TILE_SIZE + 26,
    )
    image = Image.new(
        "RGB",
        (width * min(_TILE_COLUMN_COUNT, len(previews)), height * -(-len(previews) // _TILE_COLUMN_COUNT)),
        "white",
    )
    for position, (pixels, caption) in enumerate(zip(pixel_arrays, captions, strict=True)):
        left, top = position % _TILE_COLUMN_COUNT * width, position // _TILE_COLUMN_COUNT * height + 4
        tile = ImageOps.contain(to_pillow_image(pixels), (_TILE_SIZE, _TILE_SIZE), Image.Resampling.NEAREST)
        image.paste(tile, (left + (width - tile.width) // 2, top))
        _draw_centered_text(image, caption, left + width // 2, top + _TILE_SIZE + 10)
    return image


def draw_scatter_plot(plot: ScatterPlot) -> Image.Image:
    image = Image.new("RGB", (_PLOT_LEFT + _PLOT_SIZE + 18, _PLOT_TOP + _PLOT_SIZE + 38), "white")
    canvas, bottom = ImageDraw.Draw(image, "RGBA"), _PLOT_TOP + _PLOT_SIZE

    def to_pixels(x: float, y: float) -> tuple[int, int]:
        return round(_PLOT_LEFT + x * _PLOT_SIZE), round(_PLOT_TOP + y * _PLOT_SIZE)

    tick_stride = 2 if max((len(text) for _, text in plot.x_axis.ticks), default=0) > 4 else 1
    for x, text in plot.x_axis.ticks[::tick_stride]:
        canvas.line([to_pixels(x, 0), to_pixels(x, 1)], "#e4e7eb")
        _draw_centered_text(image, text, to_pixels(x, 1)[0], bottom + 10)
    for y, text in plot.y_axis.ticks:
        canvas.line([to_pixels(0, y), to_pixels(1, y)], "#e4e7eb")
        _draw_centered_text(image, text, _PLOT_LEFT - 4 - _render_text_mask(text).width // 2, to_pixels(0, y)[1])
    canvas.line([to_pixels(*point) for point in plot.reference_line], "#888888")
    for x, y, color in plot.sample_points(_MAX_PLOT_POINTS):
        canvas.circle(to_pixels(x, y), 1.8, color)
    _draw_centered_text(image, plot.x_axis.title, _PLOT_LEFT + _PLOT_SIZE // 2, bottom + 27)
    y_title = _render_text_mask(plot.y_axis.title).rotate(90, expand=True)
    image.paste("black", (2, _PLOT_TOP + (_PLOT_SIZE - y_title.height) // 2), y_title)
    return image
