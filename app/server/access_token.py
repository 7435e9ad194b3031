"""The dashboard's access token, and how it reaches the browser without being visible to other accounts."""

import hashlib
import html
import os
import secrets
import webbrowser
from contextlib import suppress

from traindeck.core.cache import ensure_private_parent, get_cache_path
from traindeck.core.files import is_private, write_atomic


def load_user_token() -> str:
    """Return $TRAINDECK_TOKEN, or else the user's stored token, creating it if needed.

    It is the same at every start, so that bookmarks keep working. A token file that others could read is replaced.
    """
    if environment_token := os.environ.get("TRAINDECK_TOKEN", "").strip():
        return environment_token
    path = get_cache_path("access").with_name("token")
    with suppress(OSError, ValueError):
        if is_private(path) and (stored_token := path.read_text("ascii").strip()):
            return stored_token
    token = secrets.token_urlsafe(24)
    with suppress(OSError):  # logs must open where nothing can be written; the token then lasts for this start
        write_atomic(ensure_private_parent(path), token, private=True)
    return token


def derive_cookie(token: str) -> tuple[str, str]:
    """Return the cookie's name and value for `token`.

    Browsers share cookies between ports, so the name depends on it too.
    """
    digest = hashlib.sha256(token.encode(errors="surrogateescape")).hexdigest()
    return f"traindeck-{digest[:8]}", digest[8:]


def open_browser(link: str, port: int) -> None:
    """Open `link` through a private redirect page, since any account can read the browser's command line."""
    page, target = get_cache_path("access").with_name(f"open-{port}.html"), html.escape(link)
    content = f'<!doctype html><meta http-equiv="refresh" content="0;url={target}"><a href="{target}">Traindeck</a>'
    with suppress(OSError):  # the link is printed too
        write_atomic(ensure_private_parent(page), content, private=True)
        webbrowser.open(page.as_uri())
