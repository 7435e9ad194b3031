"""Reads the records of an event file, and skips damaged ones."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import BinaryIO

import numpy as np
from google_crc32c import value as crc32c
from numpy.typing import NDArray

from traindeck.events.framing import frame_record, make_header, mask_crc

HEADER_SIZE = 12
FOOTER_SIZE = 4
_CHUNK_SIZE = 1 << 20
_MAX_RECORD_SIZE = 2**31
# Protocol buffers end at 2 GiB, so a valid length is four bytes that are not all zero, then four that are.
_POSSIBLE_HEADER = re.compile(rb"(?=(?!\0{4}).{4}\0{4}.{4})", re.DOTALL)


@lru_cache(maxsize=1024)
def _parse_header(header: bytes) -> int | None:
    """Return the payload size in a record's `header`, or None if its checksum is wrong."""
    size = int.from_bytes(header[:8], "little")
    return size if header == make_header(size) else None


@dataclass(frozen=True)
class RecordBatch:
    """The valid records in one chunk of a file."""

    chunk: bytes
    offset: int
    """The chunk's byte offset in the file."""
    starts: NDArray[np.int64]
    """The offset of each valid record's payload in the chunk."""
    sizes: NDArray[np.int64]
    end: int
    """The file offset at which the next read starts."""
    damaged: bool


def read_record_batches(file: BinaryIO, offset: int, file_size: int) -> Iterator[RecordBatch]:
    """Yield the valid records from `offset` on, a megabyte or one record at a time.

    A record that is truncated by the end of the file is left for the next read, since it may still be being written.
    After a bad checksum, reading continues at the next valid record.
    """
    read_size = _CHUNK_SIZE
    while file_size - offset >= HEADER_SIZE:
        file.seek(offset)
        chunk = file.read(min(read_size, file_size - offset))
        batch = _split_records(chunk, offset)
        if batch.end > offset:
            yield batch
            offset, read_size = batch.end, _CHUNK_SIZE
            continue
        record_size = HEADER_SIZE + (_parse_header(chunk[:HEADER_SIZE]) or 0) + FOOTER_SIZE
        if record_size <= read_size or offset + record_size > file_size:
            return
        read_size = record_size


def _split_records(chunk: bytes, offset: int) -> RecordBatch:
    """Split `chunk`, which starts at `offset` in its file, into records, and verify their checksums."""
    starts, end_offset, damaged = _locate_records(chunk)
    words = np.ndarray(max(len(chunk) - 3, 0), "<u4", chunk, strides=1)  # an overlapping uint32 at every byte offset
    sizes = words[starts - HEADER_SIZE].astype(np.int64)
    payload_ends = starts + sizes
    checksums = [crc32c(chunk[start:end]) for start, end in zip(starts.tolist(), payload_ends.tolist(), strict=True)]
    is_valid = mask_crc(np.array(checksums, np.int64)) == words[payload_ends]
    return RecordBatch(
        chunk, offset, starts[is_valid], sizes[is_valid], offset + end_offset, damaged or not is_valid.all()
    )


def _locate_records(chunk: bytes) -> tuple[NDArray[np.int64], int, bool]:
    """Return the payload offsets of the complete records, the offset after them, and whether a header was damaged."""
    record_offsets: list[int] = []
    spans: dict[bytes, int] = {}
    offset, damaged = 0, False
    while offset + HEADER_SIZE <= len(chunk):
        if (size := _parse_header(header := chunk[offset : offset + HEADER_SIZE])) is None:
            candidate = _POSSIBLE_HEADER.search(chunk, offset + 1)
            offset, damaged = candidate.start() if candidate else len(chunk) - HEADER_SIZE + 1, True
            continue
        spans[header] = HEADER_SIZE + size + FOOTER_SIZE
        # Fast path for headers that were verified before. A new header or the chunk's end raises KeyError.
        with suppress(KeyError):
            while True:
                span = spans[chunk[offset : offset + HEADER_SIZE]]
                record_offsets.append(offset)
                offset += span
    if offset > len(chunk):
        offset = record_offsets.pop()
    return np.array(record_offsets, np.int64) + HEADER_SIZE, offset, damaged


def read_record(file: BinaryIO, offset: int) -> bytes | None:
    """Return the payload of the record at `offset`, or None if it is not valid."""
    file.seek(offset)
    header = file.read(HEADER_SIZE)
    size = _parse_header(header)
    rest = b"" if size is None or size > _MAX_RECORD_SIZE else file.read(size + FOOTER_SIZE)
    return rest[:-FOOTER_SIZE] if frame_record(rest[:-FOOTER_SIZE]) == header + rest else None
