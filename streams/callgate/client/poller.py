"""The loop that authorizers and executors share: take up each waiting call once, a bounded number at a time."""

import asyncio
import logging
import threading
from abc import ABC, abstractmethod
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

from callgate.client.connection import Connection
from callgate.client.feeds import Inbox
from callgate.errors import LogUnavailable, Unavailable, UsageError
from callgate.policy.policy import Policy
from callgate.records.calls import Call

_POLL = 0.05
_RETRY = 1.0

logger = logging.getLogger("callgate")


class Poller(ABC):
    """Works on a thread and event loop of its own, from `start` to `stop` or for the length of a `with` block."""

    def __init__(self, connection: Connection, scope: str, concurrency: int) -> None:
        if concurrency < 1:
            raise UsageError("concurrency is at least 1")
        self._connection, self._scope, self._concurrency = connection, scope, concurrency
        self._inbox = Inbox(connection, scope)
        self._stopping = threading.Event()
        self._ended: Future[None] = Future()
        self._waiting: dict[int, Call] = {}
        self._taken: set[int] = set()

    @abstractmethod
    def _wants(self, call: Call) -> bool: ...

    @abstractmethod
    async def _handle(self, call: Call) -> None:
        """Deal with one call. After Unavailable or LogUnavailable it is given the same call again."""

    async def _close(self) -> None:  # noqa: B027
        """Release what is tied to the event loop."""

    def start(self) -> Self:
        if self._ended.running() or self._ended.done():
            raise UsageError("this was started before: make a new one")
        self._inbox.update()  # a key that may not read `calls` fails here, where the caller sees it
        self._ended.set_running_or_notify_cancel()
        threading.Thread(target=self._main, name="callgate-poller", daemon=True).start()
        return self

    def stop(self) -> None:
        """Take up no more calls, and wait for those in progress."""
        self._stopping.set()
        self.wait()

    def wait(self) -> None:
        """Block until it has stopped. Raises what stopped it, if that was a fault."""
        if self._ended.running() or self._ended.done():
            self._ended.result()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    async def __aenter__(self) -> Self:
        return await asyncio.to_thread(self.start)

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.stop)

    def _policy(self) -> Policy | None:
        """The policy in force, where this key may read it, so that a set-up that would do nothing fails at once."""
        return self._connection.policy(self._scope) if self._connection.sees_policy else None

    def _main(self) -> None:
        try:
            asyncio.run(self._serve())
        except BaseException as error:
            logger.error("stopped by %s", type(error).__name__)
            self._ended.set_exception(error)
        else:
            self._ended.set_result(None)

    async def _serve(self) -> None:
        # A thread for each call in hand, so that none waits for one after its claim, and one to read the inbox.
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(self._concurrency + 1))
        slots, tasks = asyncio.Semaphore(self._concurrency), set[asyncio.Task[None]]()
        try:
            while not self._stopping.is_set():
                for call in await self._new_calls():
                    tasks.add(task := asyncio.create_task(self._take(call, slots)))
                    task.add_done_callback(tasks.discard)
        finally:
            self._stopping.set()
            await asyncio.gather(*tasks, return_exceptions=True)
            await self._close()

    async def _new_calls(self) -> list[Call]:
        try:
            waiting = await asyncio.to_thread(self._inbox.update, _POLL)
        except LogUnavailable as error:
            logger.warning("cannot read the waiting calls, and will try again: %s", error)
            await asyncio.sleep(_RETRY)
            return []
        self._waiting = {call.sequence: call for call in waiting}
        new = [call for call in waiting if call.sequence not in self._taken and self._wants(call)]
        self._taken = set(self._waiting)
        return new

    async def _take(self, call: Call, slots: asyncio.Semaphore) -> None:
        async with slots:
            # A call that has changed while it waited for a slot has a newer record, which is taken up by itself.
            while call.sequence in self._waiting and not self._stopping.is_set():
                try:
                    return await self._handle(call)
                except (Unavailable, LogUnavailable):
                    logger.warning("no answer from the gate on %s; trying again", call.id)
                    await asyncio.sleep(_RETRY)
        return None
