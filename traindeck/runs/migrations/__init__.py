"""The only code that knows the formats of earlier releases. It converts in memory, and writes nothing.

Each function takes stored data in any format, and returns it in the current one.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from traindeck.datasets.info import DataInfo
from traindeck.runs.migrations import format_1, format_2
from traindeck.runs.record import FORMAT

if TYPE_CHECKING:
    from traindeck.datasets.dataset import Dataset
    from traindeck.datasets.split import Split


def migrate_record(stored: Any, run_path: Path) -> dict[str, Any]:
    if not isinstance(stored, dict) or stored.get("format") not in (1, 2, FORMAT):
        raise ValueError(f"it is not in format {FORMAT} or an earlier one; a newer Traindeck may have written it")
    try:
        stored = format_1.migrate_record(stored, run_path) if stored["format"] == 1 else stored
        return format_2.migrate_record(stored) if stored["format"] == 2 else stored
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"its description of the data is damaged ({error!r})") from None


def is_current_format(stored: dict[str, Any]) -> bool:
    """Return whether the `stored` record needs no migration. Nothing is added to the directory of an older run."""
    return bool(stored["format"] == FORMAT)


def migrate_sweep_plan(stored: dict[str, Any]) -> dict[str, Any]:
    return format_2.migrate_sweep_plan(stored) if stored.get("format") in (1, 2) else stored


def migrate_annotations(stored: Any) -> Any:
    """Format 2 had a single `threshold`."""
    return (
        stored | {"thresholds": [stored["threshold"]]}
        if isinstance(stored, dict) and stored.get("threshold")
        else stored
    )


def migrate_preprocessor(stored: dict[str, Any], info: DataInfo) -> dict[str, Any]:
    return format_1.get_preprocessor_defaults(stored, info) | stored


def open_dataset(info: DataInfo, directory: Path) -> Dataset:
    """Open a run's split files. A resumed run has a current record, but still has its old files."""
    if not any((directory / f"{split.fingerprint}.json").exists() for split in info.splits.values()):
        from traindeck.runs.migrations.format_2_data import Format2Dataset

        return Format2Dataset(info, directory)
    from traindeck.runs.migrations.format_1_data import Format1Dataset

    return Format1Dataset(info, directory)


def get_old_mark_digests(split: Split, fingerprint: str, index: int) -> list[str]:
    """Return the keys under which a mark without an id may refer to this example, with digests cut to 16 digits."""
    from traindeck.runs.migrations.format_1_data import get_mark_digests

    return get_mark_digests(split, fingerprint, index)
