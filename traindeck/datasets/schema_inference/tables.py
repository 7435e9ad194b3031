"""Infers the schema of a labeled table, whose examples are images, texts or rows."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from traindeck.core.arrays import Array
from traindeck.core.digests import compute_digests
from traindeck.core.errors import UserError, format_list
from traindeck.datasets.schema_inference.arrays import are_images, infer_pixel_inputs
from traindeck.datasets.schema_inference.column_kinds import infer_column_kinds
from traindeck.datasets.schema_inference.inferred_inputs import InferredInputs, KeyColumn, require_modality
from traindeck.io.inputs import Inputs
from traindeck.io.messages import Skipped
from traindeck.io.tables import number_parser
from traindeck.io.tables.names import NUMBERED_NAME, PIXEL_NAME, TEXT_NAMES, normalize_name
from traindeck.io.tables.raw_table import RawTable, to_mask
from traindeck.modalities.image import image_columns
from traindeck.modalities.options import DataOptions, ImportOptions
from traindeck.modalities.schema import INPUT_KINDS, Column, Schema
from traindeck.modalities.tabular.column_parser import assemble_inputs, infer_formats
from traindeck.modalities.tabular.column_profile import ColumnProfile
from traindeck.modalities.tabular.date_parser import read_dates
from traindeck.modalities.tabular.row_identity import CellDigester

Columns = dict[str, Column]


def infer_table_inputs(
    table: RawTable,
    fixed_columns: Mapping[str, Column],
    row_names: Any,
    options: DataOptions,
    read_images: Callable[[str], InferredInputs] | None = None,
) -> InferredInputs:
    """Infer the kinds of the columns other than `fixed_columns` (label and split), and parse the inputs.

    `read_images` reads the files that a column names. Unusable rows are skipped under their `row_names`; if that is
    None, every row is kept.
    """
    profiles = {
        name: ColumnProfile(name, cells, options.decimal)
        for name, cells in table.columns.items()
        if name not in fixed_columns
    }
    columns = _restrict_to_modality(
        infer_column_kinds(table, profiles, options), table, profiles, options, bool(read_images)
    )
    inputs = [name for name, column in columns.items() if column.kind in INPUT_KINDS]
    kinds = {columns[name].kind for name in inputs}
    if kinds == {"picture"} and read_images:
        pixels = image_columns.parse_pixel_cells(table.columns[inputs[0]])
        inferred = read_images(inputs[0]) if pixels is None else infer_pixel_inputs(pixels, pixels, options)
    elif kinds == {"text"} and options.modality != "rows" and (len(inputs) == 1 or options.modality == "texts"):
        inferred = _make_text_inputs(table, inputs, row_names)
    else:
        inferred, columns = _infer_row_inputs(table, columns, profiles, options)

    metadata_columns = {
        name: profiles[name].cells
        if inferred.kept_indices is None
        else profiles[name].cells.take(inferred.kept_indices)
        for name, column in columns.items()
        if column.kind in ("ignored", "group") and name not in table.unusable and not profiles[name].is_empty
    }
    every_column = tuple((columns | dict(fixed_columns))[name] for name in table.columns)
    schema = inferred.schema.model_copy(
        update={"columns": every_column, "positional": table.positional, "decimal": options.decimal}
    )
    inferred = replace(inferred, schema=schema, metadata=inferred.metadata | metadata_columns)
    return _add_row_keys(inferred, _make_digester(table, profiles, options, bool(read_images)), profiles, options)


def _make_digester(
    table: RawTable, profiles: Mapping[str, ColumnProfile], options: DataOptions, has_files: bool
) -> CellDigester:
    """Decide the columns' kinds as if no setting chose the inputs or said how cells are written."""
    structural_kinds = tuple(pair for pair in options.column_kinds if pair.endswith(":group"))
    defaults = DataOptions(group_column=options.group_column, column_kinds=structural_kinds)
    if options.decimal:
        profiles = {name: ColumnProfile(name, profile.cells, None) for name, profile in profiles.items()}
    try:
        columns = infer_column_kinds(table, profiles, defaults)
    except UserError:  # no column is an input by default
        columns = infer_column_kinds(table, profiles, options)
    return CellDigester(table, profiles, _restrict_to_modality(columns, table, profiles, defaults, has_files))


def _add_row_keys(
    inferred: InferredInputs, digester: CellDigester, profiles: Mapping[str, ColumnProfile], options: DataOptions
) -> InferredInputs:
    """Add the rows' ids, groups and times. An image's id stays the digest of its content."""
    kept_indices, schema = slice(None) if inferred.kept_indices is None else inferred.kept_indices, inferred.schema
    if schema.modality != "pictures":
        names = _select_identity_columns(digester, options)
        ids, by_chance = digester.compute_ids(names)
        inferred = replace(
            inferred,
            ids=ids,
            by_chance=by_chance,
            identity_columns=tuple(sorted(map(normalize_name, names))),
            repeated_texts=digester.link_repeated_texts(names),
        )
    if schema.modality == "rows":
        inferred = replace(inferred, digests=digester.digest_columns([column.name for column in schema.inputs]))
    if group_names := [name for name, column in digester.columns.items() if column.kind == "group"]:
        inferred = replace(
            inferred, group=KeyColumn(group_names[0], digester.compute_groups(group_names[0])[kept_indices])
        )
    if time := _read_time_column(digester.table, schema, profiles, options):
        inferred = replace(inferred, time=replace(time, values=time.values[kept_indices]))
    return inferred


