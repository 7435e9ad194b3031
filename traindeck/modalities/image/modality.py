"""The image modality: arrays of one shape, with values from 0 to 255."""

import io
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from PIL import Image

from traindeck.core.arrays import Array
from traindeck.core.errors import UserError, describe_error, format_list
from traindeck.io import images
from traindeck.io.arrays import to_channels_last, to_numpy_array
from traindeck.io.inputs import Inputs
from traindeck.io.messages import Warn, ignore_warning
from traindeck.io.tables.names import LABEL_NAMES, PIXEL_NAME, is_table_name
from traindeck.modalities.base import (
    IMAGE_SETTINGS,
    FormField,
    ImportDecision,
    Modality,
    Preprocessor,
    Preview,
    RecipeAdvice,
    Weighting,
)
from traindeck.modalities.image import mnist_digits

if TYPE_CHECKING:
    from traindeck.io.tables.raw_table import RawTable
    from traindeck.modalities.analysis.duplicate_detector import DuplicateDetector
    from traindeck.modalities.analysis.slice_features import SliceFeature

_UINT8_RANGE, _UNIT_RANGE = (0.0, 255.0), (0.0, 1.0)
_MAX_SMALL_IMAGE_SIZE = 64


class PixelPreprocessor(Preprocessor):
    """Scales pixels from 0 to 255 into the range from `black` to `white`."""

    method: Literal["pixels"] = "pixels"
    black: float = 0.0
    white: float = 1.0

    def encode(self, inputs: Inputs) -> Any:
        return inputs.array.astype(np.float32) * np.float32((self.white - self.black) / 255) + np.float32(self.black)

    def encode_compact(self, inputs: Inputs) -> Any:
        return inputs.array if (self.black, self.white) == _UNIT_RANGE else self.encode(inputs)


