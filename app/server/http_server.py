"""The dashboard's HTTP server: the pages and TensorBoard on one port, and a thread that maintains the queue."""

import errno
import logging
import os
import socket
import sys
import threading
import time
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from traindeck.core.cache import trim_cache
from traindeck.core.errors import UserError, describe_error
from traindeck.jobs.standby import FULL_WARM_UP, StandbyRunners

from ..internals import configure_streamlit
from ..tensorboard.wsgi_app import URL_PREFIX, TensorBoardApp
from .access_token import load_user_token, open_browser
from .auth_middleware import AuthMiddleware, is_loopback

DEFAULT_PORT = 8501
_ASSETS = Path(__file__).parents[1] / "assets"


def serve(logdir: Path, *, host: str, port: int | None, browser: bool) -> None:
    """Serve the dashboard for `logdir` until Ctrl-C. With `browser`, also open it in the user's browser."""
    listener = _open_listener(host, port)
    address, port = listener.getsockname()[:2]
    token = load_user_token()
    display_host = "localhost" if address in ("0.0.0.0", "::") else f"[{address}]" if ":" in address else address
    query = "?" + urlencode({"token": token})
    link = f"http://{display_host}:{port}/{query}"
    # The socket already accepts connections, so the browser can start while the imports below go on.
    print(
        f"Traindeck:   {link}\nTensorBoard: http://{display_host}:{port}{URL_PREFIX}/{query}\nLogs:        {logdir}",
        flush=True,
    )
    if display_host == "localhost":
        print(f"From another machine, put this one's name ({socket.gethostname()}) in place of localhost.", flush=True)
    if browser and (sys.platform != "linux" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"}):
        threading.Thread(target=open_browser, args=(link, port), daemon=True).start()
    threading.Thread(target=_maintain_queue, args=(logdir,), daemon=True).start()

    import uvicorn

    app = AuthMiddleware(_build_asgi_app(logdir, address, port), token=token, loopback=is_loopback(address))
    config = uvicorn.Config(
        app, log_level="error", timeout_graceful_shutdown=1, ws_per_message_deflate=False, ws_max_size=2**28
    )

    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            logging.disable()  # each request that Ctrl-C cuts short would print a traceback
            await super().shutdown(sockets)

    with suppress(KeyboardInterrupt):
        Server(config).run([listener])
    # Threads may be waiting on a model or an import. Our helper processes all end when their pipes close.
    os._exit(0)


def _open_listener(host: str, port: int | None) -> socket.socket:
    """Return a listening socket on `port`, or if that is None on the first free port from `DEFAULT_PORT`."""
    for candidate in range(DEFAULT_PORT, DEFAULT_PORT + 100) if port is None else [port]:
        try:
            listener = socket.create_server(
                (host, candidate), family=socket.AF_INET6 if ":" in host else socket.AF_INET
            )
        except (OSError, OverflowError) as error:
            if getattr(error, "errno", None) != errno.EADDRINUSE:
                raise UserError(
                    f"Traindeck cannot listen on {host}, port {candidate}. {describe_error(error)}"
                ) from None
        else:
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return listener
    raise UserError(f"Port {port or DEFAULT_PORT} is in use. Give another --port, or none to take the next free one.")


def _build_asgi_app(logdir: Path, address: str, port: int) -> Any:
    import streamlit as st
    from a2wsgi import WSGIMiddleware
    from starlette.responses import RedirectResponse
    from starlette.routing import Mount, Route
    from starlette.staticfiles import StaticFiles
    from traindeck.rendering import templates

    options = dict(_flatten_table(tomllib.loads((_ASSETS / "streamlit.toml").read_text(encoding="utf-8"))))
    configure_streamlit(options | {"server.address": address, "server.port": port})

    from .. import main
    from ..components import downloads, keyboard
    from . import catalog

    catalog.set_logdir(logdir)
    routes = [
        downloads.ROUTE,
        keyboard.ROUTE,
        Mount("/plotly", StaticFiles(directory=templates.find_plotly_script().parent, follow_symlink=True)),
        Mount("/display", StaticFiles(directory=templates.ASSETS, follow_symlink=True)),
        Route(URL_PREFIX, lambda request: RedirectResponse(f"{URL_PREFIX}/?{request.url.query}")),
        Mount(URL_PREFIX, WSGIMiddleware(TensorBoardApp(logdir))),  # type: ignore[arg-type]
    ]
    return st.App(main.main, routes=routes, on_script_error=main.show_error)


def _flatten_table(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the leaves of the nested TOML `table` as (dotted key, value)."""
    for key, value in table.items():
        yield from _flatten_table(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]


def _maintain_queue(logdir: Path) -> None:
    """Trim the cache once, and then keep a standby runner ready and restart dead runners, forever."""
    standby_runners = StandbyRunners(logdir, FULL_WARM_UP)
    time.sleep(2)  # leave the CPU to the first page load
    trim_cache()
    while True:
        with suppress(OSError):
            standby_runners.ensure_one_waiting()
        time.sleep(1)
        standby_runners.queue.try_start_runners()
