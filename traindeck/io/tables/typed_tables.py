"""Converts typed tables to `RawTable`: Arrow tables, DataFrames, workbook cells and lists of dicts."""

import datetime
import decimal
import json
import re
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from traindeck.core import limits
from traindeck.io.arrow_arrays import make_string_array
from traindeck.io.numeric_times import TICKS_PER_SECOND
from traindeck.io.tables.names import normalize_name
from traindeck.io.tables.raw_table import TYPED_NUMBER_PREFIX, RawTable, deduplicate_names, is_numeric_column

_INDEX_COLUMN = re.compile(r"__index_level_\d+__|__null_dask_index__")
_IMAGE_SIGNATURE = re.compile(
    rb"(?s)\xff\xd8\xff|\x89PNG|GIF8|BM.{4}\0{4}|II[*+]\0|MM\0[*+]|RIFF.{4}WEBP|.{4}ftyp[ahm][vesi][ifv]|P[1-6]\s"
)
_NAME_TYPE = re.compile(r"(large_)?string|u?int[0-9]|bool|null")
_TAG_COLUMN_NAMES = ("label", "labels", "tags", "target", "targets")
"""Under these names, equally long lists of whole numbers are labels, and not vectors to expand into columns."""
_MAX_KEY_BYTES = 32
"""Binary cells up to this size are keys, such as UUIDs and digests."""
_MAX_EXACT_INTEGER = 2**53


def convert_arrow_table(table: Any, name: str) -> RawTable:
    """Convert an Arrow table. Vector columns are expanded, and columns of other nested types are marked unusable."""
    columns: dict[str, Any] = {}
    unusable, duration_units, classes = {}, {}, _read_class_names(table)
    list_columns = set()
    titles = deduplicate_names([title.strip() for title in table.column_names])
    for title, field, chunks in zip(titles, table.schema, table.columns, strict=True):
        if _INDEX_COLUMN.fullmatch(title):
            continue
        column = _unwrap_extension(chunks.combine_chunks(), field)
        if title in classes and pa.types.is_integer(column.type):  # -1 is no label
            column = make_string_array(classes[title]).take(pc.if_else(pc.greater_equal(column, 0), column, None))
        vectors = _to_vector_matrix(column)
        if vectors is not None and normalize_name(title) in _TAG_COLUMN_NAMES and not (vectors % 1).any():
            column = column.cast(pa.list_(pa.int64()))
        elif vectors is not None:
            columns |= {f"{title}{index}": _simplify_column(pa.array(values)) for index, values in enumerate(vectors.T)}
            continue
        if _is_name_list_column(column):
            columns[title] = _format_lists(column, classes.get(title, ()))
            unusable[title] = f"of the type {column.type}. Give it as plain numbers or text"
            list_columns.add(title)
            continue
        if pa.types.is_duration(column.type):
            duration_units[title] = column.type.unit
        try:
            columns[title] = _simplify_column(column)
        except pa.ArrowException, KeyError, TypeError:
            columns[title] = pa.repeat("", len(table))
            unusable[title] = f"of the type {column.type}. Give it as plain numbers or text"
    return RawTable(
        name,
        columns,
        np.arange(1, table.num_rows + 1),
        unusable=unusable,
        list_columns=frozenset(list_columns),
        duration_units=duration_units,
    )


def convert_dataframe(frame: Any) -> RawTable:
    table = convert_arrow_table(convert_dataframe_to_arrow(frame), "The DataFrame")
    return replace(table, positional=list(frame.columns) == list(range(len(frame.columns))))


def convert_dataframe_to_arrow(frame: Any) -> Any:
    """Convert a DataFrame to an Arrow table without its index. Columns of mixed types become text."""
    limits.check_limit(
        "columns", len(frame.columns), limits.COLUMNS, "Use fewer columns, or give the numbers as an array."
    )
    columns = [
        _convert_values(frame[name] if isinstance(name, str) else frame.iloc[:, index])
        for index, name in _list_column_keys(frame)
    ]
    return pa.table(columns, names=list(map(str, frame.columns)))


