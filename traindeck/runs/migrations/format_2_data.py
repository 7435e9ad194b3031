"""Format 2 stored no folds. They are drawn here as that release drew them, so its trees resume on their own folds."""

from dataclasses import dataclass, replace

from traindeck.datasets.dataset import Dataset
from traindeck.datasets.split import Split
from traindeck.datasets.splitter import Splitter


@dataclass(frozen=True)
class Format2Dataset(Dataset):
    """Reads split files of format 2 or later."""

    def _load_by_fingerprint(self, fingerprint: str) -> Split:
        split, train_info = self._read_stored_split(fingerprint), self.info.splits.get("train")
        if split.folds is not None or not train_info or train_info.fingerprint != fingerprint:
            return split
        return replace(
            split,
            folds=Splitter(
                self.info.target.get_strata(split.labels), split.units, None, self.info.fold_seed
            ).assign_folds(),
        )

    def _read_stored_split(self, fingerprint: str) -> Split:
        return super()._load_by_fingerprint(fingerprint)
