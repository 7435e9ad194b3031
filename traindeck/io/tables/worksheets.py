"""Chooses the worksheet of a workbook that holds the table, and reads it with its cells' types."""

import re
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

from traindeck.core.errors import UserError, format_list, make_unknown_name_error
from traindeck.io.messages import Skipped
from traindeck.io.tables.header import HEADER_SEARCH_ROWS, Header, TableHints, assemble_table, find_header
from traindeck.io.tables.names import LABEL_NAMES, normalize_name
from traindeck.io.tables.raw_table import TYPED_NUMBER_PREFIX, RawTable
from traindeck.io.tables.typed_tables import convert_workbook_cells, format_cell
from traindeck.io.tables.workbooks import Workbook, Worksheet, open_workbook

_NOTES_NAME = re.compile(r"(?i).*\b(notes?|read ?me|about|info|legend|codebook|dictionary|metadata|instructions)\b.*")
_NO_VALUES = "formulas whose results are not stored. Open the file in a spreadsheet program, and save it again"

Tables = dict[str, tuple[Worksheet, Header]]


def read_workbook(path: Path, expected: TableHints) -> RawTable:
    with open_workbook(path) as book:
        tables = _read_tables(book, path.name, expected)
        name = _choose_table(tables, path.name, expected)
        worksheet, header = tables[name]
        worksheet.fill_merged_cells(header.rows_above_body)
        body = list(zip(*worksheet.rows[header.rows_above_body :], strict=True))
        table = assemble_table(path.name, header, list(map(convert_workbook_cells, body)))
        empty_indices = {index for index, cell in enumerate(header.cells) if cell and set(body[index]) <= {None, ""}}
        uncomputed_indices = empty_indices and empty_indices & book.find_uncomputed_columns()
    unusable = {column: _NO_VALUES for index, column in enumerate(table.columns) if index in uncomputed_indices}
    reason = f"the sheet '{name}' is read instead"
    unread_sheets = [
        Skipped(item=f"sheet '{other_name}'", reason=reason)
        for other_name in _exclude_notes(tables)
        if other_name != name
    ]
    return replace(table, unusable=unusable, ignored=table.ignored + unread_sheets)


def _read_tables(book: Workbook, file_name: str, expected: TableHints) -> Tables:
    """Return the requested worksheet, or else each visible one that has a table."""

    def read_table(name: str) -> tuple[Worksheet, Header]:
        worksheet = book.read_worksheet(name)
        filled_indices = (index for index, row in enumerate(worksheet.rows) if set(row) - {None, ""})
        row_count = max(islice(filled_indices, HEADER_SEARCH_ROWS), default=-1) + 1
        rows = [
            [format_cell(cell).strip().lstrip(TYPED_NUMBER_PREFIX) for cell in row]
            for row in worksheet.rows[:row_count]
        ]
        return worksheet, find_header(rows, f"The sheet '{name}' of {file_name}", expected)

    if requested := expected.sheet_name:
        names = [name for name in book.names if name.strip().casefold() == requested.strip().casefold()]
        if not names:
            raise make_unknown_name_error("sheet", requested, book.names)
        return {names[0]: read_table(names[0])}
    tables = {}
    for name in book.visible_names:
        with suppress(UserError):
            tables[name] = read_table(name)
    if not tables:
        raise UserError(f"{file_name} has no table in it: it needs a header and rows.")
    return tables


def _exclude_notes(tables: Tables) -> list[str]:
    """Return the sheets that neither are named as notes nor list another sheet's columns."""

    def is_notes(name: str) -> bool:
        worksheet, header = tables[name]
        rows = worksheet.rows[header.rows_above_body :]
        other_columns = {cell for other, (_, names) in tables.items() if other != name for cell in names.cells if cell}
        listing_count = sum(not other_columns.isdisjoint(row[:3]) for row in rows[:HEADER_SEARCH_ROWS])
        return bool(_NOTES_NAME.fullmatch(name)) or 2 * listing_count > len(rows)

    return [name for name in tables if not is_notes(name)]


def _choose_table(tables: Tables, file_name: str, expected: TableHints) -> str:
    """Prefer the sheets with the most expected columns, then those that are not notes, then those with a label."""
    columns = {name: set(map(normalize_name, header.cells)) for name, (_, header) in tables.items()}
    expected_names = set(map(normalize_name, [*expected.names, *filter(None, [expected.label_name])]))
    data_names, label_names = _exclude_notes(tables), set(map(normalize_name, LABEL_NAMES))

    def get_rank(name: str) -> tuple[int, bool, bool]:
        has_label = not expected_names and not columns[name].isdisjoint(label_names)
        return len(columns[name] & expected_names), name in data_names, has_label

    best_names = [name for name in tables if get_rank(name) == max(map(get_rank, tables))]
    if len(best_names) > 1:
        advice = "Save the one to read by itself." if expected.names else "Say which with sheet=NAME."
        raise UserError(f"{file_name} has tables on several sheets ({format_list(best_names)}). {advice}")
    return best_names[0]
