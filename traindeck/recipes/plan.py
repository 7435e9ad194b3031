"""Derives a run's step counts, logging intervals and learning rates from its settings and dataset size."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from traindeck.core.errors import UserError
from traindeck.datasets.info import DataInfo
from traindeck.modalities.options import DataOptions
from traindeck.modalities.registry import create_modality
from traindeck.recipes.recipe import Recipe, load_built_in_recipes
from traindeck.recipes.settings import Settings
from traindeck.targets.metric_definitions import get_metric
from traindeck.targets.target import Objective

_TABLE_SETTINGS = {
    *("sheet", "label_column", "input_columns", "column_kinds", "group_column", "time_column", "decimal", "date_order"),
    *("label_columns", "label_separator"),
}
_TREES_SETTINGS = {
    *("model", "leaves", "learning_rate", "weight_decay", "steps", "epochs", "patience", "class_weight", "calibrate"),
    *("seed", "metric", "corrections", "histogram_interval", "validation_interval", "checkpoint_seconds"),
}
_ENCODER_SETTINGS = {"encoder", "encoder_size", "unfreeze", "unfreeze_epochs", "unfreeze_learning_rate"}
_PRETRAINED_SETTINGS = (
    _ENCODER_SETTINGS
    | _TREES_SETTINGS - {"leaves"}
    | {*("hidden", "dropout", "label_smoothing", "schedule", "warmup", "batch_size", "min_steps", "precision")}
)
_FINE_TUNING_SETTINGS = {
    "optimizer": "adamw",
    "weight_decay": 0.01,
    "schedule": "linear",
    "warmup": 0.1,
    "batch_size": 16,
}
_NETWORK_LOSSES: dict[Objective, tuple[str, ...]] = {
    "softmax": ("cross_entropy", "binary_cross_entropy", "squared_error", "hinge"),
    "sigmoid": ("binary_cross_entropy", "squared_error", "hinge"),
    "squared_error": ("squared_error",),
}
_INAPPLICABLE_SETTINGS: dict[Objective, tuple[str, ...]] = {
    "softmax": (),
    "sigmoid": ("hardest",),
    "squared_error": ("hardest", "label_smoothing", "class_weight"),
}
_MAX_HEAD_BATCH_SIZE = 4_096
"""A step of `pretrained` solves a linear system with one row and column per example."""


@dataclass(frozen=True)
class TrainingPlan:
    """The schedule of training with `settings` on `example_count` examples."""

    settings: Settings
    example_count: int

    @property
    def batch_size(self) -> int:
        size = self.settings.batch_size
        return self.example_count if size == "all" else min(size, self.example_count)

    @property
    def selected_example_count(self) -> int:
        """The number of a batch's examples that an update uses. A custom model uses all, as under `fit`."""
        return self.batch_size if self.settings.custom_model else math.ceil(self.batch_size * self.settings.hardest)

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.example_count / self.batch_size)

    @property
    def head_plan(self) -> TrainingPlan:
        """The plan of the steps before any blocks are unfrozen."""
        return TrainingPlan(self.settings.with_changes({"unfreeze": 0}), self.example_count)

    @property
    def fine_tuning_plan(self) -> TrainingPlan:
        """The plan of the steps with unfrozen blocks."""
        overrides = {"epochs": self.settings.unfreeze_epochs, "learning_rate": self.settings.unfreeze_learning_rate}
        return TrainingPlan(self.head_plan.settings.with_changes(_FINE_TUNING_SETTINGS | overrides), self.example_count)

    @cached_property
    def total_steps(self) -> int:
        if self.settings.unfreeze:
            return self.head_plan.total_steps + self.fine_tuning_plan.total_steps
        min_epochs = math.ceil((self.settings.min_steps or 1) / self.steps_per_epoch)
        return self.settings.steps or max(self.settings.epochs or 1, min_epochs) * self.steps_per_epoch

    @property
    def histogram_interval(self) -> int:
        interval = self.settings.histogram_interval
        return math.ceil(self.total_steps / 10) if interval is None else interval

    @property
    def validation_interval(self) -> int:
        if self.settings.unfreeze:  # each validation then runs the encoder
            return self.settings.validation_interval or math.ceil(self.total_steps / 8)
        # Patience counts validations, so with it they stay an epoch apart however long the run may be.
        epochs = 1 if self.settings.patience else math.ceil(self.total_steps / self.steps_per_epoch / 100)
        return self.settings.validation_interval or min(epochs * self.steps_per_epoch, math.ceil(self.total_steps / 4))

    def compute_learning_rates(self, steps: NDArray[np.int64]) -> NDArray[np.float64]:
        """Return the learning rate at each of the zero-based `steps`."""
        warmup_steps = self.settings.warmup * self.total_steps
        decay_fraction = np.clip((steps - warmup_steps) / (self.total_steps - warmup_steps), 0, 1)
        decay_factors = {
            "constant": np.ones_like(decay_fraction),
            "linear": 1 - decay_fraction,
            "cosine": (1 + np.cos(np.pi * decay_fraction)) / 2,
        }
        warmup_factor = np.minimum(1, (steps + 1) / max(warmup_steps, 1))
        return np.asarray(self.settings.learning_rate * warmup_factor * decay_factors[self.settings.schedule])


