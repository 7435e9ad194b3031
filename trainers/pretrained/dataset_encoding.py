"""Writes the encoder vectors of a run's examples in chunks, and computes only those that are not cached."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from traindeck.core import cache
from traindeck.core.arrays import Array
from traindeck.core.errors import UserError
from traindeck.core.files import open_atomic
from traindeck.datasets.dataset import link_or_copy
from traindeck.datasets.split import Split
from traindeck.io.images import suppress_size_warnings
from traindeck.io.inputs import Inputs
from traindeck.recipes.downloads import wait_for_lock
from traindeck.runs.encoder_outputs import get_thumbnails_file, get_vectors_file
from traindeck.runs.run_directory import RunDirectory

from ..learner import TrainingContext
from .backbones.backbone import get_backbone_type, group_by_token_count
from .encoder_inputs import EncoderInputs
from .vector_cache import VectorCache, open_vector_cache


def encode_run(context: TrainingContext, encoder_inputs: EncoderInputs) -> None:
    """Write the vector file, and for downscaled images the thumbnails, of each split that lacks one."""
    assert context.dataset and context.run_directory
    data_directory, splits = RunDirectory(context.run_directory).data_directory, context.dataset.info.splits
    files = {
        name: get_vectors_file(data_directory, info.fingerprint, context.encoders, context.runtime.precision)
        for name, info in splits.items()
    }
    if missing_splits := [name for name, file in files.items() if not file.exists()]:
        data_directory.mkdir(exist_ok=True)
        with ExitStack() as stack:
            # Decoding an image file depends on pixel_range. Other images are digested as pixels, which omits the shape.
            decoding_key = context.schema.pixel_range if encoder_inputs.is_downscaled else context.schema.shape
            caches = [
                stack.enter_context(open_vector_cache(*record.vector_key, decoding_key, context.runtime.precision))
                for record in context.encoders
            ]
            lock = caches[0].directory / f"{splits['train'].fingerprint}.lock"
            stack.enter_context(
                wait_for_lock(lock, context.on_progress, "Waiting for another run to encode the same examples")
            )
            stack.enter_context(suppress_size_warnings())
            stack.callback((executor := ThreadPoolExecutor(context.runtime.threads)).shutdown, cancel_futures=True)
            digests = {
                name: encoder_inputs.compute_digests(context.dataset.load_split(name)) for name in missing_splits
            }
            total = sum(
                len(split_digests) - vector_cache.count_cached(split_digests)
                for split_digests in digests.values()
                for vector_cache in caches
            )
            writer = _VectorWriter(context, encoder_inputs, caches, executor, total)
            for name in missing_splits:
                with _open_thumbnail_writer(
                    data_directory, splits[name].fingerprint, context, encoder_inputs
                ) as thumbnail_writer:
                    writer.write_split(context.dataset.load_split(name), digests[name], files[name], thumbnail_writer)


@contextmanager
def _open_thumbnail_writer(
    data_directory: Path, fingerprint: str, context: TrainingContext, encoder_inputs: EncoderInputs
) -> Iterator[Any]:
    """Yield an Arrow writer for a split's thumbnails, or None if they are not needed or exist already.

    The cached import gets a hard link to the file, for later runs.
    """
    file = get_thumbnails_file(data_directory, fingerprint, context.encoders[0].size)
    cached_imports = [entry for entry in cache.DATASETS.list_entries() if (entry / f"{fingerprint}.npy").exists()]
    for cached_file in (entry / file.name for entry in cached_imports):
        if cached_file.exists() and not file.exists():
            link_or_copy(cached_file, file)
    if file.exists() or not encoder_inputs.is_downscaled:
        yield None
        return
    with open_atomic(file) as sink, pa.ipc.new_file(sink, pa.schema([("thumbnail", pa.binary())])) as writer:
        yield writer
    for entry in cached_imports:
        with suppress(OSError):
            (entry / file.name).hardlink_to(file)


@dataclass
class _VectorWriter:
    context: TrainingContext
    encoder_inputs: EncoderInputs
    caches: list[VectorCache]
    executor: ThreadPoolExecutor
    """Runs several batches at once, which keeps the cores busy during small operations."""
    total_count: int
    encoded_count: int = 0

    def write_split(self, split: Split, digests: list[int], path: Path, thumbnail_writer: Any) -> None:
        """Write the vectors of `split` to `path` in NumPy's format."""
        chunk_size = get_backbone_type(self.context.encoders[0]).chunk_size
        with open_atomic(path) as file:
            for start in range(0, len(split), chunk_size):
                vectors = self._encode_chunk(split, start, digests[start : start + chunk_size], thumbnail_writer)
                if start == 0:
                    header = {"descr": "<f4", "fortran_order": False, "shape": (len(split), vectors.shape[1])}
                    np.lib.format.write_array_header_1_0(file, header)
                file.write(vectors.tobytes())

    def _report_progress(self, split: Split, start: int) -> None:
        if self.encoded_count < self.total_count:
            self.context.on_progress(f"Encoding {self.context.schema.modality}", self.encoded_count, self.total_count)
        else:
            self.context.on_progress("Gathering vectors", start, len(split))

    def _encode_chunk(self, split: Split, start: int, digests: list[int], thumbnail_writer: Any) -> Array:
        """Return the concatenated vectors of the examples with `digests`, from index `start`, using the caches."""
        vectors_by_encoder = [vectors.get_vectors(digests) for vectors in self.caches]
        missing_offsets = [
            offset for offset in range(len(digests)) if any(group[offset] is None for group in vectors_by_encoder)
        ]
        backbones = {
            n: self.encoder_inputs.load_backbone(n)
            for n, group in enumerate(vectors_by_encoder)
            if any(v is None for v in group)
        }
        self._report_progress(split, start)
        inputs = self._read_missing_inputs(split, start, len(digests), missing_offsets, thumbnail_writer)
        for encoder_index, backbone in backbones.items():
            offsets = [offset for offset in missing_offsets if vectors_by_encoder[encoder_index][offset] is None]
            prepared = backbone.prepare_examples(inputs[np.searchsorted(missing_offsets, offsets)])
            group = group_by_token_count(prepared, backbone.count_tokens)
            results = self.executor.map(
                backbone.encode_batch, ([prepared[offset] for offset in batch_indices] for batch_indices in group)
            )
            for batch, vectors in zip(group, results, strict=True):
                for offset, vector in zip(batch, vectors, strict=True):
                    vectors_by_encoder[encoder_index][offsets[offset]] = vector
                    self.caches[encoder_index].add(digests[offsets[offset]], vector)
                self.encoded_count += len(batch)
                self._report_progress(split, start)
        return np.concatenate([np.array(group, np.float32) for group in vectors_by_encoder], axis=1)

    def _read_missing_inputs(
        self, split: Split, start: int, count: int, missing_offsets: list[int], thumbnail_writer: Any
    ) -> Any:
        """Return the inputs at `missing_offsets` from `start`, and write thumbnails of all `count` examples."""
        if not self.encoder_inputs.is_downscaled:
            return split.inputs[[start + offset for offset in missing_offsets]]

        def read(offset: int) -> tuple[Inputs | None, bytes | None]:
            with suppress(*() if offset in missing_offsets else (UserError,)):  # a thumbnail alone is optional
                example = self.encoder_inputs.read(split, [start + offset])
                return (
                    example if offset in missing_offsets else None,
                    thumbnail_writer and self.encoder_inputs.modality.encode_thumbnail(example, 0),
                )
            return None, None

        results = []
        for result in self.executor.map(read, range(count) if thumbnail_writer else missing_offsets):
            results.append(result)
            self._report_progress(split, start)
        if thumbnail_writer:
            thumbnail_writer.write_batch(_build_thumbnail_batch([thumbnail or b"" for _, thumbnail in results]))
        return missing_offsets and Inputs.concatenate([example for example, _ in results if example is not None])


def _build_thumbnail_batch(cells: list[bytes]) -> Any:
    """Return a record batch of `cells`. It is built from buffers, because `pyarrow.array` imports pandas."""
    offsets = np.cumsum([0, *map(len, cells)], dtype=np.int32)
    column = pa.Array.from_buffers(
        pa.binary(), len(cells), [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(cells))]
    )
    return pa.RecordBatch.from_arrays([column], ["thumbnail"])
