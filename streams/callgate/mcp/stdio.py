"""The proxy on its own standard streams, for the client that started it."""

import asyncio
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

from callgate.adapters.client_run import ClientRun
from callgate.errors import UsageError
from callgate.mcp import jsonrpc
from callgate.mcp.calls import Caller, Exchange, Options
from callgate.mcp.jsonrpc import Malformed, Message
from callgate.mcp.relay import Relay
from callgate.mcp.upstream import ServerFailed, Upstream

_LAST_ANSWERS = 5.0


async def serve(run: ClientRun, server: Upstream, options: Options) -> None:
    """Until the client closes the input, or sends a signal."""
    loop, caller = asyncio.get_running_loop(), Caller(run)
    relay = Relay(run.setup, run.principal, server, options, _write, alone=True)
    closed = asyncio.Event()

    def receive(line: bytes) -> None:
        if not line:
            closed.set()
            return
        try:
            message = jsonrpc.read(line)
            if message.is_request:
                relay.request(Exchange(message, caller, _write), _write)
            else:
                relay.notify(message)
        except Malformed as fault:
            _write(fault.answer())

    if (main := asyncio.current_task()) and sys.platform != "win32":
        loop.add_signal_handler(signal.SIGTERM, main.cancel)
    try:
        await server.connect()
        threading.Thread(target=_read, args=(loop, receive), name="callgate-input", daemon=True).start()
        await closed.wait()
        await relay.close(_LAST_ANSWERS)
    except ServerFailed as failure:
        raise UsageError(f"{failure}; check the command after --") from None
    except asyncio.CancelledError:
        await relay.close()
    finally:
        caller.outcomes.close()


def _read(loop: asyncio.AbstractEventLoop, receive: Callable[[bytes], None]) -> None:
    """A thread can read a file or a terminal too. It has its own buffer, as it may outlast `sys.stdin`."""
    with suppress(RuntimeError), open(0, "rb", closefd=False) as lines:  # the loop may have closed
        while line := lines.readline(jsonrpc.MAX_MESSAGE + 1):
            if not line.isspace():
                loop.call_soon_threadsafe(receive, line)
            while line and not line.endswith(b"\n"):
                line = lines.readline(1 << 20)
        loop.call_soon_threadsafe(receive, b"")


def _write(message: Message) -> None:
    with suppress(BrokenPipeError):
        sys.stdout.buffer.write(message.raw + b"\n")
        sys.stdout.buffer.flush()
