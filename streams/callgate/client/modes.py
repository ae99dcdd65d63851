"""The two ways to wait. The client's logic is written once, as coroutines that are given one of these.

Under BLOCKING a coroutine never suspends, so `run_now` finishes it without an event loop.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from callgate.client.transport.envelope import Envelope
from callgate.client.transport.protocol import Transport
from callgate.records.verdicts import Answer

T = TypeVar("T")


class WaitMode:
    """How a caller waits. This base class blocks the thread, and `AWAITING` yields to the event loop."""

    async def ask(self, transport: Transport, envelope: Envelope, timeout: float) -> Answer:
        try:
            return transport.ask(envelope, timeout)
        finally:
            envelope.answer.cancel()

    async def wait(self, future: Future[T], timeout: float) -> T:
        try:
            return future.result(timeout)
        finally:
            future.cancel()

    async def offload(self, work: Callable[[], T]) -> T:
        return work()


class _Awaiting(WaitMode):
    async def ask(self, transport: Transport, envelope: Envelope, timeout: float) -> Answer:
        transport.post(envelope)
        return await self.wait(envelope.answer, timeout)

    async def wait(self, future: Future[T], timeout: float) -> T:
        async with asyncio.timeout(timeout):
            return await asyncio.wrap_future(future)

    async def offload(self, work: Callable[[], T]) -> T:
        return await asyncio.to_thread(work)


BLOCKING = WaitMode()
AWAITING = _Awaiting()