def _select_identity_columns(digester: CellDigester, options: DataOptions) -> list[str]:
    """Return the recorded identity columns, or else the only text, or else every column but row ids and empty ones."""
    columns = digester.columns
    if isinstance(options, ImportOptions) and options.identity_columns:
        return [name for name in columns if normalize_name(name) in options.identity_columns]
    inputs = [name for name, column in columns.items() if column.kind in INPUT_KINDS]
    if len(inputs) == 1 and columns[inputs[0]].kind == "text":
        return inputs
    names = [name for name, column in columns.items() if not column.row_id and not digester.profiles[name].is_empty]
    return [name for name in names if name not in digester.table.unusable] or list(columns)


def _restrict_to_modality(
    columns: Columns, table: RawTable, profiles: Mapping[str, ColumnProfile], options: DataOptions, has_files: bool
) -> Columns:
    """Ignore all other inputs if the table has an image column, or if its modality is texts."""
    inputs = [name for name, column in columns.items() if column.kind in INPUT_KINDS]
    selected_names, kind = [name for name in inputs if columns[name].kind == "picture"][:1], "picture"
    if has_files and not selected_names and options.modality in (None, "pictures"):
        selected_names = _find_implicit_image_columns(table, columns, profiles, inputs)
    if options.modality == "texts":
        string_names = [name for name in inputs if columns[name].kind in ("text", "category", "picture")]
        selected_names, kind = (
            [name for name in string_names if columns[name].kind == "text" or options.input_columns],
            "text",
        )
        selected_names = selected_names or string_names[:1]
        if not selected_names:
            raise UserError(f"The setting modality is texts, but {format_list(inputs)} hold no words. Leave it out.")
    elif options.modality == "rows" or not has_files:
        return columns | {
            name: Column(name=name, kind="ignored", reason="the names of images") for name in selected_names
        }
    elif not selected_names and len(inputs) == 1 and columns[inputs[0]].kind == "category" and not options.column_kinds:
        profile = profiles[inputs[0]]
        if not profile.values_by_mark and (profile.mean_word_count > 1 or profile.name.casefold() in TEXT_NAMES):
            selected_names, kind = inputs, "text"
    if not selected_names:
        return columns
    reason = f"not used, since the {kind}s of '{selected_names[0]}' are the input"
    unused = {name: columns[name].model_copy(update={"kind": "ignored", "reason": reason}) for name in inputs}
    return columns | unused | {name: Column(name=name, kind=kind) for name in selected_names}


def _find_implicit_image_columns(
    table: RawTable, columns: Columns, profiles: Mapping[str, ColumnProfile], inputs: list[str]
) -> list[str]:
    """Return the columns that hold an image's pixels in one cell, or the ids of image files."""
    if len(inputs) == 1 and (pixels := image_columns.parse_pixel_cells(table.columns[inputs[0]])) is not None:
        return inputs if are_images(pixels) else []
    ids = [name for name in columns if len(columns) == 1 and profiles[name].distinct_fraction > 0.5]
    return [name for name in ids if image_columns.find_missing_suffix(table.columns[name], table.directory)]


def _make_text_inputs(table: RawTable, names: list[str], row_names: Any) -> InferredInputs:
    texts = table.join_texts(names)
    is_blank = to_mask(pc.equal(pc.utf8_trim_whitespace(texts), "")) & (row_names is not None)
    skipped = [Skipped(item=row_names[index].as_py(), reason="no text") for index in np.flatnonzero(is_blank)]
    digests = compute_digests(texts.cast(pa.binary()).to_pylist())
    return InferredInputs(
        Schema(modality="texts"), Inputs.from_texts(texts), digests, skipped=skipped, is_blank=is_blank
    )


def _infer_row_inputs(
    table: RawTable, columns: Columns, profiles: Mapping[str, ColumnProfile], options: DataOptions
) -> tuple[InferredInputs, Columns]:
    """Parse the input columns as rows, or as images if they are pixels. Also return the columns with formats."""
    columns, values = infer_formats(table, columns, profiles, options)
    inputs = assemble_inputs(list(values.values()), len(table))
    if not inputs.strings and _are_pixels(list(values), inputs.array, options):
        pixels = image_columns.restore_integer_dtype(np.ascontiguousarray(inputs.array))
        return infer_pixel_inputs(pixels, pixels, options), columns | {
            name: Column(name=name, kind="picture") for name in values
        }
    require_modality(options, "rows", "a table of other columns")
    return InferredInputs(Schema(modality="rows"), inputs, np.zeros(len(table), np.uint64)), columns


def _are_pixels(names: list[str], rows: Array, options: DataOptions) -> bool:
    """Return whether the numeric columns `names` are the pixels of square images."""
    if options.modality:
        return bool(options.modality == "pictures")
    if math.isqrt(len(names)) ** 2 != len(names) or not np.isfinite(rows).all():
        return False
    return all(map(PIXEL_NAME.fullmatch, names)) or (all(map(NUMBERED_NAME.fullmatch, names)) and are_images(rows))


def _read_time_column(
    table: RawTable, schema: Schema, profiles: Mapping[str, ColumnProfile], options: DataOptions
) -> KeyColumn | None:
    """Read the column that `time_column` names. `auto` takes the first readable column of event times."""
    if options.time_column == "none":
        return None
    if options.time_column != "auto":
        return _read_times(table, table.resolve_column(options.time_column), profiles, options)
    for column in schema.columns:
        if column.is_event_time:
            with suppress(UserError):
                return _read_times(table, column.name, profiles, options)
    return None


def _read_times(table: RawTable, name: str, profiles: Mapping[str, ColumnProfile], options: DataOptions) -> KeyColumn:
    if name not in profiles:
        raise UserError(f"The time_column cannot be '{name}', which holds the labels or the splits.")
    if readings := profiles[name].values_by_mark:
        return KeyColumn(name, readings[number_parser.infer_decimal_marks(table, {name: readings})[name]])
    return KeyColumn(name, read_dates(table, name, options.date_order)[0])
