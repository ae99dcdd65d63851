"""The Kafka transport: events go to `events`, and a listener matches sealed verdicts to those who wait."""

import asyncio
import os
from collections import Counter, deque
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any

from callgate.client.transport import Letter, fail, seal_letters, settle
from callgate.errors import LogUnavailable
from callgate.log import background
from callgate.log.protocol import Log
from callgate.processors.fold import VERDICTS, Place, key_of_run
from callgate.processors.lifecycle import UNSETTLED, WAITING
from callgate.proof.trust import Trust
from callgate.records.ledger import CallState
from callgate.records.verdicts import Answer, Grant, Verdict
from callgate.worker.outlet import unseal
from callgate.worker.reader import place_of

_BATCH = 1024
_RETRY = 0.2
# How many reports wait for a broker that is down. Past this the oldest are dropped, and their calls become unknown.
_MAX_UNSENT = 100_000


class Brokered:
    def __init__(self, log: Log, trust: Trust, clock: Callable[[], int]) -> None:
        self._log, self._trust, self.now = log, trust, clock
        self._lines: dict[tuple[int, int], _Line] = {}

    def post(self, letter: Letter) -> None:
        self._line(letter.partition).post(letter)

    def ask(self, letter: Letter, timeout: float) -> Answer:
        self.post(letter)
        return letter.answer.result(timeout)

    def watch(self, answer: Answer) -> Future[None]:
        return background.submit(self._line(answer.partition).changed(answer))

    def refresh(self) -> None:
        """Workers do this."""

    def close(self) -> None:
        for (pid, _), line in self._lines.items():
            if pid == os.getpid():
                background.finish(line.close())
        self._lines = {}

    def _line(self, partition: int) -> "_Line":
        key = os.getpid(), partition  # a forked child has none of its parent's tasks
        line = self._lines.get(key)
        return line or self._lines.setdefault(key, _Line(self._log, place_of(self._trust, partition), self.now))


class _Line:
    """One partition's traffic. Only `post` is called from other threads than the background loop's."""

    def __init__(self, log: Log, place: Place, now: Callable[[], int]) -> None:
        self._log, self._place, self._now = log, place, now
        self._queue: deque[Letter] = deque(maxlen=_MAX_UNSENT)
        self._signalled = False
        self._sender: asyncio.Task[None] | None = None
        self._listener: asyncio.Task[None] | None = None
        self._sent: dict[str, Letter] = {}
        self._sweep_at = _BATCH
        self._runs: Counter[bytes] = Counter()  # the record keys that are worth verifying
        self._waiting: dict[tuple[bytes, str], tuple[int, CallState, asyncio.Event]] = {}

    def post(self, letter: Letter) -> None:
        self._queue.append(letter)
        if not self._signalled:
            self._signalled = True
            background.call(self._wake)

    async def changed(self, answer: Answer) -> None:
        known = self._waiting.get((key_of_run(answer.scope, answer.run), answer.call))
        if known and known[1] == answer.state:
            await known[2].wait()

    async def close(self) -> None:
        """Reports that are still on their way get a moment to leave."""
        if self._sender:
            await asyncio.wait([self._sender], timeout=1)
        for task in (self._sender, self._listener):
            if task:
                task.cancel()

    def _wake(self) -> None:
        self._signalled = False
        if self._sender is None or self._sender.done():
            self._sender = self._start(self._send())

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        task.add_done_callback(self._ended)
        return task

    def _ended(self, task: asyncio.Task[None]) -> None:
        """What trying again cannot mend, such as a missing topic, goes to everyone who waits."""
        if not task.cancelled() and (error := task.exception()):
            for letter in [*self._sent.values(), *(self._queue.popleft() for _ in range(len(self._queue)))]:
                fail(letter.answer, error)

    async def _send(self) -> None:
        partition, batch = self._place.partition, list[Letter]()
        while batch or self._queue:
            batch += (self._queue.popleft() for _ in range(min(len(self._queue), _BATCH - len(batch))))
            batch = [letter for letter in batch if letter.is_wanted]
            try:
                if self._listener is None or self._listener.done():
                    # The listener's place is fixed before anything is sent, so no answer can be missed.
                    self._listener = self._start(self._listen(await self._log.end("verdicts", partition)))
                self._expect([letter for letter in batch if not letter.seal])
                await self._log.append(
                    "events", partition, [(e.event.scope.encode(), e.value(), e.seal) for e in batch]
                )
                batch = []
            except LogUnavailable:
                await asyncio.sleep(_RETRY)
            except Exception:
                self._queue.extend(batch)
                raise

    def _expect(self, letters: list[Letter]) -> None:
        if len(self._sent) > self._sweep_at:  # those whose answer never came
            for letter in [letter for letter in self._sent.values() if letter.answer.done()]:
                self._drop(letter)
            self._sweep_at = 2 * len(self._sent) + _BATCH
        seal_letters(letters, self._place.trust.deployment, self._now())
        for letter in letters:
            self._sent[letter.event.id] = letter
            self._runs[_key(letter)] += 1

    def _drop(self, letter: Letter) -> None:
        del self._sent[letter.event.id]
        self._release(_key(letter))

    def _release(self, key: bytes) -> None:
        self._runs[key] -= 1
        if not self._runs[key]:
            del self._runs[key]

    async def _listen(self, offset: int) -> None:
        while True:
            try:
                records = await self._log.read("verdicts", self._place.partition, offset, 5)
            except LogUnavailable:
                await asyncio.sleep(_RETRY)
                continue
            for record in records:
                offset = record.offset + 1
                if record.key in self._runs:
                    answer = unseal(self._place, VERDICTS, record)
                    if isinstance(answer, Verdict | Grant):
                        self._hear(answer)

    def _hear(self, answer: Answer) -> None:
        letter = self._sent.get(answer.event)
        # Anyone can sign an event with our id. Only the answer to the one that our key sealed is ours.
        ours = letter is not None and letter.signer.key == answer.signer
        if answer.state != "none" and (self._waiting or answer.state in WAITING):
            self._follow(answer, ours)
        if letter and ours:
            self._drop(letter)
            settle(letter.answer, answer)

    def _follow(self, answer: Answer, ours: bool) -> None:
        """Keep the state of our waiting calls, so that a watch that starts late misses no change."""
        run = key_of_run(answer.scope, answer.run)
        known = self._waiting.get((run, answer.call))
        if known and (answer.sequence <= known[0] or answer.state == known[1]):
            return
        if known:
            known[2].set()
            del self._waiting[run, answer.call]
            self._release(run)
        if (ours and answer.state in WAITING) or (known and answer.state in UNSETTLED - {"unknown"}):
            self._waiting[run, answer.call] = answer.sequence, answer.state, asyncio.Event()
            self._runs[run] += 1


def _key(letter: Letter) -> bytes:
    return key_of_run(letter.event.scope, getattr(letter.event, "run", ""))
