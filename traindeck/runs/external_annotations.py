"""The user's annotations of external runs. They are in the user's cache, so those log directories stay unchanged."""

from functools import cache
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from traindeck.core import locks
from traindeck.core.cache import ensure_private_parent, get_cache_path
from traindeck.core.files import write_atomic
from traindeck.runs.record import RunAnnotations


@cache
def _make_adapter() -> TypeAdapter[dict[str, RunAnnotations]]:
    """Return the JSON adapter.

    Annotations are keyed by absolute path, so they apply under any log directory above the run.
    """
    return TypeAdapter(dict[str, RunAnnotations])


def read_external_annotations() -> dict[str, RunAnnotations]:
    try:
        stored = get_cache_path("notes").read_bytes()
        return _make_adapter().validate_json(stored)
    except OSError, ValidationError:
        return {}


def make_annotation_key(run_path: Path) -> str:
    return str(run_path).encode(errors="backslashreplace").decode()


def save_external_annotations(run_path: Path, annotations: RunAnnotations) -> None:
    file = ensure_private_parent(get_cache_path("notes"))
    with locks.wait_for_lock(file.with_suffix(".lock")):
        write_atomic(
            file,
            _make_adapter().dump_json(
                read_external_annotations() | {make_annotation_key(run_path): annotations}, indent=1
            ),
        )
