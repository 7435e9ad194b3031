"""A prepared dataset on disk."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from traindeck.core.arrays import Array
from traindeck.core.errors import make_unknown_name_error
from traindeck.core.files import copy_atomic
from traindeck.core.frozen_model import FrozenModel
from traindeck.datasets.info import DataInfo
from traindeck.datasets.split import Split, read_split_cached
from traindeck.io.messages import Skipped


class Duplicate(FrozenModel):
    """An example that is in two splits."""

    item: str
    split: str
    same_as: str
    other_split: str


@dataclass(frozen=True)
class Dataset:
    info: DataInfo
    directory: Path
    skipped: tuple[Skipped, ...] = ()
    duplicates: tuple[Duplicate, ...] = ()
    remarks: tuple[str, ...] = ()
    """Sentences for the user on how the labels were read and the splits were made."""
    label_counts: dict[str, int] = field(default_factory=dict)
    """The numbers of the source's items that are `unlabeled`, and of its examples `without_tags`."""

    def load_split(self, name: str) -> Split:
        if (split_info := self.info.get_split_info(name)) is None:
            raise make_unknown_name_error("split", name, self.info.splits)
        return self._load_by_fingerprint(split_info.fingerprint)

    def _load_by_fingerprint(self, fingerprint: str) -> Split:
        return read_split_cached(self.directory, fingerprint)

    def load_labels(self) -> Array:
        """Return the labels of all splits."""
        return np.concatenate([self.load_split(name).labels for name in self.info.splits])

    def count_copies(self, id_digest: int) -> int:
        """Return how many examples of the source have `id_digest`, going by the highest copy number in any split."""
        splits = map(self.load_split, self.info.splits)
        return 1 + max(int(split.copies[split.id_digests == id_digest].max(initial=0)) for split in splits)

    def list_files(self) -> list[Path]:
        return [file for split in self.info.splits.values() for file in self.directory.glob(f"{split.fingerprint}.*")]

    def link_into(self, directory: Path) -> None:
        """Hard-link or copy the split files into `directory`, so that a run outlives the cache and the source."""
        directory.mkdir()
        for file in set(self.list_files()):
            link_or_copy(file, directory / file.name)


def link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        copy_atomic(source, target)
