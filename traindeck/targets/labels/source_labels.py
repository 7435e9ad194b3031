"""The interface of labels as a reader finds them, before they are validated against the splits."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from traindeck.core.arrays import Array
from traindeck.core.errors import UserError
from traindeck.io.decimal_marks import DecimalMark
from traindeck.io.messages import Skipped
from traindeck.targets.metric_definitions import TargetType
from traindeck.targets.target import Target


class AmbiguousTargetError(UserError):
    """The labels suit more than one target. A page can offer `target_type` as a choice."""

    def __init__(self, message: str, label_column: str, columns: Collection[str]) -> None:
        super().__init__(message)
        self.label_column, self.columns = label_column, list(columns)


@dataclass(frozen=True)
class LabelSettings:
    """The settings that say how labels are read. None means that it is inferred."""

    target_type: TargetType | None = None
    separator: str | None = None
    decimal: DecimalMark | None = None

    @property
    def expects_tags(self) -> bool:
        return self.target_type == "multilabel" or (self.target_type is None and self.separator is not None)


@dataclass(frozen=True)
class ResolvedLabels:
    target: Target
    values: Array
    """Each example's label, in the target's form. It is arbitrary for an example that is not used."""
    is_used: Array
    spellings: dict[str, str] = field(default_factory=dict)
    """The class of each label that a held-out split spells otherwise."""
    skipped: Sequence[Skipped] = ()
    counts: dict[str, int] = field(default_factory=dict)
    """The numbers of notable examples, such as those `without_tags`."""


class SourceLabels(ABC):
    """A label for each of a source's examples."""

    @abstractmethod
    def select(self, indices: Array) -> Self:
        """Return the labels of the examples at `indices`."""

    @abstractmethod
    def resolve(
        self, split_masks: Mapping[str, Array], requested_names: Sequence[str], skipped: Sequence[Skipped]
    ) -> ResolvedLabels:
        """Validate the labels, and return them with their target.

        `split_masks` flags the examples of each split in the source. `requested_names` is the `classes` setting.
        `skipped` are the items that the reader left out, which may explain an error.
        """
