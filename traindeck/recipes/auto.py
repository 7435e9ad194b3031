"""The `auto` recipe, which chooses a built-in recipe from the data."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from traindeck.modalities.options import DataOptions
from traindeck.modalities.registry import create_modality
from traindeck.recipes.recipe import Recipe, load_built_in_recipes, load_recipe
from traindeck.recipes.settings import MODELS, is_custom_model, normalize_setting_name

if TYPE_CHECKING:
    from traindeck.datasets.dataset import Dataset
    from traindeck.datasets.info import DataInfo

AUTO = "auto"
SUMMARY = "Picks the best recipe for the data."
_LARGE_TABLE_ROW_COUNT = 100_000


@dataclass(frozen=True)
class RecipeChoice:
    recipe: Recipe
    reason: str | None = None
    """Why `auto` chose the recipe, or None if the user named it."""

    def format_explanation(self, dataset: Dataset) -> str:
        """Return the reason for the choice, and the expected download and encoding time."""
        from traindeck.recipes.cost_estimate import describe_encoding_cost

        return " ".join(filter(None, [self.reason, *describe_encoding_cost(self.recipe.settings, dataset)]))


def is_auto(name: str | Path) -> bool:
    return str(name).lower() == AUTO


def resolve_recipe(name: str | Path, changes: Mapping[str, Any], data: str | Path | None) -> RecipeChoice:
    """Return the recipe `name` with `changes` and `data` applied. For `auto`, this imports the data."""
    if not is_auto(name):
        return RecipeChoice(load_recipe(name).with_changes(changes, data=data))
    from traindeck.datasets.loading import load_dataset

    requested = {normalize_setting_name(key): value for key, value in changes.items()}
    load_built_in_recipes()["quick"].with_changes(requested)  # a mistyped setting is refused before a long import
    options = DataOptions.parse({key: value for key, value in requested.items() if key in DataOptions.model_fields})
    choice = choose_recipe(load_dataset(data or "mnist", options), requested.get("model"))
    return RecipeChoice(choice.recipe.with_changes(changes), choice.reason)


def choose_recipe(dataset: Dataset, model: object = None) -> RecipeChoice:
    """Return the built-in recipe that suits `dataset`. `model` is the user's `model` setting, if they gave one."""
    info, changes = dataset.info, {}
    advice = create_modality(info).recommend_recipes()
    if is_custom_model(model) or (model in MODELS and model not in load_built_in_recipes()):
        name, reason = advice.network, "you named a network, and its settings suit one"
    else:
        name, reason = advice.best, advice.reason
    if name == "trees" and info.splits["train"].count > _LARGE_TABLE_ROW_COUNT:
        changes = {"learning_rate": 0.2}
    return RecipeChoice(
        load_built_in_recipes()[name].with_changes(changes, data=info.source), f"auto picked {name}: {reason}."
    )


def get_offline_recipe(recipe: Recipe, data: DataInfo) -> Recipe:
    """Return the best recipe for the same data and data options that needs no pretrained encoder."""
    options = recipe.settings.to_data_options().model_dump(exclude_defaults=True)
    return load_built_in_recipes()[create_modality(data).recommend_recipes().offline].with_changes(
        options, data=data.source
    )
