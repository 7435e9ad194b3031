"""The plan of a sweep. All of it is validated before the first run is created."""

import itertools
import math
import re
import time
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import model_validator

from traindeck.core.dependencies import require_library
from traindeck.core.errors import UserError, format_list, make_unknown_name_error
from traindeck.core.formatting import format_setting_value
from traindeck.core.frozen_model import FrozenModel
from traindeck.datasets import summary
from traindeck.datasets.dataset import Dataset
from traindeck.datasets.loading import load_dataset
from traindeck.events.goals import Goal, find_metric, format_metric_key
from traindeck.jobs.launch import RunRequest, choose_metric, prepare_request
from traindeck.jobs.script_trials import substitute_placeholders
from traindeck.modalities.options import DataOptions
from traindeck.recipes.recipe import TASK_SETTINGS, Recipe
from traindeck.recipes.settings import Settings, is_custom_model, normalize_setting_name
from traindeck.runs import migrations
from traindeck.runs.record import FORMAT
from traindeck.runs.run_directory import validate_run_name
from traindeck.targets.metric_definitions import METRICS
from traindeck.targets.target import Target

MAX_RUNS = 1_000
DEFAULT_TRIALS = 20
SEED = "seed"

Point = dict[str, Any]
"""The values that one trial gives to the swept settings."""


class SearchRange(FrozenModel):
    low: float
    high: float
    whole: bool

    @property
    def is_logarithmic(self) -> bool:
        return self.low > 0 and self.high >= 10 * self.low

    @property
    def value_count(self) -> float:
        """How many distinct values it has."""
        return self.high - self.low + 1 if self.whole else math.inf

    def round_value(self, value: float) -> float:
        """Round `value` for readability, keeping about a thousand distinct values however narrow the range is."""
        if self.whole:
            return int(value)
        decimals = 3 - math.floor(math.log10(self.high - self.low))
        rounded = float(f"{value:.3g}") if self.is_logarithmic else round(value, decimals)
        return min(max(rounded, self.low), self.high)


class SweptScript(FrozenModel):
    command: tuple[str, ...]
    """With its placeholders, and with its secrets hidden."""
    folder: str
    words: dict[str, list[str]]
    """The grid's values as they were typed, which is how the command gets them."""


class SweepPlan(FrozenModel):
    """It has either a recipe with its data and config, or a script."""

    format: int = FORMAT
    name: str
    created: float
    recipe: str = ""
    data: str = ""
    config: dict[str, Any] = {}
    script: SweptScript | None = None
    goal: str | None = None
    metric: str = "accuracy"
    selection_split: str = "validation"
    """Without a `goal`, trials are ranked by `metric` on this split."""
    prune: bool = False
    grid: dict[str, list[Any]]
    search: dict[str, SearchRange]
    trials: int
    repeats: int
    ray: str | None = None
    points: list[Point] = []
    """The trials chosen so far: for a grid, all of them from the start."""
    trials_to_come: bool = False
    """Whether some runs have yet to be made. The runs cannot tell, since the user may have deleted some."""
    error: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, stored: Any) -> Any:
        return migrations.migrate_sweep_plan(stored) if isinstance(stored, dict) else stored

    @property
    def keys(self) -> list[str]:
        return [*self.grid, *self.search]

    @property
    def ranking_goal(self) -> Goal:
        return Goal.parse(self.goal or f"{METRICS[self.metric].direction}:{self.selection_split}/{self.metric}")

    @property
    def command(self) -> tuple[str, ...]:
        return self.script.command if self.script else ()

    @property
    def needs_user_code(self) -> bool:
        if self.script:
            return True
        return any(is_custom_model(model) for model in [self.config["model"], *self.grid.get("model", [])])

    def format_value(self, key: str, value: Any) -> str:
        """Return a swept `value` of the setting `key` as it is typed."""
        if self.script and key in self.grid:
            return self.script.words[key][self.grid[key].index(value)]
        return str(value) if self.script else format_setting_value(value)

    def build_command(self, point: Point, command: Sequence[str] | None = None) -> list[str]:
        """Return `command` with the values of `point`.

        By default it is the stored command, whose secrets are hidden.
        """
        return substitute_placeholders(
            command or self.command, {key: self.format_value(key, value) for key, value in point.items()}
        )

    @property
    def uses_corrections(self) -> bool:
        return not self.script and any(self.grid.get("corrections", [self.config.get("corrections")]))

    def get_first_recipe(self) -> Recipe:
        return self.build_recipe(next(iter(self.points), {}))

    def load_first_dataset(self) -> Dataset:
        return load_dataset(self.data, self.get_first_recipe().settings)

    def list_data_warnings(self) -> list[str]:
        return [] if self.script else summary.list_import_warnings(self.load_first_dataset())

    def build_recipe(self, point: Point, repeat: int = 0) -> Recipe:
        recipe = Recipe(self.recipe, "", self.data, Settings.parse(self.config)).with_changes(point)
        return recipe.with_changes({"seed": recipe.settings.seed + repeat})


