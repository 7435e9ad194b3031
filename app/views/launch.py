"""The Launch page: what shall I try next?"""

import shlex
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import streamlit as st
from traindeck.core.errors import UserError
from traindeck.datasets import summary
from traindeck.datasets.dataset import Dataset
from traindeck.datasets.info import BUILT_IN_DATA
from traindeck.jobs import launch
from traindeck.modalities.options import DataOptions
from traindeck.recipes import auto
from traindeck.recipes.plan import (
    TrainingPlan,
    check_compatibility,
    find_incompatibility,
    list_compatible_recipes,
    list_relevant_settings,
)
from traindeck.recipes.recipe import Recipe, load_built_in_recipes
from traindeck.recipes.settings import is_custom_model, normalize_setting_name, parse_pairs
from traindeck.runs.logdir import resolve_logdir
from traindeck.sweeps import control as sweep_control
from traindeck.sweeps.plan import plan_sweep

from .. import state
from ..components import actions, column_picker, data_picker, elements, widgets
from ..components.import_preview import preview_import, show_errors
from ..components.settings_form import get_typed_import_options, show_setting_fields
from ..server import catalog


@dataclass(frozen=True)
class _SweepRequest:
    grid: dict[str, str] = field(default_factory=dict)
    search: dict[str, str] = field(default_factory=dict)
    trials: int | None = None
    repeats: int = 1

    def to_argv(self) -> list[str]:
        argv = []
        for option, values_by_key in (("--grid", self.grid), ("--search", self.search)):
            for key, text in values_by_key.items():
                argv += [option, f"{key}={text}"]
        if self.trials:
            argv += ["--trials", str(self.trials)]
        if self.repeats > 1:
            argv += ["--repeats", str(self.repeats)]
        return argv


@dataclass(frozen=True)
class _DataChoice:
    source: str | None = None
    import_options: dict[str, Any] = field(default_factory=dict)
    dataset: Dataset | None = None
    """None until `source` has been imported without errors."""


def show_page() -> None:
    with st.container():
        actions.show_missing_runs(state.get_values("again"))
        actions.show_action_result()
    repeated_run = next(iter(state.load_current_runs(state.get_values("again"))), None)
    named_recipe = (
        repeated_run.get_recipe() if repeated_run else load_built_in_recipes().get(state.get_value("recipe") or "")
    )
    left, right = st.columns([6, 5], gap="large")
    with left:
        data = _pick_data(named_recipe, is_repeat=repeated_run is not None)
        elements.show("heading", "Recipe", f"with the settings of {repeated_run.name}" if repeated_run else "")
        recipe = _pick_recipe(named_recipe, data.dataset)
    with right:
        is_data_ready = data.dataset is not None or bool(named_recipe and data.source == "news")
        _show_settings_form(_build_base_recipe(recipe, data), data, is_data_ready=is_data_ready)


def _needs_data(recipe: Recipe) -> bool:
    return recipe.settings.model != "arithmetic"


def _pick_data(named_recipe: Recipe | None, *, is_repeat: bool) -> _DataChoice:
    """Show the source picker and a preview of its data, unless `named_recipe` takes no data."""
    if named_recipe and not _needs_data(named_recipe):
        return _DataChoice()
    elements.show("heading", "Data")
    default_source, previous_options = (
        (str(named_recipe.data), {}) if is_repeat and named_recipe else _choose_default_data(named_recipe)
    )
    source = data_picker.pick_source(default_source)
    recipe_options = named_recipe.settings.to_data_options().model_dump(exclude_defaults=True) if named_recipe else {}
    import_options = recipe_options | previous_options if source == default_source else {}
    dataset = None
    with elements.catch_user_errors():
        dataset = _show_data_preview(source, import_options)
    return _DataChoice(source, import_options, dataset)


