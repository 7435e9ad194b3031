"""The user's cache directory. It holds whatever can be recomputed, and private state."""

import hashlib
import json
import os
import struct
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import platformdirs

from traindeck.core import files, locks

MAX_BYTES = 10 * 2**30
_DAY = 24 * 3600
_MAX_AGE_DAYS = 30
_ENTRY_NAME_PATTERN = "[0-9a-f]" * 32
"""The user chooses the cache directory, so it may hold unrelated files."""
_ENTRY_HEADER = struct.Struct("<II")


_pinned: dict[Path, ExitStack] = {}


@dataclass(frozen=True)
class CacheTopic:
    """One kind of cached data, which may be cleared. Any other directory of the cache is private state, and stays."""

    name: str
    description: str
    version: int | None = None
    """A part of every key. Increment it when the same key would now give other content.

    None for entries that runs refer to by path. Those never change, and are never trimmed.
    """

    def get_path(self, *key: object) -> Path:
        return get_cache_path(self.name, *(key if self.version is None else (self.version, *key)))

    def list_entries(self) -> list[Path]:
        return list_entries(self.name)

    @contextmanager
    def open_directory(self, *key: object) -> Iterator[Path]:
        """Yield the directory for `key`, created if needed, and keep it from being removed during the block."""
        directory = ensure_private_parent(self.get_path(*key))
        with protect_entry(directory):
            directory.mkdir(exist_ok=True)
            touch_entry(directory)
            yield directory

    def save(self, key: object, header: object, body: bytes = b"") -> None:
        """Store a JSON `header` and a `body` with a checksum. Errors are ignored, since the disk may be read-only."""
        from google_crc32c import value as crc32c

        text = json.dumps(header).encode()
        content = _ENTRY_HEADER.pack(crc32c(text + body), len(text)) + text + body
        with suppress(OSError):
            files.write_atomic(ensure_private_parent(self.get_path(key)), content, durable=False)

    def load(self, key: object) -> tuple[dict[str, Any], memoryview] | None:
        """Return what `save` stored for `key`, or None if that is missing or corrupt."""
        from google_crc32c import value as crc32c

        with suppress(OSError, struct.error, ValueError), self.get_path(key).open("rb") as file:
            checksum, size = _ENTRY_HEADER.unpack(file.read(_ENTRY_HEADER.size))
            content = file.read()
            if crc32c(content) == checksum:
                return json.loads(content[:size]), memoryview(content)[size:]
        return None


ANALYSES = CacheTopic("analyses", "Runs' embeddings, slices, maps and audits", version=4)
DATASETS = CacheTopic("datasets", "Imported datasets", version=6)
ENCODERS = CacheTopic("encoders", "Downloaded weights of pretrained encoders")
EVENTS = CacheTopic("events", "What was read of event files", version=3)
OVERVIEWS = CacheTopic("overviews", "The last values of other people's runs", version=5)
UPLOADS = CacheTopic("uploads", "Files uploaded in the dashboard")
VECTORS = CacheTopic("vectors", "What pretrained encoders made of examples", version=1)
TOPICS = {topic.name: topic for topic in (ANALYSES, DATASETS, ENCODERS, EVENTS, OVERVIEWS, UPLOADS, VECTORS)}


@dataclass(frozen=True)
class TopicUsage:
    topic: str
    holds: str
    path: str
    entries: int
    bytes: int
    freed: int
    """The bytes that the clearing just removed. A file that a run has linked to stays on disk as that run's."""


def get_cache_root() -> Path:
    return Path(os.environ.get("TRAINDECK_CACHE") or platformdirs.user_cache_dir("traindeck")).absolute()


def get_cache_path(topic: str, *key: object) -> Path:
    """Return the path of the entry for `key` in `topic`. Equal keys give equal paths."""
    return get_cache_root() / topic / hashlib.sha256(ascii(key).encode()).hexdigest()[:32]


def ensure_private_parent(path: Path) -> Path:
    """Create the parent directory of `path` with mode 700, and return `path`."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


def touch_entry(entry: Path) -> None:
    with suppress(OSError):
        os.utime(entry)


def list_entries(topic: str) -> list[Path]:
    return list((get_cache_root() / topic).glob(_ENTRY_NAME_PATTERN))


@contextmanager
def protect_entry(entry: Path) -> Iterator[None]:
    """Prevent any process from removing `entry` while the block reads or writes it."""
    with ExitStack() as stack:
        with suppress(OSError):  # where it cannot be locked, it cannot be removed either
            path = ensure_private_parent(_get_lock_file(entry))
            # A process that removed the entry while this one waited has removed that lock file too.
            while not _is_same_file(stack.enter_context(locks.wait_for_lock(path, shared=True)), path):
                pass
        yield


def pin_entry(entry: Path) -> None:
    """Protect `entry` from removal for as long as this process lives."""
    if entry not in _pinned:
        _pinned.setdefault(entry, ExitStack()).enter_context(protect_entry(entry))


def remove_entry(entry: Path) -> bool:
    """Remove `entry` unless it is in use. Return whether it was removed."""
    path = ensure_private_parent(_get_lock_file(entry))
    if (lock := locks.acquire_lock(path)) is None:
        return False
    with lock:
        if not _is_same_file(lock, path):
            return False
        with suppress(FileNotFoundError):
            files.remove_path(entry)
        with suppress(OSError):  # Windows cannot remove an open file
            path.unlink()
    return True


def _get_lock_file(entry: Path) -> Path:
    return get_cache_path("locks", entry.parent.name, entry.name)


def _is_same_file(file: BinaryIO, path: Path) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    return False


def _measure_size(entry: Path) -> int:
    size = 0
    for file in (entry, *entry.rglob("*")):
        with suppress(OSError):
            size += 0 if file.is_dir() else file.stat().st_size
    return size


def measure_cache_usage(*, clear: bool = False) -> list[TopicUsage]:
    """Return each topic's size; with `clear`, after removing every entry that can be recomputed and is not in use."""
    freed = dict.fromkeys(TOPICS, 0)
    for topic in TOPICS if clear else ():
        sizes = {entry: _measure_size(entry) for entry in list_entries(topic)}
        freed[topic] = sum(size for entry, size in sizes.items() if remove_entry(entry))
    private_topics = sorted(
        {entry.parent.name for entry in get_cache_root().glob(f"*/{_ENTRY_NAME_PATTERN}")} - TOPICS.keys()
    )
    return [
        TopicUsage(
            topic=topic,
            holds=TOPICS[topic].description if topic in TOPICS else "Private state, which is never cleared",
            path=str(get_cache_root() / topic),
            entries=len(list_entries(topic)),
            bytes=sum(map(_measure_size, list_entries(topic))),
            freed=freed.get(topic, 0),
        )
        for topic in (*TOPICS, *private_topics)
    ]


def trim_cache() -> None:
    """Remove entries that are a month old, and the oldest beyond the size limit. Those used today are kept."""
    by_age = []
    for entry in (entry for topic in TOPICS.values() if topic.version for entry in topic.list_entries()):
        with suppress(OSError):
            by_age.append((time.time() - entry.stat().st_mtime, _measure_size(entry), entry))
    total_size = 0
    for age, size, entry in sorted(by_age):
        total_size += size
        if age > _MAX_AGE_DAYS * _DAY or (age > _DAY and total_size > MAX_BYTES):
            with suppress(OSError):
                remove_entry(entry)
