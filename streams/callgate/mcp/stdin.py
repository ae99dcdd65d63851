"""Reads standard input, and passes each line to a callback."""

import asyncio
import os
import stat
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

from callgate.mcp.jsonrpc import ENDS

_CHUNK = 1 << 16


class LineSplitter:
    """Splits chunks into lines. It skips blank lines, and passes an empty one at the end of the input.

    A line longer than `limit` loses its middle, which bounds memory and keeps the ends, where its id is.
    """

    def __init__(self, receive: Callable[[bytes], None], limit: int) -> None:
        self._receive, self._limit = receive, limit
        self._tail = min(ENDS, limit // 2)  # kept because some clients put a message's id last
        self._line = bytearray()

    def feed(self, chunk: bytes) -> None:
        *ends, rest = (chunk or b"\n").split(b"\n")
        for end in ends:
            self._keep(end)
            line, self._line = bytes(self._line), bytearray()
            if line and not line.isspace():
                self._receive(line)
        self._keep(rest)
        if not chunk:
            self._receive(b"")

    def _keep(self, part: bytes) -> None:
        self._line += part
        del self._line[self._limit + 1 - self._tail : -self._tail]


def read_all(feed: Callable[[bytes], object]) -> None:
    """Blocks until the input closes."""
    while chunk := _read():
        feed(chunk)
    feed(b"")


def listen(lines: LineSplitter) -> None:
    """Feed standard input to `lines` on the running event loop.

    The loop reads a pipe itself, which saves a wake-up for each call. It cannot wait on a file or a terminal, so a
    thread reads those.
    """
    loop = asyncio.get_running_loop()

    def read_ready() -> None:
        if not (chunk := _read()):
            loop.remove_reader(0)
        lines.feed(chunk)

    def hand_over() -> None:
        with suppress(RuntimeError):  # the loop may have closed
            read_all(lambda chunk: loop.call_soon_threadsafe(lines.feed, chunk))

    if sys.platform != "win32" and stat.S_IFMT(os.fstat(0).st_mode) in (stat.S_IFIFO, stat.S_IFSOCK):
        loop.add_reader(0, read_ready)
    else:
        threading.Thread(target=hand_over, name="callgate-input", daemon=True).start()


def _read() -> bytes:
    try:
        return os.read(0, _CHUNK)
    except ConnectionResetError:  # some clients' pipes are sockets
        return b""
