"""Infers the kind of each column of a table: number, category, date, text, image, group or ignored."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import cast

from traindeck.core.errors import UserError
from traindeck.core.processes import count_cores
from traindeck.datasets.schema_inference.bookkeeping_columns import find_bookkeeping
from traindeck.datasets.schema_inference.event_times import find_calendar_copies, find_event_times
from traindeck.io.tables.names import ENTITY_NAME, ID_NAME, PIXEL_NAME, TEXT_NAMES
from traindeck.io.tables.raw_table import RawTable
from traindeck.modalities.image import image_columns
from traindeck.modalities.options import DataOptions
from traindeck.modalities.schema import INPUT_KINDS, SETTING_REASONS, Column, ColumnKind
from traindeck.modalities.tabular.column_profile import NEARLY_ALL, ColumnProfile

_MAX_CATEGORY_COUNT = 20
_MIN_GROUP_COUNT = 50
_MIN_ID_LENGTH = 15
_MIN_ROWS_FOR_THREADS = 5_000


def get_configured_kinds(table: RawTable, options: DataOptions) -> dict[str, ColumnKind]:
    """Return the column kinds that the settings give, by the table's own column names."""
    pairs = [(name, kind) for name, _, kind in (pair.rpartition(":") for pair in options.column_kinds)]
    if options.group_column not in ("auto", "none"):
        pairs.append((options.group_column, "group"))
    pairs += [(options.label_column, "label")] if options.label_column else []
    kinds = {table.resolve_column(name): cast(ColumnKind, kind) for name, kind in pairs}
    for single in ("label", "group", "split"):
        if len(names := [name for name, kind in kinds.items() if kind == single]) > 1:
            raise UserError(f"The settings make both '{names[0]}' and '{names[1]}' the {single} column. Keep one.")
    return kinds


def infer_column_kinds(
    table: RawTable, profiles: Mapping[str, ColumnProfile], options: DataOptions
) -> dict[str, Column]:
    """Return a `Column` for each of `profiles`, from its cells and the settings, with event times marked."""
    configured_kinds = get_configured_kinds(table, options)
    excluded_names = {table.resolve_column(name[1:]) for name in options.input_columns if name.startswith("-")}
    included_names = {table.resolve_column(name) for name in options.input_columns if not name.startswith("-")}
    table.require_columns(
        name for name in profiles if name in included_names or configured_kinds.get(name) in INPUT_KINDS
    )
    bookkeeping = find_bookkeeping(profiles)

    def infer_column(profile: ColumnProfile) -> Column:
        name = profile.name
        if name in table.unusable:
            return Column(name=name, kind="ignored", reason=table.unusable[name])
        if name in configured_kinds:
            return Column(
                name=name,
                kind=configured_kinds[name],
                reason=SETTING_REASONS[0] if configured_kinds[name] == "ignored" else None,
            )
        column = _infer_kind(profile, table, is_required=name in included_names or len(profiles) == 1)
        if name in bookkeeping and name not in included_names:
            return Column(name=name, kind="ignored", reason=bookkeeping[name], row_id=column.row_id)
        if column.kind != "ignored" and (name in excluded_names or (included_names and name not in included_names)):
            return Column(name=name, kind="ignored", reason=SETTING_REASONS[1])
        return column

    with ThreadPoolExecutor(count_cores() if len(table) > _MIN_ROWS_FOR_THREADS else 1) as pool:
        columns = {column.name: column for column in pool.map(infer_column, profiles.values())}
    if options.group_column == "auto" and "group" not in configured_kinds.values():
        excluded = {*configured_kinds, *included_names, *bookkeeping}
        group_candidates = [
            profiles[name] for name, column in columns.items() if name not in excluded and not column.row_id
        ]
        columns |= _find_group_column(group_candidates, columns)
    usable = {
        name: profile for name, profile in profiles.items() if name not in bookkeeping and name not in table.unusable
    }
    named_times = [] if options.time_column in ("auto", "none") else [table.resolve_column(options.time_column)]
    columns |= _mark_event_times(columns, usable, named_times, configured_kinds.keys() | included_names)
    if not any(column.kind in INPUT_KINDS for column in columns.values()):
        columns |= _use_unique_words_as_text(profiles, columns, configured_kinds.keys() | excluded_names)
    return columns


def _mark_event_times(
    columns: Mapping[str, Column],
    profiles: Mapping[str, ColumnProfile],
    named_times: list[str],
    requested_names: set[str],
) -> dict[str, Column]:
    """Return the event times, marked; and as ignored, the columns that would give the model an absolute time.

    A date gives the model only its cyclic parts. A time of another kind, such as a year, has none, so it is an input
    only if it is among `requested_names`.
    """
    event_times = find_event_times([profile for profile in profiles.values() if profile.is_date])
    reasons = dict.fromkeys([*event_times, *named_times], "the time of each row, which later rows will not share")
    if event_times:
        numeric = [
            profile for name, profile in profiles.items() if columns[name].kind == "number" and profile.values_by_mark
        ]
        copies = find_calendar_copies(numeric, profiles[event_times[0]])
        reasons |= dict.fromkeys(copies, f"a part of '{event_times[0]}' that identifies single days")
    marked = {}
    for name in reasons.keys() & columns.keys():
        column = columns[name]
        if column.kind in ("number", "category", "text") and name not in requested_names:
            column = Column(name=name, kind="ignored", reason=reasons[name])
        marked[name] = column.model_copy(update={"is_event_time": name in (*event_times, *named_times)})
    return marked


