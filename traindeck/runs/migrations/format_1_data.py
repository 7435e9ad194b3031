"""Format 1 kept a split's labels, names and texts in JSON, and gave its examples no ids."""

import json
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from traindeck.core.digests import compute_digest, compute_digests, mix_digests
from traindeck.core.errors import UserError
from traindeck.core.files import get_mmap_mode
from traindeck.datasets.identity import number_duplicates
from traindeck.datasets.split import NAME, Split, read_split
from traindeck.io.arrow_arrays import make_string_array
from traindeck.io.inputs import Inputs
from traindeck.modalities.tabular.row_identity import digest_cells, digest_rows
from traindeck.runs.migrations.format_2_data import Format2Dataset


@dataclass(frozen=True)
class Format1Dataset(Format2Dataset):
    def _read_stored_split(self, fingerprint: str) -> Split:
        if not (self.directory / f"{fingerprint}.json").exists():  # logged since, by a script that was resumed
            return read_split(self.directory, fingerprint)
        return _read_format_1_split(self.directory / fingerprint, tuple(column.name for column in self.info.inputs))

    def link_into(self, directory: Path) -> None:
        """Save the same splits in the current format, for a run that continues this one."""
        directory.mkdir()
        for name, info in self.info.splits.items():
            self.load_split(name).save(directory, fingerprint=info.fingerprint)


@lru_cache(maxsize=6)
def _read_format_1_split(stem: Path, columns: tuple[str, ...]) -> Split:
    try:
        details = json.loads(stem.with_suffix(".json").read_bytes())
        texts, labels, names = details["texts"], np.array(details["labels"], np.int64), details["names"]
        inputs = (
            Inputs(np.load(stem.with_suffix(".npy"), get_mmap_mode()))
            if texts is None
            else Inputs.from_texts(make_string_array(texts))
        )
    except (OSError, ValueError, KeyError, EOFError) as error:
        raise UserError(f"The examples saved in {stem.parent} are missing or damaged: {error}") from None
    if details["file_digests"]:
        digests = np.array([int(hex_digest[:16], 16) for hex_digest in details["file_digests"]], np.uint64)
    elif texts is not None:
        digests = compute_digests(text.encode(errors="replace") for text in texts)
    elif columns:
        digests = digest_rows(dict(zip(columns, map(digest_cells, inputs.array.T), strict=True)), len(labels))
    elif inputs.array.size:
        digests = compute_digests(example.tobytes() for example in inputs.array)
    else:
        digests = mix_digests(np.arange(len(labels), dtype=np.uint64), compute_digest(labels.tobytes()))
    split = Split(
        inputs, labels, digests, number_duplicates(digests), digests, {NAME: make_string_array(names)} if names else {}
    )
    return replace(split, units=split.keys)


def get_mark_digests(split: Split, fingerprint: str, index: int) -> list[str]:
    """Return the digest of the example's file or text, the digest of its stored array, and its position."""
    stored = compute_digest(np.ascontiguousarray(split.inputs.array[index]).tobytes())
    return [f"{split.digests[index]:016x}", f"{stored:016x}", f"{fingerprint}:{index}"]