def _list_column_keys(frame: Any) -> list[tuple[int, Any]]:
    """Return each column's position and name. The names are None if any occurs twice."""
    names = list(frame.columns)
    return list(enumerate(names if len(set(names)) == len(names) else [None] * len(names)))


def convert_records(records: Sequence[Mapping[Any, Any]], name: str) -> RawTable:
    titles = list(dict.fromkeys(key for record in records for key in record))
    limits.check_table(len(records), len(titles))
    columns = [_convert_values([record.get(title) for record in records]) for title in titles]
    return convert_arrow_table(pa.table(columns, names=list(map(str, titles))), name)


def _convert_values(values: Any) -> Any:
    """Convert a list or a Series. Arrow would coerce some mixtures of types, such as dates with numbers."""
    if "interval" in repr(getattr(values, "dtype", "")):  # the bins of `pandas.cut`
        return make_string_array(map(format_cell, values))
    types = set(map(type, values)) - {type(None)} if str(getattr(values, "dtype", "object")) == "object" else set()
    if types & {set, frozenset}:
        values = [sorted(value, key=str) if isinstance(value, set | frozenset) else value for value in values]
    if len(types) < 2 or not any(issubclass(kind, str | bool | datetime.date) for kind in types):
        try:
            return pa.array(values, from_pandas=True)
        except pa.ArrowException, OverflowError, UnicodeError, TypeError:
            pass
    return make_string_array(map(format_cell, values))


def convert_workbook_cells(cells: Sequence[Any]) -> Any:
    """Return a column of numbers if all `cells` are numbers or blank, and otherwise one of text."""
    if set(map(type, cells)) - {type(None)} not in ({float}, {int}, {int, float}):
        return make_string_array(map(format_cell, cells))
    values = np.array(cells, np.float64)
    is_blank, filled_values = np.isnan(values), np.nan_to_num(values)
    is_whole = not (filled_values % 1).any() and np.abs(filled_values).max() < _MAX_EXACT_INTEGER
    return pa.array(filled_values.astype(np.int64) if is_whole else values, mask=is_blank)


def format_cell(value: Any) -> str:
    """Return a typed value as a cell of a text column, in a spelling that keeps its value."""
    if isinstance(value, str):
        return value
    if value is None or str(value) in ("nan", "NaN", "<NA>", "NaT"):
        return ""
    if isinstance(value, float | np.floating | decimal.Decimal) and abs(value) != float("inf"):
        return str(int(value)) if value % 1 == 0 else TYPED_NUMBER_PREFIX + str(value)
    return str(value)


def convert_to_text(column: Any) -> Any:
    """Return a sheet's column as text that can be joined to other text, as `format_cell` spells it."""
    if pa.types.is_floating(column.type):
        return make_string_array(map(format_cell, column.to_pylist()))
    return column.cast(pa.string()).fill_null("") if is_numeric_column(column) else column


def _unwrap_extension(column: Any, field: Any) -> Any:
    """Return the plain values of an extension type. Arrow keeps one that is not registered in the field's metadata."""
    metadata = field.metadata or {}
    extension_name = getattr(column.type, "extension_name", metadata.get(b"ARROW:extension:name", b"").decode())
    storage = getattr(column, "storage", column)
    if extension_name != "pandas.period":
        return storage
    import pandas as pd

    frequency = getattr(column.type, "freq", None) or json.loads(metadata[b"ARROW:extension:metadata"])["freq"]
    periods = pd.PeriodIndex.from_ordinals(storage.fill_null(pd.NaT.value).to_numpy(), freq=frequency)
    return pa.array(periods.to_timestamp())


