"""The TFRecord framing: a length, its checksum, a payload, and the payload's checksum."""

import struct
from functools import lru_cache
from typing import Any

from google_crc32c import value as crc32c


def mask_crc(crc: Any) -> Any:
    """Apply TFRecord's masking to a CRC-32C checksum, or to an array of them."""
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


@lru_cache(maxsize=1024)
def make_header(size: int) -> bytes:
    """Return the 12-byte header of a record whose payload has `size` bytes."""
    length = struct.pack("<Q", size)
    return length + struct.pack("<I", mask_crc(crc32c(length)))


def frame_record(payload: bytes) -> bytes:
    """Return `payload` as a complete record, with its header and checksum."""
    return make_header(len(payload)) + payload + struct.pack("<I", mask_crc(crc32c(payload)))
