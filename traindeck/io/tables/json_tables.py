"""JSON as a table: an object on each line, a list of objects, or an object of columns."""

import json
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from traindeck.core import limits
from traindeck.core.errors import UserError
from traindeck.io.tables.raw_table import RawTable
from traindeck.io.tables.typed_tables import convert_records


def read_json(content: str, name: str, *, has_lines: bool) -> RawTable:
    """With `has_lines`, a file of one object is one row, whatever the object holds."""
    is_list = content.lstrip().startswith("[")
    if not is_list and not has_lines:
        with suppress(json.JSONDecodeError, RecursionError):  # JSON Lines under the suffix .json
            return _convert_records(_extract_records(json.loads(content)), name)
    if is_list:
        return _convert_records(_parse_json(content, name, 1), name)
    lines = {number: line for number, line in enumerate(content.split("\n"), 1) if line.strip()}
    table = _convert_records([_parse_json(line, name, number) for number, line in lines.items()], name)
    return replace(table, rows=np.array(list(lines))) if table.columns else table


def _parse_json(text: str, name: str, first_line: int) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        line = first_line + getattr(error, "lineno", 1) - 1
        raise UserError(f"In {name}, line {line} is not a JSON object. Put one on each line.") from None


def _extract_records(document: Any) -> list[Any]:
    """Return the rows of one JSON object, in any orientation that `DataFrame.to_json` writes."""
    if not isinstance(document, dict) or not document:
        return [document]
    values = list(document.values())
    match document:
        case {"columns": list(names), "data": list(rows)} if all(
            isinstance(row, list) and len(row) == len(names) for row in rows
        ):
            return [dict(zip(map(str, names), row, strict=True)) for row in rows]
    lists = [value for value in values if isinstance(value, list) and value]
    if len(record_lists := [value for value in lists if isinstance(value[0], dict)]) == 1:
        return record_lists[0]
    if len(lists) == len(values) and len(set(map(len, lists))) == 1:
        return [dict(zip(document, row, strict=True)) for row in zip(*lists, strict=True)]
    if not all(isinstance(value, dict) for value in values):
        return [document]
    row_keys = list(dict.fromkeys(key for value in values for key in value))
    if all(map(str.isdecimal, document)) and not all(map(str.isdecimal, row_keys)):
        return values
    return [{column: cells.get(key) for column, cells in document.items()} for key in row_keys]


def _convert_records(records: list[Any], name: str) -> RawTable:
    limits.check_limit("rows", len(records), limits.EXAMPLES)
    if not all(isinstance(record, dict) for record in records):
        raise UserError(f'In {name}, each row must be an object, such as {{"text": "fine", "label": "good"}}.')
    return convert_records(records, name)
