"""Reads table columns that hold images: as paths, as bytes or as pixels."""

import re
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import pyarrow as pa

from traindeck.core.arrays import Array
from traindeck.core.errors import UserError, format_list
from traindeck.io.tables.names import infer_split
from traindeck.io.tables.raw_table import to_text_column
from traindeck.modalities.schema import Column

_IMAGE_SUFFIX = re.compile(r"\.(avif|bmp|gif|hei[cf]|jfif|jpe?g|p[bgp]m|png|tiff?|webp)", re.IGNORECASE)
_COMMON_SUFFIXES = (".jpg", ".png", ".jpeg", ".tif", ".JPG", ".JPEG")


def is_binary_column(column: Any) -> bool:
    return bool(pa.types.is_binary(column.type) or pa.types.is_large_binary(column.type))


def is_image_column(column: Any) -> bool:
    """Return whether `column` holds image bytes, or mostly image file names. URLs do not count."""
    if is_binary_column(column):
        return True
    cells = [cell for cell in column[:50].to_pylist() if cell and isinstance(cell, str)]
    return (
        sum(bool(_IMAGE_SUFFIX.fullmatch(PureWindowsPath(cell).suffix)) and "://" not in cell for cell in cells)
        > len(cells) / 2
    )


def find_missing_suffix(column: Any, directory: Path) -> str:
    """Return the suffix that turns the ids in `column` into image files in or just below `directory`, or ''."""
    cells = [cell for cell in to_text_column(column[:4]).to_pylist() if 0 < len(cell) < 200]
    for base_directory in (directory, *directory.glob("*/")) if cells else ():
        for suffix in _COMMON_SUFFIXES:
            if sum(_is_file(base_directory / f"{cell}{suffix}") for cell in cells) > len(cells) / 2:
                return suffix
    return ""


def list_file_names(column: Any, directory: Path) -> list[str]:
    """Return the cells as relative paths, with forward slashes and any missing suffix."""
    suffix = "" if is_image_column(column) else find_missing_suffix(column, directory)
    return [cell.replace("\\", "/") + suffix for cell in to_text_column(column).to_pylist()]


def list_image_sources(column: Any, directory: Path, split: str | None = None) -> list[Any]:
    """Return each row's image bytes, or its path."""
    if is_binary_column(column):
        return list(column.to_pylist())
    names = list_file_names(column, directory)
    base_directory = _find_base_directory(directory, split, names)
    return [str(base_directory / name) for name in names]


def _find_base_directory(directory: Path, split: str | None, names: list[str]) -> Path:
    """Return the directory that `names` are relative to: the table's, or the one subdirectory that has them."""

    def contains_images(base_directory: Path) -> bool:
        return any(name and _is_file(base_directory / name) for name in names[:20])

    base_directories = [] if contains_images(directory) else sorted(filter(contains_images, directory.glob("*/")))
    base_directories = [
        base_directory for base_directory in base_directories if infer_split(base_directory.name) == split
    ] or base_directories
    if len(base_directories) > 1:
        candidates = format_list(base_directory.name for base_directory in base_directories)
        raise UserError(f"The table's images could be in {candidates}. Put the directory in each path.")
    return base_directories[0] if base_directories else directory


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # a cell that is too long to be a name
        return False


def parse_pixel_cells(column: Any) -> Array | None:
    """Return (n, pixels) if each cell holds an image's pixels separated by spaces, and otherwise None."""
    pattern = re.compile(r"[0-9][0-9 ]{390,}")
    if not pa.types.is_string(column.type) or not all(pattern.fullmatch(cell.as_py()) for cell in column):
        return None
    rows = [np.fromstring(cell.as_py(), np.int32, sep=" ") for cell in column]
    return np.stack(rows) if len(set(map(len, rows))) == 1 else None


def make_number_columns(names: Sequence[str]) -> list[Column]:
    return [Column(name=name, kind="number") for name in names]


def restore_integer_dtype(pixels: Array) -> Array:
    """Return `pixels` as int32 if they are all whole numbers. Table cells are always parsed as floats."""
    return pixels.astype(np.int32) if np.isfinite(pixels).all() and (pixels == np.round(pixels)).all() else pixels
