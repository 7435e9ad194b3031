"""The description of its dataset that a run stores."""

from traindeck.core.frozen_model import FrozenModel
from traindeck.modalities.schema import Schema

SPLITS = ("train", "validation", "test")
"""The splits that a source can have."""
CROSS_VALIDATION = "cross_validation"
"""The split on which small data is scored: the train examples, each predicted by a model that did not train on it."""
BUILT_IN_DATA = ("mnist", "news")


class SplitInfo(FrozenModel):
    count: int
    fingerprint: str
    """A digest of the split's content, which names its files."""
    relabelled: int = 0
    dropped: int = 0
    """How many examples corrections relabeled and dropped."""


class DataInfo(Schema):
    source: str
    splits: dict[str, SplitInfo]
    bundled: bool = False
    """The examples ship with Traindeck, so the run holds no copy."""
    identity_columns: tuple[str, ...] = ()
    """The normalized names of the columns whose digest is a row's id."""
    group_column: str | None = None
    time_column: str | None = None
    """The column that orders the splits and the folds, if one does."""
    fold_seed: int = 0
    is_cross_validated: bool = False
    """It has only a train split, and is scored on `CROSS_VALIDATION`."""

    @property
    def selection_split(self) -> str:
        """The split whose metrics choose between models."""
        return CROSS_VALIDATION if self.is_cross_validated else "validation"

    def get_split_info(self, name: str) -> SplitInfo | None:
        """Return the stored examples that the split `name` consists of, or None if there is no such split."""
        return self.splits.get("train" if name == CROSS_VALIDATION and self.is_cross_validated else name)
