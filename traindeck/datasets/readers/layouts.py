"""Detects a dataset's layout, and calls the reader for it."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from traindeck.core.errors import UserError, format_list
from traindeck.core.file_listing import list_files
from traindeck.datasets.examples import SourceExamples
from traindeck.datasets.info import SPLITS
from traindeck.datasets.readers import archives, arrays, news
from traindeck.datasets.readers.class_directories import read_class_directories
from traindeck.datasets.schema_inference.files import is_image_file
from traindeck.io.messages import Skipped
from traindeck.io.natural_sort import make_natural_sort_key
from traindeck.io.tables.names import MAYBE_TABLE_SUFFIXES, infer_split, is_table_name
from traindeck.io.tables.unsupported_formats import UNSUPPORTED_SUFFIXES
from traindeck.modalities.options import DataOptions

_IMAGE_DIRECTORY = re.compile(r"((train|test)_)?(image|img)s?", re.IGNORECASE)
"""Beside a table, a directory with this name holds the images that the table lists, and is no class."""
_SHARD = re.compile(r"[-_.]\d+[-_]of[-_]\d+(-[0-9a-f]+)?|^\d+(?=\.)|^part[-_.]\d+[^.]*")
_COMMON_SUFFIXES = (".csv", ".tsv", ".tab", ".csv.gz", ".xlsx", ".xlsm", ".parquet", ".pq", ".jsonl", ".ndjson", ".npz")
"""A table in another format beside one of these is usually a copy of it, or its codebook."""
_NO_DATA = re.compile(r"readme|licen[cs]e|.*submission|dataset_(dict|infos?)|state\.json", re.IGNORECASE)
_LAYOUTS_MESSAGE = (
    "Traindeck reads a directory for each class, a table (CSV, Excel, Parquet or JSON Lines), an .npz file, "
    "a directory of IDX files, or a zip or tar of any of these."
)


def read_source(
    source: str | Path, files: list[str], options: DataOptions, scratch_directory: Path
) -> tuple[SourceExamples, DataOptions]:
    """Read a built-in dataset's name or a path. `files` lists the path's content if it is a directory.

    Archives are extracted into `scratch_directory`. The options are returned with any defaults of the source.
    """
    if source == "mnist":
        return arrays.read_mnist(options), options
    path = None if isinstance(source, str) else source
    if path is None or (path.is_file() and news.is_news_archive(path)):
        return news.read_news(path, options), news.apply_defaults(options)
    if not path.is_file():
        return _read_directory(path, files, options, scratch_directory, None), options
    if not path.name.lower().endswith(archives.SUFFIXES):
        return _read_files([path], options, scratch_directory, None), options
    unpacked = scratch_directory / path.name  # messages name the directory
    unpacked.mkdir(parents=True)
    skipped = archives.extract_archive(path, unpacked)
    examples = _read_directory(unpacked, list_files(unpacked), options, scratch_directory, unpacked)
    return replace(examples, skipped=skipped + examples.skipped), options


def _read_directory(
    path: Path, files: list[str], options: DataOptions, scratch_directory: Path, archive_root: Path | None
) -> SourceExamples:
    """Read a directory of IDX files, tables or classes. A table's images must be inside `archive_root`, if given."""
    root, files = _skip_wrapper_directories(path, files)
    if not files:
        raise UserError(f"There are no files in {path.name}. {_LAYOUTS_MESSAGE}")
    if idx := [root / file for file in files if arrays.IDX_NAME.search(file)]:
        # A download is often kept beside its unpacked copy.
        return arrays.read_idx(
            [file for file in idx if file.suffix != ".gz" or file.with_suffix("") not in idx], options
        )
    directories = {file.rsplit("/", 2)[-2] for file in files if "/" in file}
    has_classes = len({name for name in directories if not infer_split(name)}) > 1 and not any(
        _IMAGE_DIRECTORY.fullmatch(name) for name in directories
    )
    if (tables := _find_table_files(files)) and (not has_classes or options.label_column or options.label_columns):
        return _read_files([root / file for file in tables], options, scratch_directory, archive_root, root)
    # A README beside the one directory that holds everything must not make that directory the only class.
    inner, inner_files = _skip_wrapper_directories(root, [file for file in files if "/" in file])
    top_files = [file for file in files if "/" not in file]
    if (
        inner == root
        or len(top_files) > len(inner_files)
        or not (any("/" in file for file in inner_files) or _find_table_files(inner_files))
    ):
        return read_class_directories(root, files, options)
    examples = _read_directory(inner, inner_files, options, scratch_directory, archive_root)
    skipped = [Skipped(item=file, reason="not in a class directory") for file in top_files]
    return replace(examples, skipped=skipped + examples.skipped)