def _pick_recipe(named_recipe: Recipe | None, dataset: Dataset | None) -> Recipe:
    """Show the recipes' cards, and return `named_recipe`, or else the one that `auto` chooses for `dataset`."""
    if dataset and not named_recipe:
        choice = auto.choose_recipe(dataset)
    else:
        choice = auto.RecipeChoice(named_recipe or load_built_in_recipes()["quick"])
    selected_name = named_recipe.name if named_recipe else auto.AUTO
    cards_html = elements.render("recipe_cards", _get_recipe_summaries(dataset), selected_name)
    elements.show_interactive(
        cards_html, key="recipes", on_pick=lambda name: state.choose(recipe=name, again=None, set=None)
    )
    with suppress(UserError):  # it is shown beside the Launch button
        if dataset and not find_incompatibility(choice.recipe, dataset.info):
            elements.show("muted_text", choice.format_explanation(dataset))
    return choice.recipe


def _build_base_recipe(recipe: Recipe, data: _DataChoice) -> Recipe:
    """Return `recipe` on `data`, with the settings that will train. They are the defaults of the form."""
    if data.source:
        recipe = recipe.with_changes(dict(DataOptions()) | data.import_options, data=data.source)
    sweep_text = state.get_value("sweep") if state.get_value("mode") == "sweep" else None
    if "hidden" in state.get_entries("set") or "hidden" in (sweep_text or ""):
        recipe = recipe.apply_other_layers_defaults()
    return recipe.apply_objective_defaults(data.dataset.info.target.objective) if data.dataset else recipe


def _list_form_settings(recipe: Recipe, dataset: Dataset | None) -> tuple[list[str], list[str]]:
    """Return the settings that the form always shows, and those that it folds away."""
    length_setting = "steps" if recipe.settings.steps else "epochs"
    if not _needs_data(recipe):
        return [length_setting], []
    relevant = list_relevant_settings(recipe.settings, dataset.info if dataset else None)
    main_settings = [name for name in (length_setting, "learning_rate", "batch_size", "seed") if name in relevant]
    other_settings = [name for name in relevant if name not in main_settings]
    return main_settings, sorted(other_settings, key=DataOptions.model_fields.__contains__)


def _show_settings_form(base_recipe: Recipe, data: _DataChoice, *, is_data_ready: bool) -> None:
    """Show the settings of `base_recipe`, the sweep's form, and the Launch button."""
    elements.show("heading", "Settings")
    main_settings, other_settings = _list_form_settings(base_recipe, data.dataset)
    needs_data = _needs_data(base_recipe)
    changes = show_setting_fields(main_settings, base_recipe.settings, data.source)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        name = widgets.show_text_field("Name", "name", placeholder=base_recipe.name).strip() or None
        is_sweep = needs_data and widgets.pick_segment("How many", "mode", ("one run", "sweep")) == "sweep"
    sweep_area, launch_area = st.container(), st.container()
    if needs_data:
        with st.expander("All settings"):
            changes |= show_setting_fields(other_settings, base_recipe.settings, data.source, column_count=3)
    with launch_area, elements.catch_user_errors():
        recipe = base_recipe.with_changes((get_typed_import_options(data.source) if data.source else {}) | changes)
        with sweep_area:
            sweep = _show_sweep_form() if is_sweep else None
        _show_launch_button(recipe, data.dataset, sweep, name, is_ready=is_data_ready or not needs_data)


def _get_recipe_summaries(dataset: Dataset | None) -> dict[str, str]:
    """Return the summaries of the recipes that fit `dataset`. `graph` takes no data, so it is listed with MNIST."""
    names = list(list_compatible_recipes(dataset.info) if dataset else load_built_in_recipes())
    if dataset and dataset.info.bundled:
        names.append("graph")
    return {auto.AUTO: auto.SUMMARY} | {name: load_built_in_recipes()[name].summary for name in names}


def _choose_default_data(recipe: Recipe | None) -> tuple[str, dict[str, Any]]:
    """Return a source and its import options: the URL's, or else the latest run's own data if it suits `recipe`."""
    if source := state.get_value("data"):
        return source, {}
    run = state.choose_focused_run(lambda run: run.record.kind == "recipe" and run.record.data)
    data = run.record.data if run and run.record.kind == "recipe" else None
    is_custom_data = data and data.source not in BUILT_IN_DATA and Path(data.source).exists()
    if run and data and is_custom_data and not (recipe and find_incompatibility(recipe, data)):
        return data.source, run.get_recipe().settings.to_data_options().model_dump(exclude_defaults=True)
    return (recipe and recipe.data) or "mnist", {}


