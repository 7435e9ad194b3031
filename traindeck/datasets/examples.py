"""A reader's output: labeled examples, before they are validated and split."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from traindeck.core.arrays import Array
from traindeck.core.file_listing import FileSignature
from traindeck.datasets.info import SPLITS
from traindeck.datasets.schema_inference.inferred_inputs import InferredInputs
from traindeck.io.arrow_arrays import to_arrow
from traindeck.io.messages import Skipped
from traindeck.targets.labels.source_labels import SourceLabels

TRAIN = SPLITS.index("train")


@dataclass(frozen=True)
class SourceExamples:
    content: InferredInputs
    labels: SourceLabels
    splits: Array
    """The index in `SPLITS` of each example's split in the source; train if the source has no splits."""
    names: Any = None
    """An Arrow array of each example's file or row."""
    skipped: list[Skipped] = field(default_factory=list)
    referenced_files: dict[str, FileSignature] = field(default_factory=dict)
    """The signatures of files outside the source that it refers to."""
    unlabeled_count: int = 0
    """The number of rows that were skipped for a blank label."""
    remarks: tuple[str, ...] = ()
    """Sentences for the user on how the labels were read."""

    @classmethod
    def from_content(
        cls, content: InferredInputs, labels: SourceLabels, splits: Array, names: Any, skipped: Sequence[Skipped] = ()
    ) -> SourceExamples:
        """Build from `labels`, `splits` and `names` of all the source's items, keeping those that `content` kept."""
        if (kept_indices := content.kept_indices) is not None:
            labels, splits = labels.select(kept_indices), splits[kept_indices]
            names = None if names is None else names.take(to_arrow(kept_indices))
        return cls(content, labels, splits, names, [*skipped, *content.skipped])


def to_split_indices(names: Iterable[str]) -> Array:
    return np.fromiter(map(SPLITS.index, names), np.int8)
