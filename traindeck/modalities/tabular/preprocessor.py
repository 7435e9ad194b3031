"""Converts a table's cells to numeric features."""

import math
import warnings
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from traindeck.core.arrays import Array
from traindeck.io.arrow_arrays import Strings
from traindeck.io.inputs import Inputs
from traindeck.modalities.base import Preprocessor
from traindeck.modalities.schema import Schema
from traindeck.modalities.text.bag_of_words import BagOfWordsPreprocessor

DATE_PARTS = ("time", "month", "day", "weekday", "hour")
_PERIODS = (12, 31, 7, 24)
_MIN_EVENT_SPAN_DAYS = {"time": math.inf, "month": 730, "day": math.inf, "weekday": 14, "hour": 2}
"""A part of an event time is an input only if the train split spans this many days, which is two of its cycles.

Over less, the part identifies a stretch of the data. The day of the month does so together with the weekday.
"""
_MIN_LEARNED_BLANKS = 5
"""With fewer blanks in a column, some fold may see none, and LightGBM then takes a blank for 0."""
_MAX_CATEGORIES = 1_000
_MAX_WORDS = 5_000
_MAX_DENSE_WIDTH = 256
"""With more features than this for categories and words, nearly all are zero, so the matrix stays sparse."""


class TabularPreprocessor(Preprocessor):
    method: Literal["standardise"] = "standardise"
    kinds: list[str]
    """The kind of each input column, in order."""
    mean: list[float]
    scale: list[float]
    """Like `mean`: for each number, then for each date's time and the sine and cosine of its other parts."""
    categories: list[list[str]] = []
    """For each column of categories, its values as first spelled, the commonest first."""
    texts: list[BagOfWordsPreprocessor] = []
    excluded_date_parts: list[list[str]] = []
    """For each column of dates, the `DATE_PARTS` that are held at 0."""
    fill_values: list[float | None] = []
    """For each column of numbers or dates: the median that replaces a blank, or None if the model learned blanks."""
    value_ranges: list[tuple[float, float]] = []
    """For each column of numbers or dates, its minimum and maximum."""
    rare_fractions: list[float] = []
    """For each column of categories, the fraction of its cells that were too rare for `categories`."""

    @classmethod
    def fit(cls, inputs: Inputs, schema: Schema) -> Self:
        """Fit the scaling, categories and vocabularies on the train split's `inputs`."""
        kinds, columns = [column.kind for column in schema.inputs], schema.get_columns("number", "date")
        statistics = [_summarize_column(values) for values in inputs.array.T]
        ranges = [(low, high) for low, high, _ in statistics]
        preprocessor = cls(
            kinds=kinds,
            mean=[],
            scale=[],
            fill_values=[fill_value for _, _, fill_value in statistics],
            value_ranges=ranges,
            excluded_date_parts=[
                [
                    part
                    for part in DATE_PARTS
                    if column.is_event_time and high - low < _MIN_EVENT_SPAN_DAYS[part] * 86_400
                ]
                for column, (low, high) in zip(columns, ranges, strict=True)
                if column.kind == "date"
            ],
        )
        numbers = preprocessor._compute_continuous_features(inputs)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a column with no numbers at all
            mean, deviation = np.nan_to_num(np.nanmean(numbers, axis=0)), np.nan_to_num(np.nanstd(numbers, axis=0))
        counts = [_count_common_values(column) for column in preprocessor._iter_string_columns(inputs, "category")]
        return preprocessor.model_copy(
            update={
                "mean": mean.tolist(),
                "scale": np.where(deviation > 1e-12 * np.abs(mean), deviation, 1).tolist(),
                "categories": [list(value_counts) for value_counts in counts],
                "rare_fractions": [1 - sum(value_counts.values()) / len(inputs) for value_counts in counts],
                "texts": [
                    BagOfWordsPreprocessor.fit(
                        column.to_pylist(), "tfidf", schema.tokeniser, max_words=_MAX_WORDS, min_text_count=2
                    )[0]
                    for column in preprocessor._iter_string_columns(inputs, "text")
                ],
            }
        )

    def encode(self, inputs: Inputs) -> Any:
        """Return standardized numbers, one-hot categories and TF-IDF words. An unseen category sets no feature."""
        numbers = np.nan_to_num((self._compute_continuous_features(inputs) - self.mean) / self.scale).astype(np.float32)
        if not inputs.strings:
            return numbers
        from scipy import sparse

        blocks = [sparse.csr_array(numbers)]
        for codes, values in zip(self.encode_categories(inputs), self.categories, strict=True):
            known_rows = np.flatnonzero(codes >= 0)
            ones = np.ones(len(known_rows), np.float32)
            blocks.append(sparse.csr_array((ones, (known_rows, codes[known_rows])), shape=(len(inputs), len(values))))
        matrix = sparse.hstack([*blocks, *self.encode_texts(inputs)], format="csr", dtype=np.float32)
        return matrix if matrix.shape[1] - numbers.shape[1] > _MAX_DENSE_WIDTH else matrix.toarray()

    def split_numbers_and_dates(self, inputs: Inputs) -> tuple[Array, Array]:
        """Return the numbers, and the dates as (n, columns, `DATE_PARTS`). A blank with no fill value is NaN."""
        values = inputs.array
        if self.fill_values and not (is_finite := np.isfinite(values)).all():
            values = np.where(is_finite, values, np.array(self.fill_values, float))
        is_date = np.array([kind == "date" for kind in self.kinds if kind in ("number", "date")], bool)
        seconds = values[:, is_date]
        moments = np.nan_to_num(seconds).astype("datetime64[s]")
        months, days = moments.astype("datetime64[M]"), moments.astype("datetime64[D]")
        calendar = months.astype(int) % 12, (days - months).astype(int), (days.astype(int) + 3) % 7
        parts = np.stack([seconds, *calendar, seconds % 86_400 / 3_600], axis=2)
        for index, excluded_parts in enumerate(self.excluded_date_parts):
            parts[:, index, np.isin(DATE_PARTS, excluded_parts)] = 0
        parts[np.isnan(seconds)] = np.nan
        return values[:, ~is_date] if is_date.any() else values, parts

    def encode_categories(self, inputs: Inputs) -> list[Array]:
        """Return, for each category column, each cell's index in its `categories`, or -1."""
        from traindeck.io.tables.categories import find_category_indices

        return list(
            map(find_category_indices, self._iter_string_columns(inputs, "category"), self.categories, strict=True)
        )

    def encode_texts(self, inputs: Inputs) -> list[Any]:
        """Return a sparse TF-IDF matrix for each text column."""
        columns = self._iter_string_columns(inputs, "text")
        return [
            preprocessor.encode(Inputs.from_texts(column))
            for preprocessor, column in zip(self.texts, columns, strict=True)
        ]

    def find_column_indices(self, kind: str) -> list[int]:
        """Return the indices of the input columns of `kind`."""
        return [position for position, column_kind in enumerate(self.kinds) if column_kind == kind]

    def aggregate_attributions(self, feature_indices: Array, attributions: Array) -> tuple[Array, list[str]]:
        return np.bincount(self._feature_columns[feature_indices], attributions, minlength=len(self.kinds)), []

    @cached_property
    def _feature_columns(self) -> Array:
        return self.map_features_to_columns(
            date_width=1 + 2 * len(_PERIODS), category_widths=[len(values) for values in self.categories]
        )

    def map_features_to_columns(self, *, date_width: int, category_widths: int | list[int]) -> Array:
        """Return each feature's input column index, given how many features a date and each category produce."""
        widths = {
            "number": 1,
            "date": date_width,
            "category": category_widths,
            "text": [len(preprocessor.vocabulary) for preprocessor in self.texts],
        }
        return np.concatenate(
            [
                np.repeat(np.array(self.find_column_indices(kind), int), np.array(width, int))
                for kind, width in widths.items()
            ]
        )

    def _compute_continuous_features(self, inputs: Inputs) -> Array:
        """Return the numbers, and each date's time and cyclic features, unscaled and with NaN for blanks."""
        numbers, dates = self.split_numbers_and_dates(inputs)
        if dates.shape[1]:
            angles = 2 * np.pi * dates[..., 1:] / _PERIODS
            circular = np.concatenate([dates[..., :1], np.sin(angles).round(9), np.cos(angles).round(9)], axis=2)
            numbers = np.hstack([numbers, circular.reshape(len(inputs), -1)])
        return np.where(np.isfinite(numbers), numbers, np.nan)

    def _iter_string_columns(self, inputs: Inputs, column_kind: str) -> Iterator[Strings]:
        kinds = (kind for kind in self.kinds if kind in ("category", "text"))
        return (column for kind, column in zip(kinds, inputs.strings, strict=True) if kind == column_kind)


def _summarize_column(values: Array) -> tuple[float, float, float | None]:
    """Return the minimum, the maximum and the fill value of a column of numbers."""
    finite = values[np.isfinite(values)]
    if not len(finite):
        return 0.0, 0.0, None
    has_learned_blanks = len(values) - len(finite) >= _MIN_LEARNED_BLANKS
    return float(finite.min()), float(finite.max()), None if has_learned_blanks else float(np.median(finite))


def _count_common_values(column: Strings) -> dict[str, int]:
    """Count the commonest values. Among many, one that occurs once is left out, since it could only be memorised."""
    from traindeck.io.tables.categories import count_categories

    counts = count_categories(column)[:_MAX_CATEGORIES]
    return {value: count for index, (value, count) in enumerate(counts) if count > 1 or len(counts) <= 50 or not index}