def _find_table_files(files: list[str]) -> list[str]:
    """Return the top-level tables, or else those in split directories, or else a few files that may be tables."""
    top = [file for file in files if "/" not in file and not _NO_DATA.match(file)]
    in_splits = [file for file in files if file.count("/") == 1 and infer_split(file.partition("/")[0])]
    possible_tables = [file for file in top if file.lower().endswith(MAYBE_TABLE_SUFFIXES)]
    if len(top) > 8 or len(files) > len(top) + 8:  # beside many examples, only a split's name makes one a table
        possible_tables = [
            file for file in possible_tables if infer_split(file) and len(possible_tables) <= len(SPLITS)
        ]
    return (
        [file for file in top if file.lower().endswith(_COMMON_SUFFIXES)]
        or list(filter(is_table_name, in_splits))
        or list(filter(is_table_name, top))
        or (possible_tables if len(possible_tables) <= len(SPLITS) else [])
        or (
            top[:1]
            if len(files) <= 8 and top and all(file.lower().endswith(UNSUPPORTED_SUFFIXES) for file in top)
            else []
        )
    )


def _skip_wrapper_directories(root: Path, files: list[str]) -> tuple[Path, list[str]]:
    """Descend while one directory holds all `files`, as in most archives. Return the new root and paths."""
    while len(tops := {file.partition("/")[0] for file in files}) == 1 and "/" in files[0]:
        top = tops.pop()
        root, files = root / top, [file.removeprefix(f"{top}/") for file in files]
    return root, files


def _read_files(
    files: list[Path],
    options: DataOptions,
    scratch_directory: Path,
    archive_root: Path | None,
    root: Path | None = None,
) -> SourceExamples:
    """Read one .npz file, or one or more table files."""
    if any(file.suffix.lower() == ".npz" for file in files):
        if len(files) > 1:
            raise UserError("Give one .npz file that holds every split, as x_train, y_train, x_test and y_test.")
        return arrays.read_npz(files[0], options)
    if is_image_file(files[0].name) or files[0].suffix.lower() in (".npy", ".7z", ".rar"):
        raise UserError(f"{files[0].name} is not a dataset. {_LAYOUTS_MESSAGE}")
    from traindeck.datasets.readers.tables import read_tables

    splits = _assign_files_to_splits(sorted(files, key=lambda file: make_natural_sort_key(file.name)), root)
    examples = read_tables(splits, options, scratch_directory, archive_root)
    skipped = [Skipped(item=file.name, reason="not named for a split") for file in files if file not in splits]
    return replace(examples, skipped=skipped + examples.skipped)


def _assign_files_to_splits(files: Sequence[Path], root: Path | None) -> dict[Path, str]:
    """Return the split of each table, train's first. A split may be in numbered shards.

    Beside `adult.test`, another file called `adult` is the train split.
    """
    series = {file: (file.parent, _SHARD.sub("", file.name)) for file in files}
    if len(set(series.values())) == 1:
        return dict.fromkeys(files, "train")
    splits = {file: (file.parent != root and infer_split(file.parent.name)) or infer_split(file.name) for file in files}
    if "train" not in splits.values():
        stems = {file.name.partition(".")[0] for file, split in splits.items() if split}
        splits |= {
            file: "train" for file, split in splits.items() if not split and file.name.partition(".")[0] in stems
        }
    series_by_split = {split: {series[file] for file in files if splits[file] == split} for split in SPLITS}
    if not series_by_split["train"] or any(len(split_series) > 1 for split_series in series_by_split.values()):
        raise UserError(
            f"It is unclear which of {format_list(file.name for file in files)} to read. Give the path of one."
        )
    return {file: split for split in SPLITS for file in files if splits[file] == split}
