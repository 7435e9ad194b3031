"""The registry of modalities. Each is imported on first use, so a table never loads the image libraries."""

from importlib import import_module
from typing import TYPE_CHECKING

from traindeck.modalities.schema import Schema

if TYPE_CHECKING:
    from traindeck.modalities.base import Modality

MODALITY_NAMES = ("pictures", "texts", "rows")
"""The values of the `modality` setting."""
MISSING_INPUTS = "unseen"
"""The modality of a run whose script logged predictions without their inputs."""
_CLASS_PATHS = {
    "pictures": ("image.modality", "ImageModality"),
    "texts": ("text.modality", "TextModality"),
    "rows": ("tabular.modality", "TabularModality"),
    MISSING_INPUTS: ("missing_inputs", "MissingInputs"),
}


def create_modality(schema: Schema) -> Modality:
    """Return the `Modality` that `schema` names, bound to that schema."""
    if schema.modality not in _CLASS_PATHS:
        raise ValueError(f"there is no modality {schema.modality!r}")
    module_name, class_name = _CLASS_PATHS[schema.modality]
    modality_type: type[Modality] = getattr(import_module(f"{__package__}.{module_name}"), class_name)
    return modality_type(schema)
