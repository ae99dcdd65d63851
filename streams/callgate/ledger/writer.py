"""The gate's driver: it decides events, appends their block, and publishes verdicts only if that block counts.

Safety never rests on there being one writer. A block counts if it is the first to extend the chain.
"""

import logging
import math
import time
from collections.abc import Sequence

from callgate.errors import LedgerDamaged, LogUnavailable, UsageError
from callgate.ledger.block_builder import BlockBuilder
from callgate.ledger.follower import Follower
from callgate.ledger.limit_history import openings
from callgate.ledger.reader import CHECKPOINT_KEY, RESTORE, Position
from callgate.log.protocol import Ack, Log, Record
from callgate.processors.gate import clock
from callgate.processors.gate.answer import GATE
from callgate.processors.gate.arrivals import SignedEvent, UnusableRecord, arrivals
from callgate.processors.gate.decide import decide_own, outline
from callgate.processors.gate.evolve import evolve
from callgate.processors.gate.prepare import prepare
from callgate.processors.gate.state import GateState
from callgate.proof.chain import extend, propose
from callgate.proof.checkpoints import checkpoint
from callgate.proof.outputs import Output
from callgate.proof.seals import Signer
from callgate.proof.trust import PartitionRef
from callgate.records.codec import encode
from callgate.records.entries import DecodedEntry
from callgate.records.events import Gap, PolicyChange
from callgate.records.ledger import BlockBody
from callgate.records.routing import key_of_run
from callgate.records.times import SECOND

# Each stage is run over this many records before the next. Fewer would push its code out of the processor's caches,
# and more their data.
_AT_ONCE = 128
_LARGE = 64 * 1024  # past this, one record may take long to decide

logger = logging.getLogger("callgate.gate")


class Overtaken(Exception):
    """Another writer's block came first. What this one computed since its last block is void."""


class EventFault(Exception):
    """An event met a fault of ours that may have left the state half changed.

    Drop the writer, and give the next one this exception. It refuses that event unread, and decides the others.
    """

    def __init__(self, mark: int, cause: Exception) -> None:
        super().__init__(mark)
        self.mark, self.kind = mark, type(cause).__name__


