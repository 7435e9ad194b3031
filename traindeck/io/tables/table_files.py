"""Reads a table file of any supported format."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from traindeck.core import limits
from traindeck.core.errors import UserError
from traindeck.io.arrays import is_dataframe
from traindeck.io.tables.delimited import read_delimited
from traindeck.io.tables.fasttext import is_fasttext, read_fasttext
from traindeck.io.tables.header import TableHints
from traindeck.io.tables.json_tables import read_json
from traindeck.io.tables.names import WORKBOOK_SUFFIXES
from traindeck.io.tables.raw_table import RawTable
from traindeck.io.tables.text_files import get_format_suffix, read_text_bytes
from traindeck.io.tables.typed_files import TYPED_SUFFIXES, read_typed_file
from traindeck.io.tables.typed_tables import convert_arrow_table, convert_dataframe_to_arrow
from traindeck.io.tables.unsupported_formats import describe_wrong_suffix, refuse_unsupported_format
from traindeck.io.text_decoding import decode_text

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")


def read_table_file(
    path: Path,
    *,
    min_columns: int = 2,
    known_names: Collection[str] = (),
    label_name: str | None = None,
    sheet_name: str | None = None,
    has_header: bool = True,
    prefers_one_label: bool = False,
) -> RawTable:
    """Read the table at `path`.

    `prefers_one_label` is for `read_fasttext`. The other keywords are the `TableHints` that locate a header and sheet.
    """
    limits.check_limit("bytes", path.stat().st_size, limits.TABLE_BYTES)
    refuse_unsupported_format(path)
    suffix, hints = (
        get_format_suffix(path.name),
        TableHints(min_columns, known_names, label_name, sheet_name, has_header),
    )
    if suffix in TYPED_SUFFIXES:
        typed_table = read_typed_file(path, suffix)
        raw_table = convert_arrow_table(
            convert_dataframe_to_arrow(typed_table) if is_dataframe(typed_table) else typed_table, path.name
        )
    elif suffix in WORKBOOK_SUFFIXES:
        from traindeck.io.tables.worksheets import read_workbook

        raw_table = read_workbook(path, hints)
    else:
        raw_table = _read_text_table(path, suffix, hints, prefers_one_label)
    if not len(raw_table) or len(raw_table.columns) < min_columns:
        raise UserError(f"{path.name} has no table in it: it needs rows, with a label and an input.")
    return replace(raw_table, directory=path.parent)


def _read_text_table(path: Path, suffix: str, hints: TableHints, prefers_one_label: bool) -> RawTable:
    """Read a JSON, fastText or delimited file."""
    data = read_text_bytes(path, has_quoted_lines=suffix not in _JSON_SUFFIXES, has_line_limit=suffix != ".json")
    try:
        content = decode_text(data)
    except UserError as error:
        raise UserError(f"{path.name} cannot be read: {describe_wrong_suffix(data) or error}.") from None
    del data  # a table may take a gigabyte, so only one copy stays while it is parsed
    if suffix in _JSON_SUFFIXES:
        return read_json(content, path.name, has_lines=suffix != ".json")
    if is_fasttext(content):
        return read_fasttext(content, path.name, prefers_one_label=prefers_one_label)
    data = content.encode()
    del content
    return read_delimited(data, path.name, hints)
