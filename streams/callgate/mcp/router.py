"""Routes the messages of one connection. Tool calls and lists of tools are intercepted, and the rest pass unchanged."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from callgate.client.modes import AWAITING, WaitMode
from callgate.errors import CallgateError, Unavailable
from callgate.mcp import jsonrpc
from callgate.mcp.calls import INLINE, Exchange, ProxyOptions, ToolCalls
from callgate.mcp.catalog import Catalog
from callgate.mcp.host.setup import Setup
from callgate.mcp.jsonrpc import MalformedMessage, Message
from callgate.mcp.tool_listing import ListRefused
from callgate.mcp.upstream import Deliver, ServerFailed, Tasks, Upstream

MAX_IN_FLIGHT = 1024

_UNBOUNDED = ("subscriptions/listen", "tasks/result")

logger = logging.getLogger("callgate")


class MessageRouter:
    def __init__(
        self,
        setup: Setup,
        principal: str,
        server: Upstream,
        options: ProxyOptions,
        unsolicited: Deliver,
        alone: bool = False,
    ) -> None:
        """`alone` says that the event loop serves nothing else."""
        self._server, self._options = server, options
        self._catalog = Catalog(setup, principal, server, options.prefix)
        self._calls = ToolCalls(server, self._catalog, options, self._mode)
        self._may_block = alone and setup.gate.connection.is_embedded
        self._open: dict[asyncio.Task[None], Exchange] = {}
        self._tasks = Tasks()
        server.unsolicited = self._watching(unsolicited)

    @property
    def is_busy(self) -> bool:
        return bool(self._open)

    def request(self, exchange: Exchange, respond: Callable[[Message], None]) -> asyncio.Task[None]:
        """Start to answer a request. `respond` gets the response, unless the returned task is cancelled first."""
        exchange.deliver = self._watching(exchange.deliver)
        task = self._tasks.start(self._respond(exchange, respond))
        self._open[task] = exchange
        task.add_done_callback(self._open.pop)
        return task

    def notify(self, message: Message) -> asyncio.Task[None]:
        """Pass on a notification or a response. Tasks start in order, so it cannot overtake a request."""
        if message.method and not message.method.startswith("notifications/"):
            raise MalformedMessage(jsonrpc.INVALID_REQUEST, "this method takes an id; without one nothing is done")
        return self._tasks.start(self._notify(message))

    async def close(self, patience: float = 0) -> None:
        """Close the connection. A call that is held stays held, and one that was dispatched becomes unknown."""
        for task, exchange in self._open.items():
            if exchange.is_held or exchange.request.method in _UNBOUNDED:
                task.cancel()
        try:
            await self._tasks.finish(patience)
        finally:
            await self._tasks.finish()
            await self._server.close()

    async def _notify(self, message: Message) -> None:
        if message.method == "notifications/cancelled":
            for task, exchange in self._open.items():
                if exchange.request.id == message.params.get("requestId"):
                    task.cancel()
            return
        with suppress(ServerFailed):
            await self._server.tell(message)

    async def _respond(self, exchange: Exchange, respond: Callable[[Message], None]) -> None:
        id = exchange.request.id
        try:
            response = await self._answer(exchange)
        except MalformedMessage as fault:
            response = fault.answer()
        except ListRefused as refusal:  # the list was asked for with the call's own `_meta`, so the error applies
            is_error = "error" in refusal.response.value
            failed = jsonrpc.error(id, jsonrpc.INTERNAL_ERROR, Unavailable.text)
            response = refusal.response.with_part(id, "id") if is_error else failed
        except (ServerFailed, TimeoutError) as failure:
            text = str(failure) or "the server did not answer in time"
            logger.warning("%s", text)
            response = jsonrpc.error(id, jsonrpc.INTERNAL_ERROR, text)
        except Exception as failure:
            logger.error("%s", failure if isinstance(failure, CallgateError | OSError) else repr(failure))
            response = jsonrpc.error(id, jsonrpc.INTERNAL_ERROR, "the proxy failed; its log says why")
        respond(response)

    async def _answer(self, exchange: Exchange) -> Message:
        request = exchange.request
        if len(self._open) > MAX_IN_FLIGHT:
            raise MalformedMessage(
                jsonrpc.INTERNAL_ERROR, f"more than {MAX_IN_FLIGHT} requests are in flight", request.id
            )
        if request.method == "tools/call":
            return await self._calls.answer(exchange)
        async with asyncio.timeout(None if request.method in _UNBOUNDED else self._options.timeout):
            response = await self._server.request(request, exchange.deliver)
        if request.method == "tools/list":
            return await self._catalog.filtered(request, response)
        if request.method.startswith("tasks/"):
            return await exchange.caller.outcomes.later(request, response)
        return response

    def _mode(self) -> WaitMode:
        return INLINE if self._may_block and len(self._open) == 1 else AWAITING

    def _watching(self, deliver: Deliver) -> Deliver:
        def watched(message: Message) -> None:
            if message.method == "notifications/tools/list_changed":
                self._catalog.outdate()
            # A task's result would pass unchecked here. The client gets it when it asks.
            if not (message.method.startswith("notifications/tasks") and message.params.keys() & {"result", "error"}):
                deliver(message)

        return watched
