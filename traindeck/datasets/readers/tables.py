"""Reads a labeled dataset from one table, or from one or more tables for each split."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from traindeck.core import limits
from traindeck.core.arrays import Array
from traindeck.core.errors import UserError, format_list
from traindeck.core.file_listing import FileSignature, get_file_signature
from traindeck.datasets.examples import TRAIN, SourceExamples, to_split_indices
from traindeck.datasets.info import SPLITS
from traindeck.datasets.schema_inference.column_kinds import get_configured_kinds
from traindeck.datasets.schema_inference.inferred_inputs import InferredInputs
from traindeck.datasets.schema_inference.label_column import collapse_one_hot_labels, find_label_columns
from traindeck.datasets.schema_inference.tables import infer_table_inputs
from traindeck.io.messages import Skipped
from traindeck.io.tables.names import WORKBOOK_SUFFIXES, infer_split
from traindeck.io.tables.raw_table import RawTable, to_text_column
from traindeck.io.tables.table_files import read_table_file
from traindeck.io.tables.typed_tables import convert_to_text
from traindeck.modalities.image import image_columns
from traindeck.modalities.options import DataOptions
from traindeck.modalities.schema import Column
from traindeck.targets.labels.table_labels import read_indicator_columns, read_label_column

_EMBEDDED_DIRECTORY = "embedded"
_TOTAL = re.compile(r"(grand )?totals?:?|sum|average|mean", re.IGNORECASE)


def read_tables(
    files: Mapping[Path, str], options: DataOptions, scratch_directory: Path, archive_root: Path | None
) -> SourceExamples:
    """Read `files`, which map to their splits, train's first. Embedded images are written to `scratch_directory`."""
    tables = _read_raw_tables(files, options, scratch_directory)
    first = tables[0]
    tests = [table for table, split in zip(tables, files.values(), strict=True) if split == "test"]
    withheld = [name for name in first.columns if tests and not tests[0].has_column(name)]
    label_names = find_label_columns(first, options, withheld)
    skipped, labeled_tables = [], []
    for table, split in zip(tables, files.values(), strict=True):
        if any(map(table.has_column, label_names)):
            labeled_tables.append((table, split))
        else:
            skipped.append(Skipped(item=table.name, reason=f"no column '{label_names[0]}'"))
    prefixes = [f"{table.name} " if len(files) > 1 else "" for table, _ in labeled_tables]
    for prefix, (table, _) in zip(prefixes, labeled_tables, strict=True):
        skipped += [Skipped(item=prefix + item.item, reason=item.reason) for item in table.ignored + table.skipped]

    combined, table_indices = (
        _concatenate_tables([table for table, _ in labeled_tables]),
        np.repeat(np.arange(len(labeled_tables)), [len(part) for part, _ in labeled_tables]),
    )
    starts = pa.array([f"{prefix}row " for prefix in prefixes]).take(table_indices)
    names = pc.binary_join_element_wise(starts, pa.array(combined.rows).cast(pa.string()), "")
    if options.label_columns:
        table_labels = read_indicator_columns(combined, label_names, options.label_settings)
    else:
        table_labels = read_label_column(combined, label_names[0], options.label_settings)
    if not (is_labeled := table_labels.is_labeled).all():
        skipped += [Skipped(item=name, reason="no label") for name in names.filter(~is_labeled).to_pylist()]
        combined, names = combined.filter_rows(is_labeled), names.filter(is_labeled)
        table_indices = table_indices[is_labeled]

    fixed_columns = {name: Column(name=name, kind="label") for name in label_names}
    splits = to_split_indices(split for _, split in labeled_tables)[table_indices]
    is_only_split = set(files.values()) == {"train"}
    if split_column := _find_split_column(combined, options, label_names, is_only_split=is_only_split):
        fixed_columns[split_column], splits = (
            Column(name=split_column, kind="split"),
            _parse_split_column(combined, split_column),
        )
    referred: dict[str, FileSignature] = {}
    name_arrays = [names]

    def read_images(column: str) -> InferredInputs:
        from traindeck.datasets.schema_inference.files import infer_image_inputs

        paths, display_names = _resolve_image_paths(
            combined, column, [table for table, _ in labeled_tables], table_indices, splits
        )
        if archive_root and (
            outside := next(filter(partial(_is_outside, [archive_root, scratch_directory]), paths), None)
        ):
            raise UserError(f"The table points outside its archive, to {outside}. Put the images in the archive.")
        display_names = [
            row if path.startswith(str(scratch_directory / _EMBEDDED_DIRECTORY)) else name
            for path, name, row in zip(paths, display_names, names.to_pylist(), strict=True)
        ]
        referred.update(
            {path: get_file_signature(path) for path in paths if not path.startswith(str(scratch_directory))}
        )
        name_arrays.append(pa.array(display_names))
        return infer_image_inputs(paths, display_names, splits == TRAIN, options)

    content = infer_table_inputs(combined, fixed_columns, names, options, read_images)
    return replace(
        SourceExamples.from_content(content, table_labels.labels, splits, name_arrays[-1], skipped),
        referenced_files=referred,
        unlabeled_count=int((~is_labeled).sum()),
        remarks=(table_labels.remark,) if table_labels.remark else (),
    )


