"""Splits text cells into tags, and decides whether a column's cells are sets of tags."""

import ast
import json
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress

from traindeck.targets.metric_definitions import TargetType

SEPARATORS = (";", "|", ",")
_ITEM = r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+"|-?[0-9]++"""
_LIST = re.compile(rf"\[\s*+(?:(?:{_ITEM})[,\s]*+)*+\]")
_MIN_RECOMBINED_FRACTION = 0.7
"""Of the names in cells that have several, this fraction must also occur in a different cell."""
_MIN_MULTIPLE_FRACTION = 0.01
"""If fewer of the examples have several names, those may as well be mistakes among classes."""


def parse_list_cell(cell: str) -> list[str] | None:
    """Return the items of a list of names or integers as JSON, Python or NumPy writes it, or None for other text."""
    if not cell.startswith("["):
        return None
    with suppress(ValueError, RecursionError):
        items = json.loads(cell)
        if not any(isinstance(item, list | dict) for item in items):
            return [str(item) for item in items if item is not None]
    with suppress(ValueError, SyntaxError):
        if _LIST.fullmatch(cell):
            return [str(ast.literal_eval(item)) for item in re.findall(_ITEM, cell)]
    return None


def are_list_cells(cells: Sequence[str]) -> bool:
    """Return whether most of the distinct `cells` are lists. The others then count as lists of one name."""
    sample = cells[:1_000]
    return 2 * sum(parse_list_cell(cell) is not None for cell in sample) > len(sample)


def split_tag_cell(cell: str, separator: str | None) -> list[str]:
    """Return the names in a cell that is a list, or that has `separator` between them."""
    if (items := parse_list_cell(cell)) is not None:
        return items
    return [name for part in (cell.split(separator) if separator else [cell]) if (name := part.strip())]


def find_separator(cell_counts: Mapping[str, int]) -> str | None:
    """Return the one of `SEPARATORS` whose names recur most, or None if no cell has any."""
    present = [separator for separator in SEPARATORS if any(separator in cell for cell in cell_counts)]
    return max(present, key=lambda separator: _measure_recombination(cell_counts, separator), default=None)


def may_be_joined_indices(cell_counts: Mapping[str, int]) -> bool:
    """Return whether cells such as `3,27` may be tag indices: each part is a cell too, and those are most rows.

    Halves, as in the rating `3,5`, are numbers with a decimal comma.
    """
    joined_cells = [cell for cell in cell_counts if "," in cell]
    if not all(part.isdecimal() and part in cell_counts for cell in joined_cells for part in cell.split(",")):
        return False
    is_minority = 2 * sum(cell_counts[cell] for cell in joined_cells) <= sum(cell_counts.values())
    return is_minority and any(cell.partition(",")[2] != "5" for cell in joined_cells)


def infer_text_target(cell_counts: Mapping[str, int], separator: str | None) -> TargetType | None:
    """Return the target of text labels, given each distinct cell's number of examples. None means that it is unclear.

    `Portland, OR` and `Salem, OR` share a name too, but each name has a fixed position in cells of one length.
    """
    if separator is None or _measure_recombination(cell_counts, separator) < _MIN_RECOMBINED_FRACTION:
        return "multiclass"
    positions, multiple_count = defaultdict(set), 0
    for cell, count in cell_counts.items():
        names = split_tag_cell(cell, separator)
        multiple_count += count if len(names) > 1 else 0
        for index, name in enumerate(names):
            positions[name].add((index, len(names)))
    if all(len(name_positions) == 1 for name_positions in positions.values()):
        return "multiclass" if separator == "," else None
    return "multilabel" if multiple_count >= _MIN_MULTIPLE_FRACTION * sum(cell_counts.values()) else None


def _measure_recombination(cell_counts: Mapping[str, int], separator: str) -> float:
    """Return the fraction of the names in cells with several that also occur in a different cell."""
    name_sets = {cell: set(split_tag_cell(cell, separator)) for cell in cell_counts}
    cells_per_name = Counter(name for names in name_sets.values() for name in names)
    recombined_count = total_count = 0
    for cell, names in name_sets.items():
        if len(names) > 1:
            recombined_count += cell_counts[cell] * sum(cells_per_name[name] > 1 for name in names)
            total_count += cell_counts[cell] * len(names)
    return recombined_count / max(total_count, 1)
