"""One split's examples, and their files. The files are named by content, so a name never refers to other examples."""

import json
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from traindeck.core.arrays import Array
from traindeck.core.digests import Digests, mix_digests
from traindeck.core.errors import UserError
from traindeck.core.files import get_mmap_mode, open_atomic
from traindeck.datasets.info import SplitInfo
from traindeck.io.arrow_arrays import to_arrow
from traindeck.io.inputs import Inputs

NAME, ORIGINAL, SOURCE_LABEL, TIME = "name", "original", "given", "time"
_INPUT, _METADATA = "input ", "about "
_REQUIRED_ARRAYS = ("labels", "digests", "copies", "units")
_OPTIONAL_ARRAYS = ("ids", "folds")


@dataclass(frozen=True)
class Split:
    inputs: Inputs
    labels: Array
    """In the form of the dataset's target: class indices, numbers, or a row of booleans for each example."""
    digests: Digests
    """Of each example's raw inputs."""
    copies: NDArray[np.uint32]
    """Each example's occurrence number among the dataset's examples with its id digest."""
    units: Digests
    """Equal for examples that must stay together: duplicates, and the members of a group."""
    details: dict[str, Any] = field(default_factory=dict)
    """Arrow arrays: each example's `NAME`, `ORIGINAL` image file, `SOURCE_LABEL`, `TIME` and metadata, where known.

    `ORIGINAL` is stored for downscaled images, `SOURCE_LABEL` after corrections, and `TIME` under a time split.
    """
    ids: Digests | None = None
    """The digests that identify the examples, where they differ from `digests`."""
    folds: Array | None = None
    """Each example's fold index, in a recipe's train split."""

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, indices: Array) -> Split:
        details = {key: column.take(to_arrow(indices)) for key, column in self.details.items()}
        arrays = {key: array[indices] for key, array in self._get_arrays().items()}
        return Split(self.inputs[indices], details=details, **arrays)

    def _get_arrays(self) -> dict[str, Array]:
        return {
            key: array for key in (*_REQUIRED_ARRAYS, *_OPTIONAL_ARRAYS) if (array := getattr(self, key)) is not None
        }

    @property
    def id_digests(self) -> Digests:
        return self.digests if self.ids is None else self.ids

    @cached_property
    def keys(self) -> Digests:
        """Each example's id, as one 64-bit integer."""
        return mix_digests(self.id_digests, self.copies.astype(np.uint64))

    @property
    def times(self) -> Array | None:
        return np.asarray(self.details[TIME].to_numpy()) if TIME in self.details else None

    @cached_property
    def source_labels(self) -> Array:
        """The labels before any corrections."""
        if (column := self.details.get(SOURCE_LABEL)) is None:
            return self.labels
        values = column.flatten() if self.labels.ndim > 1 else column
        return np.asarray(values.to_numpy(), self.labels.dtype).reshape(self.labels.shape)

    def with_corrected_labels(self, labels: Array) -> Split:
        """Return a copy that has `labels`, and still knows its `source_labels`."""
        import pyarrow as pa

        if (source_labels := self.source_labels).ndim > 1:
            values = to_arrow(source_labels.ravel().view(np.uint8))
            column = pa.FixedSizeListArray.from_arrays(values, source_labels.shape[1])
        else:
            column = to_arrow(source_labels)
        return replace(self, labels=labels, details=self.details | {SOURCE_LABEL: column})

    def get_id(self, index: int) -> str:
        return f"{self.id_digests[index]:016x}-{self.copies[index]}"

    def get_name(self, index: int) -> str | None:
        """Return the example's file name or row number, if it has one."""
        return self.details[NAME][index].as_py() if NAME in self.details else None

    @property
    def metadata(self) -> dict[str, Any]:
        """The columns that describe each example but are no inputs, by name."""
        return {
            key.removeprefix(_METADATA): column for key, column in self.details.items() if key.startswith(_METADATA)
        }

    def add_metadata(self, metadata: dict[str, Any]) -> Split:
        return replace(self, details=self.details | {_METADATA + key: column for key, column in metadata.items()})

    def save(self, directory: Path, rows: Array | None = None, fingerprint: str | None = None) -> SplitInfo:
        """Save the examples at `rows`, or all.

        The input array is gathered in 4 MB chunks, so no second copy is held.
        """
        import xxhash

        rows, array = np.arange(len(self)) if rows is None else rows, self.inputs.array
        without_array = replace(self, inputs=replace(self.inputs, array=np.empty((len(self), 0))))[rows]
        shape, table = (len(rows), *array.shape[1:]), without_array._serialize_arrow_columns()
        row_chunks = np.array_split(rows, array[:1].nbytes * len(rows) // 2**22 + 1)
        hasher = xxhash.xxh3_128(json.dumps(shape).encode())
        directory.mkdir(parents=True, exist_ok=True)
        arrays = without_array._get_arrays()
        for content in (table or b"", *(values for key, values in arrays.items() if key != "folds")):
            hasher.update(content)
        for chunk in row_chunks if not fingerprint else ():
            hasher.update(array[chunk].tobytes())
        stem = directory / (fingerprint or f"{hasher.hexdigest()[:20]}-{len(rows)}")
        with open_atomic(stem.with_suffix(".npy")) as file:
            np.lib.format.write_array_header_1_0(
                file, {"descr": array.dtype.str, "fortran_order": False, "shape": shape}
            )
            file.writelines(array[chunk].tobytes() for chunk in row_chunks)
        if table:
            with open_atomic(stem.with_suffix(".arrow")) as file:
                file.write(table)
        with open_atomic(stem.with_suffix(".npz")) as file:
            np.savez(file, allow_pickle=False, has_table=bool(table), **arrays)
        return SplitInfo(count=len(rows), fingerprint=stem.name)

    def _serialize_arrow_columns(self) -> Any:
        columns = {f"{_INPUT}{index}": column for index, column in enumerate(self.inputs.strings)} | self.details
        if not columns:
            return None
        import pyarrow as pa

        batch, sink = pa.RecordBatch.from_arrays(list(columns.values()), list(columns)), pa.BufferOutputStream()
        with pa.ipc.new_file(sink, batch.schema) as writer:
            writer.write_batch(batch)
        return sink.getvalue()


def read_split(directory: Path, fingerprint: str) -> Split:
    """Read a split with its inputs memory-mapped, so that a gallery touches only the examples that it shows."""
    import zipfile

    stem = directory / fingerprint
    try:
        with np.load(stem.with_suffix(".npz")) as saved:
            arrays = {key: saved[key] for key in (*_REQUIRED_ARRAYS, *filter(saved.__contains__, _OPTIONAL_ARRAYS))}
            columns = _read_arrow_columns(stem) if saved["has_table"] else {}
        array = np.load(stem.with_suffix(".npy"), mmap_mode=get_mmap_mode())
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise UserError(f"The examples saved in {directory} are missing or damaged: {error}") from None
    strings = tuple(columns.pop(key) for key in list(columns) if key.startswith(_INPUT))
    return Split(Inputs(array, strings), details=columns, **arrays)


read_split_cached = lru_cache(maxsize=6)(read_split)


def _read_arrow_columns(stem: Path) -> dict[str, Any]:
    import pyarrow as pa

    path = stem.with_suffix(".arrow")
    batch = pa.ipc.open_file(
        pa.memory_map(str(path)) if get_mmap_mode() else pa.py_buffer(path.read_bytes())
    ).get_batch(0)
    batch.validate(full=True)  # the file may be untrusted
    return dict(zip(batch.schema.names, batch.columns, strict=True))
