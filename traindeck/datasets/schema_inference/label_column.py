"""Finds the label column of a table."""

import json
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from traindeck.core import limits
from traindeck.core.errors import UserError
from traindeck.datasets.schema_inference.bookkeeping_columns import find_bookkeeping
from traindeck.datasets.schema_inference.column_kinds import get_configured_kinds, is_row_id
from traindeck.io.arrow_arrays import make_string_array
from traindeck.io.messages import Skipped
from traindeck.io.tables import number_parser
from traindeck.io.tables.fasttext import MAX_STRAY_MULTILABEL_FRACTION
from traindeck.io.tables.names import LABEL_NAMES, NUMBERED_NAME, PIXEL_NAME, has_word, normalize_name
from traindeck.io.tables.raw_table import RawTable
from traindeck.modalities.image.image_columns import is_image_column
from traindeck.modalities.options import DataOptions
from traindeck.modalities.schema import MAX_LISTED_LABELS, AmbiguousLabelError
from traindeck.modalities.tabular.column_profile import ColumnProfile
from traindeck.targets.labels.number_or_class import MONEY_WORDS

_MAX_NUMERIC_CLASSES = 10


def find_label_columns(table: RawTable, options: DataOptions, withheld: Collection[str]) -> list[str]:
    """Return the columns that the setting `label_columns` names, or else the one label column."""
    if not options.label_columns:
        return [_find_label_column(table, options, withheld)]
    if "label" in get_configured_kinds(table, options).values():
        raise UserError("The settings give both label_column and label_columns. Keep one.")
    return list(dict.fromkeys(map(table.resolve_column, options.label_columns)))


def _find_label_column(table: RawTable, options: DataOptions, withheld: Collection[str]) -> str:
    """Return the label column's name, or raise `AmbiguousLabelError`.

    `withheld` are the columns that the test file lacks, as a competition's lacks its labels.
    """
    configured_kinds = get_configured_kinds(table, options)
    if candidates := [name for name, kind in configured_kinds.items() if kind == "label"]:
        return candidates[0]
    bookkeeping = find_bookkeeping(table.columns)
    free_names = [name for name in table.columns if name not in configured_kinds and name not in bookkeeping]
    label_names = set(map(normalize_name, LABEL_NAMES)) - ({"y"} if table.has_column("x") else set())
    candidates = (
        [name for name in free_names if normalize_name(name) in ("label", "labels")]
        or (list(withheld) if len(withheld) == 1 else [])
        or [name for name in free_names if normalize_name(name) in label_names]
    )
    if not candidates or (list(map(normalize_name, candidates)) == ["category"] and not withheld):
        profiles = [
            ColumnProfile(name, table.columns[name], options.decimal)
            for name in free_names
            if name.casefold() != "split"
            and not PIXEL_NAME.fullmatch(name)
            and not is_image_column(table.columns[name])
        ]
        profiles = [profile for profile in profiles if not is_row_id(profile, table) and not profile.is_empty]
        is_named = bool(candidates)
        candidates = candidates or ([profiles[0].name] if len(profiles) == 1 else _find_class_columns(profiles))
        if len(candidates) == 1:
            rivals = _find_numeric_rivals(
                profiles, candidates[0], by_name_only=is_named, has_header=not table.positional
            )
            candidates = [name for name in free_names if name in candidates or name in rivals]
    if len(candidates) != 1:
        listed, last_column = list(candidates or table.columns), list(table.columns)[-1]
        if len(listed) > MAX_LISTED_LABELS:  # the label is often the last column, so that one is listed first
            listed = list(dict.fromkeys([last_column, *listed]))
        raise AmbiguousLabelError(listed, table.columns)
    return candidates[0]


def collapse_one_hot_labels(table: RawTable, *, prefers_one_label: bool) -> RawTable:
    """In a table of image names with a 0/1 column for each class, replace those with one label column.

    Its cells are lists of tags, unless `prefers_one_label` and only a few rows have several, which are then skipped.
    """
    files, *classes = table.columns
    if len(classes) < 2 or not is_image_column(table.columns[files]) or any(map(table.has_column, LABEL_NAMES[:5])):
        return table
    class_columns = [
        next(iter(number_parser.parse_with_each_mark(table.columns[name], "point").values()), np.full(len(table), 2))
        for name in classes
    ]
    if not np.isin(indicators := np.array(class_columns), (0, 1)).all():
        return table
    names, counts = (
        np.array(["" if name.casefold() == "unlabeled" else name for name in classes], object),
        indicators.sum(axis=0),
    )
    if not prefers_one_label or (counts > 1).mean() > MAX_STRAY_MULTILABEL_FRACTION:
        name_lists = (names[row == 1].tolist() for row in indicators.T)
        cells = make_string_array("" if tags == [""] else json.dumps(tags) for tags in name_lists)
        return replace(table, columns={files: table.columns[files], "label": cells})
    labels = make_string_array(np.where(counts == 1, names[indicators.argmax(axis=0)], ""))
    skipped = [Skipped(item=f"row {row}", reason="several classes") for row in table.rows[counts > 1]]
    columns = {files: table.columns[files], "label": labels}
    return replace(table, columns=columns, skipped=table.skipped + skipped).filter_rows(counts <= 1)


def _find_class_columns(profiles: list[ColumnProfile]) -> list[str]:
    """Return the columns of recurring words and, since they may be the label instead, those of a few numbers."""
    recurring = [
        profile for profile in profiles if 1 < profile.distinct_count <= min(limits.CLASSES, len(profile.cells) / 2)
    ]
    word_columns = [
        profile.name for profile in recurring if profile.number_fraction < 0.5 and profile.date_fraction < 0.5
    ]
    candidates = [
        profile.name
        for profile in recurring
        if profile.name in word_columns or profile.distinct_count <= _MAX_NUMERIC_CLASSES
    ]
    beside_text = len(profiles) == 2 and any(
        not profile.values_by_mark and profile.mean_word_count > 2 for profile in profiles
    )
    return candidates if word_columns or beside_text else []


def _find_numeric_rivals(
    profiles: list[ColumnProfile], candidate: str, *, by_name_only: bool, has_header: bool
) -> list[str]:
    """Return the columns of numbers that could as well be the label as the column of classes `candidate`.

    A label usually comes last, or first before numbered features. There, only a name such as `price` is a rival.
    """
    names = [profile.name for profile in profiles]
    numeric = [profile.name for profile in profiles if profile.name != candidate and profile.values_by_mark]
    leads_features = has_header and names[:1] == [candidate] and all(map(NUMBERED_NAME.fullmatch, numeric))
    if by_name_only or leads_features or names[-1:] == [candidate]:
        return [name for name in numeric if has_word(name, MONEY_WORDS)]
    return numeric
