"""Restricts TensorBoard to some of the runs, through the experiment ID in its URL.

TensorBoard's own filter loads every run into the browser, deselects them all beyond 500, and has no effect on the
Graphs and HParams tabs. But it passes the ID in a path such as /experiment/ID/data/runs to its data provider. So the ID
encodes the runs, and the provider serves no others.
"""

import base64
import re
import zlib
from collections.abc import Iterable

_MAX_DECODED_BYTES = 2**20
_UNFILTERED_EXPERIMENT_IDS = ("", "defaultExperimentId")


def build_filtered_path(locations: Iterable[str]) -> str:
    """Return the path, below TensorBoard's prefix, at which it serves only the runs at `locations`."""
    text = "\0".join(locations).encode(errors="surrogateescape")
    return f"/only/{base64.urlsafe_b64encode(zlib.compress(text)).decode()}/"


def to_experiment_path(path: str) -> str:
    """Translate a path of `build_filtered_path` into TensorBoard's own, without the placeholder ID of its scripts."""
    if not (match := re.fullmatch(r"/only/([^/]+)(?:/experiment/[^/]+)?(/.*)", path)):
        return path
    # An experiment's index page would send those requests to the root, which serves all runs.
    return "/" if match[2] == "/" else f"/experiment/{match[1]}{match[2]}"


def parse_locations(experiment_id: str) -> frozenset[str] | None:
    """Return the locations of the experiment's runs, or None for all runs. A truncated or mistyped ID has none."""
    if experiment_id in _UNFILTERED_EXPERIMENT_IDS:
        return None
    try:
        text = zlib.decompressobj().decompress(base64.urlsafe_b64decode(experiment_id), _MAX_DECODED_BYTES)
    except ValueError, zlib.error:
        return frozenset()
    return frozenset(text.decode(errors="surrogateescape").split("\0"))
