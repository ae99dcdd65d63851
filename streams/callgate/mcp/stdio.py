"""The proxy on its own standard streams, for the client that started it."""

import asyncio
import signal
import sys
from contextlib import suppress

from callgate.errors import UsageError
from callgate.mcp import jsonrpc, stdin
from callgate.mcp.calls import Exchange, McpClient, ProxyOptions
from callgate.mcp.host.run import ClientRun
from callgate.mcp.jsonrpc import MalformedMessage, Message
from callgate.mcp.router import MessageRouter
from callgate.mcp.upstream import ServerFailed, Upstream

_LAST_ANSWERS = 5.0


async def serve(run: ClientRun, server: Upstream, options: ProxyOptions) -> None:
    """Proxy messages until the client closes the input or sends a signal."""
    loop, caller = asyncio.get_running_loop(), McpClient(run)
    router = MessageRouter(run.setup, run.principal, server, options, _write, alone=True)
    closed = asyncio.Event()

    def receive(line: bytes) -> None:
        if not line:
            closed.set()
            return
        try:
            message = jsonrpc.read(line)
            if message.is_request:
                router.request(Exchange(message, caller, _write), _write)
            else:
                router.notify(message)
        except MalformedMessage as fault:
            if fault.kind == "response":  # the server waits for it, and the client would take an error for its own
                router.notify(fault.answer())
            else:
                _write(fault.answer())

    if (main := asyncio.current_task()) and sys.platform != "win32":
        loop.add_signal_handler(signal.SIGTERM, main.cancel)
    try:
        await server.connect()
        stdin.listen(stdin.LineSplitter(receive, jsonrpc.MAX_MESSAGE))
        await closed.wait()
        await router.close(_LAST_ANSWERS)
    except ServerFailed as failure:
        raise UsageError(f"{failure}; check the command after --") from None
    except asyncio.CancelledError:
        await router.close()
    finally:
        caller.outcomes.close()


def _write(message: Message) -> None:
    with suppress(BrokenPipeError):
        sys.stdout.buffer.write(message.raw + b"\n")
        sys.stdout.buffer.flush()
