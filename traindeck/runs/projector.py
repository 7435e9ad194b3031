"""Writes a run's embeddings, labels and thumbnails in the files that TensorBoard's Projector reads."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np

from traindeck.core.arrays import Array
from traindeck.core.files import open_atomic, write_atomic
from traindeck.datasets.split import Split
from traindeck.modalities.registry import create_modality
from traindeck.modalities.schema import Schema
from traindeck.runs.run_directory import RunDirectory
from traindeck.statistics.map_layout import sample_with_mistakes
from traindeck.targets.predictions import Predictions

PROJECTOR_CONFIG_FILE = "projector_config.pbtxt"
_MAX_POINTS = 2_000
_THUMBNAIL_SIZE = 32


def has_projector_files(run_directory: RunDirectory, split: str) -> bool:
    return _get_projector_file(run_directory, split, "pbtxt").exists()


def _get_projector_file(run_directory: RunDirectory, split: str, extension: str) -> Path:
    return run_directory.path / "projector" / f"{split}.{extension}"


def write_projector_files(
    run_directory: RunDirectory,
    schema: Schema,
    split: str,
    examples: Split,
    predictions: Predictions,
    get_vectors: Callable[[Array], Array | None],
) -> None:
    """Write a sample of the split that includes its mistakes. `get_vectors` is called with the sample's indices."""
    indices = sample_with_mistakes(predictions.is_wrong, _MAX_POINTS)
    if (vectors := get_vectors(indices)) is None:
        return
    modality, target = create_modality(schema), predictions.target
    previews = [modality.build_preview(examples.inputs, index, 200) for index in indices.tolist()]
    rows = [("label", "predicted", "answer", "index", "example")] + [
        (
            target.format_label(predictions.labels[index]),
            target.format_label(predictions.predicted[index]),
            "wrong" if predictions.is_wrong[index] else "right",
            str(index),
            preview.text or examples.get_name(index) or "",
        )
        for index, preview in zip(indices.tolist(), previews, strict=True)
    ]
    _get_projector_file(run_directory, split, "tsv").parent.mkdir(exist_ok=True)
    lines = ("\t".join(" ".join(cell.split()) or "-" for cell in row) + "\n" for row in rows)
    write_atomic(
        _get_projector_file(run_directory, split, "tsv"), "".join(lines).encode(errors="replace"), durable=False
    )
    # TensorBoard reads the file as binary only if it is invalid UTF-8, which this low-order byte guarantees.
    write_atomic(
        _get_projector_file(run_directory, split, "bytes"), b"\xff" + vectors.astype("<f4").tobytes()[1:], durable=False
    )
    fields = [
        f'tensor_name: "{split}" tensor_shape: {list(vectors.shape)}',
        f'tensor_path: "projector/{split}.bytes" metadata_path: "projector/{split}.tsv"',
    ]
    if images := [example_preview.image for example_preview in previews if example_preview.image is not None]:
        size = _write_sprite(_get_projector_file(run_directory, split, "jpg"), images)
        fields.append(f'sprite {{ image_path: "projector/{split}.jpg" single_image_dim: {list(size)} }}')
    write_atomic(
        _get_projector_file(run_directory, split, "pbtxt"),
        "embeddings {\n  " + "\n  ".join(fields) + "\n}\n",
        durable=False,
    )
    # The Projector opens the first, so held-out splits go before train.
    files = sorted(
        _get_projector_file(run_directory, split, "pbtxt").parent.glob("*.pbtxt"),
        key=lambda file: (file.stem == "train", file),
    )
    parts = [file.read_bytes() for file in files]
    write_atomic(run_directory.path / PROJECTOR_CONFIG_FILE, b"".join(parts), durable=False)


def _write_sprite(path: Path, images: list[Array]) -> tuple[int, int]:
    from traindeck.io.images import letterbox_image, to_pillow_image

    height, width, channels = images[0].shape
    if max(height, width) > _THUMBNAIL_SIZE:
        height = width = _THUMBNAIL_SIZE
        images = [letterbox_image(to_pillow_image(image), (height, width, channels)) for image in images]
    grid_size = math.ceil(math.sqrt(len(images)))
    tiles = np.zeros((grid_size, grid_size, height, width, channels), np.uint8)
    tiles.reshape(-1, height, width, channels)[: len(images)] = images
    with open_atomic(path, durable=False) as file:
        to_pillow_image(tiles.swapaxes(1, 2).reshape(grid_size * height, grid_size * width, channels)).save(
            file, "JPEG", quality=85
        )
    return width, height