def _show_data_preview(source: str | None, import_options: dict[str, Any]) -> Dataset | None:
    """Show samples of `source`, or what prevents its import, and return the dataset if it can be trained on."""
    if source is None:
        return None
    preview = preview_import(source, DataOptions.parse(import_options), get_typed_import_options(source))
    column_picker.show_question(preview)
    with st.container(horizontal=True):
        column_picker.show_target_pickers(preview)
    show_errors(preview, list(preview.errors))
    dataset = None if preview.errors else preview.dataset
    if dataset:
        data_picker.show_samples(dataset)
        if warnings := summary.list_import_warnings(dataset):
            with st.expander(f"Notes on the import: {len(warnings)}"):
                elements.show_notice("\n".join(warnings), "warning")
    return dataset


def _show_sweep_form() -> _SweepRequest:
    text = widgets.show_text_field(
        "One setting a line: KEY=A,B tries each value, and KEY=LOW:HIGH searches the range",
        "sweep",
        multiline=True,
        placeholder="For example:\nlearning_rate=0.001:0.03",
        height=80,
    )
    with st.container(horizontal=True):
        trials = widgets.show_count_field("Trials", "trials", None, placeholder="All, or 20 in a search")
        repeats = widgets.show_count_field("Repeats, each with another seed", "repeats", 1) or 1
    with st.expander("Sweep your own script instead"):
        st.caption("Have it log to the directory in `$TENSORBOARD_LOGDIR`, or with `traindeck.start_run`. Then type:")
        options = ["--logdir", str(catalog.get_logdir()), "--goal", "min:validation/loss", "--search", "lr=1e-5:0.1"]
        script = "--prune -- python train.py --lr {lr}"
        st.code(f"traindeck sweep {shlex.join(options)} {script}", "bash", wrap_lines=True)
    lines = [line for line in text.splitlines() if line.strip()]
    pairs, keys = parse_pairs(lines, "Each line"), [normalize_setting_name(line.partition("=")[0]) for line in lines]
    if duplicate_key := next((key for key in keys if keys.count(key) > 1), None):
        raise UserError(
            f"{duplicate_key} is on more than one line. Put all of its values on one, as in {duplicate_key}=A,B."
        )
    search = {key: values for key, values in pairs.items() if ":" in values and not is_custom_model(values)}
    return _SweepRequest({key: values for key, values in pairs.items() if key not in search}, search, trials, repeats)


def _show_launch_button(
    recipe: Recipe, dataset: Dataset | None, sweep: _SweepRequest | None, name: str | None, *, is_ready: bool
) -> None:
    """Show the equivalent command line, and the button that launches `recipe` or `sweep`."""
    if dataset:
        check_compatibility(recipe, dataset.info)
        training_plan = TrainingPlan(recipe.settings, dataset.info.splits["train"].count)
        if (epochs := training_plan.total_steps // training_plan.steps_per_epoch) > (recipe.settings.epochs or epochs):
            elements.show(
                "muted_text", f"To make at least {recipe.settings.min_steps:,} steps, it trains for {epochs:,} epochs."
            )
    is_ready = is_ready and sweep != _SweepRequest()
    extra_argv: list[Any] = [*(sweep.to_argv() if sweep else ()), *([f"--name={name}"] if name else ())]
    if catalog.get_logdir() != resolve_logdir():
        extra_argv += ["--logdir", str(catalog.get_logdir())]
    st.code(recipe.format_command(*extra_argv, subcommand="sweep" if sweep else "train"), "bash", wrap_lines=True)
    if recipe.settings.custom_model or (sweep and any(is_custom_model(values) for values in sweep.grid.values())):
        raise UserError("The browser never starts your own code. Type the command above in a terminal.")

    def start_job() -> str:
        if sweep is None:
            return launch.launch_run(catalog.get_logdir(), launch.prepare_request(recipe, dataset), name).id
        plan = plan_sweep(
            recipe, grid=sweep.grid, search=sweep.search, trials=sweep.trials, repeats=sweep.repeats, name=name
        )
        return sweep_control.start_sweep(catalog.get_logdir(), plan).id

    if started_id := actions.show_start_button("Launch", start_job, width="stretch", disabled=not is_ready):
        if sweep:
            state.navigate_to("sweeps", sweep=started_id)
        state.navigate_to("run", run=started_id)
