"""The two ways to wait. The client's logic is written once, as coroutines that are given one of these.

Under BLOCKING a coroutine never suspends, so `run_now` finishes it without an event loop.
"""

import asyncio
import os
import sys
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from typing import NoReturn, TypeVar

from callgate.client.transport import Letter, Transport
from callgate.records.verdicts import Answer

T = TypeVar("T")


class Mode:
    async def ask(self, transport: Transport, letter: Letter, timeout: float) -> Answer:
        try:
            return transport.ask(letter, timeout)
        finally:
            letter.answer.cancel()

    async def wait(self, future: Future[T], timeout: float) -> T:
        try:
            return future.result(timeout)
        finally:
            future.cancel()

    async def offload(self, work: Callable[[], T]) -> T:
        return work()

    async def start(self, work: Callable[[], T]) -> T:
        """As `offload`, for a tool whose call has been claimed: it starts at once, and never waits for a thread."""
        return work()


class _Awaiting(Mode):
    async def ask(self, transport: Transport, letter: Letter, timeout: float) -> Answer:
        transport.post(letter)
        return await self.wait(letter.answer, timeout)

    async def wait(self, future: Future[T], timeout: float) -> T:
        async with asyncio.timeout(timeout):
            return await asyncio.wrap_future(future)

    async def offload(self, work: Callable[[], T]) -> T:
        return await asyncio.to_thread(work)

    async def start(self, work: Callable[[], T]) -> T:
        context, abandoned = copy_context(), False
        try:
            return await asyncio.wrap_future(
                _tool_threads(os.getpid()).submit(lambda: context.run(_never if abandoned else work))
            )
        finally:
            abandoned = True  # where the system could not make a thread, the work is left in the pool's queue


@cache
def _tool_threads(process: int) -> ThreadPoolExecutor:
    """A pool that grows instead of queueing. A forked child has none of its parent's threads, so it gets its own."""
    return ThreadPoolExecutor(sys.maxsize, "callgate-tool")


def _never() -> NoReturn:
    raise CancelledError


BLOCKING = Mode()
AWAITING = _Awaiting()
