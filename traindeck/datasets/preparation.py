"""Turns a reader's examples into a stored dataset: labels, ids, splits, and duplicates across splits."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

from traindeck.core import limits
from traindeck.core.arrays import Array
from traindeck.core.digests import Digests
from traindeck.core.errors import UserError
from traindeck.datasets import identity
from traindeck.datasets.dataset import Dataset, Duplicate
from traindeck.datasets.examples import SourceExamples
from traindeck.datasets.info import SPLITS, DataInfo
from traindeck.datasets.split import NAME, ORIGINAL, TIME, Split
from traindeck.datasets.split_policy import assign_examples
from traindeck.io.arrow_arrays import make_string_array, to_arrow
from traindeck.modalities.options import DataOptions


def prepare_dataset(examples: SourceExamples, options: DataOptions, *, source: str, directory: Path) -> Dataset:
    """Validate and split `examples`, and save the splits in `directory`."""
    content = examples.content
    limits.check_limit("examples", len(examples.splits), limits.EXAMPLES)
    split_masks = {name: examples.splits == index for index, name in enumerate(SPLITS)}
    labels = examples.labels.resolve(split_masks, options.classes, examples.skipped)
    copy_numbers = identity.number_duplicates(content.id_digests)
    keys = identity.compute_duplicate_keys(content, copy_numbers)
    groups = identity.merge_groups(keys, content.repeated_texts)
    groups = identity.merge_groups(groups, content.group.values) if content.group else groups
    source_splits = np.where(labels.is_used, examples.splits, -1)
    assignment = assign_examples(content, labels.target, labels.values, groups, source_splits, options)
    split_indices = (
        assignment.split_indices
        if content.is_blank is None
        else np.where(content.is_blank, -1, assignment.split_indices)
    )
    splits = {name: rows for index, name in enumerate(SPLITS) if len(rows := np.flatnonzero(split_indices == index))}
    if "train" not in splits or not (assignment.is_cross_validated or "validation" in splits):
        raise UserError("Too few rows have a text to make the train and validation splits.")

    details = {
        NAME: examples.names,
        ORIGINAL: content.originals and make_string_array(content.originals),
        TIME: assignment.time and to_arrow(assignment.time.values),
    }
    all_examples = Split(
        content.inputs,
        labels.values,
        content.digests,
        copy_numbers,
        groups,
        {key: column for key, column in details.items() if column is not None},
        ids=None if np.array_equal(content.id_digests, content.digests) else content.ids,
    ).add_metadata(content.metadata)
    with ThreadPoolExecutor() as pool:  # saving is mostly copying and waiting for the disk
        futures = {
            name: pool.submit(
                replace(all_examples, folds=assignment.folds if name == "train" else None).save, directory, rows
            )
            for name, rows in splits.items()
        }
        duplicates = _find_cross_split_duplicates(all_examples, keys, split_indices) if copy_numbers.any() else ()
    schema = content.schema.with_target(labels.target.bind_labels(labels.values[splits["train"]]))
    info = DataInfo(
        **dict(schema) | {"spellings": labels.spellings},
        source=source,
        splits={name: future.result() for name, future in futures.items()},
        identity_columns=content.identity_columns,
        group_column=content.group and content.group.name,
        time_column=assignment.time and assignment.time.name,
        fold_seed=options.split_seed,
        is_cross_validated=assignment.is_cross_validated,
    )
    label_counts = Counter(unlabeled=examples.unlabeled_count)
    label_counts.update(labels.counts)
    skipped, remarks = (*labels.skipped, *examples.skipped), (*examples.remarks, *assignment.remarks)
    return Dataset(info, directory, skipped, duplicates, remarks, dict(label_counts))


def _find_cross_split_duplicates(all_examples: Split, keys: Digests, split_indices: Array) -> tuple[Duplicate, ...]:
    rows = np.flatnonzero(split_indices >= 0)
    rows = rows[np.argsort(split_indices[rows], kind="stable")]
    first, key_indices = np.unique(keys[rows], return_index=True, return_inverse=True)[1:]
    earliest, indices_in_split = rows[first[key_indices]], np.zeros(len(split_indices), int)
    indices_in_split[rows] = np.arange(len(rows)) - np.searchsorted(split_indices[rows], split_indices[rows])
    return tuple(
        Duplicate(
            item=all_examples.get_name(row) or f"#{indices_in_split[row]}",
            split=SPLITS[split_indices[row]],
            same_as=all_examples.get_name(original_row) or f"#{indices_in_split[original_row]}",
            other_split=SPLITS[split_indices[original_row]],
        )
        for row, original_row in np.column_stack([rows, earliest])[
            split_indices[rows] != split_indices[earliest]
        ].tolist()
    )
