"""Infers the schema of the inputs that a script logs with its predictions. Its first split decides for all."""

from dataclasses import replace
from typing import Any

import numpy as np

from traindeck.core.arrays import Array
from traindeck.core.digests import compute_digest, mix_digests
from traindeck.core.errors import UserError, format_list
from traindeck.datasets.schema_inference.arrays import infer_array_inputs
from traindeck.datasets.schema_inference.inferred_inputs import InferredInputs
from traindeck.io.arrays import is_dataframe, to_channels_last, to_numpy_array
from traindeck.io.inputs import Inputs
from traindeck.modalities.options import DataOptions
from traindeck.modalities.registry import MISSING_INPUTS, create_modality
from traindeck.modalities.schema import Schema


def infer_logged_inputs(
    raw_inputs: Any, labels: Array, split: str, run_schema: Schema | None, pixel_range: Any = None
) -> InferredInputs:
    """Convert one split's logged inputs. They must match `run_schema`, that of the run's other splits."""
    options = DataOptions.parse({"pixel_range": pixel_range, "group_column": "none", "time_column": "none"})
    if raw_inputs is None:
        inferred = make_missing_inputs(labels, split)
    elif is_dataframe(raw_inputs):
        inferred = _infer_dataframe(raw_inputs, run_schema, options)
    else:
        inferred = _infer_array(to_numpy_array(raw_inputs), run_schema, options)
    schema = inferred.schema
    if run_schema and (schema.modality, schema.shape, _list_input_names(schema)) != (
        run_schema.modality,
        run_schema.shape,
        _list_input_names(run_schema),
    ):
        raise UserError(
            f"These inputs are {_describe_inputs(schema)}, but the run's others are {_describe_inputs(run_schema)}."
        )
    return replace(inferred, schema=run_schema or schema)


def make_missing_inputs(labels: Array, split: str) -> InferredInputs:
    """Identify examples that have no inputs by their index among these `labels` in the split named `split`."""
    digests = mix_digests(
        np.arange(len(labels), dtype=np.uint64), compute_digest(split.encode() + labels.astype(np.int64).tobytes())
    )
    return InferredInputs(Schema(modality=MISSING_INPUTS), Inputs(np.empty((len(labels), 0))), digests)


def _list_input_names(schema: Schema) -> list[str]:
    return [column.name for column in schema.inputs]


def _describe_inputs(schema: Schema) -> str:
    if schema.modality == MISSING_INPUTS:
        return "missing"
    description = create_modality(schema).describe()
    return f"{description} ({format_list(_list_input_names(schema))})" if schema.inputs else description


def _infer_array(values: Array, run_schema: Schema | None, options: DataOptions) -> InferredInputs:
    """Convert a logged array, with the modality and pixel range of `run_schema` if there is one."""
    if run_schema and run_schema.modality == "pictures" and values.dtype.kind in "biuf":
        # Bytes beside floats from 0 to 1 are the same images before the script scaled them.
        in_bytes = values.dtype == np.uint8 and run_schema.pixel_type == "floats" and run_schema.pixel_range[1] <= 1
        pixel_range = options.pixel_range or ((0, 255) if in_bytes else run_schema.pixel_range)
        options = options.model_copy(update={"modality": "pictures", "pixel_range": pixel_range})
    elif values.dtype.kind in "biuf" and (run_schema or options.pixel_range):
        options = options.model_copy(update={"modality": "rows" if run_schema else "pictures"})
    inferred = infer_array_inputs(values, np.ones(len(values), bool), options)
    schema = inferred.schema.model_copy(update={"rounded": False})
    if (
        schema.modality == "pictures"
        and values.ndim == 4
        and not options.pixel_range
        and _is_normalized_per_channel(values, schema)
    ):
        schema = schema.model_copy(update={"fit": "unknown"})
    return replace(inferred, schema=schema)


def _is_normalized_per_channel(values: Array, schema: Schema) -> bool:
    """Return whether centered images have a different black level in each channel. A range of -1 to 1 has not."""
    black, white = schema.pixel_range
    if black >= 0 or abs(black + white) < 0.01 * (white - black):
        return False
    return bool(to_channels_last(values).min(axis=(0, 1, 2)).max() - black > 0.02 * (white - black))


def _infer_dataframe(frame: Any, run_schema: Schema | None, options: DataOptions) -> InferredInputs:
    """Convert a logged DataFrame. Every column is an input, and its dtype gives its kind."""
    from traindeck.datasets.schema_inference.tables import infer_table_inputs
    from traindeck.io.tables.typed_tables import convert_dataframe
    from traindeck.modalities.tabular.column_profile import ColumnProfile

    table = convert_dataframe(frame)
    if table.positional:
        return _infer_array(to_numpy_array(frame), run_schema, options)
    if run_schema and run_schema.inputs:
        own_names = table.require_columns(_list_input_names(run_schema))
        table = replace(table, columns={name: table.columns[name] for name in own_names}).rename_columns(
            _list_input_names(run_schema)
        )
        kinds: dict[str, str] = {
            column.name: "number" if column.kind == "picture" else column.kind for column in run_schema.inputs
        }
    else:
        types = {str(name).strip(): kind.kind for name, kind in frame.dtypes.items()}
        kinds = {
            name: {"M": "date", "O": _infer_string_kind(ColumnProfile(name, cells, None))}.get(
                types.get(name, "f"), "number"
            )
            for name, cells in table.columns.items()
            if name not in table.unusable
        }
    raw_options = options.model_copy(update={"column_kinds": tuple(f"{name}:{kind}" for name, kind in kinds.items())})
    inferred = infer_table_inputs(table, {}, None, raw_options)
    return replace(inferred, schema=inferred.schema.model_copy(update={"rounded": False}))


def _infer_string_kind(profile: Any) -> str:
    """Return `text` for a column of phrases, and `category` for any other column of strings."""
    return (
        "text" if not profile.values_by_mark and not profile.is_empty and profile.mean_word_count >= 2 else "category"
    )
