"""Format 1 recorded only a dataset's kind, and derived the rest of the schema at each use."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from traindeck.datasets.info import DataInfo
from traindeck.modalities.registry import MISSING_INPUTS

_MODALITIES = {"image": "pictures", "text": "texts", "table": "rows", "none": MISSING_INPUTS}
_NUMBER_FILES = (".npz", ".csv", ".tsv", ".parquet", ".xlsx")


def migrate_record(stored: dict[str, Any], run_path: Path) -> dict[str, Any]:
    if not (data := stored.get("data")):
        return stored | {"format": 2}
    kind, names, from_recipe = data["kind"], data.get("columns", []), stored["kind"] == "recipe"
    columns = [{"name": name, "kind": "text" if kind == "text" else "number"} for name in names]
    schema = {
        "modality": _MODALITIES[kind],
        "columns": columns + [{"name": name, "kind": "label"} for name in [data.get("label_column")] if name],
        "positional": bool(names) and names == [f"x{index}" for index in range(len(names))],
        "decimal": stored["config"].get("decimal") if from_recipe else None,
        "tokeniser": "spaces",
        "fit": "digit" if data.get("digits") else "whole",
    }
    if kind == "image" and not from_recipe:
        schema |= _read_logged_pixel_range(run_path)
    elif kind == "image" and data["source"].lower().endswith(_NUMBER_FILES):
        schema["pixel_type"] = "unrecorded"
    unchanged = {key: data[key] for key in ("source", "classes", "splits", "shape", "bundled") if key in data}
    return stored | {"format": 2, "data": unchanged | schema, "outputs": "softmax" if from_recipe else None}


def _read_logged_pixel_range(run_path: Path) -> dict[str, Any]:
    """Return the schema's pixel fields from `encoder.json`, which has the range of the script's images."""
    with suppress(OSError, ValueError):
        preprocessor = json.loads((run_path / "encoder.json").read_bytes())
        bounds = preprocessor["black"], preprocessor["white"]
        fit = "unknown" if preprocessor.get("by_colour") else "whole"
        return {"pixel_range": bounds, "pixel_type": "bytes" if bounds == (0, 255) else "floats", "fit": fit}
    return {}


def get_preprocessor_defaults(stored: dict[str, Any], info: DataInfo) -> dict[str, Any]:
    return {"tokeniser": info.tokeniser, "kinds": ["number"] * len(stored.get("mean", ()))}
