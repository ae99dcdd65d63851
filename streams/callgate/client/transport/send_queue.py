"""What the transports to a gate in another process share: a queue for each partition, sent in batches."""

import asyncio
import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any

from callgate.client.transport.envelope import Envelope, fail
from callgate.errors import LogUnavailable
from callgate.log import background
from callgate.log.protocol import BATCH_BYTES
from callgate.proof.trust import PartitionRef, Trust
from callgate.records.verdicts import Answer

RETRY = 0.2
# How many reports wait for a log that is down. Past this the oldest are dropped, and their calls become unknown.
_MAX_UNSENT = 100_000


class SendQueue(ABC):
    """One partition's traffic, in order. Only `post` is called from other threads than the background loop's."""

    BATCH = 1024

    def __init__(self, partition_ref: PartitionRef, now: Callable[[], int]) -> None:
        self._partition_ref, self._now = partition_ref, now
        self._queue: deque[Envelope] = deque(maxlen=_MAX_UNSENT)
        self._signalled = False
        self._sender: asyncio.Task[None] | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    @abstractmethod
    async def _send(self, batch: list[Envelope]) -> None:
        """Seal and send. After LogUnavailable it is given again those that are still wanted."""

    @abstractmethod
    async def changed(self, answer: Answer) -> None:
        """Returns once the call has left the state in which this answer found it."""

    def post(self, envelope: Envelope) -> None:
        self._queue.append(envelope)
        if not self._signalled:
            self._signalled = True
            background.call(self._wake)

    async def close(self) -> None:
        """Stop sending, after a moment in which reports that are still queued can leave."""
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
        batch: list[Envelope] = []
        while batch := self._topped_up(batch):
            try:
                await self._send(batch)
            except LogUnavailable:
                await asyncio.sleep(RETRY)
                continue
            except Exception as error:  # trying again cannot mend it, as with a missing topic
                for envelope in batch:
                    fail(envelope.answer, error)
            batch = []

    def _topped_up(self, unsent: list[Envelope]) -> list[Envelope]:
        """Fill the next batch, up to a number of envelopes and of bytes. A larger envelope travels alone."""
        batch, queue = [envelope for envelope in unsent if envelope.is_wanted], self._queue
        size = sum(len(envelope.payload) for envelope in batch)
        while queue and len(batch) < self.BATCH and (not batch or size + len(queue[0].payload) <= BATCH_BYTES):
            if (envelope := queue.popleft()).is_wanted:
                batch.append(envelope)
                size += len(envelope.payload)
        return batch


class QueuedTransport(ABC):
    """A transport with one send queue for each partition."""

    def __init__(self, trust: Trust, clock: Callable[[], int]) -> None:
        self._trust, self.now = trust, clock
        self._queues: dict[tuple[int, int], SendQueue] = {}

    @abstractmethod
    def _open(self, partition_ref: PartitionRef) -> SendQueue: ...

    def post(self, envelope: Envelope) -> None:
        self._queue(envelope.partition).post(envelope)

    def ask(self, envelope: Envelope, timeout: float) -> Answer:
        self.post(envelope)
        return envelope.answer.result(timeout)

    def watch(self, answer: Answer) -> Future[None]:
        return background.submit(self._queue(answer.partition).changed(answer))

    def refresh(self) -> None:  # noqa: B027
        """There is nothing to do, because the workers or the server keep those topics up to date."""

    def close(self) -> None:
        for (pid, _), queue in self._queues.items():
            if pid == os.getpid():
                background.finish(queue.close())
        self._queues = {}

    def _queue(self, partition: int) -> SendQueue:
        key = os.getpid(), partition  # a forked child has none of its parent's tasks
        return self._queues.get(key) or self._queues.setdefault(key, self._open(PartitionRef(self._trust, partition)))
