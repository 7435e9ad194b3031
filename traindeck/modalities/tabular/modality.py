"""The tabular modality: rows of numbers, dates, categories and texts."""

import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from traindeck.core.arrays import Array
from traindeck.core.errors import UserError, format_list
from traindeck.core.formatting import format_count, format_setting_value
from traindeck.io.arrays import to_numpy_array
from traindeck.io.inputs import Inputs
from traindeck.io.messages import Warn, ignore_warning
from traindeck.modalities.base import (
    FormField,
    ImportDecision,
    Modality,
    Preprocessor,
    Preview,
    RecipeAdvice,
    UnfamiliarCells,
    Weighting,
)
from traindeck.modalities.schema import Column
from traindeck.modalities.tabular.preprocessor import TabularPreprocessor

if TYPE_CHECKING:
    from traindeck.io.tables.raw_table import RawTable
    from traindeck.modalities.analysis.duplicate_detector import DuplicateDetector
    from traindeck.modalities.analysis.slice_features import SliceFeature

_FIELD_KINDS: dict[str, Any] = {"number": "number", "date": "line", "category": "choice", "text": "line"}


class TabularModality(Modality):
    preprocessor_type = TabularPreprocessor
    model_families = frozenset({"dense", "trees"})
    statistics_description = "all numbers, as given"

    def describe(self) -> str:
        inputs = self.schema.inputs
        noun = "number" if inputs == self.schema.get_columns("number") else "column"
        return f"rows of {format_count(len(inputs), noun)}"

    def recommend_recipes(self) -> RecipeAdvice:
        return RecipeAdvice("trees", "boosted trees do best on tables", network="mlp", offline="trees")

    def list_feature_columns(self) -> list[str]:
        return [column.name for column in self.schema.inputs]

    def may_encode_sparse(self) -> bool:
        return bool(self.schema.get_columns("category", "text"))

    def are_paths(self, strings: Sequence[str]) -> bool:
        """Take a string for each input column as one row, unless the first has a file suffix or is a directory."""
        if len(strings) != len(self.schema.inputs):
            return True
        has_suffix = bool(Path(strings[0]).suffix.strip(".0123456789"))
        return has_suffix or os.path.isdir(strings[0])  # noqa: PTH112 (Path.is_dir raises for a long text)

    def list_decisions(self) -> list[ImportDecision]:
        placeholders = [
            f"'{placeholder}' in '{column.name}'"
            for column in self.schema.inputs
            for placeholder in column.placeholders
        ]
        missing_values = (
            [ImportDecision("missing values", format_list(placeholders), "column_kinds")] if placeholders else []
        )
        return [*super().list_decisions(), *missing_values]

    def find_unfamiliar_cells(
        self, inputs: Inputs, load_preprocessor: Callable[[], Preprocessor]
    ) -> list[UnfamiliarCells]:
        from traindeck.modalities.tabular.unfamiliar_cells import find_unfamiliar_cells

        preprocessor = load_preprocessor()
        assert isinstance(preprocessor, TabularPreprocessor)
        return find_unfamiliar_cells(inputs, self.schema, preprocessor)

    def is_example_file(self, name: str) -> bool:
        return False

    def read_file(self, content: bytes) -> Inputs:
        raise UserError("the model takes the rows of a table")

    def read_table(self, table: RawTable, warn: Warn = ignore_warning) -> Inputs:
        """Parse the input columns by name; or by position, if the table or the training data had no header."""
        from traindeck.modalities.tabular.column_parser import parse_columns

        inputs = self.schema.inputs
        is_positional = table.positional or (self.schema.positional and not table.has_column(inputs[0].name))
        for columns in (
            inputs,
            [column for column in self.schema.columns if column.kind != "label"],
            self.schema.columns,
        ):
            if is_positional and len(columns) == len(table.columns):
                return parse_columns(
                    table.rename_columns([column.name for column in columns]), inputs, self.schema.decimal, warn
                )
        return parse_columns(table, inputs, self.schema.decimal, warn)

    def read_values(self, values: Any) -> Inputs:
        """Parse dicts by their keys, and lists and arrays in the order of the input columns."""
        from traindeck.io.tables.typed_tables import convert_records

        if hasattr(values, "keys") or (isinstance(values, list | tuple) and hasattr(values[0], "keys")):
            records = [values] if hasattr(values, "keys") else values
            return self.read_table(convert_records([dict(record) for record in records], "the input"))
        names, mixed = (
            [column.name for column in self.schema.inputs],
            self.schema.get_columns("date", "category", "text"),
        )
        cells = np.array(values, object) if mixed else to_numpy_array(values)
        if cells.shape in (self.schema.shape, (len(names),)):
            cells = cells[None]
        if not cells.ndim or math.prod(cells.shape[1:]) != len(names):
            raise UserError(f"The model takes {self.describe()}, not an array of {cells.shape}.")
        cells = cells.reshape(len(cells), -1)
        if cells.dtype.kind in "biuf":
            return Inputs(cells.astype(np.float64))
        return self.read_values([dict(zip(names, row, strict=True)) for row in cells.tolist()])

    def build_form_fields(self, preprocessor: Preprocessor, example: Inputs) -> list[FormField]:
        assert isinstance(preprocessor, TabularPreprocessor)
        choices = dict(zip(preprocessor.find_column_indices("category"), preprocessor.categories, strict=True))
        return [
            FormField(column.name, _FIELD_KINDS[column.kind], cell, choices.get(position, ()))
            for position, (column, cell) in enumerate(
                zip(self.schema.inputs, self._format_cells(example, 0, _format_canonical), strict=True)
            )
        ]

    def read_form(self, form_values: Mapping[str, Any]) -> Inputs:
        """Parse a form. Its numbers have a decimal point, whatever the training data's mark is."""
        numbers = {
            column.name: float(cell)
            for column in self.schema.get_columns("number")
            if isinstance(cell := form_values.get(column.name), str) and re.fullmatch(r"-?[0-9]+\.[0-9]+", cell.strip())
        }
        return self.read_values({**form_values, **numbers})

    def fit_preprocessor(self, inputs: Inputs, weighting: Weighting) -> tuple[Preprocessor, Any]:
        preprocessor = TabularPreprocessor.fit(inputs, self.schema)
        return preprocessor, preprocessor.encode(inputs)

    def make_identity_preprocessor(self) -> Preprocessor | None:
        if (count := len(self.schema.inputs)) != len(self.schema.get_columns("number")):
            return None
        return TabularPreprocessor(kinds=["number"] * count, mean=[0] * count, scale=[1] * count)

    def build_preview(self, inputs: Inputs, index: int, length: int, attributions: Array | None = None) -> Preview:
        lines = list(zip(self.list_input_names(()), self._format_cells(inputs, index, _format_as_written), strict=True))
        order = range(len(lines)) if attributions is None else np.argsort(-np.abs(attributions), kind="stable")
        return Preview(
            text="\n".join("{}: {}".format(*lines[line_index])[:length] for line_index in order[: length // 20])
        )

    def _format_cells(self, inputs: Inputs, index: int, format_value: Callable[[float, Column], str]) -> list[str]:
        """Return the cells of the row at `index` as text, with `format_value` for its numbers and dates."""
        numbers, string_columns, cells = iter(inputs.array[index].tolist()), iter(inputs.strings), []
        for column in self.schema.inputs:
            if column.kind in ("category", "text"):
                cells.append(next(string_columns)[index].as_py())
            elif not math.isfinite(value := next(numbers)):
                cells.append("")
            else:
                cells.append(format_value(value, column))
        return cells

    def list_input_names(self, words: Sequence[str]) -> list[str]:
        return self.list_feature_columns()

    def collect_values(self, inputs: Inputs) -> tuple[Array, Array | None]:
        numbers = inputs.array[:, [column.kind == "number" for column in self.schema.get_columns("number", "date")]]
        return numbers[np.isfinite(numbers)] if np.isfinite(numbers).any() else np.zeros(1), None

    def compute_slice_features(self, inputs: Inputs) -> list[SliceFeature]:
        from traindeck.modalities.analysis.slice_features import make_row_features

        return make_row_features(inputs, self.schema)

    def make_duplicate_detector(self, parts: Sequence[Inputs]) -> DuplicateDetector:
        from traindeck.modalities.analysis.row_duplicates import RowDuplicateDetector

        return RowDuplicateDetector(parts)

    def permute_columns(self, inputs: Inputs, order: Array) -> dict[str, Inputs]:
        permuted, inputs_by_column = inputs[order], {}
        for index, column in enumerate(self.schema.get_columns("number", "date")):
            inputs_by_column[column.name] = Inputs(inputs.array.copy(), inputs.strings)
            inputs_by_column[column.name].array[:, index] = permuted.array[:, index]
        for index, column in enumerate(self.schema.get_columns("category", "text")):
            inputs_by_column[column.name] = Inputs(
                inputs.array, (*inputs.strings[:index], permuted.strings[index], *inputs.strings[index + 1 :])
            )
        return inputs_by_column


def _format_canonical(value: float, column: Column) -> str:
    if column.kind != "date":
        return repr(value)
    return str(np.datetime64(int(value), "s")).replace("T", " ").removesuffix(" 00:00:00")


def _format_as_written(value: float, column: Column) -> str:
    """Format a number or a date with the column's stored format."""
    template = column.display_format
    if column.kind == "date":
        moment = datetime(1970, 1, 1) + timedelta(seconds=value) if template else None
        return moment.strftime(template) if moment and template else _format_canonical(value, column)
    digits = format_setting_value(round(value * 100, 10) if template and "%" in template else value)
    return (template or "{}").replace("{}", digits.replace(".", ",") if column.decimal == "comma" else digits)
