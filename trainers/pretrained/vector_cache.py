"""A SQLite cache of encoder vectors, keyed by the digest of the example."""

import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from traindeck.core import cache
from traindeck.core.arrays import Array
from traindeck.core.errors import UserError

_FLUSH_INTERVAL_SECONDS = 1.0


class VectorCache:
    def __init__(self, directory: Path, database: sqlite3.Connection) -> None:
        self.directory, self._database = directory, database
        self._pending_rows: list[tuple[bytes, bytes]] = []
        self._last_flush_time = time.monotonic()

    def get_vectors(self, digests: Sequence[int]) -> list[Array | None]:
        """Return the vector of each digest, or None where it is not cached."""
        self.flush()
        query = "SELECT vector FROM vectors WHERE digest = ?"
        rows = (self._database.execute(query, (digest.to_bytes(8),)).fetchone() for digest in digests)
        return [row and np.frombuffer(row[0], np.float32) for row in rows]

    def count_cached(self, digests: Sequence[int]) -> int:
        """Return how many of `digests` are cached."""
        query = "SELECT count(*) FROM vectors WHERE digest = ?"
        return sum(self._database.execute(query, (digest.to_bytes(8),)).fetchone()[0] for digest in digests)

    def add(self, digest: int, vector: Array) -> None:
        self._pending_rows.append((digest.to_bytes(8), vector.tobytes()))
        if time.monotonic() - self._last_flush_time > _FLUSH_INTERVAL_SECONDS:
            self.flush()

    def flush(self) -> None:
        with self._database:
            self._database.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", self._pending_rows)
        self._pending_rows, self._last_flush_time = [], time.monotonic()


@contextmanager
def open_vector_cache(*key: object) -> Iterator[VectorCache]:
    """Open the cache for `key`, which is everything but the example that a vector depends on.

    Added vectors are flushed even if the block raises.
    """
    with cache.VECTORS.open_directory(*key) as directory:
        try:
            with closing(sqlite3.connect(directory / "vectors.sqlite", timeout=120)) as database:
                database.execute("CREATE TABLE IF NOT EXISTS vectors (digest BLOB PRIMARY KEY, vector BLOB)")
                vector_cache = VectorCache(directory, database)
                try:
                    yield vector_cache
                finally:
                    vector_cache.flush()
        except sqlite3.Error as error:
            advice = "Free some space" if error.sqlite_errorname == "SQLITE_FULL" else "Run traindeck cache --clear"
            raise UserError(f"The vectors in {directory} cannot be kept: {error}. {advice}, then resume.") from None