def plan_sweep(
    recipe: Recipe,
    *,
    grid: Mapping[str, Sequence[Any]],
    search: Mapping[str, Sequence[Any]],
    trials: int | None = None,
    repeats: int = 1,
    ray: str | None = None,
    goal: str | None = None,
    prune: bool = False,
    name: str | None = None,
) -> SweepPlan:
    """Validate a sweep of `recipe`, and return its plan.

    A grid tries every combination. With `search` or `trials`, Optuna chooses, also among the grid's values.
    """
    choices = {
        normalize_setting_name(key): _parse_choices(recipe, normalize_setting_name(key), values)
        for key, values in grid.items()
    }
    ranges = {
        normalize_setting_name(key): _parse_range(recipe, normalize_setting_name(key), bounds)
        for key, bounds in search.items()
    }
    for requested, names in ((grid, choices), (search, ranges)):
        if len(names) < len(requested):
            raise UserError(f"Two of {format_list(requested)} are the same setting. Put all of its values in one.")
    count, points = enumerate_trials(choices, ranges, trials, repeats)
    if ray:
        require_library("Ray", "--ray", extra="ray")

    if TASK_SETTINGS & {*choices, *ranges}:
        recipe = recipe.apply_other_data_defaults()
    if "hidden" in choices and "weight_std" not in (*choices, *ranges):
        recipe = recipe.apply_other_layers_defaults()  # for all trials, so that they differ only in what is swept
    first_point = {key: values[0] for key, values in choices.items()} | {
        key: bounds.low for key, bounds in ranges.items()
    }
    samples = points or [
        first_point,
        *(first_point | {key: value} for key, values in choices.items() for value in values),
    ]
    request = _validate_recipes([recipe.with_changes(point) for point in samples])
    assert request.dataset
    target = request.dataset.info.target
    recipe = recipe.apply_objective_defaults(target.objective)
    metric, split = choose_metric(recipe.settings, request.dataset), request.dataset.info.selection_split
    if prune and request.dataset.info.is_cross_validated:
        raise UserError("This data is scored by cross-validation when a trial ends, so there is no curve to prune by.")
    return SweepPlan(
        name=validate_run_name(f"{recipe.name} sweep" if name is None else name),
        created=time.time(),
        recipe=recipe.name,
        data=str(request.recipe.data),
        config=recipe.settings.model_dump(mode="json"),
        grid=choices,
        search=ranges,
        trials=count,
        repeats=repeats,
        ray=ray,
        goal=None if goal is None else _validate_goal(Goal.parse(goal), prune, target, metric, split),
        metric=metric,
        selection_split=split,
        prune=prune,
        points=points,
        trials_to_come=True,
    )


