"""The transport through `callgate serve`. The server only relays: events are sealed here, and answers verified here."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable

from msgspec import Struct, msgpack

from callgate.client.transport.envelope import Envelope, fail, seal_envelopes, settle
from callgate.client.transport.http_log import HttpLog
from callgate.client.transport.send_queue import RETRY, QueuedTransport, SendQueue
from callgate.errors import LogUnavailable, UsageError
from callgate.ledger.publisher import unseal
from callgate.log.protocol import Record
from callgate.proof.outputs import VERDICTS
from callgate.proof.trust import PartitionRef, Trust
from callgate.records.reasons import Reason
from callgate.records.verdicts import Answer, Grant, Verdict

MAX_BATCH = 256
# The next batch waits this long for the answers to the last. An event that was sent twice gets no answer at all.
_PATIENCE = 1.0


class Reply(Struct, array_like=True):
    """The sealed verdict on one event of a batch. It is empty if no gate answered, or if the server refused it."""

    value: bytes = b""
    seal: bytes = b""
    reason: Reason | None = None  # only for an approver or admin
    refusal: str = ""


class HttpTransport(QueuedTransport):
    def __init__(self, log: HttpLog, trust: Trust, clock: Callable[[], int]) -> None:
        super().__init__(trust, clock)
        self._log = log
        self.reasons: OrderedDict[str, Reason] = OrderedDict()  # of the latest refusals, by event

    def _open(self, partition_ref: PartitionRef) -> SendQueue:
        return _HttpQueue(self._log, partition_ref, self.now, self.reasons)


class _HttpQueue(SendQueue):
    BATCH = MAX_BATCH

    def __init__(
        self, log: HttpLog, partition_ref: PartitionRef, now: Callable[[], int], reasons: OrderedDict[str, Reason]
    ) -> None:
        super().__init__(partition_ref, now)
        self._log, self._reasons = log, reasons

    async def changed(self, answer: Answer) -> None:
        """The server's reply needs no seal, because it only says when to ask the gate again."""
        query = {"scope": answer.scope, "run": answer.run, "call": answer.call, "state": answer.state}
        while True:
            try:
                if await self._log.request(str, "watch", query) != answer.state:
                    return
            except LogUnavailable:
                await asyncio.sleep(RETRY)
            except UsageError:
                return

    async def _send(self, batch: list[Envelope]) -> None:
        seal_envelopes(batch, self._partition_ref.trust.deployment, self._now())
        exchange = self._start(self._exchange(batch))
        if (await asyncio.wait([exchange], timeout=_PATIENCE))[0]:
            exchange.result()
        else:
            exchange.add_done_callback(lambda _: self._ended_late(exchange, batch))

    def _ended_late(self, exchange: asyncio.Task[None], batch: list[Envelope]) -> None:
        if not exchange.cancelled() and (error := exchange.exception()):
            for envelope in batch:
                if isinstance(error, LogUnavailable):
                    self.post(envelope)
                else:
                    fail(envelope.answer, error)

    async def _exchange(self, batch: list[Envelope]) -> None:
        body = msgpack.encode([(envelope.value(), envelope.seal) for envelope in batch])
        replies = await self._log.request(list[Reply], f"events/{self._partition_ref.partition}", body=body)
        for envelope, reply in zip(batch, replies, strict=False):
            try:
                settle(envelope.answer, self._verified(envelope, reply))
            except (LogUnavailable, UsageError) as error:  # it has reached the server, and is not sent again
                fail(envelope.answer, error)

    def _verified(self, envelope: Envelope, reply: Reply) -> Answer:
        if reply.refusal:
            raise UsageError(f"the server refused the event: {reply.refusal}")
        if not reply.value:
            raise LogUnavailable("no gate answered the server: check that `callgate worker` is running")
        answer = unseal(self._partition_ref, VERDICTS, Record(0, b"", reply.value, reply.seal))
        if not isinstance(answer, Verdict | Grant) or (answer.event, answer.signer) != (
            envelope.event.id,
            envelope.key,
        ):
            raise LogUnavailable("the server's answer is not the gate's verdict on this event: check its address")
        if reply.reason:
            self._reasons[answer.event] = reply.reason
            if len(self._reasons) > MAX_BATCH:
                self._reasons.popitem(last=False)
        return answer
