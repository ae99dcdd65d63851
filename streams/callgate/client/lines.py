"""What the transports to a gate in another process share: a queue for each partition, sent in batches."""

import asyncio
import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any

from callgate.client.transport import Letter, fail
from callgate.errors import LogUnavailable
from callgate.log import background
from callgate.log.sizes import BATCH_BYTES
from callgate.processors.fold import Place
from callgate.proof.trust import Trust
from callgate.records.verdicts import Answer
from callgate.worker.reader import place_of

RETRY = 0.2
# How many reports wait for a log that is down. Past this the oldest are dropped, and their calls become unknown.
_MAX_UNSENT = 100_000


class Line(ABC):
    """One partition's traffic, in order. Only `post` is called from other threads than the background loop's."""

    BATCH = 1024

    def __init__(self, place: Place, now: Callable[[], int]) -> None:
        self._place, self._now = place, now
        self._queue: deque[Letter] = deque(maxlen=_MAX_UNSENT)
        self._signalled = False
        self._sender: asyncio.Task[None] | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    @abstractmethod
    async def _send(self, batch: list[Letter]) -> None:
        """Seal and send. After LogUnavailable it is given again those that are still wanted."""

    @abstractmethod
    async def changed(self, answer: Answer) -> None:
        """Returns once the call has left the state in which this answer found it."""

    def post(self, letter: Letter) -> None:
        self._queue.append(letter)
        if not self._signalled:
            self._signalled = True
            background.call(self._wake)

    async def close(self) -> None:
        """Reports that are still on their way get a moment to leave."""
        if self._sender:
            await asyncio.wait([self._sender], timeout=1)
        for task in self._tasks:
            task.cancel()

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _wake(self) -> None:
        self._signalled = False
        if self._sender is None or self._sender.done():
            self._sender = self._start(self._drain())

    async def _drain(self) -> None:
        batch: list[Letter] = []
        while batch := self._topped_up(batch):
            try:
                await self._send(batch)
            except LogUnavailable:
                await asyncio.sleep(RETRY)
                continue
            except Exception as error:  # trying again cannot mend it, as with a missing topic
                for letter in batch:
                    fail(letter.answer, error)
            batch = []

    def _topped_up(self, unsent: list[Letter]) -> list[Letter]:
        """Whatever is waiting, up to a number of letters and of bytes. A larger letter travels alone."""
        batch, queue = [letter for letter in unsent if letter.is_wanted], self._queue
        size = sum(len(letter.payload) for letter in batch)
        while queue and len(batch) < self.BATCH and (not batch or size + len(queue[0].payload) <= BATCH_BYTES):
            if (letter := queue.popleft()).is_wanted:
                batch.append(letter)
                size += len(letter.payload)
        return batch


class Lines(ABC):
    """A transport that is made of lines."""

    def __init__(self, trust: Trust, clock: Callable[[], int]) -> None:
        self._trust, self.now = trust, clock
        self._lines: dict[tuple[int, int], Line] = {}

    @abstractmethod
    def _open(self, place: Place) -> Line: ...

    def post(self, letter: Letter) -> None:
        self._line(letter.partition).post(letter)

    def ask(self, letter: Letter, timeout: float) -> Answer:
        self.post(letter)
        return letter.answer.result(timeout)

    def watch(self, answer: Answer) -> Future[None]:
        return background.submit(self._line(answer.partition).changed(answer))

    def refresh(self) -> None:  # noqa: B027
        """The other end does this."""

    def close(self) -> None:
        for (pid, _), line in self._lines.items():
            if pid == os.getpid():
                background.finish(line.close())
        self._lines = {}

    def _line(self, partition: int) -> Line:
        key = os.getpid(), partition  # a forked child has none of its parent's tasks
        return self._lines.get(key) or self._lines.setdefault(key, self._open(place_of(self._trust, partition)))
