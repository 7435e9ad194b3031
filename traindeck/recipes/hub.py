"""Requests to the Hugging Face Hub. No token and no telemetry are sent."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import httpx2
from huggingface_hub import constants, get_session, hf_hub_download, hf_hub_url
from huggingface_hub.errors import LocalEntryNotFoundError, OfflineModeIsEnabled
from huggingface_hub.utils.tqdm import tqdm

_CHECK_TIMEOUT_SECONDS = 20
_PROGRESS_INTERVAL_SECONDS = 0.25
_RETRY_DELAYS_SECONDS = (1, 2, 4)


class HubError(Exception):
    """The message is a clause that names the cause."""


class _Cancelled(Exception):
    pass


def check_file(repository: str, revision: str, filename: str) -> None:
    """Raise `HubError` if the Hub is unreachable or refuses the file. Errors that a download retries are ignored."""
    url = hf_hub_url(repository, filename, revision=revision)
    with _translate_errors():
        try:
            response = get_session().head(url, follow_redirects=True, timeout=_CHECK_TIMEOUT_SECONDS)
        except httpx2.RemoteProtocolError, httpx2.ReadError:
            return
        if not _is_transient(response):
            response.raise_for_status()


def download_files(
    repository: str, revision: str, filenames: Sequence[str], directory: Path, on_progress: Callable[[int], None]
) -> None:
    """Download `filenames` into `directory`. `on_progress` gets the byte count, and may raise to cancel.

    `hf_hub_download` reports only every 10 MB and sleeps between retries, so it runs in a thread while this one polls.
    """
    constants.HF_HUB_DISABLE_TELEMETRY = True
    byte_counts, cancelled = dict.fromkeys(filenames, 0), threading.Event()
    result: Future[None] = Future()

    def download_file(filename: str) -> None:
        def count_bytes(increment: int) -> None:
            if cancelled.is_set():
                raise _Cancelled
            byte_counts[filename] += increment

        byte_counts[filename] = 0
        count_bytes(0)
        progress_class = _make_progress_class(count_bytes)
        hf_hub_download(
            repository, filename, revision=revision, local_dir=directory, token=False, tqdm_class=progress_class
        )

    def download_all() -> None:
        try:
            for filename in filenames:
                _retry_transient_statuses(partial(download_file, filename))
            result.set_result(None)
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=download_all, name="traindeck-download", daemon=True).start()
    try:
        while not wait([result], _PROGRESS_INTERVAL_SECONDS).done:
            on_progress(sum(byte_counts.values()))
    finally:
        cancelled.set()
    with _translate_errors():
        result.result()
    on_progress(sum(byte_counts.values()))


def _make_progress_class(count_bytes: Callable[[int], None]) -> type[tqdm]:
    """Return a silent `tqdm` subclass that passes each byte increment to `count_bytes`."""

    class SilentProgress(tqdm):
        def __init__(self, **options: Any) -> None:
            super().__init__(**options | {"disable": True})  # type: ignore[no-untyped-call]

        def update(self, n: float | None = 1) -> None:
            count_bytes(int(n or 0))

        def update_transfer(self, *_: Any, **__: Any) -> None:
            """Without this method, a Xet download makes a second bar that counts the same bytes."""

        set_transfer_postfix_str = update_transfer

    return SilentProgress


def _retry_transient_statuses(request: Callable[[], None]) -> None:
    """Call `request`, and retry after a 5xx status.

    `hf_hub_download` resumes a cut connection and retries a 429, but not a 5xx status of the file's own request.
    """
    for delay in _RETRY_DELAYS_SECONDS:
        try:
            return request()
        except httpx2.HTTPError as error:
            response = getattr(error, "response", None)
            if response is None or not response.is_server_error:
                raise
        time.sleep(delay)
    request()


def _is_transient(response: httpx2.Response) -> bool:
    return response.is_server_error or response.status_code in (408, 429)


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Convert the errors of the HTTP and Hub clients to `HubError`."""
    try:
        yield
    except (httpx2.HTTPError, LocalEntryNotFoundError, OfflineModeIsEnabled) as error:
        cause = error.__cause__ or error if isinstance(error, LocalEntryNotFoundError) else error
        if isinstance(cause, OfflineModeIsEnabled):
            raise HubError("HF_HUB_OFFLINE is set") from None
        if (response := getattr(cause, "response", None)) is not None:
            raise HubError(f"the server answered {response.status_code}") from None
        if isinstance(cause, httpx2.RemoteProtocolError | httpx2.ReadError | httpx2.ReadTimeout):
            raise HubError(f"the download was cut off ({cause})") from None
        raise HubError(f"Hugging Face cannot be reached ({cause})") from None
    except RuntimeError as error:  # raised by the Xet client
        raise HubError(f"the transfer failed ({error})") from None
