"""The gate's driver: it decides events, appends their block, and publishes verdicts only if that block counts.

Safety never rests on there being one writer. A block counts if it is the first to extend the chain.
"""

import logging
import math
import time
from collections.abc import Sequence

from callgate.errors import LedgerDamaged, LogUnavailable, UsageError
from callgate.log.protocol import Ack, Log, Record
from callgate.processors.fold import Output, Place, key_of_run
from callgate.processors.gate import clock
from callgate.processors.gate.answer import GATE
from callgate.processors.gate.arrivals import Arrival, Rejected, arrivals
from callgate.processors.gate.decide import decide_own, outline
from callgate.processors.gate.evolve import evolve
from callgate.processors.gate.prepare import prepare
from callgate.processors.gate.state import State
from callgate.proof.chain import extend, propose
from callgate.proof.checkpoints import checkpoint
from callgate.proof.seals import Signer
from callgate.records.codec import encode
from callgate.records.events import Gap, PolicyChange
from callgate.records.ledger import BlockBody, Posting
from callgate.records.times import SECOND
from callgate.worker.draft import Draft
from callgate.worker.follower import Follower
from callgate.worker.opening import openings
from callgate.worker.reader import CHECKPOINT_KEY, RESTORE, Position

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


class GateWriter(Follower[State]):
    def __init__(self, log: Log, place: Place, signer: Signer, faults: Sequence[EventFault] = ()) -> None:
        super().__init__(log, place, GATE, signer)
        self.signer = signer
        self.checkpointed = -1  # the size at this writer's last checkpoint
        self._draft = Draft(place)
        self._faults = {fault.mark: fault.kind for fault in faults}
        self._may_open = True
        self._breathe_at = math.inf

    @property
    def next_offset(self) -> int:
        return self.reader.head.next_offset

    async def start(self) -> None:
        await super().start()
        assert self.outlet
        await self.catch_up_to_promises(self.outlet.next)

    async def advance(self, wait: float = 0) -> bool:
        advanced = await super().advance(wait)
        self._may_open |= advanced
        return advanced

    async def recheck(self, position: Position) -> None:
        """After a pause: Kafka is assumed to keep what it acknowledged, and this is where we would notice if not."""
        partition = self.place.partition
        if not await self.reader.still_holds(position):
            raise LedgerDamaged(f"the last block of partition {partition} has changed or is gone. {RESTORE}")
        await self.reader.check_events(position)

    async def step(self, records: Sequence[Record], now: int) -> list[Output]:
        """Decide what is due and then these records, which are the next on `events`. Returns their verdicts."""
        state, offset, self._draft.began = self.state, self.next_offset, time.monotonic()
        now, clock_step = clock.follow(state, now)
        if clock_step:
            logger.warning("ledger time steps by %+d s, to follow this gate's clock", (now - state.time) // SECOND)
            self._add(decide_own(state, clock_step, now))
        timers = state.timers
        answers = await self._decide_due(offset, now)
        for start in range(0, len(records), _AT_ONCE):
            if start:
                self._draft.settle()
            some = records[start : start + _AT_ONCE]
            opened = arrivals([(value, seal) for _, _, value, seal in some])
            prepare(self.place, state, opened)
            for (at, _, value, _), arrival in zip(some, opened, strict=True):
                if (is_large := len(value) > _LARGE) or time.monotonic() > self._breathe_at:
                    await self._breathe(is_large)
                if at > offset:
                    self._add(decide_own(state, Gap(at - offset), now, offset))
                offset = at + 1
                if self._decide_record(at, arrival, now):
                    answers += await self._commit(offset)
                if self._may_open or timers.may_be_due(now):
                    answers += await self._decide_due(offset, now)
        return answers + await self._commit(offset)

    async def checkpoint(self) -> Ack:
        head = self.reader.head
        value = encode(checkpoint(self.place.trust, self.signer, head, self.state.time))
        message = (CHECKPOINT_KEY, value, self.signer.seal("checkpoint", [value])[0])
        self.checkpointed = head.size
        return await self.log.append("checkpoints", head.partition, [message])

    def _decide_record(self, offset: int, arrival: Arrival | Rejected, now: int) -> bool:
        """Returns whether the block is full."""
        if self._faults and isinstance(arrival, Arrival):
            arrival.raised = self._faults.get(arrival.mark, "")
        try:
            posting = outline(self.place, self.state, offset, arrival, now)
            self._may_open = type(posting.event) is PolicyChange
            return self._add(posting)
        except Exception as error:
            if not isinstance(arrival, Arrival) or arrival.raised:
                raise
            logger.exception("the event at offset %d met a fault in the gate, and will be refused", offset)
            raise EventFault(arrival.mark, error) from error

    def _add(self, posting: Posting) -> bool:
        """Returns whether the block is full."""
        evolve(self.state, posting)
        return self._draft.add(posting)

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
                await self._land()
                for opening in await openings(self.log, self.place, self.state, name, now):
                    if self._add(decide_own(self.state, opening, now)):
                        answers += await self._commit(offset)
        return answers

    async def _breathe(self, before_large: bool) -> None:
        """Let other work go on between two records. This writer has none."""

    async def _land(self) -> None:
        """Wait until every block that was sent counts, and its verdicts are out. This writer's already do."""

    async def _commit(self, next_offset: int) -> list[Output]:
        draft, self._draft = self._draft, Draft(self.place)
        draft.settle()
        await self._land()
        return await self._send(draft, next_offset) if draft.leaves else []

    async def _send(self, draft: Draft, next_offset: int) -> list[Output]:
        await self._store(draft, next_offset)
        return [*draft.answers]

    async def _store(self, draft: Draft, next_offset: int) -> None:
        before, partition = self.reader.position, self.place.partition
        if self.signer.key in before.head.revoked:
            raise UsageError("this gate's key was revoked: give the worker new credentials (callgate keys certify)")

        # 1. The keys are durable before the block that needs them.
        private = await self.reader.keyring.encrypt(draft.runs, draft.private)
        for each in draft.others:
            if each.entry.change("forget"):
                self.reader.keyring.retire(key_of_run(each.scope, each.run))

        # 2. The block is durable.
        body = BlockBody(draft.leaves, private, draft.revoked())
        value, head = propose(self.place.trust, before.head, body, next_offset)
        seal = self.signer.seal("block", [value])[0]
        ack = await self.log.append("ledger", partition, [(b"", value, seal)])

        # 3. It counts only if no other block got in ahead of it.
        if ack.offset < before.offset:
            raise LedgerDamaged(f"partition {partition} of the ledger has lost records that it acknowledged. {RESTORE}")
        if ack.offset > before.offset:
            await self._check_first(before, Record(ack.offset, b"", value, seal))
        self.reader.position = Position(head, ack.offset + 1, ack.offset, seal)

        # 4. Only now may anybody learn a verdict.
        self._note_span(draft.answers[0].time, draft.answers[-1].time)
        await self._deliver(draft.others, draft.answers)

    async def _check_first(self, before: Position, own: Record) -> None:
        """Only a read that gets as far as our own block shows that no other came before it."""
        offset = before.offset
        while records := await self.log.read("ledger", self.place.partition, offset):
            for record in records:
                if record == own:
                    return
                if record.offset >= own.offset or extend(self.place.trust, before.head, record.value, record.seal):
                    raise Overtaken
            offset = records[-1].offset + 1
        raise LogUnavailable("the ledger does not show a block that it has just acknowledged")