class GateWriter(Follower[GateState]):
    def __init__(
        self, log: Log, partition_ref: PartitionRef, signer: Signer, faults: Sequence[EventFault] = ()
    ) -> None:
        super().__init__(log, partition_ref, GATE, signer)
        self.signer = signer
        self.checkpointed = -1  # the size at this writer's last checkpoint
        self._block = BlockBuilder(partition_ref)
        self._faults = {fault.mark: fault.kind for fault in faults}
        self._may_open = True
        self._yield_at = math.inf

    @property
    def next_offset(self) -> int:
        return self.reader.head.next_offset

    async def start(self) -> None:
        await super().start()
        assert self.publisher
        await self.catch_up_to_promises(self.publisher.next)

    async def advance(self, wait: float = 0) -> bool:
        advanced = await super().advance(wait)
        self._may_open |= advanced
        return advanced

    async def recheck(self, position: Position) -> None:
        """After a pause: Kafka is assumed to keep what it acknowledged, and this is where we would notice if not."""
        partition = self.partition_ref.partition
        if not await self.reader.still_holds(position):
            raise LedgerDamaged(f"the last block of partition {partition} has changed or is gone. {RESTORE}")
        await self.reader.check_events(position)

    async def step(self, records: Sequence[Record], now: int) -> list[Output]:
        """Decide what is due and then these records, which are the next on `events`. Returns their verdicts."""
        state, offset, self._block.began = self.state, self.next_offset, time.monotonic()
        now, clock_step = clock.follow(state, now)
        if clock_step:
            logger.warning("ledger time steps by %+d s, to follow this gate's clock", (now - state.time) // SECOND)
            self._add(decide_own(state, clock_step, now))
        timers = state.timers
        answers = await self._decide_due(offset, now)
        for start in range(0, len(records), _AT_ONCE):
            if start:
                self._block.settle()
            some = records[start : start + _AT_ONCE]
            opened = arrivals([(value, seal) for _, _, value, seal in some])
            prepare(self.partition_ref, state, opened)
            for (at, _, value, _), signed in zip(some, opened, strict=True):
                if (is_large := len(value) > _LARGE) or time.monotonic() > self._yield_at:
                    await self._yield_to_loop(is_large)
                if at > offset:
                    self._add(decide_own(state, Gap(at - offset), now, offset))
                offset = at + 1
                if self._decide_record(at, signed, now):
                    answers += await self._commit(offset)
                if self._may_open or timers.may_be_due(now):
                    answers += await self._decide_due(offset, now)
        return answers + await self._commit(offset)

    async def checkpoint(self) -> Ack:
        head = self.reader.head
        value = encode(checkpoint(self.partition_ref.trust, self.signer, head, self.state.time))
        message = (CHECKPOINT_KEY, value, self.signer.seal("checkpoint", [value])[0])
        self.checkpointed = head.size
        return await self.log.append("checkpoints", head.partition, [message])

    def _decide_record(self, offset: int, signed: SignedEvent | UnusableRecord, now: int) -> bool:
        """Returns whether the block is full."""
        if self._faults and isinstance(signed, SignedEvent):
            signed.raised = self._faults.get(signed.mark, "")
        try:
            decoded = outline(self.partition_ref, self.state, offset, signed, now)
            self._may_open = type(decoded.event) is PolicyChange
            return self._add(decoded)
        except Exception as error:
            if not isinstance(signed, SignedEvent) or signed.raised:
                raise
            logger.exception("the event at offset %d met a fault in the gate, and will be refused", offset)
            raise EventFault(signed.mark, error) from error

    def _add(self, decoded: DecodedEntry) -> bool:
        """Returns whether the block is full."""
        evolve(self.state, decoded)
        return self._block.add(decoded)

    async def _decide_due(self, offset: int, now: int) -> list[Output]:
        answers = await self._open_limits(offset, now) if self._may_open else []
        while deadline := self.state.timers.next_due(now):
            if self._add(decide_own(self.state, deadline, now)):
                answers += await self._commit(offset)
        return answers

    async def _open_limits(self, offset: int, now: int) -> list[Output]:
        """A new limit gets its history before the next event is decided."""
        self._may_open, answers = False, []
        for name, scope in list(self.state.scopes.items()):
            if not all(scope.limits.values()):
                answers += await self._commit(offset)
                await self._wait_for_pending()
                for opening in await openings(self.log, self.partition_ref, self.state, name, now):
                    if self._add(decide_own(self.state, opening, now)):
                        answers += await self._commit(offset)
        return answers

    async def _yield_to_loop(self, before_large: bool) -> None:
        """Let other work go on between two records. This writer has none."""

    async def _wait_for_pending(self) -> None:
        """Wait until every block that was sent counts, and its verdicts are out. This writer's already do."""

    async def _commit(self, next_offset: int) -> list[Output]:
        block, self._block = self._block, BlockBuilder(self.partition_ref)
        block.settle()
        await self._wait_for_pending()
        return await self._send(block, next_offset) if block.leaves else []

    async def _send(self, block: BlockBuilder, next_offset: int) -> list[Output]:
        await self._store(block, next_offset)
        return [*block.answers]

    async def _store(self, block: BlockBuilder, next_offset: int) -> None:
        before, partition = self.reader.position, self.partition_ref.partition
        if self.signer.key in before.head.revoked:
            raise UsageError("this gate's key was revoked: give the worker new credentials (callgate keys certify)")

        # 1. The keys are durable before the block that needs them.
        private = await self.reader.keyring.encrypt(block.runs, block.private)
        for each in block.others:
            if each.entry.change("forget"):
                self.reader.keyring.retire(key_of_run(each.scope, each.run))

        # 2. The block is durable.
        body = BlockBody(block.leaves, private, block.revoked())
        value, head = propose(self.partition_ref.trust, before.head, body, next_offset)
        seal = self.signer.seal("block", [value])[0]
        ack = await self.log.append("ledger", partition, [(b"", value, seal)])

        # 3. It counts only if no other block got in ahead of it.
        if ack.offset < before.offset:
            raise LedgerDamaged(f"partition {partition} of the ledger has lost records that it acknowledged. {RESTORE}")
        if ack.offset > before.offset:
            await self._check_first(before, Record(ack.offset, b"", value, seal))
        self.reader.position = Position(head, ack.offset + 1, ack.offset, seal)

        # 4. Only now may anybody learn a verdict.
        self._note_span(block.answers[0].time, block.answers[-1].time)
        await self._deliver(block.others, block.answers)

    async def _check_first(self, before: Position, own: Record) -> None:
        """Only a read that gets as far as our own block shows that no other came before it."""
        offset = before.offset
        while records := await self.log.read("ledger", self.partition_ref.partition, offset):
            for record in records:
                if record == own:
                    return
                if record.offset >= own.offset or extend(
                    self.partition_ref.trust, before.head, record.value, record.seal
                ):
                    raise Overtaken
            offset = records[-1].offset + 1
        raise LogUnavailable("the ledger does not show a block that it has just acknowledged")
