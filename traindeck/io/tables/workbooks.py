"""Reads the worksheets of Excel and OpenDocument workbooks as typed cells."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from python_calamine import CalamineError, PasswordError, SheetTypeEnum, SheetVisibleEnum, load_workbook

from traindeck.core import limits
from traindeck.core.errors import UserError

CellRange = tuple[tuple[int, int], tuple[int, int]]
"""The first and the last (row, column), counted from 0."""

_ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_UNCOMPUTED_FORMULA = re.compile(rb'<c r="([A-Z]+)[0-9]+"[^>]*><f[^>]*>[^<]*</f>(?:<v ?/>|<v></v>)?</c>')


@dataclass(frozen=True)
class Worksheet:
    rows: list[list[Any]]
    """From the cell A1. A blank cell is None."""
    merged_ranges: list[CellRange]

    def fill_merged_cells(self, first_body_row: int | None = None) -> None:
        """Copy each merged range's value down its first column.

        From `first_body_row`, also copy it across, unless the range is a whole row, as a heading is.
        """
        for (top, left), (bottom, right) in self.merged_ranges:
            if top >= len(self.rows) or left >= len(self.rows[top]):
                continue
            is_value = sum(cell is not None for cell in self.rows[top]) > 1
            fills_across = first_body_row is not None and top >= first_body_row and is_value
            width = min(right + 1, len(self.rows[top])) - left if fills_across else 1
            for row in self.rows[top : bottom + 1]:
                row[left : left + width] = [self.rows[top][left]] * width


class Workbook:
    def __init__(self, path: Path, book: Any) -> None:
        self._path, self._book = path, book
        sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        self.names: list[str] = [sheet.name for sheet in sheets]
        self.visible_names: list[str] = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]

    def read_worksheet(self, name: str) -> Worksheet:
        is_ods = self._path.suffix.lower() == ".ods"
        sheet = self._book.get_sheet_by_name(name, load_merged_cells=not is_ods)
        ranges = list(_read_ods_merges(self._path, name)) if is_ods else sheet.merged_cell_ranges
        worksheet = Worksheet(sheet.to_python(skip_empty_area=False, empty_as_none=True), ranges)
        worksheet.fill_merged_cells()
        return worksheet

    def find_uncomputed_columns(self) -> set[int]:
        """Return the indices of columns that have formulas with no stored result. Calamine reads those as blank."""
        if not zipfile.is_zipfile(self._path):
            return set()
        letters = set()
        with zipfile.ZipFile(self._path) as archive:
            for member in archive.namelist():
                if member.startswith("xl/worksheets/"):
                    with archive.open(member) as file:
                        letters.update(_UNCOMPUTED_FORMULA.findall(file.read(2**20)))
        return {sum(26**power * (code - 64) for power, code in enumerate(reversed(name))) - 1 for name in letters}


@contextmanager
def open_workbook(path: Path) -> Iterator[Workbook]:
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                limits.check_limit("bytes", sum(member.file_size for member in archive.infolist()), limits.TABLE_BYTES)
        with load_workbook(path) as book:
            yield Workbook(path, book)
    except PasswordError:
        raise UserError(f"{path.name} has a password. Save a copy without one.") from None
    except (CalamineError, zipfile.BadZipFile, ElementTree.ParseError) as error:
        raise UserError(f"{path.name} is not an Excel or OpenDocument workbook that can be read: {error}.") from None


def _read_ods_merges(path: Path, sheet_name: str) -> Iterator[CellRange]:
    """Calamine does not report merged cells for OpenDocument."""
    with zipfile.ZipFile(path) as archive:
        content = archive.read("content.xml")
    if b"-spanned=" not in content:
        return

    def get_count(element: ElementTree.Element, attribute: str) -> int:
        return int(element.get(f"{_ODS_TABLE}number-{attribute}", 1))

    for table in ElementTree.fromstring(content).iter(f"{_ODS_TABLE}table"):
        if table.get(f"{_ODS_TABLE}name") != sheet_name:
            continue
        row_index = 0
        for row in table.iter(f"{_ODS_TABLE}table-row"):
            column_index = 0
            for cell in row:
                height, width = get_count(cell, "rows-spanned"), get_count(cell, "columns-spanned")
                if height * width > 1:
                    yield (row_index, column_index), (row_index + height - 1, column_index + width - 1)
                column_index += get_count(cell, "columns-repeated")
            row_index += get_count(row, "rows-repeated")
