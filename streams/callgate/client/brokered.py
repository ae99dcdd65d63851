"""The Kafka transport: events go to `events`, and a listener matches sealed verdicts to those who wait."""

import asyncio
from collections import Counter
from collections.abc import Callable

from callgate.client.lines import RETRY, Line, Lines
from callgate.client.transport import Letter, fail, seal_letters, settle
from callgate.errors import LogUnavailable
from callgate.log.protocol import Log, Record
from callgate.processors.fold import VERDICTS, Place, key_of_run
from callgate.processors.lifecycle import UNSETTLED, WAITING
from callgate.proof.trust import Trust
from callgate.records.ledger import CallState
from callgate.records.verdicts import Answer, Grant, Verdict
from callgate.worker.outlet import unseal


class Brokered(Lines):
    def __init__(self, log: Log, trust: Trust, clock: Callable[[], int]) -> None:
        super().__init__(trust, clock)
        self._log = log

    def _open(self, place: Place) -> Line:
        return _Line(self._log, place, self.now)


class _Line(Line):
    def __init__(self, log: Log, place: Place, now: Callable[[], int]) -> None:
        super().__init__(place, now)
        self._log = log
        self._listener: asyncio.Task[None] | None = None
        # Anyone can sign an event with our id. Only the answer to the one that our key sealed is ours.
        self._sent: dict[tuple[bytes, str], Letter] = {}
        self._sweep_at = self.BATCH
        self._runs: Counter[bytes] = Counter()  # the record keys that are worth verifying
        self._waiting: dict[tuple[bytes, str], tuple[int, CallState, asyncio.Event]] = {}

    async def changed(self, answer: Answer) -> None:
        known = self._waiting.get((key_of_run(answer.scope, answer.run), answer.call))
        if known and known[1] == answer.state:
            await known[2].wait()

    async def _send(self, batch: list[Letter]) -> None:
        partition = self._place.partition
        if self._listener is None or self._listener.done():
            # The listener's place is fixed before anything is sent, so no answer can be missed.
            self._listener = self._start(self._listen(await self._log.end("verdicts", partition)))
        self._expect(batch)
        await self._log.append("events", partition, [(e.event.scope.encode(), e.value(), e.seal) for e in batch])

    def _expect(self, letters: list[Letter]) -> None:
        if len(self._sent) > self._sweep_at:  # those whose answer never came
            for letter in [letter for letter in self._sent.values() if letter.answer.done()]:
                self._drop(letter)
            self._sweep_at = 2 * len(self._sent) + self.BATCH
        seal_letters(letters, self._place.trust.deployment, self._now())
        for letter in letters:
            if earlier := self._sent.get((letter.key, letter.event.id)):
                self._drop(earlier)
            self._sent[letter.key, letter.event.id] = letter
            self._runs[_key(letter)] += 1

    def _drop(self, letter: Letter) -> None:
        del self._sent[letter.key, letter.event.id]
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
                await asyncio.sleep(RETRY)
                continue
            except Exception as error:  # trying again cannot mend it, so it goes to everyone who waits
                for letter in self._sent.values():
                    fail(letter.answer, error)
                return
            for record in records:
                offset = record.offset + 1
                if record.key in self._runs:
                    answer = unseal(self._place, VERDICTS, record)
                    if isinstance(answer, Verdict | Grant):
                        self._hear(answer, record)

    def _hear(self, answer: Answer, record: Record) -> None:
        letter = self._sent.get((answer.signer, answer.event))
        if answer.state != "none" and (self._waiting or answer.state in WAITING):
            self._follow(answer, letter is not None)
        if letter:
            self._drop(letter)
            letter.published = record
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
