"""Reads datasets that are stored as arrays: .npz files, and directories of IDX files such as MNIST."""

import gzip
import math
import re
import struct
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from traindeck.core import limits
from traindeck.core.arrays import Array
from traindeck.core.errors import UserError, format_list
from traindeck.datasets.examples import TRAIN, SourceExamples, to_split_indices
from traindeck.datasets.info import SPLITS
from traindeck.datasets.schema_inference.arrays import check_array_size, infer_array_inputs
from traindeck.io.arrays import format_labels
from traindeck.io.arrow_arrays import make_string_array
from traindeck.io.tables.names import infer_split
from traindeck.modalities.options import DataOptions
from traindeck.targets.labels.array_labels import read_array_labels

IDX_NAME = re.compile(r"(images|labels)[-.]idx\d-ubyte(\.gz)?$", re.IGNORECASE)
_INPUT_WORDS = {"x", "images", "image", "inputs", "data", "features", "texts"}
_LABEL_WORDS = {"y", "labels", "label", "targets", "target"}


def read_mnist(options: DataOptions) -> SourceExamples:
    """Read the bundled MNIST. Validation is the first 5,000 training digits, as in TensorFlow's tutorials."""
    examples = read_idx(list((Path(__file__).parents[1] / "mnist_files").glob("*.gz")), options, with_names=False)
    examples.splits[:5_000] = SPLITS.index("validation")
    schema = examples.content.schema
    schema = schema.model_copy(update={"fit": "digit"}) if schema.shape == (28, 28, 1) else schema
    return replace(examples, content=replace(examples.content, schema=schema))


def read_idx(files: list[Path], options: DataOptions, *, with_names: bool = True) -> SourceExamples:
    """Read IDX files of images and labels. With `with_names`, each example is named by its array and index."""
    arrays = {IDX_NAME.sub(r"\1", file.name): _read_idx_file(file) for file in files}
    return _pair_arrays(arrays, "the IDX files", options, with_names=with_names)


def _read_idx_file(path: Path) -> Array:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            zeros, kind, rank = struct.unpack(">HBB", file.read(4))
            if zeros or kind != 0x08:
                raise ValueError("it does not start as an IDX file of bytes does")
            shape = struct.unpack(f">{rank}I", file.read(4 * rank))
            limits.check_limit("bytes", math.prod(shape), limits.PREPARED_BYTES)
            return np.frombuffer(file.read(math.prod(shape)), np.uint8).reshape(shape)
    except (ValueError, struct.error, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise UserError(f"{path.name} cannot be read: {error}") from None


def read_npz(path: Path, options: DataOptions) -> SourceExamples:
    try:
        _check_npz(path, options)
        with np.load(path) as arrays:
            loaded = {name: arrays[name] for name in arrays}
    except UserError:
        raise
    except (ValueError, zipfile.BadZipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path.name} cannot be read as plain NumPy arrays: {error}") from None
    return _pair_arrays(loaded, path.name, options)


def _check_npz(path: Path, options: DataOptions) -> None:
    """Check the limits from the arrays' headers, before any data is loaded."""
    counts: dict[tuple[tuple[int, ...], np.dtype], int] = {}
    with zipfile.ZipFile(path) as archive:
        limits.check_limit("bytes", sum(member.file_size for member in archive.infolist()), limits.PREPARED_BYTES)
        for name in archive.namelist():
            with archive.open(name) as file:
                is_version_1 = np.lib.format.read_magic(file) == (1, 0)
                shape, _, dtype = (
                    np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
                )(file)
            if shape and _has_word(name, _INPUT_WORDS):
                counts[shape[1:], dtype] = counts.get((shape[1:], dtype), 0) + shape[0]
    for (shape, dtype), count in counts.items():
        limits.check_limit("examples", count, limits.EXAMPLES)
        check_array_size((count, *shape), dtype, options)


def _has_word(name: str, words: set[str]) -> bool:
    return not words.isdisjoint(re.split(r"[\W_]+", name.lower()))


def _pair_arrays(
    arrays: dict[str, Array], source: str, options: DataOptions, *, with_names: bool = True
) -> SourceExamples:
    """Match each split's input and label arrays by their names, and return their examples."""

    def group_by_split(words: set[str]) -> dict[str, str]:
        names = [name for name in arrays if _has_word(name, words)]
        names_by_split = {infer_split(name) or "train": name for name in names}
        if len(names_by_split) < len(names):
            raise UserError(
                f"In {source}, it is unclear which split each of {format_list(names)} is. Keep one for each."
            )
        return {split: names_by_split[split] for split in SPLITS if split in names_by_split}

    labels, inputs = group_by_split(_LABEL_WORDS), group_by_split(_INPUT_WORDS)
    if not inputs or inputs.keys() != labels.keys():
        raise UserError(
            f"In {source}, each split needs inputs and labels, "
            f"such as x_train and y_train. Found: {format_list(arrays)}."
        )
    for split, name in inputs.items():
        x, y, first = arrays[name], arrays[labels[split]], arrays[next(iter(inputs.values()))]
        if x.shape[:1] != y.shape[:1] or not x.ndim:
            raise UserError(f"In {source}, {name} has the shape {x.shape} but {labels[split]} has {y.shape}.")
        if x.shape[1:] != first.shape[1:] or x.dtype.kind != first.dtype.kind:
            raise UserError(f"In {source}, the examples of {name} differ in shape or type from the other splits'.")
    counts = {name: len(arrays[name]) for name in inputs.values()}
    splits = np.repeat(to_split_indices(inputs), list(counts.values()))
    raw_labels = read_array_labels(
        _concatenate_labels([arrays[name] for name in labels.values()]), options.label_settings
    )
    parts = [arrays.pop(name) for name in counts]
    content = infer_array_inputs(np.concatenate(parts) if parts[1:] else parts[0], splits == TRAIN, options)
    names = (
        make_string_array(f"{name}[{index}]" for name, count in counts.items() for index in range(count))
        if with_names
        else None
    )
    return SourceExamples.from_content(content, raw_labels, splits, names)


def _concatenate_labels(parts: list[Array]) -> Array:
    """Concatenate the splits' labels. If their forms differ, as one-hot rows and indices do, each becomes names."""
    if len({(part.shape[1:], part.dtype.names, part.dtype.kind in "biuf") for part in parts}) == 1:
        return np.concatenate(parts)
    return np.array([name for part in parts for name in format_labels(part)])