def is_row_id(profile: ColumnProfile, table: RawTable) -> bool:
    """Return whether the column identifies rows, by its name and its nearly unique or consecutive values."""
    name = profile.name
    if profile.are_uuids and profile.distinct_fraction > NEARLY_ALL:
        return True
    if ID_NAME.fullmatch(name) or ENTITY_NAME.fullmatch(name) or (name == "column 1" and not table.positional):
        return profile.is_row_counter or (profile.distinct_fraction > NEARLY_ALL and not profile.has_fractions)
    return len(table.columns) > 2 and name == next(iter(table.columns)) and profile.is_row_counter


def _infer_kind(profile: ColumnProfile, table: RawTable, *, is_required: bool) -> Column:
    """Infer a column's kind from its name and cells. With `is_required`, it is not ignored as an id or constant."""
    name = profile.name

    def make_column(kind: ColumnKind, reason: str | None = None) -> Column:
        return Column(name=name, kind=kind, reason=reason, row_id=kind == "ignored" and reason is _ROW_ID_REASON)

    if image_columns.is_image_column(profile.cells):
        return make_column("picture")
    if PIXEL_NAME.fullmatch(name) and profile.values_by_mark:
        return make_column("number")
    if profile.is_empty:
        return make_column("ignored", "empty")
    if not is_required and is_row_id(profile, table):
        return make_column("ignored", _ROW_ID_REASON)
    if not is_required and profile.is_constant:
        return make_column("ignored", "the same in every row")
    if profile.is_date:
        return make_column("date")
    if profile.has_long_integers and not _is_long_id(profile):
        return make_column("number")
    if profile.values_by_mark:
        return make_column(
            "category" if profile.are_codes or (ID_NAME.fullmatch(name) and _are_recurring_codes(profile)) else "number"
        )
    if name.casefold() in TEXT_NAMES and (profile.distinct_count > _MAX_CATEGORY_COUNT or profile.mean_word_count > 1):
        return make_column("text")
    is_id = ID_NAME.fullmatch(name) or profile.has_long_integers
    if profile.distinct_count > _MAX_CATEGORY_COUNT and profile.number_fraction >= NEARLY_ALL and not is_id:
        return make_column("number")  # with a stray word, which the parser will report
    if profile.mean_word_count >= 2 and (
        profile.distinct_fraction > 0.5
        or (profile.mean_word_count > 5 and profile.distinct_count > _MAX_CATEGORY_COUNT)
    ):
        return make_column("text")
    if profile.distinct_count > _MAX_CATEGORY_COUNT and profile.distinct_fraction > NEARLY_ALL:
        return make_column("text") if is_required else make_column("ignored", _UNIQUE_REASON)
    return make_column("category")


_ROW_ID_REASON = "a row id, which says nothing about the label"
_UNIQUE_REASON = "another word in nearly every row, as in an id"


def _is_long_id(profile: ColumnProfile) -> bool:
    """Tell long integers that are ids from those that are amounts, whose lengths vary."""
    is_named_id = ID_NAME.fullmatch(profile.name) or ENTITY_NAME.fullmatch(profile.name)
    return bool(is_named_id) or min(map(len, profile.sample.to_pylist())) >= _MIN_ID_LENGTH


def _are_recurring_codes(profile: ColumnProfile) -> bool:
    return not profile.has_fractions and profile.distinct_fraction <= 0.5


def _find_group_column(profiles: list[ColumnProfile], columns: Mapping[str, Column]) -> dict[str, Column]:
    """Return at most one id column with many values that each recur, as a group. A person's id is preferred."""
    inputs = [name for name, column in columns.items() if column.kind in INPUT_KINDS]
    ids = [
        profile
        for profile in profiles
        if (ID_NAME.fullmatch(profile.name) or ENTITY_NAME.fullmatch(profile.name))
        and columns[profile.name].kind != "picture"
        and inputs != [profile.name]
        and not profile.has_fractions
        and profile.distinct_count >= (_MAX_CATEGORY_COUNT if ENTITY_NAME.fullmatch(profile.name) else _MIN_GROUP_COUNT)
    ]
    ids.sort(key=lambda profile: not ENTITY_NAME.fullmatch(profile.name))
    return {profile.name: Column(name=profile.name, kind="group") for profile in ids[:1]}


def _use_unique_words_as_text(
    profiles: Mapping[str, ColumnProfile], columns: Mapping[str, Column], excluded_names: set[str]
) -> dict[str, Column]:
    """For a table with no other input, make its columns of unique words texts. Raise `UserError` if it has none."""
    if word_columns := [
        name for name, column in columns.items() if column.reason == _UNIQUE_REASON and name not in excluded_names
    ]:
        return {name: Column(name=name, kind="text") for name in word_columns}
    reasons = "".join(f" '{name}' is {columns[name].reason or 'a group'}." for name in list(profiles)[:5])
    raise UserError(f"The table has labels, but no column for the model to learn from.{reasons}")
