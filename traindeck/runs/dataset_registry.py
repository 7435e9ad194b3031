"""The columns that each table had when a log directory first trained on it. They make its rows' ids from then on."""

from pathlib import Path

import numpy as np
from pydantic import TypeAdapter, ValidationError

from traindeck.core import locks
from traindeck.core.digests import Digests
from traindeck.core.errors import UserError
from traindeck.core.files import write_atomic
from traindeck.core.frozen_model import FrozenModel
from traindeck.datasets.dataset import Dataset
from traindeck.datasets.loading import load_dataset
from traindeck.io.tables.names import normalize_name
from traindeck.modalities.options import DataOptions
from traindeck.runs.run_directory import STATE_DIRECTORY

_SAMPLE_SIZE = 32
_MIN_SAMPLE_OVERLAP = 0.25


class _RegisteredTable(FrozenModel):
    identity_columns: tuple[str, ...]
    sample_ids: tuple[int, ...]
    """Its lowest id digests, by which it is recognized under any file name."""

    def matches(self, dataset: Dataset) -> bool:
        """Return whether `dataset`, imported with `identity_columns`, has many of this table's rows."""
        is_present = np.isin(np.array(self.sample_ids, np.uint64), _get_id_digests(dataset))
        return bool(is_present.mean() >= _MIN_SAMPLE_OVERLAP)


def apply_registered_ids(logdir: Path, dataset: Dataset, options: DataOptions) -> Dataset:
    """Return `dataset` with the ids, and so the splits, that `logdir` gave its rows before columns were added."""
    return _find_registered(logdir, dataset, options) or dataset


def register_dataset(logdir: Path, dataset: Dataset, options: DataOptions) -> Dataset:
    """Like `apply_registered_ids`, but also record the columns of a table that `logdir` has not seen."""
    if not dataset.info.identity_columns:
        return dataset
    if registered := _find_registered(logdir, dataset, options):
        return registered
    sample_ids = np.unique(_get_id_digests(dataset))[:_SAMPLE_SIZE].tolist()
    table = _RegisteredTable(identity_columns=dataset.info.identity_columns, sample_ids=sample_ids)
    (path := _get_registry_path(logdir)).parent.mkdir(parents=True, exist_ok=True)
    with locks.wait_for_lock(path.with_suffix(".lock")):
        tables = list(dict.fromkeys([*_read_registry(logdir), table]))
        write_atomic(path, TypeAdapter(list[_RegisteredTable]).dump_json(tables))
    return dataset


def _find_registered(logdir: Path, dataset: Dataset, options: DataOptions) -> Dataset | None:
    info = dataset.info
    if not info.identity_columns:
        return None
    column_names = {normalize_name(column.name) for column in info.columns if column.kind not in ("label", "split")}
    for table in _read_registry(logdir):
        if table.identity_columns == info.identity_columns:
            if table.matches(dataset):
                return dataset
        elif column_names.issuperset(table.identity_columns):
            candidate = load_dataset(info.source, options, table.identity_columns)
            if table.matches(candidate):
                return candidate
    return None


def _get_id_digests(dataset: Dataset) -> Digests:
    return np.concatenate([dataset.load_split(name).id_digests for name in dataset.info.splits])


def _get_registry_path(logdir: Path) -> Path:
    return logdir / STATE_DIRECTORY / "datasets.json"


def _read_registry(logdir: Path) -> list[_RegisteredTable]:
    path = _get_registry_path(logdir)
    try:
        return TypeAdapter(list[_RegisteredTable]).validate_json(path.read_bytes())
    except FileNotFoundError:
        return []
    except ValidationError:
        raise UserError(f"{path} is damaged. Repair it, or move it away to identify each table anew.") from None
