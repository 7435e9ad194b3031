"""Relabels and drops examples of a dataset. Corrections apply after splitting, so no other example moves."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field, TypeAdapter

from traindeck.core.arrays import Array
from traindeck.core.cache import DATASETS
from traindeck.core.digests import mix_digests
from traindeck.core.errors import UserError, format_list
from traindeck.core.files import write_atomic
from traindeck.core.frozen_model import FrozenModel
from traindeck.core.permissions import restrict_permissions
from traindeck.datasets.dataset import Dataset, link_or_copy
from traindeck.datasets.info import DataInfo
from traindeck.datasets.split import Split
from traindeck.targets.target import Target

ID_PATTERN = r"^[0-9a-f]{16}-[0-9]{1,9}$"


class Correction(FrozenModel):
    id: str = Field(pattern=ID_PATTERN)
    label: str
    """The label in the source."""
    corrected: str | None
    """None drops the example."""
    copy_count: int = 1
    """How many copies the example had when it was marked."""

    def has_lapsed(self, dataset: Dataset) -> bool:
        """Return whether this drops one of several copies, and `dataset` has fewer: its id may now name another."""
        is_drop_of_copy = self.corrected is None and self.copy_count > 1
        return is_drop_of_copy and dataset.count_copies(int(self.id[:16], 16)) < self.copy_count


def serialize_corrections(corrections: Sequence[Correction]) -> bytes:
    return TypeAdapter(list[Correction]).dump_json(list(corrections), indent=1)


def parse_corrections(content: bytes) -> list[Correction]:
    return TypeAdapter(list[Correction]).validate_json(content)


def match_corrections(dataset: Dataset, split_name: str, corrections: Sequence[Correction]) -> dict[int, Correction]:
    """Return the `corrections` that apply to examples of one split, by example index."""
    if not corrections:
        return {}
    split, target = dataset.load_split(split_name), dataset.info.target
    by_key = {(entry.id, entry.label): entry for entry in corrections}
    digests, copies = zip(*(entry.id.split("-") for entry in corrections), strict=True)
    keys = mix_digests(
        np.array([int(entry, 16) for entry in digests], np.uint64), np.array(list(map(int, copies)), np.uint64)
    )
    indices = np.flatnonzero(np.isin(split.keys, keys))
    candidates = zip(indices.tolist(), split.source_labels[indices].tolist(), strict=True)
    matches = {index: by_key.get((split.get_id(index), target.format_label(label))) for index, label in candidates}
    return {index: match for index, match in matches.items() if match and not match.has_lapsed(dataset)}


def apply_corrections(
    dataset: Dataset, corrections: Sequence[Correction], *, is_class_subset: bool = False
) -> tuple[Dataset, list[Correction]]:
    """Return the corrected dataset, and the corrections that applied to it.

    If `is_class_subset`, an example that is corrected to a class outside the dataset is dropped.
    """
    info = dataset.info
    applied = {name: match_corrections(dataset, name, corrections) for name in info.splits}
    if not (
        used_corrections := [
            correction for split_corrections in applied.values() for correction in split_corrections.values()
        ]
    ):
        return dataset, []
    corrected_texts = {correction.corrected for correction in used_corrections if correction.corrected is not None}
    invalid_texts = sorted(text for text in corrected_texts if _parse_corrected_label(info.target, text) is None)
    if invalid_texts and not is_class_subset:
        expected = f"the classes are {format_list(info.classes)}" if info.classes else "the labels are numbers"
        raise UserError(
            f"Some marks correct a label to {format_list(invalid_texts)}, but {expected}. "
            "Fix them in the output of `traindeck marks`, and import that."
        )
    key = "corrected", info.model_dump_json(), serialize_corrections(used_corrections)
    with DATASETS.open_directory(*key) as directory:
        if (info_file := directory / "dataset.json").exists():
            info = DataInfo.model_validate(json.loads(info_file.read_bytes())["info"])
        else:
            info = _save_corrected_splits(dataset, applied, directory)
            restrict_permissions(replace(dataset, info=info, directory=directory).list_files(), dataset.list_files())
            write_atomic(info_file, json.dumps({"info": info.model_dump(mode="json")}))
    return replace(dataset, info=info, directory=directory), used_corrections


def _save_corrected_splits(dataset: Dataset, applied: dict[str, dict[int, Correction]], directory: Path) -> DataInfo:
    """Save the splits in `directory` with the corrections that are `applied` to each, and return their description."""
    info, splits = dataset.info, dict(dataset.info.splits)
    for name, corrections in applied.items():
        if not corrections:
            for file in dataset.directory.glob(f"{splits[name].fingerprint}.*"):
                if not (directory / file.name).exists():
                    link_or_copy(file, directory / file.name)
            continue
        split = dataset.load_split(name)
        labels, is_kept = _compute_corrected_labels(split, info.target, corrections)
        if not is_kept.any():
            raise UserError(f"The corrections drop the whole {name} split. Clear some of those marks.")
        counts = {
            "relabelled": int((_flag_changes(labels, split.source_labels) & is_kept).sum()),
            "dropped": int((~is_kept).sum()),
        }
        split_info = split.with_corrected_labels(labels).save(directory, np.flatnonzero(is_kept))
        splits[name] = split_info.model_copy(update=counts)
        if name == "train":
            info = info.with_target(info.target.bind_labels(labels[is_kept]))
    return info.model_copy(update={"splits": splits, "bundled": False})


def _parse_corrected_label(target: Target, text: str | None) -> Any:
    """Return the label that `text` stands for, or None if it drops the example or is no label of `target`."""
    try:
        return None if text is None else target.parse_label(text)
    except UserError:
        return None


def _compute_corrected_labels(split: Split, target: Target, corrections: dict[int, Correction]) -> tuple[Array, Array]:
    """Return the labels of `split` after `corrections`, and whether each example is kept."""
    labels, is_kept = split.labels.copy(), np.ones(len(split), bool)
    for index, correction in corrections.items():
        if (label := _parse_corrected_label(target, correction.corrected)) is None:
            is_kept[index] = False
        else:
            labels[index] = label
    return labels, is_kept


def _flag_changes(labels: Array, previous_labels: Array) -> Array:
    return np.asarray((labels != previous_labels).reshape(len(labels), -1).any(axis=1))


def count_unused(dataset: Dataset, corrections: Sequence[Correction], split_name: str | None = None) -> int:
    """Return how many of the `corrections` would change `dataset`, or only its split `split_name`."""
    count = 0
    for name in [split_name] if split_name else dataset.info.splits:
        if matches := match_corrections(dataset, name, corrections):
            split = dataset.load_split(name)
            labels, is_kept = _compute_corrected_labels(split, dataset.info.target, matches)
            count += int((_flag_changes(labels, split.labels) | ~is_kept).sum())
    return count
