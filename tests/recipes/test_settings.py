import shlex

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from traindeck import UserError
from traindeck.recipes.plan import TrainingPlan
from traindeck.recipes.recipe import load_built_in_recipes, load_recipe
from traindeck.recipes.settings import Settings, parse_pairs
from traindeck.sweeps.plan import plan_sweep


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"learning_rat": 1}, "no setting 'learning_rat'. Did you mean 'learning_rate'"),
        ({"learning_rate": "-1"}, "learning_rate cannot be '-1'. It allows a number above 0"),
        ({"learning_rate": "nan"}, "learning_rate cannot be 'nan'"),
        ({"batch_size": 0}, "batch_size cannot be '0'. It allows a whole number from 1 .* or all"),
        ({"optimizer": "lion"}, "It allows sgd, momentum, adam"),
        ({"hidden": "10,-3"}, "hidden cannot be"),
        ({"model": "resnet"}, "FILE.py:FUNCTION"),
        ({"epochs": 1, "steps": 1}, "not both"),
        ({"epochs": "none"}, "Set epochs or steps"),
    ],
)
def test_invalid_setting_error_lists_allowed_values(changes, message):
    with pytest.raises(UserError, match=message):
        load_recipe("mlp").with_changes(changes)


def test_settings_are_parsed_from_strings():
    typed = {
        "Learning-Rate": " 1e-3",
        "optimizer": "Adam",
        "hidden": "[64, 32]",
        "seed": np.int64(3),
        "patience": "None",
    }
    settings = load_recipe("MLP").with_changes(typed).settings
    assert (settings.learning_rate, settings.optimizer, settings.hidden, settings.seed) == (0.001, "adam", (64, 32), 3)


def test_steps_override_recipe_duration():
    settings = load_recipe("quick").with_changes({"steps": 7}).settings
    assert (settings.steps, settings.epochs, settings.min_steps) == (7, None, None)


def test_min_steps_apply_on_small_data():
    quick = load_recipe("quick")
    assert TrainingPlan(quick.settings, 55_000).total_steps == 430
    assert TrainingPlan(quick.with_changes({}, data="pets").settings, 200).total_steps == 1000
    assert TrainingPlan(quick.with_changes({"epochs": 1}).with_changes({}, data="pets").settings, 200).total_steps == 2
    assert quick.with_changes({}, data="pets").format_command() == "traindeck train quick --data pets"


def test_learning_rate_warms_up_then_decays():
    settings = (
        load_recipe("softmax")
        .with_changes({"steps": 10, "learning_rate": 1, "warmup": 0.2, "schedule": "linear"})
        .settings
    )
    assert TrainingPlan(settings, 100).compute_learning_rates(np.array([0, 1, 2, 6, 9])) == pytest.approx(
        [0.5, 1, 1, 0.5, 0.125]
    )


@pytest.mark.parametrize("name", load_built_in_recipes())
@pytest.mark.parametrize(
    "changes", [{}, {"steps": 5, "hidden": "", "learning_rate": 1 / 3}, {"epochs": 1, "mirror": True}]
)
def test_recipe_round_trips_through_toml_and_command(name, changes, tmp_path):
    recipe = load_recipe(name).with_changes(changes)
    (tmp_path / "saved.toml").write_text(recipe.to_toml())
    assert load_recipe(tmp_path / "saved.toml").settings == recipe.settings
    pairs = shlex.split(recipe.format_command())[4::2]
    assert load_recipe(name).with_changes(parse_pairs(pairs)).settings == recipe.settings


def test_recipe_file_paths_are_relative_to_file(tmp_path):
    (tmp_path / "mine.toml").write_bytes(b'\xef\xbb\xbfrecipe = "MLP"\r\ndata = "pets"\r\nepochs = 2\r\n')
    recipe = load_recipe(tmp_path / "mine.toml")
    assert (recipe.name, recipe.data, recipe.settings.epochs) == ("mlp", str(tmp_path / "pets"), 2)


@given(st.sampled_from(list(Settings.model_fields)), st.text(max_size=12) | st.floats() | st.integers() | st.none())
def test_any_value_is_accepted_or_rejected_by_setting_name(key, value):
    try:
        load_recipe("mlp").with_changes({key: value})
    except UserError as error:
        assert key in str(error)


def get_initialization(recipe):
    return recipe.settings.init, recipe.settings.bias_std, recipe.settings.learning_rate


@pytest.mark.parametrize(
    ("changes", "data", "expected"),
    [
        ({"hidden": "300"}, None, ("normal", 1, 0.5)),
        ({"hidden": "100,100"}, None, ("he", 0, 0.1)),
        ({"hidden": "100,100"}, "pets", ("he", 0, 0.02)),
        ({"hidden": "100,100", "weight_std": 0.1}, None, ("normal", 0, 0.1)),
        ({"hidden": "100,100", "init": "normal", "bias_std": 1, "learning_rate": 0.5}, None, ("normal", 1, 0.5)),
    ],
)
def test_changed_hidden_layers_get_default_initialization(changes, data, expected):
    recipe = load_recipe("mlp").with_changes(changes, data=data)
    assert (
        get_initialization(recipe)
        == get_initialization(load_recipe("mlp").with_changes({}, data=data).with_changes(changes))
        == expected
    )
    assert load_recipe("mlp").with_changes(recipe.compute_overrides(), data=data).settings == recipe.settings


def test_sweep_over_layers_uses_one_initialization():
    plan = plan_sweep(load_recipe("mlp"), grid={"hidden": [[300], [50, 50]]}, search={})
    assert (plan.config["init"], plan.config["learning_rate"]) == ("he", 0.1)
