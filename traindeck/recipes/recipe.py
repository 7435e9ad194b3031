"""A recipe is a named dataset and settings. It is built in, or read from a TOML file."""

import shlex
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import tomli_w

from traindeck.core.errors import UserError, make_unknown_name_error
from traindeck.core.formatting import format_setting_value
from traindeck.datasets.info import BUILT_IN_DATA
from traindeck.recipes.settings import Settings, is_custom_model, normalize_setting_name

_DURATION_SETTINGS = ("epochs", "steps", "min_steps")
TASK_SETTINGS = frozenset({"classes", "image_size", "pixel_range"})
"""A change to one of these makes the recipe's own dataset into other data, for `Recipe.on_other_data`."""


@dataclass(frozen=True)
class Recipe:
    name: str
    summary: str
    data: str | None
    settings: Settings
    other_data_defaults: Mapping[str, Any] = field(default_factory=dict)
    """Settings that apply on any data but the recipe's own, unless the user has set them."""
    other_layers_defaults: Mapping[str, Any] = field(default_factory=dict)
    """Settings that apply with any other `hidden`, unless the user or `other_data_defaults` has set them."""
    objective_defaults: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """By the objective of a target, settings that apply to it unless the user has set them. They take precedence."""

    def with_changes(self, changes: Mapping[str, Any], *, data: str | Path | None = None) -> Recipe:
        """Return a copy with `changes` and `data` applied, and with any conditional defaults that they trigger."""
        # As a string, the path ./mnist would become the name of the built-in data.
        data = self.data if data is None else data if isinstance(data, str) else str(data.expanduser().absolute())
        requested = self.settings.with_changes(changes)
        is_same_task = all(getattr(requested, key) == getattr(self.settings, key) for key in TASK_SETTINGS)
        data_defaults = {} if data == self.data and is_same_task else self.other_data_defaults
        settings = self.settings.with_changes(data_defaults).with_changes(changes)
        changed_keys = set(map(normalize_setting_name, changes))
        changed_keys |= set(_DURATION_SETTINGS) if changed_keys & set(_DURATION_SETTINGS) else set()
        changed_keys |= {"init"} if "weight_std" in changed_keys else set()
        recipe = replace(
            self,
            settings=settings,
            data=data,
            other_data_defaults=_remove_keys(self.other_data_defaults, {*changed_keys, *data_defaults}),
            other_layers_defaults=_remove_keys(self.other_layers_defaults, {*changed_keys, *data_defaults}),
            objective_defaults={
                objective: _remove_keys(defaults, changed_keys)
                for objective, defaults in self.objective_defaults.items()
            },
        )
        return recipe if settings.hidden == self.settings.hidden else recipe.apply_other_layers_defaults()

    def apply_other_data_defaults(self) -> Recipe:
        recipe = self.with_changes(self.other_data_defaults)
        return replace(recipe, other_data_defaults={}, objective_defaults=self.objective_defaults)

    def apply_objective_defaults(self, objective: str) -> Recipe:
        """Return a copy with the defaults for a target with `objective`."""
        defaults = self.objective_defaults.get(objective)
        return replace(self.with_changes(defaults), objective_defaults={}) if defaults else self

    def apply_other_layers_defaults(self) -> Recipe:
        return replace(self, settings=self.settings.with_changes(self.other_layers_defaults), other_layers_defaults={})

    def compute_overrides(self) -> dict[str, Any]:
        """Return the setting changes that turn the built-in recipe of this name into this one."""
        changes: dict[str, Any] = {}
        for _ in range(2):  # other layers bring changes of their own, which may have to be undone
            base = load_built_in_recipes()[self.name].with_changes(changes, data=self.data).settings
            changes |= {key: value for key, value in self.settings if value != getattr(base, key)}
            if changes.keys() & set(_DURATION_SETTINGS):
                changes = _remove_keys(changes, set(_DURATION_SETTINGS))
                changes |= {key: value for key in _DURATION_SETTINGS if (value := getattr(self.settings, key))}
        return changes

    def format_arguments(self) -> list[str]:
        """Return the arguments of `traindeck train` that reproduce this recipe."""
        data = ["--data", self.data] if self.data and self.data != load_built_in_recipes()[self.name].data else []
        set_options = [
            word
            for key, value in self.compute_overrides().items()
            for word in ("--set", f"{key}={format_setting_value(value)}")
        ]
        return [self.name, *data, *set_options]

    def format_command(self, *extra_arguments: str, subcommand: str = "train") -> str:
        """Return a shell command that reproduces this recipe."""
        return shlex.join(["traindeck", subcommand, *self.format_arguments(), *extra_arguments])

    def to_toml(self) -> str:
        """Return a recipe file with every setting, so that it reproduces the run even if a built-in recipe changes."""
        settings = {key: "none" if value is None else value for key, value in self.settings}
        return tomli_w.dumps({"recipe": self.name, **({"data": self.data} if self.data else {}), "settings": settings})


def _remove_keys(changes: Mapping[str, Any], keys: set[str]) -> dict[str, Any]:
    return {key: value for key, value in changes.items() if key not in keys}


@cache
def load_built_in_recipes() -> dict[str, Recipe]:
    """Return the built-in recipes by name."""
    tables = tomllib.loads((Path(__file__).parent / "assets" / "built_in.toml").read_text(encoding="utf-8"))
    return {
        name: Recipe(
            name,
            table.pop("summary"),
            table.pop("data", None),
            other_data_defaults=table.pop("on_other_data", {}),
            other_layers_defaults=table.pop("on_other_layers", {}),
            objective_defaults=table.pop("on_objective", {}),
            settings=Settings(**table),
        )
        for name, table in tables.items()
    }


def load_recipe(name: str | Path) -> Recipe:
    """Return the built-in recipe `name`, or the recipe in the TOML file at that path."""
    if str(name).lower() in load_built_in_recipes():
        return load_built_in_recipes()[str(name).lower()]
    path = Path(name).expanduser()
    if path.is_file():
        return _read_recipe_file(path)
    if path.suffix.lower() == ".toml":
        raise UserError(f"The recipe file {path} does not exist.")
    raise make_unknown_name_error("recipe", str(name), ["auto", *load_built_in_recipes()])


def _read_recipe_file(path: Path) -> Recipe:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UserError(f"{path} is not a TOML file in UTF-8: {error}") from None
    base_name, data, settings_table = (
        str(table.pop("recipe", "quick")).lower(),
        table.pop("data", None),
        table.pop("settings", {}),
    )
    if base_name not in load_built_in_recipes():
        raise make_unknown_name_error("recipe", base_name, load_built_in_recipes())
    if not isinstance(settings_table, dict) or not isinstance(data, str | None):
        raise UserError(f"In {path}, data must be text and settings must be a [settings] table.")
    changes = table | settings_table
    # Paths in a recipe file are relative to the file, so that it works from any directory.
    if data is not None and data not in BUILT_IN_DATA:
        data = path.parent / Path(data).expanduser()
    if is_custom_model(changes.get("model")):
        changes["model"] = str(path.parent / changes["model"])
    return load_built_in_recipes()[base_name].with_changes(changes, data=data)
