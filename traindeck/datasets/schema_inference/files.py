"""Infers the schema of files that are one example each: images or texts."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from traindeck.core import limits
from traindeck.core.arrays import Array
from traindeck.core.digests import compute_digests
from traindeck.core.errors import UserError, describe_error
from traindeck.datasets.schema_inference.inferred_inputs import InferredInputs, require_modality
from traindeck.io import images, text_decoding
from traindeck.io.arrow_arrays import make_string_array, to_arrow
from traindeck.io.image_files import read_image_files
from traindeck.io.inputs import Inputs
from traindeck.io.messages import Skipped
from traindeck.modalities.options import DataOptions
from traindeck.modalities.schema import Schema


def _get_suffix(file: str) -> str:
    return os.path.splitext(file)[1].lower()  # noqa: PTH122 (a Path for each of many files is slow)


def is_image_file(name: str) -> bool:
    return _get_suffix(name) in images.SUFFIXES


def is_example_file(name: str) -> bool:
    return is_image_file(name) or _get_suffix(name) in text_decoding.SUFFIXES


def infer_file_inputs(
    paths: Sequence[str], names: Sequence[str], in_train: Array, options: DataOptions
) -> InferredInputs:
    """Read the files as images or as texts, whichever are more numerous. The others are skipped."""
    suffixes = list(map(_get_suffix, names))
    is_image, is_text_file = (
        [suffix in valid_suffixes for suffix in suffixes]
        for valid_suffixes in (images.SUFFIXES, text_decoding.SUFFIXES)
    )
    if options.modality != "texts" and sum(is_image) >= max(1, sum(is_text_file) * (options.modality != "pictures")):
        return infer_image_inputs(paths, names, in_train, options, np.flatnonzero(is_image))
    require_modality(options, "texts", "text files")
    size = sum(Path(path).lstat().st_size for path, is_text in zip(paths, is_text_file, strict=True) if is_text)
    limits.check_limit("bytes of text", size, limits.TABLE_BYTES)
    contents, skipped = {}, []
    for index, path in enumerate(paths):
        try:
            if not is_text_file[index]:
                raise UserError("not a text file")
            if not (content := text_decoding.decode_text(Path(path).read_bytes())).strip():
                raise UserError("empty")
            contents[index] = content
        except (OSError, UserError) as error:
            skipped.append(Skipped(item=names[index], reason=describe_error(error)))
    return make_text_inputs(list(contents.values()), kept_indices=np.array(list(contents), int), skipped=skipped)


def make_text_inputs(
    texts: Sequence[str], kept_indices: Array | None = None, skipped: Sequence[Skipped] = ()
) -> InferredInputs:
    digests = compute_digests(content.encode(errors="replace") for content in texts)
    return InferredInputs(
        Schema(modality="texts"), Inputs.from_texts(make_string_array(texts)), digests, kept_indices, list(skipped)
    )


def infer_image_inputs(
    paths: Sequence[str],
    names: Sequence[str],
    in_train: Array,
    options: DataOptions,
    image_indices: Array | None = None,
) -> InferredInputs:
    """Decode the files at `image_indices`, or all `paths`, as images. The others are skipped."""
    require_modality(options, "pictures", "image files")
    image_indices = np.arange(len(paths)) if image_indices is None else image_indices
    loaded = read_image_files(
        [paths[position] for position in image_indices.tolist()],
        options.image_size,
        in_train[image_indices],
        options.pixel_range,
    )
    reasons = dict.fromkeys(np.setdiff1d(np.arange(len(paths)), image_indices).tolist(), "not an image")
    reasons |= {int(image_indices[position]): reason for position, reason in loaded.reasons.items()}
    unread_pages = [
        Skipped(item=f"{pages} of {names[image_indices[index]]}", reason="only the first is read")
        for index, pages in sorted(loaded.unread_pages.items())
    ]
    kept_indices, shape = image_indices[loaded.kept_indices], loaded.images.shape[1:]
    deep = {"pixel_type": "integers", "pixel_range": loaded.deep_range} if loaded.deep_range else {}
    shrunk = bool(loaded.sizes.max(initial=0) > max(shape[:2]))
    return InferredInputs(
        Schema(modality="pictures", shape=shape, shrunk=shrunk).model_copy(update=deep),
        Inputs(loaded.images),
        loaded.digests,
        kept_indices,
        [Skipped(item=names[position], reason=reason) for position, reason in sorted(reasons.items())] + unread_pages,
        metadata={"width": to_arrow(loaded.sizes[:, 0]), "height": to_arrow(loaded.sizes[:, 1])},
        originals=[paths[position] for position in kept_indices] if shrunk else None,
    )