def _read_raw_tables(files: Mapping[Path, str], options: DataOptions, scratch_directory: Path) -> list[RawTable]:
    """Read each file without its footer. Later files take their column names from the first."""
    if options.sheet and not any(file.name.lower().endswith(WORKBOOK_SUFFIXES) for file in files):
        raise UserError(f"The setting sheet is '{options.sheet}', but {next(iter(files)).name} is not a workbook.")
    tables: list[RawTable] = []
    prefers_one_label = not options.label_settings.expects_tags
    for number, file in enumerate(files):
        known_names = () if not tables or tables[0].positional else list(tables[0].columns)
        table = read_table_file(
            file,
            min_columns=1 if tables else 2,
            known_names=known_names,
            label_name=options.label_column or next(iter(options.label_columns), None),
            prefers_one_label=prefers_one_label,
            sheet_name=options.sheet,
            has_header=not tables or not tables[0].positional,
        )
        if sum(other_file.name == file.name for other_file in files) > 1:
            table = replace(table, name=f"{file.parent.name}/{file.name}")
        if tables and table.positional and len(table.columns) == len(tables[0].columns):
            table = table.rename_columns(list(tables[0].columns))
        if not options.label_column and not options.label_columns:
            table = collapse_one_hot_labels(table, prefers_one_label=prefers_one_label)
        table = _drop_footer(table)
        tables.append(_extract_embedded_images(table, scratch_directory / _EMBEDDED_DIRECTORY / str(number)))
        limits.check_limit("rows or more", sum(map(len, tables)), limits.EXAMPLES)
    return tables


def _drop_footer(table: RawTable) -> RawTable:
    """Skip the notes and totals among the last ten rows."""
    count = len(table)
    while count > 1 and len(table) - count < 10:
        cells = [
            str(cell) for column in table.columns.values() if (cell := column[count - 1].as_py()) not in ("", None)
        ]
        is_note = len(cells) == 1 and len(table.columns) > 2
        is_total = cells and _TOTAL.fullmatch(cells[0]) and _is_unique_cell(table, cells[0])
        if not (is_note or is_total):
            break
        count -= 1
    notes = [Skipped(item=f"row {row}", reason="a note or a total below the table") for row in table.rows[count:]]
    return replace(table.filter_rows(np.arange(len(table)) < count), skipped=table.skipped + notes)


def _is_unique_cell(table: RawTable, cell: str) -> bool:
    columns = [column for column in table.columns.values() if pa.types.is_string(column.type)]
    return sum(int(pc.equal(column, cell).true_count) for column in columns) == 1


