"""The Kafka transport: events go to `events`, and a listener matches sealed verdicts to those who wait."""

import asyncio
from collections import Counter
from collections.abc import Callable

from callgate.client.transport.envelope import Envelope, fail, seal_envelopes, settle
from callgate.client.transport.send_queue import RETRY, QueuedTransport, SendQueue
from callgate.errors import LogUnavailable
from callgate.ledger.publisher import unseal
from callgate.log.protocol import Log, Record
from callgate.proof.outputs import VERDICTS
from callgate.proof.trust import PartitionRef, Trust
from callgate.records.ledger import CallState
from callgate.records.lifecycle import UNSETTLED, WAITING
from callgate.records.routing import key_of_run
from callgate.records.verdicts import Answer, Grant, Verdict


class KafkaTransport(QueuedTransport):
    def __init__(self, log: Log, trust: Trust, clock: Callable[[], int]) -> None:
        super().__init__(trust, clock)
        self._log = log

    def _open(self, partition_ref: PartitionRef) -> SendQueue:
        return _KafkaQueue(self._log, partition_ref, self.now)


class _KafkaQueue(SendQueue):
    def __init__(self, log: Log, partition_ref: PartitionRef, now: Callable[[], int]) -> None:
        super().__init__(partition_ref, now)
        self._log = log
        self._listener: asyncio.Task[None] | None = None
        # Anyone can sign an event with our id. Only the answer to the one that our key sealed is ours.
        self._sent: dict[tuple[bytes, str], Envelope] = {}
        self._sweep_at = self.BATCH
        self._runs: Counter[bytes] = Counter()  # the record keys that are worth verifying
        self._waiting: dict[tuple[bytes, str], tuple[int, CallState, asyncio.Event]] = {}

    async def changed(self, answer: Answer) -> None:
        known = self._waiting.get((key_of_run(answer.scope, answer.run), answer.call))
        if known and known[1] == answer.state:
            await known[2].wait()

    async def _send(self, batch: list[Envelope]) -> None:
        partition = self._partition_ref.partition
        if self._listener is None or self._listener.done():
            # The listener's offset is fixed before anything is sent, so no answer can be missed.
            self._listener = self._start(self._listen(await self._log.end("verdicts", partition)))
        self._expect(batch)
        await self._log.append("events", partition, [(e.event.scope.encode(), e.value(), e.seal) for e in batch])

    def _expect(self, envelopes: list[Envelope]) -> None:
        if len(self._sent) > self._sweep_at:  # those whose answer never came
            for envelope in [envelope for envelope in self._sent.values() if envelope.answer.done()]:
                self._drop(envelope)
            self._sweep_at = 2 * len(self._sent) + self.BATCH
        seal_envelopes(envelopes, self._partition_ref.trust.deployment, self._now())
        for envelope in envelopes:
            if earlier := self._sent.get((envelope.key, envelope.event.id)):
                self._drop(earlier)
            self._sent[envelope.key, envelope.event.id] = envelope
            self._runs[_key(envelope)] += 1

    def _drop(self, envelope: Envelope) -> None:
        del self._sent[envelope.key, envelope.event.id]
        self._release(_key(envelope))

    def _release(self, key: bytes) -> None:
        self._runs[key] -= 1
        if not self._runs[key]:
            del self._runs[key]

    async def _listen(self, offset: int) -> None:
        while True:
            try:
                records = await self._log.read("verdicts", self._partition_ref.partition, offset, 5)
            except LogUnavailable:
                await asyncio.sleep(RETRY)
                continue
            except Exception as error:  # trying again cannot mend it, so it goes to everyone who waits
                for envelope in self._sent.values():
                    fail(envelope.answer, error)
                return
            for record in records:
                offset = record.offset + 1
                if record.key in self._runs:
                    answer = unseal(self._partition_ref, VERDICTS, record)
                    if isinstance(answer, Verdict | Grant):
                        self._on_answer(answer, record)

    def _on_answer(self, answer: Answer, record: Record) -> None:
        envelope = self._sent.get((answer.signer, answer.event))
        if answer.state != "none" and (self._waiting or answer.state in WAITING):
            self._track_state(answer, envelope is not None)
        if envelope:
            self._drop(envelope)
            envelope.published = record
            settle(envelope.answer, answer)

    def _track_state(self, answer: Answer, ours: bool) -> None:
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


def _key(envelope: Envelope) -> bytes:
    return key_of_run(envelope.event.scope, getattr(envelope.event, "run", ""))
