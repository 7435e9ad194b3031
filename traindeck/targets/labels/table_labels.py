"""Reads the labels of a table: one column of classes, numbers or tags, or a 0/1 column for each tag."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from traindeck.core import limits
from traindeck.core.arrays import Array
from traindeck.core.errors import UserError
from traindeck.io.tables import number_parser
from traindeck.io.tables.categories import FALSE_KEYS, TRUE_KEYS, blank_na_values, normalize_categories
from traindeck.io.tables.raw_table import RawTable, to_mask, to_text_column
from traindeck.targets.labels import tag_cells
from traindeck.targets.labels.array_labels import is_indicator_matrix, read_indicator_matrix
from traindeck.targets.labels.class_labels import CLASS_LIMIT_ADVICE, ClassLabels
from traindeck.targets.labels.number_labels import NumberLabels
from traindeck.targets.labels.number_or_class import infer_numeric_target, is_ordered_scale
from traindeck.targets.labels.source_labels import AmbiguousTargetError, LabelSettings, SourceLabels
from traindeck.targets.labels.tag_labels import TagLabels
from traindeck.targets.metric_definitions import TargetType
from traindeck.targets.multilabel import NO_TAGS

_MAX_SAMPLED_CELLS = 20_000
_MIN_NUMERIC_FRACTION = 0.7
"""With this fraction of numbers among a column's distinct cells, the other cells are taken for mistakes."""


@dataclass(frozen=True)
class TableLabels:
    labels: SourceLabels
    """The labels of only the rows that `is_labeled` flags."""
    is_labeled: Array
    remark: str | None = None
    """A sentence on an inferred target that the user may want to override."""


def read_label_column(table: RawTable, name: str, settings: LabelSettings) -> TableLabels:
    """Read the column `name` for the target that `settings` give, or else for the one that its cells suggest."""
    column = _LabelColumn(table, name, settings)
    target_type = settings.target_type or ("multilabel" if settings.expects_tags else column.infer_target())
    if target_type == "multiclass":
        return column.read_classes()
    if target_type == "regression":
        labels, description = column.read_numbers(), "a number"
    else:
        labels, description = column.read_tags(), "a set of tags"
    if isinstance(labels, ClassLabels) or settings.target_type or settings.separator:
        return TableLabels(labels, column.is_filled)
    remark = f"'{name}' is predicted as {description}. To make each of its values a class: target_type=multiclass"
    return TableLabels(labels, column.is_filled, remark)


