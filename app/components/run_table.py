"""Searches and sorts the table of runs, and chooses its columns."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal, InvalidOperation
from functools import lru_cache
from typing import Any

from traindeck.core.formatting import format_duration, format_number
from traindeck.datasets.info import CROSS_VALIDATION
from traindeck.events.goals import Goal
from traindeck.events.tags import infer_direction
from traindeck.recipes.recipe import load_built_in_recipes
from traindeck.rendering.tables import format_setting
from traindeck.runs.run_snapshot import RunSnapshot
from traindeck.statistics.model_comparison import find_differing_keys
from traindeck.targets.metric_definitions import METRICS, Metric

_MAX_SETTING_COLUMNS = 12
_MAX_GOAL_COLUMNS = 3
_PRIMARY_TITLES = {name: f"val. {metric.title}" for name, metric in METRICS.items()} | {"accuracy": "validation"}
STANDARD_COLUMNS = ("name", "status", "step", *_PRIMARY_TITLES.values(), "time", "started")
"""The columns that are neither settings nor chosen metrics."""


@dataclass(frozen=True)
class Column:
    get_value: Callable[[RunSnapshot], Any]
    format_cell: Callable[[RunSnapshot], str] | None = None
    """None for the first columns, which the template draws itself."""
    sorts_ascending_first: bool = False
    """Whether the first click sorts in ascending order, because lower is better."""


@dataclass(frozen=True)
class Row:
    run: RunSnapshot
    cells: list[str]


def filter_runs(runs: Sequence[RunSnapshot], search: str) -> list[RunSnapshot]:
    """Return the runs that match every term of `search`, in their name, id, status, tags or note, or as `key=value`."""
    terms = search.casefold().split()
    return [run for run in runs if all(_matches_term(run, term) for term in terms)]


def _matches_term(run: RunSnapshot, term: str) -> bool:
    sweep = run.record.trial.sweep if run.record.trial else ""
    parts = [run.name, run.id, run.status, run.record.recipe or "", sweep, *run.annotations.tags, run.annotations.note]
    text, (key, equals, expected_value) = " ".join(parts).casefold(), term.partition("=")
    if not (key and equals):
        return term in text
    # A nested setting, such as optimizer/lr, answers to its last part too.
    names = [name for name in run.record.settings if f"/{name}".casefold().endswith(f"/{key}")]
    if names:
        return any(
            not expected_value or _is_same_value(format_setting(run, name).casefold() or "none", expected_value)
            for name in names
        )
    # External runs often have their settings only in a name such as lr=0.1_seed=0.
    value_end = r"(?![^\W_]|\.\d)" if expected_value else ""
    return bool(re.search(rf"(?<![^\W_])(?<![^\W\d]_){re.escape(term)}{value_end}", text))


def _is_same_value(value: str, expected: str) -> bool:
    """Return whether the texts are equal, or spell the same number."""
    try:
        return value == expected or Decimal(value) == Decimal(expected)
    except InvalidOperation:
        return False


def format_metric_title(choice: str) -> str:
    """Return the column heading for `last:METRIC`, `min:METRIC` or `max:METRIC`, and "" for any other `choice`."""
    kind, _, metric = choice.partition(":")
    if not metric.strip() or kind not in ("last", "min", "max"):
        return ""
    return f"last {metric}" if kind == "last" else Goal.parse(choice).title


def _build_metric_column(choice: str) -> Column:
    kind, _, metric = choice.partition(":")
    field = {"last": "last", "min": "low", "max": "high"}[kind]

    def get_logged_value(run: RunSnapshot) -> float | None:
        return getattr(run.logged_metrics.get(metric), field, None)

    def get_sort_value(run: RunSnapshot) -> float | None:
        return None if (logged_value := get_logged_value(run)) is None or math.isnan(logged_value) else logged_value

    lower_first = kind == "min" or (kind == "last" and infer_direction(metric) == "min")
    return Column(get_sort_value, lambda run: format_number(get_logged_value(run)), lower_first)


def choose_metric_columns(runs: Sequence[RunSnapshot], chosen_columns: Sequence[str], goal: str | None) -> list[str]:
    """Return the ranking `goal`, the runs' most common goals, and `chosen_columns`.

    If the table would have no result at all, return a few logged metrics whose direction is known.
    """
    goals = [
        run_goal for run_goal, _ in Counter(str(run.goal) for run in runs if run.goal).most_common(_MAX_GOAL_COLUMNS)
    ]
    columns = list(dict.fromkeys([*([goal] if goal else []), *goals, *chosen_columns]))
    if columns or any(run.selection_metrics.model_dump(exclude_none=True) for run in runs):
        return columns
    use_counts = Counter(name for run in runs for name in run.logged_metrics.by_name)
    return [f"last:{name}" for name, _ in use_counts.most_common() if infer_direction(name)][:_MAX_GOAL_COLUMNS]


def build_columns(runs: Sequence[RunSnapshot], metrics: Sequence[str] = ()) -> dict[str, Column]:
    """Return the columns by heading: the standard ones, `metrics`, and the settings in which `runs` differ."""
    columns = {
        "name": Column(lambda run: run.name.casefold()),
        "status": Column(lambda run: run.status),
        "step": Column(lambda run: run.step),
        **{format_metric_title(choice): _build_metric_column(choice) for choice in metrics},
        **{_PRIMARY_TITLES[metric.name]: _build_validation_column(metric) for metric in _get_primary_metrics(runs)},
        "time": Column(lambda run: run.seconds, lambda run: format_duration(run.seconds)),
        "started": Column(lambda run: run.record.created, _format_start_time),
    }
    nonempty_columns = {
        name: column
        for name, column in columns.items()
        if not name.startswith("val") or any(column.get_value(run) is not None for run in runs)
    }
    return nonempty_columns | {
        key if key not in columns else f"{key} ": _build_setting_column(key) for key in _find_differing_settings(runs)
    }


def _get_primary_metrics(runs: Sequence[RunSnapshot]) -> list[Metric]:
    """Return the runs' primary metrics, the most common first, and the loss. Each gets a column that sorts alone."""
    counts = Counter(run.primary_metric for run in runs)
    return list(dict.fromkeys([*(metric for metric, _ in counts.most_common()), METRICS["loss"]]))


