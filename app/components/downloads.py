"""Download buttons whose file is built when they are pressed.

Streamlit's own download button gets a new URL at every live update, so a concurrent press fails. These keep one URL for
the life of their tab.
"""

import secrets
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote
from weakref import WeakValueDictionary

import streamlit as st
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.routing import Route
from traindeck.core.errors import UserError, describe_error

Content = bytes | str | Path
"""A `Path` is streamed from disk, however large it is."""


@dataclass
class _Download:
    address: str
    name: str
    content: Callable[[], Content]


_downloads_by_address: WeakValueDictionary[str, _Download] = WeakValueDictionary()


def register_download(key: str, name: str, content: Callable[[], Content]) -> str:
    """Return the URL that downloads `content()` as the file `name`.

    `content` is called outside Streamlit's script, so it cannot read the tab's state.
    """
    download = st.session_state.setdefault(f"download-{key}", _Download(secrets.token_urlsafe(), name, content))
    download.name, download.content = name, content
    _downloads_by_address[download.address] = download
    return f"/download/{download.address}"


def show_download_button(
    label: str, name: str, content: Callable[[], Content], *, icon: str = "download", disabled: bool = False
) -> None:
    st.link_button(label, register_download(label, name, content), icon=f":material/{icon}:", disabled=disabled)


def _handle_request(request: Request) -> Response:
    if (download := _downloads_by_address.get(request.path_params["address"])) is None:
        return PlainTextResponse("This link has expired. Reload the dashboard, and press the button again.", 404)
    try:
        content = download.content()
    except (UserError, OSError) as error:
        return PlainTextResponse(f"{download.name} could not be made. {describe_error(error)}", 409)
    headers = {
        "Content-Disposition": f"attachment; filename*=utf-8''{quote(download.name)}",
        "Cache-Control": "no-store",
    }
    if isinstance(content, Path):
        return FileResponse(content, headers=headers, media_type="application/octet-stream")
    return Response(content, headers=headers, media_type="application/octet-stream")


ROUTE = Route("/download/{address}", _handle_request)
