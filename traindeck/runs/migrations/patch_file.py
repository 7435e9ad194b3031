"""Format 2 stored the patch of uncommitted changes inside the run."""

from pathlib import Path


def get_format_2_patch_file(run_directory: Path) -> Path:
    return run_directory / "changes.patch"
