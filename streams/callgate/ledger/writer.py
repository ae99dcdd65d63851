"""The ledger's writer: it runs the gate over events, stores their entries as a block, and publishes the verdicts.

Safety never rests on there being one writer, and needs no transaction. A block counts only if it is the first to
extend the chain. A writer learns that from the offset that its block got, and publishes a verdict only afterwards. A
writer that lost the race raises Overtaken, and is dropped with all that it had decided.

Call `start` once, and then `step` with each batch of records. After any exception, drop the writer and start another.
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
from callgate.processors.gate.decide import decide_own
from callgate.processors.gate.evolve import evolve
from callgate.processors.gate.pipeline import EventFault, process
from callgate.processors.gate.state import GateState
from callgate.processors.gate.verdicts import GATE
from callgate.proof.chain import extend, propose
from callgate.proof.checkpoints import checkpoint
from callgate.proof.outputs import Output
from callgate.proof.seals import Signer
from callgate.proof.trust import PartitionRef
from callgate.records.codec import encode
from callgate.records.events import ClockStep, Gap, PolicyChange
from callgate.records.ledger import BlockBody
from callgate.records.routing import key_of_run
from callgate.records.times import SECOND

_LARGE = 64 * 1024  # past this, one record may take long to decide

logger = logging.getLogger("callgate.gate")


class Overtaken(Exception):
    """Another writer's block came first. What this one computed since its last block is void."""


class GateWriter(Follower[GateState]):
    """A follower of the ledger that also writes it. `faults` names the events that made earlier writers raise."""

    def __init__(
        self, log: Log, partition_ref: PartitionRef, signer: Signer, faults: Sequence[EventFault] = ()
    ) -> None:
        super().__init__(log, partition_ref, GATE, signer)
        self.signer = signer
        self.checkpointed = -1  # the size at this writer's last checkpoint
        self._block = BlockBuilder(partition_ref)
        self._faults = {fault.id_hash: fault.kind for fault in faults}
        self._may_have_new_limit = True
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
        self._may_have_new_limit |= advanced
        return advanced

    async def recheck(self, position: Position) -> None:
        """Check, after a pause, that the log still holds what it acknowledged up to this position."""
        partition = self.partition_ref.partition
        if not await self.reader.still_holds(position):
            raise LedgerDamaged(f"the last block of partition {partition} has changed or is gone. {RESTORE}")
        await self.reader.check_events(position)

    async def step(self, records: Sequence[Record], now: int) -> list[Output]:
        """Decide what is due and then these records, which are the next on `events`, and give their verdicts."""
        offset, self._block.began = self.next_offset, time.monotonic()
        entries = process(self.partition_ref, self.state, records, offset, now, self._faults)
        large = {record.offset for record in records if len(record.value) > _LARGE}
        answers: list[Output] = []
        while True:
            if self._may_have_new_limit:
                answers += await self._open_limits(offset)
            if offset in large or time.monotonic() > self._yield_at:
                await self._yield_to_loop(before_large=offset in large)
            if (decoded := next(entries, None)) is None:
                return answers + await self._commit(offset)
            entry, event = decoded.entry, decoded.event
            if entry.offset >= 0:
                offset = entry.offset + (event.count if type(event) is Gap else 1)
            elif type(event) is ClockStep:
                logger.warning(
                    "ledger time steps by %+d s, to follow the clock", (entry.time - event.previous) // SECOND
                )
            self._may_have_new_limit = type(event) is PolicyChange
            if self._block.add(decoded):
                answers += await self._commit(offset)

    async def checkpoint(self) -> Ack:
        """Sign and publish the head of the blocks that count."""
        head = self.reader.head
        value = encode(checkpoint(self.partition_ref.trust, self.signer, head, self.state.time))
        message = (CHECKPOINT_KEY, value, self.signer.seal("checkpoint", [value])[0])
        self.checkpointed = head.size
        return await self.log.append("checkpoints", head.partition, [message])

    async def _open_limits(self, offset: int) -> list[Output]:
        """Give each new limit its history from the ledger, before the next event is decided."""
        state, answers = self.state, []
        self._may_have_new_limit = False
        for name, scope in list(state.scopes.items()):
            if not all(scope.limits.values()):
                answers += await self._commit(offset)
                await self._wait_for_pending()
                for opening in await openings(self.log, self.partition_ref, state, name, state.time):
                    evolve(state, decoded := decide_own(state, opening, state.time))
                    if self._block.add(decoded):
                        answers += await self._commit(offset)
        return answers

    async def _yield_to_loop(self, before_large: bool) -> None:
        """Let other tasks run between two records. PipelinedWriter does; this writer runs without an event loop."""

    async def _wait_for_pending(self) -> None:
        """Wait for a block that is still being stored. PipelinedWriter leaves one; this writer never does."""

    async def _commit(self, next_offset: int) -> list[Output]:
        """Close the block that is being built, and send it unless it is empty."""
        block, self._block = self._block, BlockBuilder(self.partition_ref)
        block.encode_added()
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
        """Raise Overtaken if a block that counts came before ours. Only a read as far as ours shows that none did."""
        offset, trust = before.offset, self.partition_ref.trust
        while records := await self.log.read("ledger", self.partition_ref.partition, offset):
            for record in records:
                if record == own:
                    return
                if record.offset >= own.offset or extend(trust, before.head, record.value, record.seal):
                    raise Overtaken
            offset = records[-1].offset + 1
        raise LogUnavailable("the ledger does not show a block that it has just acknowledged")
