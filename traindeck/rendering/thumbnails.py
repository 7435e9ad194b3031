"""Sharp thumbnails of the photos that the import shrank."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from traindeck.core.digests import compute_digest
from traindeck.core.errors import UserError
from traindeck.datasets.split import ORIGINAL, Split
from traindeck.modalities.registry import create_modality
from traindeck.modalities.schema import Schema
from traindeck.runs import encoder_outputs
from traindeck.runs.run_snapshot import RunSnapshot

_IMAGE_SIZE = 320


def load_thumbnails(run: RunSnapshot, split: str, examples: Split, indices: Sequence[int]) -> list[bytes | None]:
    """Return a JPEG for each of `indices`: the one that `run` stored, or one made from the original file, or None."""
    split_info = run.record.data and run.record.data.get_split_info(split)
    if not run.record.data or not split_info or ORIGINAL not in examples.details:
        return [None] * len(indices)
    schema_json = Schema.model_dump_json(run.record.data, include=set(Schema.model_fields))
    fingerprint = split_info.fingerprint

    def load_thumbnail(index: int) -> bytes | None:
        if run.record.reads_originals:
            file = encoder_outputs.get_thumbnails_file(
                run.directory.data_directory, fingerprint, run.record.encoders[0].size
            )
            if thumbnail := encoder_outputs.read_thumbnail(file, index):
                return thumbnail
        with suppress(OSError, UserError):
            return _shrink_original(
                examples.details[ORIGINAL][index].as_py(), int(examples.digests[index]), schema_json
            )
        return None

    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(load_thumbnail, indices))


@lru_cache(maxsize=1024)
def _shrink_original(path: str, expected_digest: int, schema_json: str) -> bytes:
    """Return a JPEG thumbnail of `path`. A run may come from anyone, so the file must still have `expected_digest`."""
    if not Path(path).is_file() or compute_digest(content := Path(path).read_bytes()) != expected_digest:
        raise UserError(f"{path} is missing, or has changed since the import.")
    modality = create_modality(Schema.model_validate_json(schema_json)).resize_to(_IMAGE_SIZE)
    return modality.encode_thumbnail(modality.read_file(content), 0)