def _simplify_column(column: Any) -> Any:
    """Return numbers with nulls for NaN, the bytes of images, or text."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _simplify_column(column.dictionary_decode())
    if pa.types.is_struct(kind):  # an image, as Hugging Face stores one
        contents = column.field("bytes")
        has_contents = contents.null_count < len(contents)
        return contents.cast(pa.binary()).fill_null(b"") if has_contents else _simplify_column(column.field("path"))
    if pa.types.is_floating(kind):
        column = column.cast(pa.float32()) if pa.types.is_float16(kind) else column
        return pc.if_else(pc.is_nan(column), None, column)
    if is_numeric_column(column):
        return column
    if pa.types.is_decimal(kind):  # through text, since a direct cast to float64 does not round correctly
        return (
            column.cast(pa.string()).fill_null("") if kind.scale == 0 else column.cast(pa.string()).cast(pa.float64())
        )
    if pa.types.is_duration(kind):
        return pc.divide(column.cast(pa.int64()).cast(pa.float64(), safe=False), float(TICKS_PER_SECOND[kind.unit]))
    if pa.types.is_boolean(kind):
        column = pc.if_else(column, "True", "False")
    if "binary" in str(kind) and not pa.types.is_nested(kind):
        return _simplify_binary(column.cast(pa.binary()).fill_null(b""))
    return pc.utf8_trim_whitespace(column.cast(pa.string())).fill_null("")


def _simplify_binary(column: Any) -> Any:
    """Keep images as bytes, decode text, and spell keys in hexadecimal. Other content raises `TypeError`."""
    lengths = pc.binary_length(column)
    max_length = pc.max(lengths).as_py() or 0
    sample = column.filter(pc.greater(lengths, 0))[:50].to_pylist()
    if max_length > _MAX_KEY_BYTES and 2 * sum(bool(_IMAGE_SIGNATURE.match(cell)) for cell in sample) > len(sample):
        return column
    try:
        texts = column.cast(pa.string())
        if not pc.match_substring_regex(texts, r"[\x00-\x08\x0e-\x1f]").true_count:
            return pc.utf8_trim_whitespace(texts)
    except pa.ArrowInvalid:
        pass
    if max_length > _MAX_KEY_BYTES:
        raise TypeError(column.type)
    return make_string_array(
        str(uuid.UUID(bytes=cell)) if len(cell) == 16 else cell.hex() for cell in column.to_pylist()
    )


def _to_vector_matrix(column: Any) -> Any:
    """Return a column of equally long lists of numbers, such as embeddings, as a matrix. Otherwise return None."""
    if not hasattr(column, "value_lengths") or not is_numeric_column(values := column.flatten()) or column.null_count:
        return None
    lengths = pc.unique(column.value_lengths())
    return values.to_numpy(zero_copy_only=False).reshape(len(column), -1) if len(lengths) == 1 and len(values) else None


def _is_name_list_column(column: Any) -> bool:
    """Return whether the cells are lists of strings, integers or booleans, as tags are."""
    return hasattr(column, "value_lengths") and bool(_NAME_TYPE.match(str(column.type.value_type)))


def _format_lists(column: Any, class_names: Sequence[str]) -> Any:
    """Return each list as JSON, and a null as a blank. An integer is replaced by its name in `class_names`."""
    names_by_index = dict(enumerate(class_names))

    def format_item(item: Any) -> Any:
        return int(item) if isinstance(item, bool) else names_by_index.get(item, item)

    return make_string_array(
        "" if items is None else json.dumps(list(map(format_item, items)), ensure_ascii=False)
        for items in column.to_pylist()
    )


def _read_class_names(table: Any) -> dict[str, list[str]]:
    """Return the class names of each column of integer labels or lists of them, from Hugging Face's metadata."""
    try:
        features = json.loads(table.schema.metadata[b"huggingface"])["info"]["features"]
        features = {
            name: feature.get("feature", feature) for name, feature in features.items() if isinstance(feature, dict)
        }
        return {name: list(map(str, feature["names"])) for name, feature in features.items() if "names" in feature}
    except TypeError, KeyError, ValueError, AttributeError:
        return {}
