"""Reads a text file that may be compressed, and refuses one that is past a limit before it is in memory."""

import bz2
import codecs
import gzip
import io
import lzma
import zlib
from collections.abc import Callable
from compression import zstd
from pathlib import Path
from typing import Any

from traindeck.core import limits
from traindeck.core.errors import UserError
from traindeck.io.tables.csv_parser import count_lines

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zst": zstd.open}
_CHUNK_SIZE = 2**20
_MAX_HEADER_ROWS = 100


def get_format_suffix(name: str) -> str:
    """Return the lowercase suffix of `name`, before that of a compression."""
    path = Path(name.lower())
    return Path(path.stem).suffix if path.suffix in _OPENERS else path.suffix


def _open_file(path: Path) -> Any:
    return _OPENERS.get(path.suffix.lower(), open)(path, "rb")


def read_text_bytes(path: Path, *, has_quoted_lines: bool, has_line_limit: bool = True) -> bytes:
    """Return the decompressed content. With `has_quoted_lines`, a line break inside quotes starts no row."""
    try:
        size = line_count = 0
        with _open_file(path) as file:
            while chunk := file.read(_CHUNK_SIZE):
                size, line_count = size + len(chunk), line_count + (count_lines(chunk) or count_lines(chunk, b"\r"))
                limits.check_limit("bytes or more", size, limits.TABLE_BYTES)
                if has_line_limit and line_count > limits.EXAMPLES + _MAX_HEADER_ROWS:
                    _check_row_count(path, has_quoted_lines)
                    has_line_limit = False
        with _open_file(path) as file:
            return bytes(file.read())
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
        raise UserError(f"{path.name} cannot be read: {getattr(error, 'strerror', None) or error}.") from None


def _check_row_count(path: Path, has_quoted_lines: bool) -> None:
    """Count the rows that are not blank, a chunk at a time."""
    with _open_file(path) as file:
        is_utf_16 = file.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = io.TextIOWrapper(file, "utf-16" if is_utf_16 else "latin-1", errors="replace")
        row_count, is_inside_quotes = 0, False
        while chunk := text.read(_CHUNK_SIZE) + text.readline():
            if has_quoted_lines:
                parts = chunk.split('"')
                chunk = '"'.join(parts[is_inside_quotes::2])
                is_inside_quotes ^= len(parts) % 2 == 0
            lines = chunk.split("\n")[:-1]
            row_count += len(lines) - lines.count("")
            if row_count > limits.EXAMPLES + _MAX_HEADER_ROWS:
                limits.check_limit("rows or more", row_count, limits.EXAMPLES)
