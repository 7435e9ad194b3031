"""Saves data that is given in Python as a file, so that its run has a source like any other."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from traindeck.core.cache import UPLOADS, ensure_private_parent
from traindeck.core.digests import compute_digest
from traindeck.core.errors import UserError
from traindeck.core.files import write_atomic
from traindeck.io.arrays import is_dataframe, to_numpy_array
from traindeck.targets.labels.array_labels import to_label_array, to_label_cells


def resolve_source(data: Any) -> str | Path | None:
    """Return a dataset name or path for `data`. A DataFrame or (inputs, labels) is first saved to the cache."""
    if data is None or isinstance(data, str | Path):
        return data
    if is_dataframe(data):
        return save_upload("DataFrame.parquet", _serialize_dataframe(data))
    if not isinstance(data, tuple | list) or len(data) != 2:
        raise UserError(f"data takes a path, a DataFrame or (inputs, labels), not {type(data).__name__}.")
    inputs, labels = data
    if len(inputs) != len(labels):
        raise UserError(f"There are {len(inputs):,} inputs, but {len(labels):,} labels.")
    if is_dataframe(inputs):
        if any(str(name).strip().casefold() in ("label", "labels") for name in inputs.columns):
            raise UserError("The inputs have a column called label. Drop it, or give just the DataFrame as the data.")
        return save_upload("DataFrame.parquet", _serialize_dataframe(inputs.assign(label=to_label_cells(labels))))
    values = to_numpy_array(inputs)
    if values.dtype == object and all(isinstance(value, str) for value in values.tolist()):
        import pandas as pd

        return resolve_source((pd.DataFrame({"text": values}), labels))
    if values.dtype == object:
        raise UserError("Inputs must be a DataFrame, texts, or one array of numbers.")
    np.savez(file := io.BytesIO(), allow_pickle=False, x=values, y=to_label_array(labels))
    return save_upload("arrays.npz", file.getvalue())


def save_upload(name: str, content: bytes) -> Path:
    """Save `content` as `name` in the cache, under its digest, and return the path."""
    path = ensure_private_parent(UPLOADS.get_path(compute_digest(content))) / name
    if not path.exists():
        write_atomic(ensure_private_parent(path), content)
    return path


def _serialize_dataframe(frame: Any) -> bytes:
    import pyarrow.parquet as pq

    from traindeck.io.tables.typed_tables import convert_dataframe_to_arrow

    pq.write_table(convert_dataframe_to_arrow(frame), file := io.BytesIO())
    return file.getvalue()