class _LabelColumn:
    """Parses each distinct cell of a label column once."""

    def __init__(self, table: RawTable, name: str, settings: LabelSettings) -> None:
        self._table, self._name, self._settings = table, name, settings
        self._cells = to_text_column(table.columns[name] if name in table.list_columns else table.get_column(name))
        self.is_filled = to_mask(pc.not_equal(self._cells, ""))
        if not self.is_filled.any():
            raise UserError(f"The column '{name}' is empty. Fill it in, or give another label_column.")
        encoded = self._cells.filter(self.is_filled).dictionary_encode()
        self._distinct, self._codes = encoded.dictionary, encoded.indices.to_numpy()

    def infer_target(self) -> TargetType:
        """Return the target that the cells suggest, or raise `AmbiguousTargetError`."""
        values = self._parse_distinct_numbers()
        is_number, cell_counts = np.isfinite(values), self._count_cells()
        if not self._settings.decimal and tag_cells.may_be_joined_indices(cell_counts):
            if is_number.all():  # 1,2 is also a number
                raise self._make_tag_question(cell_counts, ",")
        elif is_number.mean() >= _MIN_NUMERIC_FRACTION and not self._are_padded_codes():
            numbers, sample = np.unique(values[is_number]), self._distinct.filter(is_number)[:100]
            has_unit = bool(pc.match_substring_regex(sample, number_parser.UNIT).true_count)
            if target_type := infer_numeric_target(self._name, numbers, len(self._codes), has_unit=has_unit):
                return target_type
            raise self._make_question(
                f"has {len(numbers):,} different whole numbers, from {numbers[0]:.0f} to {numbers[-1]:.0f}",
                "target_type=regression to predict a number",
            )
        if tag_cells.are_list_cells(list(cell_counts)):
            return "multilabel"
        separator = tag_cells.find_separator(cell_counts)
        if target_type := tag_cells.infer_text_target(cell_counts, separator):
            return target_type
        raise self._make_tag_question(cell_counts, str(separator))

    def _make_tag_question(self, cells: Iterable[str], separator: str) -> AmbiguousTargetError:
        example = next(cell for cell in cells if separator in cell)
        option = "target_type=multilabel to split them into tags"
        return self._make_question(f"has cells such as '{example[:60]}'", option)

    def _make_question(self, evidence: str, option: str) -> AmbiguousTargetError:
        return AmbiguousTargetError(
            f"It is unclear what to predict: the column '{self._name}' {evidence}. "
            f"Set {option}, or target_type=multiclass to make each value a class.",
            self._name,
            self._table.columns,
        )

    def _parse_distinct_numbers(self) -> Array:
        """Return each distinct cell's value under the decimal mark that suits most, or NaN if it is no exact number."""
        marks = [self._settings.decimal] if self._settings.decimal else number_parser.DECIMAL_MARKS
        readings = [number_parser.parse_numbers(self._distinct, marks[0])[0]]
        if np.isnan(readings[0]).any():
            readings += [number_parser.parse_numbers(self._distinct, mark)[0] for mark in marks[1:]]
        values = min(readings, key=lambda values: int(np.isnan(values).sum()))
        return np.where(to_mask(pc.match_substring_regex(self._distinct, number_parser.BOUND)), np.nan, values)

    def _are_padded_codes(self) -> bool:
        """Return whether some cells have a leading zero, as postal codes do."""
        return bool(pc.match_substring_regex(self._distinct, "^0[0-9]+$").true_count)

    def _count_cells(self) -> dict[str, int]:
        """Return the number of rows of each distinct cell, for up to `_MAX_SAMPLED_CELLS` of them."""
        counts = np.bincount(self._codes)[:_MAX_SAMPLED_CELLS].tolist()
        return dict(zip(self._distinct[:_MAX_SAMPLED_CELLS].to_pylist(), counts, strict=True))

    def read_classes(self) -> TableLabels:
        """Read the cells as written. `NA` is a class among words, and no label among numbers."""
        is_numeric = bool(number_parser.are_numbers(self._distinct).all())
        is_class = to_mask(pc.not_equal(blank_na_values(self._distinct), ""))
        if not is_numeric or not is_class.any():
            is_numeric, is_class = False, np.ones_like(is_class)
        advice = f"Is '{self._name}' the right label_column? {CLASS_LIMIT_ADVICE}"
        limits.check_limit("classes", int(is_class.sum()), limits.CLASSES, advice)
        is_labeled, remark = self.is_filled.copy(), None
        is_labeled[is_labeled] = is_class[self._codes]
        if is_numeric and not self._settings.target_type and is_ordered_scale(self._name, int(is_class.sum())):
            remark = f"Each value of '{self._name}' is a class. To predict it as a number: target_type=regression"
        spellings = self._distinct.to_pylist()
        if tag_cells.are_list_cells(spellings):
            spellings = [";".join(tag_cells.split_tag_cell(cell, None)) or NO_TAGS for cell in spellings]
        labels = ClassLabels(spellings, self._codes[is_class[self._codes]])
        return TableLabels(labels, is_labeled, remark)

    def read_numbers(self) -> SourceLabels:
        """Parse the cells by the table's rules for numbers. Any filled cell that is no exact number is an error."""
        table, name = self._table, self._name
        readings = number_parser.parse_with_each_mark(table.columns[name], self._settings.decimal)
        is_invalid = self.is_filled.copy()
        is_invalid[self.is_filled] = np.isnan(self._parse_distinct_numbers())[self._codes]
        if readings:  # a typed number is valid under any decimal mark
            is_invalid &= np.isnan(next(iter(readings.values()))) | self._flag_bounds()
        if is_invalid.any() or not readings:
            index = int(is_invalid.argmax())
            raise UserError(
                f"In {table.describe_row(index)}, the label '{table.get_text(name, index)}' in the column '{name}' is "
                "not an exact, finite number. Correct it, or leave it blank if the row has no label."
            )
        values, *other_values = readings.values()
        if other_values and not np.array_equal(values, other_values[0], equal_nan=True):
            marks = number_parser.infer_decimal_marks(table, self._read_decimal_evidence() | {name: readings})
            values = readings[marks[name]]
        return NumberLabels(values[self.is_filled])

    def _flag_bounds(self) -> Array:
        return to_mask(pc.match_substring_regex(self._cells, number_parser.BOUND))

    def _read_decimal_evidence(self) -> dict[str, number_parser.ValuesByMark]:
        """Return the values of the text columns that only one decimal mark suits."""
        readings = {
            name: number_parser.parse_with_each_mark(cells, None)
            for name, cells in self._table.columns.items()
            if pa.types.is_string(cells.type)
        }
        return {name: values for name, values in readings.items() if len(values) == 1}

    def read_tags(self) -> SourceLabels:
        """Split the cells into tags. Lists of 0 and 1 of one length are indicator vectors."""
        cell_counts, separator = self._count_cells(), self._settings.separator
        has_lists = tag_cells.are_list_cells(list(cell_counts))
        if separator is None and not has_lists:
            separator = tag_cells.find_separator(cell_counts)
        name_lists = [tag_cells.split_tag_cell(cell, separator) for cell in self._distinct.to_pylist()]
        are_vectors = has_lists and len(set(map(len, name_lists))) == 1 and set().union(*name_lists) <= {"0", "1"}
        if are_vectors and is_indicator_matrix(indicators := np.array(name_lists, int)):
            return read_indicator_matrix(indicators[self._codes], self._settings)
        return TagLabels.from_name_lists(name_lists, self._codes)


