"""Finds an encoder's files on this machine, or downloads and verifies them atomically."""

import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from traindeck.core import cache, locks
from traindeck.core.errors import UserError, format_list
from traindeck.core.files import PARTIAL_SUFFIX
from traindeck.recipes.encoders import CONFIG_FILE, FAMILIES, EncoderRecord, find_published_encoder
from traindeck.recipes.weights import EncoderWeights, find_weights_in

ProgressCallback = Callable[[str, int, int], None]
"""Takes a phase name, its completed count and its total. It may raise to stop the work."""


class WeightsUnavailableError(UserError):
    pass


def _iter_search_directories(record: EncoderRecord) -> Iterator[Path]:
    """Yield the directories that may hold the files of `record`."""
    if Path(record.source).is_absolute():
        yield Path(record.source)
    yield cache.ENCODERS.get_path(record.digest)
    if published_record := find_published_encoder(record.digest):
        from huggingface_hub.constants import HF_HUB_CACHE

        yield Path(
            HF_HUB_CACHE,
            f"models--{published_record.source.replace('/', '--')}",
            "snapshots",
            published_record.revision,
        )


def find_weights(record: EncoderRecord) -> EncoderWeights | None:
    """Return the files with the record's digest from the user's directory, our cache or Hugging Face's, or None."""
    for directory in _iter_search_directories(record):
        if weights := find_weights_in(directory, record):
            return weights
    return None


def describe_downloads(records: Iterable[EncoderRecord]) -> list[str]:
    """Return a sentence for each of `records` that `fetch_weights` would download."""
    return [
        f"This run downloads {published_record.source} from Hugging Face, once: "
        f"{_format_megabytes(published_record.bytes)}, {published_record.licence} licence."
        for published_record in (_require_published(record) for record in records if not find_weights(record))
    ]


def check_available(record: EncoderRecord) -> None:
    """Raise `WeightsUnavailableError` if `fetch_weights` is certain to fail, without downloading anything."""
    if find_weights(record):
        return
    published_record, directory = (
        _require_published(record),
        cache.ensure_private_parent(cache.ENCODERS.get_path(record.digest)).parent,
    )
    if (free_bytes := shutil.disk_usage(directory).free) < published_record.bytes:
        raise _make_download_error(
            published_record, f"the disk of {directory} has only {_format_megabytes(free_bytes)} free"
        )
    from traindeck.recipes import hub

    try:
        hub.check_file(published_record.source, published_record.revision, CONFIG_FILE)
    except hub.HubError as error:
        raise _make_download_error(published_record, str(error)) from None


def fetch_weights(record: EncoderRecord, on_progress: ProgressCallback = lambda *_: None) -> EncoderWeights:
    """Return the files of `record`, downloading a published encoder if they are missing."""
    if weights := find_weights(record):
        return weights
    published_record, entry = (
        _require_published(record),
        cache.ensure_private_parent(cache.ENCODERS.get_path(record.digest)),
    )
    phase = f"Downloading {published_record.name} ({_format_megabytes(published_record.bytes)})"
    with cache.protect_entry(entry):
        entry.mkdir(exist_ok=True)
        with wait_for_lock(
            entry / "download.lock", on_progress, f"Waiting for another download of {published_record.name}"
        ):
            if not find_weights(record):
                _download(
                    published_record, entry, lambda byte_count: on_progress(phase, byte_count, published_record.bytes)
                )
    return EncoderWeights(record, entry)


def wait_for_lock(lock_file: Path, on_progress: ProgressCallback, phase: str) -> BinaryIO:
    """Acquire `lock_file`, and report `phase` while waiting, so that the wait can be stopped."""
    while (lock := locks.acquire_lock(lock_file, timeout=0.5)) is None:
        on_progress(phase, 0, 1)
    return lock


def _require_published(record: EncoderRecord) -> EncoderRecord:
    """Return the published encoder with the record's digest, or raise `WeightsUnavailableError`."""
    if published_record := find_published_encoder(record.digest):
        return published_record
    raise WeightsUnavailableError(
        f"{record.source} does not hold the weights that this run used, whose digest begins {record.digest[:12]}. "
        "Put those back, or train a new run."
    )


def _download(record: EncoderRecord, entry: Path, on_progress: Callable[[int], None]) -> None:
    """Download into a staging directory, and move the files into `entry` if their digest is `record.digest`."""
    from traindeck.recipes import hub

    filenames = FAMILIES[record.family].files
    on_progress(0)
    try:
        for abandoned in entry.glob(f"*{PARTIAL_SUFFIX}"):  # left by a killed process
            shutil.rmtree(abandoned, ignore_errors=True)
        with tempfile.TemporaryDirectory(PARTIAL_SUFFIX, dir=entry, ignore_cleanup_errors=True) as staging_name:
            staging_directory = Path(staging_name)
            hub.download_files(record.source, record.revision, filenames, staging_directory, on_progress)
            if not find_weights_in(staging_directory, record):
                raise _make_download_error(record, "what arrived is not what its publishers released")
            for filename in filenames:
                (staging_directory / filename).replace(entry / filename)
    except hub.HubError as error:
        raise _make_download_error(record, str(error)) from None
    except OSError as error:
        raise _make_download_error(
            record, f"it cannot be saved in {entry.parent} ({error.strerror or error})"
        ) from None


def _make_download_error(record: EncoderRecord, cause: str) -> WeightsUnavailableError:
    return WeightsUnavailableError(
        f"The encoder {record.source} ({_format_megabytes(record.bytes)}) "
        f"could not be downloaded: {cause}. Try again, or "
        f"put its files ({format_list(FAMILIES[record.family].files)}) in a directory and add --set encoder=DIRECTORY."
    )


def _format_megabytes(byte_count: int) -> str:
    return f"{byte_count / 1e6:,.0f} MB"
