"""Opens the HTTP proxy's port and serves on it. Off loopback, TLS is required unless the user waives it."""

import logging
import signal
import socket
import ssl
from contextlib import suppress
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from callgate.errors import UsageError
from callgate.mcp.http_access import is_loopback

logger = logging.getLogger("callgate")


def listen(application: ASGIApp, address: str, certificate: Path | None, unsafe_plain: bool) -> None:
    """Serve until a signal comes. `certificate` is a PEM file with the chain and its key."""
    host, _, port = address.rpartition(":")
    host = host.strip("[]") or "127.0.0.1"
    if not (port.isascii() and port.isdigit() and len(port) < 6 and int(port) < 65536):
        raise UsageError("--listen takes PORT or HOST:PORT, such as 8931")
    if not (is_loopback(host) or certificate or unsafe_plain):
        raise UsageError(
            f"tokens would cross the network to {host} in the clear: give --certificate FILE or, "
            "where something in front of the proxy provides TLS, --unsafe-plain-http"
        )
    config = uvicorn.Config(application, ssl_certfile=certificate, log_level="error", timeout_graceful_shutdown=1)
    try:
        config.load()
    except (ssl.SSLError, OSError):
        raise UsageError(f"{certificate} is not a readable PEM file with a certificate and its key") from None
    try:
        opened = socket.create_server((host, int(port)), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise UsageError(f"cannot listen on {address}: {error.strerror}; choose another with --listen") from None
    opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    shown = f"[{host}]" if ":" in host else host
    logger.info("listening on %s://%s:%d/mcp", "https" if certificate else "http", shown, opened.getsockname()[1])
    # uvicorn raises the signal again when it has stopped, which must not end us before the last outcomes are written.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with opened, suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([opened])
