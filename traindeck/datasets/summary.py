"""Statistics of a dataset, and the messages that describe its import."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from traindeck.core.errors import format_list
from traindeck.datasets.dataset import Dataset
from traindeck.datasets.info import DataInfo
from traindeck.datasets.split import read_split
from traindeck.io.messages import Skipped
from traindeck.modalities.base import ImportDecision
from traindeck.modalities.registry import create_modality
from traindeck.modalities.schema import SETTING_REASONS, Column

_MAX_SKIPPED_LINES = 20
_LABEL_PHRASES = {
    "softmax": "in {:,} classes",
    "sigmoid": "with any of {:,} tags",
    "squared_error": "with a number to predict",
}


@dataclass(frozen=True)
class SplitSummary:
    count: int
    per_class: dict[str, int]
    """The count of each class, tag, or range of numbers."""
    min: float
    max: float
    mean: float
    std: float


def summarize_splits(dataset: Dataset) -> dict[str, SplitSummary]:
    """Return each split's label counts, and the range, mean and standard deviation of its inputs."""
    target, summaries = dataset.info.target, {}
    for name, info in dataset.info.splits.items():
        # The cached memory map would keep every page that is read here resident.
        split = read_split(dataset.directory, info.fingerprint)
        values, weights = create_modality(dataset.info).collect_values(split.inputs)
        mean = np.average(values, weights=weights)
        deviation = np.sqrt(np.average((values - mean) ** 2, weights=weights))
        statistics = map(float, (values.min(), values.max(), mean, deviation))
        summaries[name] = SplitSummary(len(split), target.count_labels(split.labels), *statistics)
    return summaries if target.classes else _trim_empty_ranges(summaries)


def _trim_empty_ranges(summaries: dict[str, SplitSummary]) -> dict[str, SplitSummary]:
    """Drop the ranges of a numeric label that lie below or above every split's labels."""
    names = list(next(iter(summaries.values())).per_class)
    is_filled = np.any([list(summary.per_class.values()) for summary in summaries.values()], axis=0)
    kept_names = names[is_filled.argmax() : len(names) - is_filled[::-1].argmax()]
    return {
        split: replace(summary, per_class={name: summary.per_class[name] for name in kept_names})
        for split, summary in summaries.items()
    }


def describe_dataset(info: DataInfo) -> str:
    total = sum(split.count for split in info.splits.values())
    source = f" from {_describe_label_columns(info)}" if info.label_columns else ""
    labels = _LABEL_PHRASES[info.target.objective].format(len(info.classes))
    return f"{total:,} {create_modality(info).describe()}, {labels}{source}."


def _describe_label_columns(info: DataInfo) -> str:
    return (
        f"the column '{info.label_column}'" if info.label_column else f"the columns {format_list(info.label_columns)}"
    )


def list_import_decisions(info: DataInfo) -> list[ImportDecision]:
    """Return what the import decided, except for the columns' kinds, each with the setting that overrides it."""
    decimal_marks = {column.decimal for column in info.columns} & {"comma"}
    label_setting = "label_column" if info.label_column else "label_columns"
    orders = {column.date_order for column in info.columns if column.date_order}
    return [
        *create_modality(info).list_decisions(),
        *([ImportDecision("labels", _describe_label_columns(info), label_setting)] if info.label_columns else []),
        ImportDecision("target", f"{info.target_type}: {info.target.describe()}", "target_type"),
        *([ImportDecision("groups", f"the column '{info.group_column}'", "group_column")] if info.group_column else []),
        *(
            [ImportDecision("time split", f"the column '{info.time_column}'", "time_column")]
            if info.time_column
            else []
        ),
        *(ImportDecision("decimal mark", "a comma", "decimal") for _ in decimal_marks),
        *(ImportDecision("dates", order.replace("_", " "), "date_order") for order in sorted(orders)),
    ]


def get_named_columns(info: DataInfo) -> list[Column]:
    """Return a table's columns. An array's columns have no real names, so it has none."""
    return [] if info.positional and info.shape and not info.label_column else list(info.columns)


def list_skipped_items(dataset: Dataset) -> list[Skipped]:
    """Return the files and rows that could not be used, and then the automatically ignored columns."""
    ignored_columns = [column for column in dataset.info.get_columns("ignored") if column.reason not in SETTING_REASONS]
    return [
        *dataset.skipped,
        *(Skipped(item=f"column '{ignored.name}'", reason=str(ignored.reason)) for ignored in ignored_columns),
    ]


def describe_similar_classes(info: DataInfo) -> list[str]:
    """Warn of classes that differ only in spelling. Single letters are exempt, since `a` and `A` may be meant to."""
    from traindeck.targets.labels.class_labels import normalize_label

    spellings = defaultdict(list)
    for name in info.classes:
        spellings[normalize_label(name)].append(name)
    return [
        f"The classes {format_list(map(repr, names))} are kept apart. If they are one class, spell it one way."
        for normalized, names in spellings.items()
        if len(names) > 1 and len(normalized) > 1
    ]


def list_remarks(dataset: Dataset) -> list[str]:
    spellings = [f"'{spelling}' as '{name}'" for spelling, name in sorted(dataset.info.spellings.items())]
    remarks = list(dataset.remarks)
    if untagged_count := dataset.label_counts.get("without_tags"):
        remarks.append(f"Examples with no tags, which are used: {untagged_count:,}.")
    if unlabeled_count := dataset.label_counts.get("unlabeled"):
        remarks.append(f"Unlabeled examples, which are not used: {unlabeled_count:,}.")
    if spellings:
        remarks.append(f"Held-out labels are read as train spells them: {format_list(spellings, 4)}.")
    return remarks


def list_import_warnings(dataset: Dataset) -> list[str]:
    """Return the messages about an import to show before training on it."""
    if dataset.info.bundled:
        return []
    skipped = list_skipped_items(dataset)
    lines = [f"Skipped {item.item}: {item.reason}." for item in skipped[:_MAX_SKIPPED_LINES]]
    if remaining_count := len(skipped[_MAX_SKIPPED_LINES:]):
        lines.append(f"Skipped {remaining_count:,} more. `traindeck data SOURCE --json` lists them all.")
    lines += [*describe_similar_classes(dataset.info), *list_remarks(dataset)]
    if dataset.duplicates:
        first = dataset.duplicates[0]
        lines.append(
            f"Identical examples are in two splits, which flatters the scores: {len(dataset.duplicates):,} in all. "
            f"{first.item} ({first.split}) is the same as {first.same_as} ({first.other_split})."
        )
    return lines
