"""Writes CSV cells that a spreadsheet program does not execute as formulas."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from traindeck.core.terminal import escape_control_characters

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?")
_OTHER_SEPARATOR = re.compile(r"[\r\t;]")
"""Characters at which spreadsheets also split cells, and which the csv module does not quote."""


def escape_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would take it for a formula."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def unescape_formula(cell: str) -> str:
    """Remove the apostrophe that `escape_formula` added."""
    return cell[1:] if cell and escape_formula(cell[1:]) == cell else cell


def format_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return CSV text with formulas escaped, and with every separator or line break inside a cell quoted."""
    text = io.StringIO()
    for row in (header, *rows):
        cells = [escape_formula(escape_control_characters(str(cell), keep="\t\n\r")) for cell in row]
        needs_quoting = any(map(_OTHER_SEPARATOR.search, cells))
        csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_ALL if needs_quoting else csv.QUOTE_MINIMAL).writerow(
            cells
        )
    return text.getvalue()