def find_incompatibility(recipe: Recipe, data: DataInfo) -> str | None:
    """Return the reason that `recipe` cannot train on `data`, or None if it can."""
    target, modality = data.target, create_modality(data)
    settings = recipe.apply_objective_defaults(target.objective).settings
    if settings.model == "arithmetic":
        return "it trains nothing"
    if settings.model.endswith("conv") and "convolutional" not in modality.model_families:
        return "it is a convolutional network, which needs images"
    if not modality.uses_setting("augmentation") and (settings.augmentation or settings.mirror or settings.hardest < 1):
        return "augmentation, mirror and hardest need images"
    if settings.model == "trees" and "trees" not in modality.model_families:
        return "it needs a table"
    if settings.model == "pretrained" and "pretrained" not in modality.model_families:
        return "it needs images or texts"
    if not modality.uses_setting("words") and settings.words == "tfidf":
        return "it needs text"
    if is_setting_used(settings, "loss") and settings.loss not in (losses := _NETWORK_LOSSES[target.objective]):
        return f"its loss {settings.loss} cannot predict {target.describe()}, which needs loss={losses[0]}"
    for key in _INAPPLICABLE_SETTINGS[target.objective]:
        if getattr(settings, key) != Settings.model_fields[key].default:
            return f"the setting {key} does not apply when the label is {target.describe()}"
    return None


def is_setting_used(settings: Settings, key: str) -> bool:
    """Return whether the setting `key` can affect the model that `settings` name."""
    if settings.model == "trees":
        return key in _TREES_SETTINGS or key in DataOptions.model_fields
    if settings.model == "pretrained":
        return key in _PRETRAINED_SETTINGS or key in DataOptions.model_fields
    return key not in ("leaves", *_ENCODER_SETTINGS)


def list_relevant_settings(settings: Settings, data: DataInfo | None) -> list[str]:
    """Return the names of the settings that affect this model on `data`."""
    unused_keys: set[str] = set()
    if data:
        modality = create_modality(data)
        unused_keys |= set(_INAPPLICABLE_SETTINGS[data.target.objective])
        unused_keys |= {key for key in Settings.model_fields if not modality.uses_setting(key)}
        unused_keys |= set() if data.classes else {"classes"}
        unused_keys |= set() if data.label_columns else _TABLE_SETTINGS
    return [key for key in Settings.model_fields if is_setting_used(settings, key) and key not in unused_keys]


def list_compatible_recipes(data: DataInfo) -> list[str]:
    """Return the names of the built-in recipes that can train on `data`."""
    return [name for name, recipe in load_built_in_recipes().items() if not find_incompatibility(recipe, data)]


def check_compatibility(recipe: Recipe, data: DataInfo) -> None:
    """Raise `UserError` if `recipe` cannot train on `data`, or changes a setting that its model ignores."""
    if reason := find_incompatibility(recipe, data):
        compatible_names = ", ".join(list_compatible_recipes(data))
        raise UserError(
            f"The recipe {recipe.name} does not fit these {data.modality}: {reason}. These do: {compatible_names}."
        )
    if recipe.settings.metric:
        get_metric(recipe.settings.metric, data.target_type)
    if unused := [key for key in recipe.compute_overrides() if not is_setting_used(recipe.settings, key)]:
        raise UserError(
            f"The setting {unused[0]} has no effect on {recipe.settings.model}. Leave it out, or name another recipe."
        )
    if recipe.settings.model.endswith("conv") and not recipe.settings.filters:
        raise UserError(f"The model {recipe.settings.model} needs the setting filters, such as filters=32,64.")
    if recipe.settings.model == "pretrained":
        if len(recipe.settings.hidden) != 1:
            raise UserError("The head of pretrained has one hidden layer. Give hidden one size, such as 4096.")
        if TrainingPlan(recipe.settings, data.splits["train"].count).batch_size > _MAX_HEAD_BATCH_SIZE:
            raise UserError(f"The model pretrained takes a batch_size of up to {_MAX_HEAD_BATCH_SIZE:,}.")
