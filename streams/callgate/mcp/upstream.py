"""The connection to the server behind the proxy. `upstream_stdio` and `upstream_http` are its two transports."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from typing import Any

from callgate.mcp.jsonrpc import MalformedMessage, Message, make, own_id

Deliver = Callable[[Message], None]
Headers = Mapping[str, str]

logger = logging.getLogger("callgate")


class ServerFailed(Exception):
    """The server gave no usable answer. The text is ours and may be shown to a client."""

    def __init__(self, text: str, status: int = 0) -> None:
        super().__init__(text)
        self.status = status  # of the HTTP response, if that was an error


class NotSent(ServerFailed):
    """The request never reached the server."""


class Tasks:
    """A set of background tasks, which their owner finishes when it closes."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        return task

    async def finish(self, within: float = 0) -> None:
        if self._running and within:
            await asyncio.wait(self._running, timeout=within)
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)


class Upstream(ABC):
    """A connection that was lost is made again for the next request, with the client's own handshake."""

    def __init__(self) -> None:
        self.unsolicited: Deliver = lambda _: None  # gets what belongs to no request
        self._openings = 0
        self._connected = False
        self._handshake: Message | None = None
        self._connecting = asyncio.Lock()
        self._tasks = Tasks()

    @property
    def generation(self) -> int:
        """A number that changes each time the connection is made. It is 0 while there is no connection."""
        return self._openings if self._connected else 0

    async def connect(self) -> None:
        async with self._connecting:
            if self._connected:
                return
            await self._open()
            self._openings += 1
            self._connected = True
            try:
                if self._handshake:
                    await self._exchange(self._handshake.with_part(own_id(), "id"), self.unsolicited, {})
                    await self._send(make(method="notifications/initialized"))
            except BaseException:
                self._connected = False
                raise

    async def request(self, message: Message, deliver: Deliver, headers: Headers | None = None) -> Message:
        """Send a request and return its response. Cancelling this cancels the request.

        `deliver` gets the messages that the server sends about the request before it responds.
        """
        try:
            await self.connect()
        except ServerFailed as failure:
            raise NotSent(str(failure), failure.status) from None
        response = await self._exchange(message, deliver, headers or {})
        if message.method == "initialize" and "result" in response.value:
            self._handshake = message
        return response

    async def tell(self, message: Message) -> None:
        """Send a notification or a response. No later request overtakes it."""
        await self.connect()
        async with self._connecting:
            await self._send(message)

    def _drop(self, fault: MalformedMessage) -> None:
        """Pass over a message that cannot be relayed. If it was a request, the server gets an error for an answer."""

        async def answer() -> None:
            with suppress(ServerFailed):
                await self._send(fault.answer())

        logger.warning("a message from the server was dropped: %s", fault)
        if fault.kind == "request":
            self._tasks.start(answer())

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    async def _open(self) -> None: ...

    @abstractmethod
    async def _exchange(self, message: Message, deliver: Deliver, headers: Headers) -> Message: ...

    @abstractmethod
    async def _send(self, message: Message) -> None: ...


def cancellation(request: Message) -> Message:
    return make(method="notifications/cancelled", params={"requestId": request.id})