def enumerate_trials(
    choices: Mapping[str, list[Any]], ranges: Mapping[str, SearchRange], trials: int | None, repeats: int
) -> tuple[int, list[Point]]:
    """Return the number of trials, and their points if they are a full grid."""
    if not choices and not ranges and repeats == 1:
        raise UserError("There is nothing to sweep. Give --grid KEY=A,B, --search KEY=LOW:HIGH or --repeats N.")
    if shared_keys := choices.keys() & ranges.keys():
        raise UserError(f"{shared_keys.pop()} is in both the grid and the search. Keep it in one.")
    if repeats < 1 or (trials is not None and trials < 1):
        raise UserError("trials and repeats allow a whole number from 1.")
    if repeats > 1 and SEED in (*choices, *ranges):
        raise UserError("Repeats choose the seeds themselves. Sweep seed, or give repeats, but not both.")
    combinations = math.prod(map(len, choices.values()))
    distinct_count = combinations * math.prod(bounds.value_count for bounds in ranges.values())
    count = int(min(trials or (DEFAULT_TRIALS if ranges else combinations), distinct_count))
    if count * repeats > MAX_RUNS:
        raise UserError(
            f"This sweep has {count * repeats:,} runs, and the limit is {MAX_RUNS:,}. "
            "Give fewer values, or let Optuna choose among them with --trials N."
        )
    is_grid = not ranges and count == combinations
    return count, [
        dict(zip(choices, row, strict=True)) for row in itertools.product(*choices.values())
    ] if is_grid else []


def _validate_goal(goal: Goal, prune: bool, target: Target, primary_metric: str, split: str) -> str:
    """Trials are ranked on `split`. Before one ends, only its loss and its default and primary metrics are known."""
    names = dict.fromkeys((next(iter(target.metrics)), "loss", primary_metric) if prune else target.metrics)
    keys = [(split, name) for name in names]
    if (key := find_metric(re.sub("^validation/", f"{split}/", goal.metric), keys)) is None:
        raise make_unknown_name_error(
            "goal to prune recipes by" if prune else "goal for recipes", goal.metric, map(format_metric_key, keys)
        )
    return str(Goal(goal.direction, format_metric_key(key)))


def _validate_recipes(recipes: Sequence[Recipe]) -> RunRequest:
    """Check that each recipe can train, importing each variant of the data once. Return the last one's request."""
    datasets: dict[DataOptions, Dataset] = {}
    for recipe in recipes:
        options = recipe.settings.to_data_options()
        request = prepare_request(recipe, datasets.get(options))
        if request.dataset is None:
            raise UserError(f"The recipe {recipe.name} trains nothing, so there is nothing to sweep.")
        datasets[options] = request.dataset
    return request


def _parse_setting_value(recipe: Recipe, key: str, value: Any) -> Any:
    return recipe.settings.with_changes({key: value}).model_dump(mode="json")[key]


def parse_grid_values(key: str, values: Sequence[Any]) -> list[Any]:
    parsed = re.findall(r"\[[^\]]*\]|[^,\s][^,]*", values) if isinstance(values, str) else list(values)
    if not parsed:
        raise UserError(f"The grid has no values for {key}. Give them as {key}=A,B.")
    if len(parsed) > MAX_RUNS:
        raise UserError(f"The grid has {len(parsed):,} values for {key}, and the limit is {MAX_RUNS:,} runs.")
    return parsed


def _parse_choices(recipe: Recipe, key: str, values: Sequence[Any]) -> list[Any]:
    parsed_values = (_parse_setting_value(recipe, key, value) for value in parse_grid_values(key, values))
    return list({repr(value): value for value in parsed_values}.values())


def parse_range_bounds(key: str, bounds: Sequence[Any]) -> list[Any]:
    parsed = bounds.split(":") if isinstance(bounds, str) else list(bounds)
    if len(parsed) != 2:
        raise UserError(f"A search needs two ends, as in {key}=LOW:HIGH.")
    return parsed


def make_search_range(key: str, low: Any, high: Any, *, is_integer: bool) -> SearchRange:
    if not all(type(bound) in (int, float) for bound in (low, high)):
        raise UserError(f"{key} is not a number, so it has no range. List its values with --grid {key}=A,B.")
    if low >= high:
        raise UserError(f"In the search for {key}, {low} must be below {high}.")
    return SearchRange(low=low, high=high, whole=is_integer)


def _parse_range(recipe: Recipe, key: str, bounds: Sequence[Any]) -> SearchRange:
    low, high = (
        parsed[0]
        if isinstance(parsed := _parse_setting_value(recipe, key, bound), list) and len(parsed) == 1
        else parsed
        for bound in parse_range_bounds(key, bounds)
    )
    return make_search_range(key, low, high, is_integer=isinstance(low, int))