def read_indicator_columns(table: RawTable, names: Sequence[str], settings: LabelSettings) -> TableLabels:
    """Read a column of 0 and 1, or of true and false, for each tag. A row that is blank in all has no label."""
    if settings.target_type not in (None, "multilabel"):
        raise UserError(f"label_columns gives tags, but target_type is {settings.target_type}. Leave one out.")
    if len(names) < 2:
        raise UserError("label_columns takes a 0/1 column for each of at least two tags. For one, use label_column.")
    cells = np.column_stack([_parse_indicators(table, name) for name in names])
    is_blank = np.isnan(cells)
    is_labeled = ~is_blank.all(axis=1)
    if not is_labeled.any():
        raise UserError("Every one of label_columns is empty. Fill them in with 0 and 1.")
    for row, column in np.argwhere(is_blank & is_labeled[:, None])[:1].tolist():
        raise UserError(
            f"In {table.describe_row(row)}, '{names[column]}' is blank, but other label columns are not. "
            "Write 0 or 1, or leave them all blank if the row has no label."
        )
    indicators = cells[is_labeled] == 1
    for column in np.flatnonzero(~indicators.any(axis=0)).tolist():
        raise UserError(f"The column '{names[column]}' is never 1. Leave it out of label_columns.")
    return TableLabels(TagLabels.from_indicators(indicators, names), is_labeled)


def _parse_indicators(table: RawTable, name: str) -> Array:
    """Return the column `name` as float32 0 and 1, with NaN for a blank."""
    encoded: Any = to_text_column(table.get_column(name)).dictionary_encode()
    values_by_key = dict.fromkeys(FALSE_KEYS, 0.0) | dict.fromkeys(TRUE_KEYS, 1.0) | {"": np.nan}
    keys = normalize_categories(encoded.dictionary).to_pylist()
    values = np.array([values_by_key.get(key, -1) for key in keys], np.float32)[encoded.indices.to_numpy()]
    for index in np.flatnonzero(values == -1)[:1].tolist():
        raise UserError(
            f"In {table.describe_row(index)}, '{table.get_text(name, index)}' in the label column '{name}' "
            "is neither 0 nor 1."
        )
    return np.asarray(values)
