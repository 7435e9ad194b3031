"""Removes the cached analyses, imports and uploads that only a purged run used."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from traindeck.core import cache
from traindeck.runs.run_snapshot import RunSnapshot


def list_data_file_names(run: RunSnapshot) -> set[str]:
    """Return the names of the run's split files, which are also their names in the cached import."""
    return {file.name for file in run.directory.data_directory.glob("*")}


def remove_unused_cache_entries(
    purged: RunSnapshot, purged_file_names: set[str], remaining: Sequence[RunSnapshot]
) -> None:
    """Remove the purged run's analyses and import; and if no run uses its source, the other imports and the upload."""
    with suppress(OSError):
        cache.remove_entry(cache.ANALYSES.get_path(purged.record.created))
    if not (purged_file_names and purged.record.data):
        return
    source, needed_names = purged.record.data.source, {name for run in remaining for name in list_data_file_names(run)}
    source_needed = any(run.record.data and run.record.data.source == source for run in remaining)
    unused, other_imports = [], []
    for entry in cache.DATASETS.list_entries():
        files = list(entry.glob("*"))
        names, is_same_source = {file.name for file in files}, _read_source_name(entry) == source
        if names & needed_names or any(map(_is_linked, files)):
            source_needed |= is_same_source
        elif names & purged_file_names:
            unused.append(entry)
        elif is_same_source:
            other_imports.append(entry)
    if not source_needed:
        unused += other_imports + [
            entry for entry in cache.UPLOADS.list_entries() if entry.resolve() in Path(source).parents
        ]
    for entry in unused:
        with suppress(OSError):  # the purge has succeeded; `cache --clear` reports such an error
            cache.remove_entry(entry)


def _is_linked(file: Path) -> bool:
    """Return whether a run or a sweep, in any log directory, has a hard link to `file`."""
    with suppress(OSError):
        return file.is_file() and file.stat().st_nlink > 1
    return False


def _read_source_name(entry: Path) -> str | None:
    with suppress(OSError, ValueError, LookupError, TypeError):
        return str(json.loads((entry / "dataset.json").read_bytes())["info"]["source"])
    return None
