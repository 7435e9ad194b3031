"""The vectors and thumbnails that a run stores of the examples that its pretrained encoders saw.

The file names start with the split's fingerprint, so they are linked and copied along with the split.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from traindeck.core.arrays import Array
from traindeck.core.digests import compute_digest
from traindeck.core.errors import UserError
from traindeck.core.files import get_mmap_mode
from traindeck.datasets.dataset import Dataset
from traindeck.datasets.split import Split
from traindeck.recipes.encoders import EncoderRecord


def get_vectors_file(directory: Path, fingerprint: str, encoders: Sequence[EncoderRecord], precision: str) -> Path:
    key = ascii([record.vector_key for record in encoders])
    return directory / f"{fingerprint}.{compute_digest(key.encode()):016x}-{precision}.vectors"


def get_thumbnails_file(directory: Path, fingerprint: str, image_size: int) -> Path:
    return directory / f"{fingerprint}.{image_size}.thumbnails"


def load_stored_vectors(
    dataset: Dataset, directory: Path, encoders: Sequence[EncoderRecord], precision: str, examples: Split
) -> Array:
    """Return the vectors of `examples`, which are all or a part of one split of `dataset`."""
    for name, info in dataset.info.splits.items():
        keys = dataset.load_split(name).keys
        if np.isin(examples.keys, keys).all():
            vectors, order = (
                _read_vectors(get_vectors_file(directory, info.fingerprint, encoders, precision)),
                np.argsort(keys),
            )
            is_whole_split = np.array_equal(keys, examples.keys)
            return vectors if is_whole_split else vectors[order[keys.searchsorted(examples.keys, sorter=order)]]
    raise LookupError("these examples are not of one split")


def _read_vectors(file: Path) -> Array:
    try:
        return np.asarray(np.load(file, mmap_mode=get_mmap_mode()))
    except (OSError, ValueError, EOFError) as error:
        raise UserError(f"The vectors in {file} are missing or damaged ({error}). Train the run again.") from None


def read_thumbnail(file: Path, index: int) -> bytes | None:
    """Return the JPEG of the example at `index`, or None if its original could not be read."""
    import pyarrow as pa

    try:
        with pa.memory_map(str(file)) as source:
            cell = pa.ipc.open_file(source).read_all().column(0).slice(index, 1)
            cell.validate(full=True)  # the file may be untrusted
            content: bytes | None = cell[0].as_py()
            return content
    except OSError, ValueError, IndexError:
        return None
