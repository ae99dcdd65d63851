"""Checks the host, origin and size of each request before a route sees it, and adds the security headers."""

import time
from collections.abc import Callable, Collection
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from callgate.records.payload import MAX_PAYLOAD
from callgate.web.http_errors import HttpError, response_to

_MIB = 1024 * 1024
# Body limits, by the last segment of the path. These routes read a body only once their caller is known.
# Every other body is a small form.
_LIMITS = {"calls": MAX_PAYLOAD, "claim": MAX_PAYLOAD, "end": MAX_PAYLOAD, "result": 1024 * _MIB}
_RELAY = "/relay/events/"

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_RAW_HEADERS = Headers(_HEADERS).raw


class SecurityMiddleware:
    def __init__(
        self, app: ASGIApp, url: str, hosts: Collection[str], observe: Callable[[str, int, float], None]
    ) -> None:
        self._app, self._url, self._observe = app, url, observe
        self._hosts = {"localhost", urlsplit(url).hostname, *(host.lower() for host in hosts)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        # An id may hold a slash, so routes match the path as it was sent and each id is decoded afterwards.
        path = scope["path"] = scope["raw_path"].decode("latin-1")
        ending = path.rpartition("/")[2]
        limit = MAX_PAYLOAD + _MIB if path.startswith(_RELAY) else _LIMITS.get(ending, _MIB)
        size, began = 0, time.monotonic()

        async def bounded() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            if size > limit:
                raise _too_large(limit)
            return message

        async def stamped(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_RAW_HEADERS]
                self._observe(getattr(scope.get("route"), "name", ""), message["status"], time.monotonic() - began)
            await send(message)

        headers = Headers(scope=scope)
        # A result of any size must reach its route, which records an outcome for the call.
        refusal = _too_large(limit) if ending != "result" and int(headers.get("content-length", 0)) > limit else None
        if path != "/healthz":
            refusal = self._check(headers) or refusal
        return await (response_to(refusal) if refusal else self._app)(scope, bounded, stamped)

    def _check(self, headers: Headers) -> HttpError | None:
        """Refuse DNS rebinding and cross-site requests. This is a second defence: there is no cookie to misuse."""
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        try:
            name = urlsplit(f"//{host}").hostname or ""
            if name not in self._hosts:
                ip_address(name)  # only a name can be rebound
        except ValueError:
            return HttpError(421, "wrong-host", "Host: the server has no such name; add it with --allow-host", "Host")
        if origin not in (None, self._url, f"http://{host}", f"https://{host}"):
            return HttpError(403, "wrong-origin", "Origin: another site may not use this server", "Origin")
        return None


def _too_large(limit: int) -> HttpError:
    return HttpError(413, "too-large", f"body: the limit is {limit // _MIB} MiB", "body")
