"""Labels that are classes, as they were written."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from traindeck.core import limits
from traindeck.core.arrays import Array
from traindeck.core.errors import UserError, format_list, make_unknown_name_error
from traindeck.io.messages import Skipped
from traindeck.io.natural_sort import make_natural_sort_key
from traindeck.targets.labels.source_labels import ResolvedLabels, SourceLabels
from traindeck.targets.multiclass import Multiclass

CLASS_LIMIT_ADVICE = "If the labels are numbers or sets of tags, set target_type=regression or target_type=multilabel."


@dataclass(frozen=True)
class ClassLabels(SourceLabels):
    spellings: list[str]
    codes: Array
    """Each example's index in `spellings`."""

    @classmethod
    def encode(cls, labels: Iterable[str]) -> Self:
        codes_by_label: dict[str, int] = {}
        codes = np.fromiter((codes_by_label.setdefault(label, len(codes_by_label)) for label in labels), np.int64)
        return cls(list(codes_by_label), codes)

    def select(self, indices: Array) -> Self:
        return replace(self, codes=self.codes[indices])

    def resolve(
        self, split_masks: Mapping[str, Array], requested_names: Sequence[str], skipped: Sequence[Skipped]
    ) -> ResolvedLabels:
        """Match the held-out labels to train's spellings, and keep the examples of the requested classes."""
        normalized_labels = _normalize_spellings(self.spellings)
        labels_by_split = {
            split: {normalized_labels[code] for code in np.flatnonzero(np.bincount(self.codes[mask], minlength=1))}
            for split, mask in split_masks.items()
        }
        train_labels, spellings = labels_by_split["train"], dict[str, str]()
        skipped_splits, is_used = [], np.ones(len(self.codes), bool)
        for split, labels in labels_by_split.items():
            if split == "train" or not labels or not train_labels:
                continue
            spellings |= _match_spellings(labels - train_labels, train_labels)
            labels_by_split[split] = {spellings.get(label, label) for label in labels}
            if labels_by_split[split].isdisjoint(train_labels):
                skipped_splits.append(_skip_unlabeled_split(split, labels, train_labels))
                is_used[split_masks[split]], labels_by_split[split] = False, set()
        names = _select_classes(set().union(*labels_by_split.values()), requested_names, [*skipped_splits, *skipped])
        limits.check_limit("classes", len(names), limits.CLASSES, f"Check label_column. {CLASS_LIMIT_ADVICE}")
        limits.check_limit("examples times classes", len(names) * len(self.codes), limits.PREDICTIONS)
        class_indices = {name: index for index, name in enumerate(names)}
        indices = [class_indices.get(spellings.get(label, label), -1) for label in normalized_labels]
        values = np.array(indices, np.int64)[self.codes]
        return ResolvedLabels(Multiclass(names), values, is_used & (values >= 0), spellings, skipped_splits)


def _normalize_spellings(labels: list[str]) -> list[str]:
    """Return `labels` in NFC, with `1.0` as `1` if both occur. macOS decomposes accents, and pandas writes floats."""
    integer_spellings = {f"{label}.0": label for label in labels if label.lstrip("-").isdecimal()}
    return [unicodedata.normalize("NFC", integer_spellings.get(label, label)) for label in labels]


def normalize_label(label: str) -> str:
    """Return `label` without letter case, separators between words, or a final period."""
    return re.sub(r"(?<=[^\W_])[\s_-]+(?=[^\W\d_])", "", unicodedata.normalize("NFKC", label).casefold().strip(" ."))


def _match_spellings(unknown_labels: set[str], train_labels: set[str]) -> dict[str, str]:
    """Map each of `unknown_labels` to the one train label that differs from it only in spelling.

    Single letters match only themselves if train has both cases, since `a` and `A` differ in an alphabet.
    """
    by_normalized = defaultdict(list)
    for label in train_labels:
        by_normalized[normalize_label(label)].append(label)
    alphabet = any(len(candidates) > 1 and len(normalized) == 1 for normalized, candidates in by_normalized.items())
    matches = {
        label: by_normalized[normalize_label(label)] for label in unknown_labels if len(label) > 1 or not alphabet
    }
    return {label: candidates[0] for label, candidates in matches.items() if len(candidates) == 1}


def _skip_unlabeled_split(split: str, labels: set[str], train_labels: set[str]) -> Skipped:
    """Skip a split whose only label is not in train, such as `unknown` or -1. Several such labels are an error."""
    split_text, train_text = (
        format_list(sorted(label_set, key=make_natural_sort_key), 5) for label_set in (labels, train_labels)
    )
    if len(labels) > 1:
        raise UserError(
            f"The {split} split has the labels {split_text}, and train has {train_text}. "
            "Spell them as train does, or take that split away to have one made."
        )
    return Skipped(
        item=f"the {split} split", reason=f"its only label, {split_text}, is not in train, so another is made"
    )


def _select_classes(present: set[str], requested_names: Sequence[str], skipped: list[Skipped]) -> tuple[str, ...]:
    """Return the sorted class names: those of the `classes` setting, or all that are `present`."""
    if requested_names and tuple(requested_names) != ("all",):
        for name in set(requested_names) - present:
            raise make_unknown_name_error("class", name, sorted(present, key=make_natural_sort_key))
        present = set(requested_names)
    if len(present) < 2:
        reasons = format_list((f"{item.item} ({item.reason})" for item in skipped), 3)
        description = f"only {format_list(present)}" if present else "none"
        raise UserError(
            f"A classifier needs at least two classes, and the data has {description}."
            + (f" Skipped: {reasons}." if reasons else "")
        )
    return tuple(sorted(present, key=make_natural_sort_key))
