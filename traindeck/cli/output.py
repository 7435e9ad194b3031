"""Prints results to standard output, and everything else to standard error. Control characters are escaped."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from traindeck.core.terminal import escape_control_characters


def print_messages(*lines: str) -> None:
    """Print each line to standard error."""
    for text in lines:
        print(escape_control_characters(text), file=sys.stderr)


@contextmanager
def show_progress() -> Iterator[Callable[[str], None]]:
    """Yield a progress callback: a spinner in a terminal, and otherwise a line for each step."""
    if not sys.stderr.isatty():
        yield lambda text: print_messages(f"{text}.")
        return
    from rich.console import Console

    with Console(stderr=True).status("") as status:
        yield status.update


def print_line(text: str = "") -> None:
    print(escape_control_characters(text))


def print_json(value: Any) -> None:
    from pydantic_core import to_json

    print(to_json(value, indent=1, ensure_ascii=True, inf_nan_mode="null").decode())


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns that are never truncated or wrapped, so that ids can be copied."""
    from rich.cells import cell_len

    cells = [
        [escape_control_characters(" ".join(re.split(r"[\t\n]", str(cell)))) for cell in row] for row in (header, *rows)
    ]
    columns = list(zip(*cells, strict=True))
    widths = [max(map(cell_len, column)) for column in columns]
    numeric = [all(re.fullmatch(r"[-+±\d.,%e ]*", cell) for cell in column[1:]) for column in columns]
    for row in cells:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        print(
            "  ".join(
                gap + cell if is_numeric else cell + gap
                for cell, gap, is_numeric in zip(row, gaps, numeric, strict=True)
            ).rstrip()
        )
