"""ASGI middleware that checks the token, Host and Origin of every request and websocket."""

import ipaddress
import secrets
from contextlib import suppress
from urllib.parse import quote, urlencode, urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from .access_token import derive_cookie

_COOKIE_MAX_AGE = 365 * 24 * 3600
# Whatever a log or a library may ask the browser to load, it loads nothing from another host.
_CONTENT_SECURITY_POLICY = (
    "default-src 'self' data: blob: 'unsafe-inline' 'unsafe-eval'; frame-ancestors 'self'; form-action 'self'"
)


def is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    return False


def _is_same_secret(actual: str, expected: str) -> bool:
    """Compare in constant time."""
    return secrets.compare_digest(actual.encode(errors="surrogateescape"), expected.encode(errors="surrogateescape"))


class AuthMiddleware:
    """Requires the token on every request.

    A server on loopback also accepts only loopback host names, on any port so that SSH tunnels work. That prevents DNS
    rebinding.
    """

    def __init__(self, app: ASGIApp, *, token: str, loopback: bool) -> None:
        self._app, self._token, self._loopback = app, token, loopback
        self._cookie, self._cookie_value = derive_cookie(token)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        if response := self._check_request(HTTPConnection(scope)):
            return await (response if scope["type"] == "http" else WebSocketClose(1008))(scope, receive, send)

        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.append("Content-Security-Policy", _CONTENT_SECURITY_POLICY)
                headers["Referrer-Policy"] = "same-origin"
            await send(message)

        await self._app(scope, receive, send_with_policy)

    def _check_request(self, request: HTTPConnection) -> Response | None:
        """Return the response that refuses or redirects `request`, or None if it may proceed."""
        host, origin = request.headers.get("host", "").lower(), request.headers.get("origin")
        try:
            hostname, same_origin = (
                urlsplit(f"//{host}").hostname,
                origin is None or urlsplit(origin.lower()).netloc == host,
            )
        except ValueError:
            hostname, same_origin = None, False
        if not same_origin:
            return PlainTextResponse("Traindeck answers only its own pages.", 403)
        if self._loopback and (not is_loopback(hostname) or "@" in host):
            return PlainTextResponse("Open Traindeck at localhost, or start it with --host to use another name.", 403)
        if _is_same_secret(request.query_params.get("token", ""), self._token):
            return self._redirect_with_cookie(request) if "text/html" in request.headers.get("accept", "") else None
        scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and _is_same_secret(credentials.strip(), self._token):
            return None
        if _is_same_secret(request.cookies.get(self._cookie, ""), self._cookie_value):
            return None
        return PlainTextResponse("Open the link that Traindeck printed when it started: it has the token.", 403)

    def _redirect_with_cookie(self, request: HTTPConnection) -> Response:
        """Return a redirect that moves the token from the URL, which users copy and share, into a cookie."""
        query = urlencode([pair for pair in request.query_params.multi_items() if pair[0] != "token"])
        response = RedirectResponse(
            "/" + quote(request.scope["path"].lstrip("/")) + (f"?{query}" if query else ""), 303
        )
        response.set_cookie(self._cookie, self._cookie_value, max_age=_COOKIE_MAX_AGE, httponly=True, samesite="lax")
        return response