def _extract_embedded_images(table: RawTable, directory: Path) -> RawTable:
    """Write binary cells to files in `directory`, and return the table with their paths instead."""
    columns = dict(table.columns)
    for number, (name, column) in enumerate(table.columns.items()):
        if image_columns.is_binary_column(column):
            directory.mkdir(parents=True, exist_ok=True)
            paths = [
                directory / f"{number}-{index}.png" for index in range(len(column))
            ]  # the content tells the format
            for path, cell in zip(paths, column, strict=True):
                path.write_bytes(cell.as_py())
            columns[name] = pa.array(map(str, paths))
    return replace(table, columns=columns)


def _concatenate_tables(tables: Sequence[RawTable]) -> RawTable:
    """Concatenate the rows of `tables`, which must all have the first one's columns."""
    first, *later_tables = tables
    if not later_tables:
        return first
    for table in later_tables:
        if missing := [name for name in first.columns if not table.has_column(name)]:
            raise UserError(f"{table.name} lacks columns that {first.name} has: {format_list(missing)}.")
    starts = np.cumsum([0, *map(len, tables)]).tolist()
    return replace(
        first,
        columns={
            name: _concatenate_columns([table.columns[table.resolve_column(name)] for table in tables])
            for name in first.columns
        },
        rows=np.concatenate([table.rows for table in tables]),
        parts=[(start, table.name) for start, table in zip(starts, tables, strict=False)],
    )


def _concatenate_columns(parts: list[Any]) -> Any:
    """Concatenate Arrow arrays, as text if their types differ."""
    return pa.concat_arrays(parts if len({part.type for part in parts}) == 1 else list(map(convert_to_text, parts)))


def _find_split_column(
    table: RawTable, options: DataOptions, label_names: list[str], *, is_only_split: bool
) -> str | None:
    """Return the column that gives each row's split: the configured one, or one called `split`, or None."""
    configured_kinds = get_configured_kinds(table, options)
    if configured_names := [name for name, kind in configured_kinds.items() if kind == "split"]:
        return configured_names[0]
    name = table.find_column("split")
    if name is None or name in label_names or name in configured_kinds or not is_only_split:
        return None
    return name if any(map(infer_split, pc.unique(to_text_column(table.columns[name]))[:100].to_pylist())) else None


def _parse_split_column(table: RawTable, name: str) -> Array:
    """Return each row's index in `SPLITS`, from the column `name`."""
    encoded = to_text_column(table.columns[name]).dictionary_encode()
    cells, codes = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
    for code, cell in enumerate(cells):
        if not infer_split(cell):
            location = table.describe_row(int(np.argmax(codes == code)))
            raise UserError(f"In {location}, the split is '{cell}'. It must be train, validation or test.")
    return np.asarray(to_split_indices(str(infer_split(cell)) for cell in cells)[codes])


def _resolve_image_paths(
    combined: RawTable, column: str, tables: list[RawTable], table_indices: Array, splits: Array
) -> tuple[list[str], list[str]]:
    """Return each row's image path and display name. Each table and split may have its own image directory."""
    paths, names = np.empty(len(combined), object), np.empty(len(combined), object)
    has_several_directories = len({table.directory for table in tables}) > 1
    for part, split in sorted(set(zip(table_indices.tolist(), splits.tolist(), strict=True))):
        rows, directory = np.flatnonzero((table_indices == part) & (splits == split)), tables[part].directory
        cells = combined.columns[column].take(rows)
        paths[rows] = image_columns.list_image_sources(cells, directory, SPLITS[split])
        names[rows] = [
            f"{directory.name}/{name}" if has_several_directories else name
            for name in image_columns.list_file_names(cells, directory)
        ]
    return paths.tolist(), names.tolist()


def _is_outside(directories: list[Path], path: str) -> bool:
    """Return whether `path` resolves to none of `directories`."""
    return not any(Path(path).resolve().is_relative_to(directory.resolve()) for directory in directories)
