"""64-bit digests of examples' content."""

import hashlib
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

Digests = NDArray[np.uint64]


def compute_digest(content: bytes) -> int:
    """Return the first 64 bits of the SHA-256. Two million examples have a collision once in ten million datasets."""
    return int.from_bytes(hashlib.sha256(content).digest()[:8])


def compute_digests(contents: Iterable[bytes]) -> Digests:
    return np.fromiter(map(compute_digest, contents), np.uint64)


def mix_digests(values: Digests, salt: int | Digests) -> Digests:
    """Scramble `values` with SplitMix64's finalizer, so that the results for different salts look independent."""
    with np.errstate(over="ignore"):
        values = values + (np.asarray(salt, np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values ^= values >> np.uint64(shift)
        values *= np.uint64(factor)
    return np.asarray(values ^ (values >> np.uint64(31)))
