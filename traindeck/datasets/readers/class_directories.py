"""Reads images or text files that are labeled by their directory or file name, with or without split directories."""

import re
from collections import Counter
from pathlib import Path

from traindeck.core import limits
from traindeck.core.errors import UserError, format_list
from traindeck.datasets.examples import TRAIN, SourceExamples, to_split_indices
from traindeck.datasets.schema_inference.files import infer_file_inputs, is_example_file
from traindeck.io.arrow_arrays import make_string_array
from traindeck.io.messages import Skipped
from traindeck.io.natural_sort import make_natural_sort_key
from traindeck.io.tables.names import infer_split
from traindeck.modalities.options import DataOptions
from traindeck.targets.labels.array_labels import read_name_labels

FileAssignments = dict[str, tuple[str, str]]
"""The split and the class of each file."""

_CLASS_AND_NUMBER = re.compile(r"([^\W\d_](?:[^\d/]*[^\W\d_])?)[ ._-]*\(?\d+\)?\.\w+")
_CAMERA_PREFIXES = {
    "img",
    "image",
    "dsc",
    "dscn",
    "dscf",
    "dsc_",
    "pxl",
    "photo",
    "pic",
    "picture",
    "scan",
    "screenshot",
    "p",
}


def read_class_directories(root: Path, files: list[str], options: DataOptions) -> SourceExamples:
    """Read `files`, which are relative to `root`. Each is labeled by its directory, or else by its name."""
    files = sorted(files, key=make_natural_sort_key)
    assignments, skipped = _assign_by_directory(files)
    directories = {label for _, label in assignments.values()}
    only_splits = all(map(infer_split, directories)) and "train" in map(infer_split, directories)
    if only_splits or len(directories) < 2:
        assignments, skipped = _assign_by_file_name(files) or (assignments, skipped)
        if only_splits and {label for _, label in assignments.values()} == directories:
            raise UserError(
                f"The directories {format_list(sorted(directories))} are splits, and the files in them have no labels. "
                "Put those in a directory for each class, or list them in a table with a label column."
            )
    if not assignments:
        raise UserError(
            f"The files in {root.name} have no labels. "
            "Put them in a directory for each class, start each name with its "
            "class as in owl.1.jpg, or list them in a table with a label column."
        )
    settings = options.label_settings
    selected = {file: assignment for file, assignment in assignments.items() if assignment[1] in options.classes}
    if selected and options.classes != ("all",) and not settings.expects_tags:
        assignments = selected
    names = [label for _, label in assignments.values()]
    labels, splits = read_name_labels(names, settings), to_split_indices(split for split, _ in assignments.values())
    if not settings.target_type:  # before any file is decoded
        limits.check_limit("classes", len(set(names)), limits.CLASSES)
    content = infer_file_inputs([f"{root}/{name}" for name in assignments], list(assignments), splits == TRAIN, options)
    return SourceExamples.from_content(content, labels, splits, make_string_array(assignments), skipped)


def _assign_by_directory(files: list[str]) -> tuple[FileAssignments, list[Skipped]]:
    """Return each file's split and class from its directories, and the files that have none."""
    # A class may be called "test tube", so directories count as splits only if a train one has subdirectories.
    has_splits = any(infer_split(file.partition("/")[0]) == "train" and file.count("/") > 1 for file in files)
    assignments = {file: assignment for file in files if (assignment := _assign_file(file, has_splits))}
    return assignments, _list_unassigned(files, assignments, "not in a class directory")


def _assign_file(file: str, has_splits: bool) -> tuple[str, str] | None:
    """Return the (split, class) of the path `file`, or None. Directories below the class's are ignored."""
    directories = _drop_repeated_split(file.split("/")[:-1])
    if not has_splits:
        return ("train", file.partition("/")[0]) if directories else None
    split = infer_split(directories[0]) if len(directories) > 1 else None
    return (split, directories[1]) if split else None


def _drop_repeated_split(directories: list[str]) -> list[str]:
    """Drop the first of two nested directories of one split, which unpacking an archive often creates."""
    return (
        directories[1:]
        if len(directories) > 1
        and infer_split(directories[0])
        and infer_split(directories[0]) == infer_split(directories[1])
        else directories
    )


def _assign_by_file_name(files: list[str]) -> tuple[FileAssignments, list[Skipped]] | None:
    """Label files by names such as owl.0.jpg. Return None unless 90% of train are so named, in two or more classes."""
    splits = {file: infer_split(file.partition("/")[0]) if "/" in file else None for file in files}
    if "train" not in splits.values():
        splits = dict.fromkeys(files, "train")
    assignments = {
        file: (split, match[1])
        for file, split in splits.items()
        if split
        and (match := _CLASS_AND_NUMBER.fullmatch(file.rpartition("/")[2]))
        and match[1].lower() not in _CAMERA_PREFIXES
    }
    counts = Counter(label for split, label in assignments.values() if split == "train")
    in_train = sum(split == "train" and is_example_file(file) for file, split in splits.items())
    if sum(count > 1 for count in counts.values()) < 2 or counts.total() < 0.9 * in_train:
        return None
    return assignments, _list_unassigned(files, assignments, "no class in the name")


def _list_unassigned(files: list[str], assignments: FileAssignments, reason: str) -> list[Skipped]:
    """Return the files that have no assignment. A split directory with no labels at all is one item."""
    labeled_directories = {file.partition("/")[0] for file in assignments}
    tops = {
        file: top
        for file in files
        if (top := file.partition("/")[0]) not in labeled_directories and "/" in file and infer_split(top)
    }
    unlabeled_splits = [
        Skipped(item=top, reason=f"{count:,} files with no labels") for top, count in Counter(tops.values()).items()
    ]
    return unlabeled_splits + [
        Skipped(item=file, reason=reason) for file in files if file not in assignments and file not in tops
    ]