def _build_validation_column(metric: Metric) -> Column:
    def get_value(run: RunSnapshot) -> float | None:
        value: float | None = getattr(run.selection_metrics, metric.name)
        return value

    def format_cell(run: RunSnapshot) -> str:
        text = metric.format_value(get_value(run))
        return f"{text} (cross-val.)" if text and run.selection_split == CROSS_VALIDATION else text

    return Column(get_value, format_cell, sorts_ascending_first=metric.direction == "min")


def _format_start_time(run: RunSnapshot) -> str:
    if not run.record.created:
        return ""
    start_time = datetime.fromtimestamp(run.record.created)
    return f"{start_time:%H:%M}" if start_time.date() == datetime.now().date() else f"{start_time:%Y-%m-%d}"


def _build_setting_column(key: str) -> Column:
    return Column(lambda run: run.record.settings.get(key), lambda run: format_setting(run, key))


@lru_cache(maxsize=256)
def _get_recipe_defaults(recipe: str, data: str | None) -> dict[str, Any]:
    return (
        load_built_in_recipes()[recipe].with_changes({}, data=data).settings.model_dump(mode="json")
        if recipe in load_built_in_recipes()
        else {}
    )


def _find_differing_settings(runs: Sequence[RunSnapshot]) -> list[str]:
    """Return the settings in which `runs` differ.

    Recipes differ in nearly all, so only those that a user changed count.
    """
    explicit_keys = {"recipe", "data"}
    for run in runs:
        defaults = _get_recipe_defaults(run.record.recipe or "", run.record.data.source if run.record.data else None)
        explicit_keys.update(
            key for key, value in run.record.config.items() if value is not None and defaults.get(key) != value
        )
    return [key for key in find_differing_keys([run.record.settings for run in runs]) if key in explicit_keys][
        :_MAX_SETTING_COLUMNS
    ]


def sort_runs(runs: Sequence[RunSnapshot], column: Column, *, descending: bool) -> list[RunSnapshot]:
    """Sort `runs` by `column`. Runs without a value go last in either direction."""

    def get_sort_key(run: RunSnapshot) -> tuple[float, str]:
        value = column.get_value(run)
        return (value, "") if isinstance(value, int | float) else (0, str(value))

    runs_with_value = sorted(
        (run for run in runs if column.get_value(run) is not None), key=get_sort_key, reverse=descending
    )
    return runs_with_value + [run for run in runs if column.get_value(run) is None]


def build_rows(runs: Sequence[RunSnapshot], columns: dict[str, Column]) -> list[Row]:
    return [Row(run, [column.format_cell(run) for column in columns.values() if column.format_cell]) for run in runs]
