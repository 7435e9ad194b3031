"""Trains for two steps, so that the next real run finds its kernels loaded and its modules imported."""

import tempfile
from importlib import import_module
from pathlib import Path

from traindeck.datasets.loading import load_dataset
from traindeck.recipes.plan import TrainingPlan
from traindeck.recipes.recipe import load_recipe
from traindeck.targets.calibrator import Calibrator

from . import startup
from .learner import TrainingContext
from .registry import get_learner_type


def warm_up(recipe: str) -> None:
    """Exercise the learner of the built-in `recipe` on its validation split, and discard the result."""
    loaded_recipe = load_recipe(recipe)
    learner_type = get_learner_type(loaded_recipe.settings.model)
    import_module(f"{__package__}.loop")
    if loaded_recipe.data is None:
        return
    dataset = load_dataset(loaded_recipe.data)
    runtime = learner_type.choose_runtime(
        TrainingPlan(loaded_recipe.settings, dataset.info.splits["train"].count), dataset.info, startup.thread_count
    )
    small_split = dataset.load_split("validation")
    learner = learner_type(TrainingContext(loaded_recipe.settings, dataset.info, small_split, runtime))
    learner.advance(0, 2)
    learner.evaluate(learner.prepare_split(small_split), small_split.labels)
    learner.serialize_graph()
    with tempfile.TemporaryDirectory() as temporary_directory:
        learner.save_model(Path(temporary_directory), Calibrator())
