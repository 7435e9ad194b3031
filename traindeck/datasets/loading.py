"""Loads a dataset from a source's name or path, and caches it until the source changes."""

import math
import shutil
from dataclasses import replace
from pathlib import Path

from pydantic import ValidationError

from traindeck.core import locks
from traindeck.core.cache import DATASETS, trim_cache
from traindeck.core.errors import UserError
from traindeck.core.file_listing import FileSignature, get_file_signature, list_files
from traindeck.core.files import write_atomic
from traindeck.core.frozen_model import FrozenModel
from traindeck.core.permissions import restrict_permissions
from traindeck.datasets.dataset import Dataset, Duplicate
from traindeck.datasets.info import BUILT_IN_DATA, DataInfo
from traindeck.io.messages import Skipped
from traindeck.modalities.options import DataOptions, ImportOptions

_UNPACKED = "unpacked"
"""The subdirectory for an archive's files or a table's embedded images. It is kept if the images were downscaled."""


class _CacheManifest(FrozenModel):
    info: DataInfo
    skipped: tuple[Skipped, ...]
    duplicates: tuple[Duplicate, ...]
    remarks: tuple[str, ...]
    label_counts: dict[str, int]
    depends: dict[str, FileSignature]
    """The signature of every source file."""
    outputs: dict[str, tuple[int, int] | None]
    """The size and modification time of every prepared file. Linking one into a run changes its full signature."""


def load_dataset(
    source: str | Path, options: DataOptions | None = None, identity_columns: tuple[str, ...] = ()
) -> Dataset:
    """Import `source`, or read it from the cache. `identity_columns` overrides the columns that make a row's id."""
    options = ImportOptions(**dict(options.to_data_options()) if options else {}, identity_columns=identity_columns)
    path = None if source in BUILT_IN_DATA else Path(source).expanduser().resolve()
    if path and not path.exists():
        raise UserError(f"There is no dataset at {source}. Give mnist, news, or the path of a directory or file.")
    files = list_files(path) if path and path.is_dir() else []
    name = str(path or source)
    with DATASETS.open_directory(name, options.model_dump_json(), files) as directory:
        if cached := _load_cached(directory):
            return cached
        trim_cache()
        lock = locks.acquire_lock(directory / "import.lock", timeout=math.inf)
        assert lock
        with lock:
            return _load_cached(directory) or _import_source(name, path, files, options, directory)


def _import_source(name: str, path: Path | None, files: list[str], options: DataOptions, directory: Path) -> Dataset:
    from traindeck.datasets.preparation import prepare_dataset
    from traindeck.datasets.readers.layouts import read_source

    source_signatures = {
        file: get_file_signature(file) for file in ([f"{path}/{file}" for file in files] or ([name] if path else []))
    }
    shutil.rmtree(directory / _UNPACKED, ignore_errors=True)
    needs_originals = False
    try:
        examples, options = read_source(path or name, files, options, directory / _UNPACKED)
        dataset = prepare_dataset(examples, options, source=name, directory=directory)
        needs_originals = bool(examples.content.originals)
    finally:
        if not needs_originals:
            shutil.rmtree(directory / _UNPACKED, ignore_errors=True)
    if name == "mnist" and options == ImportOptions():
        dataset = replace(dataset, info=dataset.info.model_copy(update={"bundled": True}))
    source_signatures |= examples.referenced_files
    restrict_permissions(dataset.list_files(), [*source_signatures, *([path] if path else [])])
    outputs = {str(file): _get_size_and_mtime(file) for file in dataset.list_files()}
    fields = {key: value for key, value in vars(dataset).items() if key != "directory"}
    manifest = _CacheManifest(**fields, depends=source_signatures, outputs=outputs)
    write_atomic(directory / "dataset.json", manifest.model_dump_json())
    for outdated in {*directory.glob("*-*")} - {*dataset.list_files()}:
        outdated.unlink(missing_ok=True)
    return dataset


def _load_cached(directory: Path) -> Dataset | None:
    try:
        manifest = _CacheManifest.model_validate_json((directory / "dataset.json").read_bytes())
    except OSError, ValidationError:
        return None
    if any(get_file_signature(file) != expected for file, expected in manifest.depends.items()):
        return None
    if any(_get_size_and_mtime(file) != expected for file, expected in manifest.outputs.items()):
        return None
    return Dataset(
        manifest.info, directory, manifest.skipped, manifest.duplicates, manifest.remarks, manifest.label_counts
    )


def _get_size_and_mtime(path: str | Path) -> tuple[int, int] | None:
    signature = get_file_signature(path)
    return signature and signature[:2]
