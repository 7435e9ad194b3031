"""Labels that are sets of tags."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Self

import numpy as np

from traindeck.core import limits
from traindeck.core.arrays import Array
from traindeck.core.errors import UserError, format_list, make_unknown_name_error
from traindeck.io.messages import Skipped
from traindeck.io.natural_sort import make_natural_sort_key
from traindeck.targets.labels.source_labels import ResolvedLabels, SourceLabels
from traindeck.targets.multilabel import NO_TAGS, Multilabel

_SELECTION_ADVICE = "Name the tags to keep with classes=A,B, or those to leave out with classes=-A,-B."


@dataclass(frozen=True)
class TagLabels(SourceLabels):
    tag_sets: list[frozenset[str]]
    codes: Array
    """Each example's index in `tag_sets`."""

    @classmethod
    def from_name_lists(cls, name_lists: Iterable[Iterable[str]], codes: Array) -> Self:
        tag_sets = [{unicodedata.normalize("NFC", name.strip()) for name in names} for names in name_lists]
        return cls([frozenset(names - {"", NO_TAGS}) for names in tag_sets], codes)

    @classmethod
    def from_indicators(cls, indicators: Array, names: Sequence[str]) -> Self:
        """Convert a boolean (examples, `names`) matrix."""
        packed = np.ascontiguousarray(np.packbits(indicators, axis=1))
        _, rows, codes = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_inverse=True)
        return cls.from_name_lists((compress(names, row) for row in indicators[rows].tolist()), codes)

    def select(self, indices: Array) -> Self:
        return replace(self, codes=self.codes[indices])

    def resolve(
        self, split_masks: Mapping[str, Array], requested_names: Sequence[str], skipped: Sequence[Skipped]
    ) -> ResolvedLabels:
        present_names = set().union(*(self.tag_sets[code] for code in np.unique(self.codes).tolist()))
        names = _select_tags(present_names, requested_names)
        limits.check_limit("tags", len(names), limits.CLASSES, _SELECTION_ADVICE)
        limits.check_limit("examples times tags", len(names) * len(self.codes), limits.PREDICTIONS)
        tag_indices = {name: index for index, name in enumerate(names)}
        indicators = np.zeros((len(self.tag_sets), len(names)), bool)
        for row, tags in zip(indicators, self.tag_sets, strict=True):
            row[[tag_indices[tag] for tag in tags if tag in tag_indices]] = True
        values = indicators[self.codes]
        if single_names := list(compress(names, values.sum(axis=0) == 1)):
            raise UserError(
                f"Each tag needs at least two examples, and these have only one: {format_list(single_names)}. "
                f"Correct or remove them in the data. Or: {_SELECTION_ADVICE}"
            )
        is_train = split_masks["train"]
        if is_train.any() and (untrained_names := list(compress(names, ~values[is_train].any(axis=0)))):
            raise UserError(f"The train split has no example of {format_list(untrained_names)}. {_SELECTION_ADVICE}")
        if (values == values[0]).all():
            raise UserError(
                f"The label is constant: every example has {format_list(names)}. There is nothing to learn."
            )
        counts = {"without_tags": int((~values.any(axis=1)).sum())}
        return ResolvedLabels(Multilabel(names), values, np.ones(len(values), bool), counts=counts)


def _select_tags(present_names: set[str], requested_names: Sequence[str]) -> tuple[str, ...]:
    """Return the sorted tags that the `classes` setting keeps. In it, `-NAME` leaves a tag out."""
    requested = set(requested_names) - ({"all"} - present_names)
    excluded = {name[1:] for name in requested - present_names if name.startswith("-")}
    included = requested - {f"-{name}" for name in excluded}
    for name in sorted((included | excluded) - present_names):
        raise make_unknown_name_error("tag", name, sorted(present_names, key=make_natural_sort_key))
    names = tuple(sorted((included or present_names) - excluded, key=make_natural_sort_key))
    if len(names) < 2:
        raise UserError(
            f"A multilabel model needs at least two tags, and the data has {f'only {names[0]}' if names else 'none'}. "
            "If the tags in a cell are separated by another character, give it with label_separator."
        )
    if joined_names := [name for name in names if ";" in name]:
        raise UserError(f"A tag's name cannot contain ';', which separates tags in marks: {format_list(joined_names)}.")
    return names
