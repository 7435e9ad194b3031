"""Reads the first tag of an event file, which shows which call of its writer created the file."""

from contextlib import suppress
from functools import lru_cache

from google.protobuf.message import DecodeError
from tensorboard.compat.proto import event_pb2

from traindeck.events.records import FOOTER_SIZE, HEADER_SIZE, read_record

_MAX_RECORDS = 4


def read_first_tag(path: str) -> str | None:
    """Return the first summary tag in the event file at `path`, or None if its first records have none."""
    with suppress(OSError, DecodeError, LookupError):
        return _read_first_tag_cached(path)
    return None


@lru_cache(maxsize=1 << 14)
def _read_first_tag_cached(path: str) -> str:
    """Return the first tag. Raise `LookupError` if there is none yet, so that only a tag is cached."""
    with open(path, "rb") as file:  # noqa: PTH123 (called for thousands of directories a second)
        offset = 0
        for _ in range(_MAX_RECORDS):
            if (payload := read_record(file, offset)) is None:
                break
            for value in event_pb2.Event.FromString(payload).summary.value:
                return str(value.tag)
            offset += HEADER_SIZE + len(payload) + FOOTER_SIZE
    raise LookupError(path)