class ImageModality(Modality):
    preprocessor_type = PixelPreprocessor
    model_families = frozenset({"dense", "convolutional", "pretrained"})
    specific_settings = IMAGE_SETTINGS
    input_bit_depth = 8
    previews_per_class = 24
    statistics_description = "pixels, from 0 to 1"

    def describe(self) -> str:
        height, width, channels = self.schema.shape
        noun = "grey images" if channels == 1 else "colour images"
        return noun if self.schema.shrunk else f"{noun} of {width}x{height}"

    def recommend_recipes(self) -> RecipeAdvice:
        shape = self.schema.shape
        if shape[2] == 1 and max(shape) <= _MAX_SMALL_IMAGE_SIZE and not self.schema.shrunk:
            best, reason = "quick", "a small network learns small grey images in seconds"
        else:
            best, reason = "pretrained", "a model that has already seen millions of photos does best on them"
        return RecipeAdvice(best, reason, network="quick", offline="quick")

    def list_decisions(self) -> list[ImportDecision]:
        height, width, _ = self.schema.shape
        originals = "; pretrained reads the originals" if self.schema.shrunk else ""
        return [
            *super().list_decisions(),
            ImportDecision("size", f"{width}x{height}, with each image fitted whole{originals}", "image_size"),
            ImportDecision("black and white", "{:g} and {:g}".format(*self.schema.pixel_range), "pixel_range"),
        ]

    def is_example_file(self, name: str) -> bool:
        return not is_table_name(name)

    def read_file(self, content: bytes) -> Inputs:
        image_size = mnist_digits.WORKING_SIZE if self.schema.fit == "digit" else max(self.schema.shape[:2])
        with images.suppress_size_warnings():
            return Inputs(self._convert_image(images.decode_image(content, image_size=image_size))[None])

    def describe_unread_part(self, content: bytes) -> str | None:
        return images.describe_unread_pages(content)

    def read_table(self, table: RawTable, warn: Warn = ignore_warning) -> Inputs:
        from traindeck.modalities.image import image_columns
        from traindeck.modalities.tabular.column_parser import parse_columns

        input_columns, size = self.schema.inputs, math.prod(self.schema.shape)
        unlabeled_names = [name for name in table.columns if name.casefold() not in LABEL_NAMES]
        if not input_columns and (
            paths := [name for name in unlabeled_names if image_columns.is_image_column(table.columns[name])]
        ):
            return self._read_image_column(table, paths[0], warn)
        if len(input_columns) == 1:
            return self._read_image_column(table, input_columns[0].name, warn)
        names = (
            [column.name for column in input_columns]
            or list(filter(PIXEL_NAME.fullmatch, unlabeled_names))
            or unlabeled_names
        )
        if not input_columns and len(names) != size:
            raise UserError(
                f"The model takes image files, or {size:,} columns of pixels. "
                f"{table.name} has: {format_list(table.columns)}."
            )
        return self.read_values(
            image_columns.restore_integer_dtype(
                parse_columns(table, image_columns.make_number_columns(names), self.schema.decimal, warn).array
            )
        )

    def _read_image_column(self, table: RawTable, name: str, warn: Warn) -> Inputs:
        """Read the images that the column `name` holds, as paths, bytes or pixels."""
        from traindeck.modalities.image import image_columns

        column = table.get_column(name)
        if (pixels := image_columns.parse_pixel_cells(column)) is not None:
            return self.read_values(pixels)
        examples = []
        for index, source in enumerate(image_columns.list_image_sources(column, table.directory)):
            try:
                content = source if isinstance(source, bytes) else Path(source).read_bytes()
                examples.append(self.read_file(content))
                if pages := self.describe_unread_part(content):
                    warn(f"Skipped {pages} of the image of {table.describe_row(index)}: only the first is read.")
            except (UserError, OSError) as error:
                raise UserError(
                    f"The image of {table.describe_row(index)} cannot be used: {describe_error(error)}."
                ) from None
        return Inputs.concatenate(examples)

    def read_values(self, values: Any) -> Inputs:
        values = [values] if isinstance(values, Image.Image) else values
        if isinstance(values, list | tuple) and isinstance(values[0], Image.Image):
            return Inputs(np.stack([self._convert_image(images.normalize_image(image)) for image in values]))
        image_array = self._reshape_to_batch(to_numpy_array(values))
        black, white = self._choose_pixel_range(image_array)
        if image_array.shape[1:] == self.schema.shape and not self.schema.rounded:
            return Inputs(np.asarray((image_array - black) * (255 / (white - black)), np.float32))
        pixels = images.scale_to_uint8(image_array, black, white)
        if pixels.shape[1:] != self.schema.shape:
            pixels = np.stack([self._resize_image(images.to_pillow_image(image_pixels)) for image_pixels in pixels])
        return Inputs(pixels)

    def _reshape_to_batch(self, values: Array) -> Array:
        """Return one image or many, flat or not, as (n, height, width, channels)."""
        shape = self.schema.shape
        if values.dtype.kind not in "biuf" or not np.isfinite(values).all():
            raise UserError(f"The model takes images as finite numbers of the shape {shape}.")
        if values.size == math.prod(shape) and values.ndim < 4 and len(values) != 1:
            values = values[None]
        if values.ndim == 2 and (image_size := math.isqrt(values.shape[1])):
            flat = (
                shape
                if values.shape[1] == math.prod(shape)
                else (image_size, image_size)
                if image_size**2 == values.shape[1]
                else ()
            )
            values = values.reshape(-1, *flat) if flat else values
        if values.ndim not in (3, 4):
            raise UserError(f"The model takes a list of inputs of the shape {shape}, not an array of {values.shape}.")
        is_single_color_image = values.ndim == 3 and values.shape[2] == 3 and (*values.shape[1:], 1) != shape
        return to_channels_last(values[None] if is_single_color_image else values)

    def _choose_pixel_range(self, image_array: Array) -> tuple[Any, Any]:
        """Return the black and white levels of an array of images.

        They are the training data's, except for a dtype that it did not have: uint8, or floats from 0 to 1.
        """
        (black, white), training_pixel_type = self.schema.pixel_range, self.schema.pixel_type
        if training_pixel_type == "unrecorded":
            bounds = np.array([images.guess_pixel_range(image) for image in image_array], np.float32)
            return bounds[:, 0, None, None, None], bounds[:, 1, None, None, None]
        if (
            image_array.dtype == np.uint8
            and training_pixel_type != "bytes"
            and (white <= 1 or white > 255 or black < 0)
        ):
            return _UINT8_RANGE
        low, high = float(image_array.min()), float(image_array.max())
        if low < black - 4 * (white - black) or high > white + 4 * (white - black):
            raise UserError(
                f"These pixels run from {low:g} to {high:g}, but the model was trained on {black:g} to {white:g}. "
                "Scale them as the training data was."
            )
        if image_array.dtype.kind != "f" or training_pixel_type == "floats" or black < 0:
            return black, white
        # Decided for each image, so that the result does not depend on the batch.
        return 0.0, np.where(image_array.max(axis=(1, 2, 3), keepdims=True) <= 1, 1, white).astype(np.float32)

    def _convert_image(self, image: Image.Image) -> Array:
        """Return a Pillow image as a uint8 array of the schema's shape."""
        if self.schema.fit == "unknown":
            raise UserError(
                "This model's script gave it values from {:.3g} to {:.3g}, and Traindeck cannot tell how it made those "
                "from an image. In Python, give run.predict arrays that are prepared in that way".format(
                    *self.schema.pixel_range
                )
            )
        if not images.is_high_bit_depth(image) or (
            images.DEEP_COLOR in image.info and self.schema.pixel_range == _UINT8_RANGE
        ):
            return self._resize_image(image)
        bounds = self.schema.pixel_range
        if bounds == _UINT8_RANGE:  # the model was trained on 8 bits, so its range says nothing of this image
            white_levels = images.WHITE_LEVELS_BY_MODE.get(image.mode, (65_535,))
            bounds = images.guess_pixel_range(np.nan_to_num(np.asarray(image, np.float32)), white_levels)
        if self.schema.fit == "digit":
            return self._resize_image(
                images.to_pillow_image(images.scale_to_uint8(images.get_deep_values(image), *bounds))
            )
        return np.broadcast_to(
            images.scale_to_uint8(images.letterbox_deep_image(image, self.schema.shape), *bounds), self.schema.shape
        )

    def _resize_image(self, image: Image.Image) -> Array:
        return (
            mnist_digits.convert_to_mnist(image)
            if self.schema.fit == "digit"
            else images.letterbox_image(image, self.schema.shape)
        )

    def build_form_fields(self, preprocessor: Preprocessor, example: Inputs) -> list[FormField]:
        return [FormField("picture", "drawing" if self.schema.fit == "digit" else "picture")]

    def read_form(self, form_values: Mapping[str, Any]) -> Inputs:
        return self.read_file(form_values["picture"])

    def fit_preprocessor(self, inputs: Inputs, weighting: Weighting) -> tuple[Preprocessor, Any]:
        return PixelPreprocessor(), inputs.array

    def make_identity_preprocessor(self) -> Preprocessor | None:
        return PixelPreprocessor(black=self.schema.pixel_range[0], white=self.schema.pixel_range[1])

    def build_preview(self, inputs: Inputs, index: int, length: int, attributions: Array | None = None) -> Preview:
        return Preview(image=images.scale_to_uint8(inputs.array[index], *_UINT8_RANGE))

    def resize_to(self, size: int) -> Modality:
        return ImageModality(self.schema.model_copy(update={"shape": (size, size, 3)}))

    def encode_thumbnail(self, inputs: Inputs, index: int) -> bytes:
        pixels, file = inputs.array[index], io.BytesIO()
        rows, columns = images.measure_padding(pixels)
        images.to_pillow_image(pixels[rows:-rows] if rows > columns else pixels[:, columns : -columns or None]).save(
            file, "JPEG", quality=90
        )
        return file.getvalue()

    def list_input_names(self, words: Sequence[str]) -> list[str]:
        template = "row {}, column {}, channel {}" if self.schema.shape[2] > 1 else "row {}, column {}"
        return [template.format(*position) for position in np.ndindex(self.schema.shape)]

    def build_heatmap(self, attributions: Array) -> Array | None:
        return np.asarray(attributions.reshape(self.schema.shape).sum(axis=2))

    def collect_values(self, inputs: Inputs) -> tuple[Array, Array | None]:
        flat = inputs.array.reshape(-1)
        # Pillow counts bytes several times as fast as NumPy, which first widens each to an integer.
        parts = (Image.fromarray(flat[None, index : index + 2**24]).histogram() for index in range(0, len(flat), 2**24))
        counts = np.sum(list(parts), axis=0)
        return np.flatnonzero(counts) / 255, counts[np.flatnonzero(counts)]

    def compute_slice_features(self, inputs: Inputs) -> list[SliceFeature]:
        from traindeck.modalities.analysis.slice_features import make_image_features

        return make_image_features(inputs.array)

    def make_duplicate_detector(self, parts: Sequence[Inputs]) -> DuplicateDetector:
        from traindeck.modalities.analysis.image_duplicates import ImageDuplicateDetector

        return ImageDuplicateDetector(parts)
