"""The packages that a bundle copies, and the distributions that it requires.

An import-linter contract in pyproject.toml ensures that predicting imports nothing else of Traindeck.
"""

import re
from collections.abc import Iterable
from importlib import import_module, metadata
from pathlib import Path

_COMMON_PACKAGES = (
    "core",
    "io",
    "targets",
    "modalities",
    "inference",
    "trainers.objectives",
    "trainers.predictor",
    "trainers.bundle.standalone",
)
_FAMILY_PACKAGES = {
    "neural": ("trainers.neural",),
    "trees": ("trainers.trees",),
    "pretrained": ("trainers.pretrained", "trainers.neural", "recipes.encoders", "recipes.weights"),
}
_COMMON_DISTRIBUTIONS = (
    *("numpy", "scipy", "pydantic", "regex", "xxhash"),
    *("pyarrow", "pandas", "beautifulsoup4", "pyreadstat", "python-calamine"),  # any model predicts from a table
)
_FAMILY_DISTRIBUTIONS = {
    "neural": ("tensorflow", "keras"),
    "trees": ("lightgbm",),
    "pretrained": ("tensorflow", "safetensors", "tokenizers"),
}
_MODALITY_DISTRIBUTIONS = {"pictures": ("pillow", "pillow-heif")}


def list_source_files(family: str) -> dict[str, Path]:
    """Return the source files of a bundle of the model `family`, by their path in the bundle."""
    files = {}
    for name in (*_COMMON_PACKAGES, *_FAMILY_PACKAGES[family]):
        parts = ("traindeck", *name.split("."))
        for depth in range(2, len(parts)):
            files["/".join([*parts[:depth], "__init__.py"])] = _find_module_file(parts[:depth])
        file = _find_module_file(parts)
        if file.name != "__init__.py":
            files["/".join(parts) + ".py"] = file
            continue
        for member in file.parent.rglob("*.py"):
            files["/".join([*parts, member.relative_to(file.parent).as_posix()])] = member
    return files


def _find_module_file(name_parts: Iterable[str]) -> Path:
    return Path(str(import_module(".".join(name_parts)).__file__))


def list_requirements(family: str, modality: str) -> list[str]:
    """Return those of Traindeck's own requirement lines that a model of `family` needs on inputs of `modality`."""
    names = {*_COMMON_DISTRIBUTIONS, *_FAMILY_DISTRIBUTIONS[family], *_MODALITY_DISTRIBUTIONS.get(modality, ())}
    lines = [line for line in metadata.requires("traindeck") or () if "extra" not in line]
    return sorted(line for line in lines if re.split(r"[^\w.-]", line)[0] in names)
