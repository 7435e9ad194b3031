"""Finds the learner and predictor classes of each model family, and imports its library on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .startup import load_lightgbm, load_tensorflow

if TYPE_CHECKING:
    from .learner import Learner
    from .predictor import Predictor

_FAMILIES = {"pretrained": "pretrained", "trees": "trees"}
"""The package of each `model` setting that is not in `neural`."""
_LIBRARY_LOADERS = {"neural": load_tensorflow, "trees": load_lightgbm}


def _import_family_class(model: object, role: str) -> Any:
    """Import the class for `role`, "Learner" or "Predictor", of the family of the setting `model`."""
    family = _FAMILIES.get(str(model), "neural")
    _LIBRARY_LOADERS.get(family, load_tensorflow)()
    return getattr(import_module(f"{__package__}.{family}.{role.lower()}"), family.capitalize() + role)


def get_learner_type(model: object) -> type[Learner]:
    """Return the learner class for the setting `model`."""
    learner_type: type[Learner] = _import_family_class(model, "Learner")
    return learner_type


def get_predictor_type(model: object) -> type[Predictor]:
    """Return the predictor class for the setting `model`."""
    predictor_type: type[Predictor] = _import_family_class(model, "Predictor")
    return predictor_type
