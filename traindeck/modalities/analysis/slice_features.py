"""Computes interpretable features of examples, by which slices are described."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from traindeck.core.arrays import Array
from traindeck.io.arrow_arrays import Strings
from traindeck.io.inputs import Inputs
from traindeck.modalities.schema import Schema

_MAX_WORDS = 500
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


@dataclass(frozen=True)
class SliceFeature:
    name: str
    kind: Literal["number", "date", "category", "words", "cluster"]
    values: Any
    """Numbers or seconds, with NaN if missing; indices into `levels`; or, for words, a sparse (n, levels) matrix."""
    levels: Sequence[str] = ()
    is_input: bool = False
    """Whether this is one of the model's input columns, unchanged."""


def make_category_feature(name: str, cells: Strings, *, is_input: bool = False) -> SliceFeature:
    from traindeck.io.tables.categories import count_categories, find_category_indices

    levels = [value for value, _ in count_categories(cells)]
    return SliceFeature(
        name, "category", find_category_indices(cells, levels), [level or "missing" for level in levels], is_input
    )


def make_date_features(name: str, seconds: Array, *, is_input: bool = False) -> list[SliceFeature]:
    """Return the date itself, its weekday and, if it has times of day, its hour."""
    days, rest = np.divmod(seconds, 86_400)
    weekdays = np.where(np.isnan(days), 7, (days + 3) % 7).astype(int)
    features = [
        SliceFeature(name, "date", seconds, is_input=is_input),
        SliceFeature(f"the weekday of {name}", "category", weekdays, (*_WEEKDAYS, "missing")),
    ]
    if np.nan_to_num(rest).any():
        features.append(SliceFeature(f"the hour of {name}", "number", rest // 3_600))
    return features


def make_text_features(texts: Strings, column: str | None = None) -> list[SliceFeature]:
    """Return each text's length, and which of the most frequent words it contains."""
    import pyarrow.compute as pc
    from scipy import sparse

    from traindeck.modalities.text.tokenizer import index_words

    tokens = index_words(texts)
    shape = len(texts), len(tokens.vocabulary)
    present = sparse.csc_array((np.ones(len(tokens.codes), bool), (tokens.text_indices, tokens.codes)), shape=shape)
    common = np.argsort(-np.diff(present.indptr), kind="stable")[:_MAX_WORDS]
    return [
        SliceFeature(
            f"the length of {column}" if column else "length", "number", pc.utf8_length(texts).to_numpy() * 1.0
        ),
        SliceFeature(column or "text", "words", present[:, common], tokens.vocabulary.take(common).to_pylist()),
    ]


def make_image_features(image_array: Array) -> list[SliceFeature]:
    """Return brightness, contrast and colorfulness from 0 to 1, on a subsample of pixels without the padding."""
    stride, parts = max(1, min(image_array.shape[1:3]) // 16), []
    for index in range(0, len(image_array), 2_000):
        pixels = image_array[index : index + 2_000, ::stride, ::stride].astype(np.float32) / 255
        channels = list(np.moveaxis(pixels, 3, 0))
        gray = sum(channels[1:], channels[0]) / len(channels)
        # Padding is on two opposite sides. A black margin on all four is part of the image.
        height, width = gray.any(axis=2).mean(axis=1), gray.any(axis=1).mean(axis=1)
        pixel_counts = np.where(np.maximum(height, width) == 1, height * width, 1) * gray[0].size
        brightness = gray.sum(axis=(1, 2)) / pixel_counts
        contrast = np.sqrt(((gray**2).sum(axis=(1, 2)) / pixel_counts - brightness**2).clip(0))
        spread = np.maximum.reduce(channels) - np.minimum.reduce(channels)
        parts.append([brightness, contrast, spread.sum(axis=(1, 2)) / pixel_counts])
    names = ("brightness", "contrast", "colourfulness")[: 2 + (image_array.shape[3] > 1)]
    return [SliceFeature(name, "number", values) for name, values in zip(names, np.hstack(parts), strict=False)]


def make_row_features(inputs: Inputs, schema: Schema) -> list[SliceFeature]:
    """Return the features of each input column."""
    numbers, string_columns, features = iter(inputs.array.T), iter(inputs.strings), []
    for column in schema.inputs:
        if column.kind == "number":
            features.append(SliceFeature(column.name, "number", next(numbers), is_input=True))
        elif column.kind == "date":
            features += make_date_features(column.name, next(numbers), is_input=True)
        elif column.kind == "category":
            features.append(make_category_feature(column.name, next(string_columns), is_input=True))
        else:
            features += make_text_features(next(string_columns), column.name)
    return features


def make_metadata_features(name: str, cells: Any) -> list[SliceFeature]:
    """Return the features of a column that is no input. It has no stored kind, so that is inferred from `cells`."""
    import pyarrow as pa

    if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
        return [SliceFeature(name, "number", cells.to_numpy(zero_copy_only=False).astype(float))]
    from traindeck.core.errors import UserError
    from traindeck.io.tables.raw_table import RawTable
    from traindeck.modalities.tabular.column_profile import ColumnProfile
    from traindeck.modalities.tabular.date_parser import read_dates

    profile = ColumnProfile(name, cells, None)
    if profile.values_by_mark and not profile.are_codes and not pa.types.is_boolean(cells.type):
        return [SliceFeature(name, "number", next(iter(profile.values_by_mark.values())))]
    if len(profile.sample) and profile.date_fraction == 1:
        try:
            return make_date_features(
                name, read_dates(RawTable(name, {name: cells}, np.arange(len(cells))), name, None)[0]
            )
        except UserError:  # the order of day and month is in doubt
            pass
    if profile.distinct_count > 50 and profile.distinct_fraction > 0.5 and profile.mean_word_count >= 2:
        return make_text_features(profile.strings, name)
    return [make_category_feature(name, profile.strings)]
