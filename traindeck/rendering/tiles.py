"""Builds the tiles that show examples in a gallery."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from traindeck.core.arrays import Array
from traindeck.core.formatting import format_setting_value, split_identifier
from traindeck.datasets.split import Split
from traindeck.evaluation.split_evaluation import SplitEvaluation
from traindeck.modalities.base import Preview
from traindeck.modalities.registry import create_modality
from traindeck.modalities.schema import Schema
from traindeck.rendering import row_columns
from traindeck.rendering.images import encode_data_uri, encode_png_data_uri
from traindeck.rendering.thumbnails import load_thumbnails
from traindeck.targets.predictions import Predictions
from traindeck.targets.target import Target

_MAX_PIXELATED_SIZE = 48
_TEXT_LENGTH = 220


@dataclass(frozen=True)
class Tile:
    index: int
    caption: str
    name: str | None
    image_uri: str | None
    text: str | None
    mark: str | None = None
    split: str | None = None
    """Set only in a gallery that has examples of several splits."""
    smooth: bool = False
    """Whether the image is interpolated when scaled, as a photo is. Small images such as digits stay pixelated."""


def format_mark(verdict: str | None, correction: str | None) -> str | None:
    """Return a mark's badge text: the corrected label, or else the verdict."""
    return f"→ {correction}" if correction else verdict


def build_stored_tile(split: Split, schema: Schema, index: int, caption: str) -> Tile:
    """Return the tile of example `index`, from its stored inputs alone."""
    return build_preview_tile(
        create_modality(schema).build_preview(split.inputs, index, _TEXT_LENGTH), caption, index, split.get_name(index)
    )


def build_preview_tile(preview: Preview, caption: str, index: int = 0, name: str | None = None) -> Tile:
    image_uri = None if preview.image is None else encode_png_data_uri(preview.image)
    smooth = preview.image is not None and max(preview.image.shape[:2]) > _MAX_PIXELATED_SIZE
    return Tile(index, caption, name, image_uri, preview.text, smooth=smooth)


def format_caption(predictions: Predictions, row: Mapping[str, Any]) -> str:
    """Return "#INDEX LABEL→PREDICTED" for the example `row`, with its confidence if it has one."""
    index, target = row["index"], predictions.target
    labels = predictions.labels[index], predictions.predicted[index]
    if "confidence" in row:
        return f"#{index} {'→'.join(dict.fromkeys(map(target.format_short_label, labels)))} {row['confidence']:.0%}"
    return f"#{index} · {' → '.join(dict.fromkeys(format_display_label(target, label) for label in labels))}"


def format_display_label(target: Target, label: Any) -> str:
    """Return `label` for a caption: a number is rounded, and tags are joined so that a line can break between them."""
    json_label = target.to_json_label(label)
    if isinstance(json_label, list):
        return ", ".join(json_label) or "no tags"
    return target.format_short_label(label)


def build_tiles(
    evaluation: SplitEvaluation,
    indices: Sequence[int],
    *,
    split: str | None = None,
    column_scores: Mapping[str, float] | None = None,
    length: int = _TEXT_LENGTH,
) -> list[Tile]:
    """Return tiles without captions for `indices` of the evaluated split, or of another `split` of its run.

    A row shows its columns by how much they decide the predictions, after any with a positive `column_scores`.
    """
    examples = evaluation.examples if split is None else evaluation.run.load_dataset().load_split(split)
    modality, weights = create_modality(evaluation.data), _get_column_weights(evaluation, column_scores or {})
    thumbnails = load_thumbnails(evaluation.run, split or evaluation.split, examples, indices)
    result = []
    for index, thumbnail in zip(indices, thumbnails, strict=True):
        name = _get_display_name(examples, evaluation.data, index)
        if thumbnail:
            result.append(Tile(index, "", name, encode_data_uri(thumbnail, "jpeg"), None, smooth=True))
        else:
            result.append(
                build_preview_tile(modality.build_preview(examples.inputs, index, length, weights), "", index, name)
            )
    return result


def _get_display_name(examples: Split, schema: Schema, index: int) -> str | None:
    """Return the example's file or row, after the value of its table's id column."""
    return " · ".join(filter(None, [_format_row_id(examples, schema, index), examples.get_name(index)])) or None


def _format_row_id(examples: Split, schema: Schema, index: int) -> str | None:
    """Return the name and value of the id column. In a table that a script logged, that column is among the inputs."""
    for column in schema.columns:
        if column.row_id and (cells := examples.metadata.get(column.name)) is not None:
            return f"{column.name} {format_setting_value(cells[index].as_py())}"
    for column, cells in zip(schema.get_columns("category", "text"), examples.inputs.strings, strict=False):
        if split_identifier(column.name)[-1:] == ["id"]:
            return f"{column.name} {cells[index].as_py()}"
    for position, column in enumerate(schema.get_columns("number", "date")):
        if split_identifier(column.name)[-1:] == ["id"]:
            return f"{column.name} {format_setting_value(float(examples.inputs.array[index, position]))}"
    return None


def _get_column_weights(evaluation: SplitEvaluation, column_scores: Mapping[str, float]) -> Array | None:
    """Return a weight for each input column, which `Modality.preview` sorts them by."""
    scores = row_columns.score_by_prediction(evaluation.data, evaluation.examples.inputs, evaluation.predictions.scores)
    if not scores and not column_scores:
        return None
    weights = {name: max(score, 0) for name, score in scores.items()}
    weights |= {name: 1 + score for name, score in column_scores.items() if score > 0}
    return np.array([weights.get(column.name, 0) for column in evaluation.data.inputs])


def build_gallery_tiles(
    evaluation: SplitEvaluation, rows: Sequence[Mapping[str, Any]], leading_columns: Sequence[str] = ()
) -> list[Tile]:
    """Return captioned tiles for the example `rows` of `evaluation`. A row of a table shows `leading_columns` first."""
    column_scores = {name: len(leading_columns) - rank for rank, name in reversed(list(enumerate(leading_columns)))}
    bare_tiles = build_tiles(evaluation, [row["index"] for row in rows], column_scores=column_scores)
    return [
        replace(
            bare_tile,
            caption=format_caption(evaluation.predictions, row),
            mark=format_mark(row.get("mark"), row.get("correction")),
        )
        for bare_tile, row in zip(bare_tiles, rows, strict=True)
    ]


def interleave_strata(strata: Array, count: int) -> list[int]:
    """Return `count` indices: the first example of each stratum, then the second of each, and so on."""
    by_stratum = np.argsort(strata, kind="stable")
    ranks = np.arange(len(strata)) - np.searchsorted(strata[by_stratum], strata[by_stratum])
    return list(by_stratum[np.argsort(ranks, kind="stable")[:count]].tolist())


def group_by_label(target: Target, labels: Array, names: Sequence[str]) -> dict[str, Array]:
    """Return the indices of the examples in each of `names`, which are keys of `target.count_labels`."""
    if target.classes:
        return {name: np.flatnonzero(target.flag_class(labels, target.classes.index(name))) for name in names}
    counts = target.count_labels(labels)
    ranges = np.split(np.argsort(labels, kind="stable"), np.cumsum(list(counts.values()))[:-1])
    return {name: np.sort(indices) for name, indices in zip(counts, ranges, strict=True) if name in names}
