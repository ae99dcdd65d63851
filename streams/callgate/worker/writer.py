"""The gate's driver: it decides events, appends their block, and publishes verdicts only if that block counts.

Safety never rests on there being one writer. A block counts if it is the first to extend the chain.
"""

from collections.abc import Sequence

from callgate.errors import LedgerDamaged, LogUnavailable, UsageError
from callgate.log.protocol import Ack, Log, Record
from callgate.processors.fold import Output, Place, key_of_run
from callgate.processors.gate.answer import GATE, answer
from callgate.processors.gate.arrivals import arrivals
from callgate.processors.gate.decide import Decided, decide, decide_own, size_of
from callgate.processors.gate.evolve import evolve
from callgate.processors.gate.state import State
from callgate.processors.gate.timers import next_due
from callgate.proof.chain import extend, propose
from callgate.proof.checkpoints import checkpoint
from callgate.proof.seals import Signer
from callgate.records.codec import encode
from callgate.records.events import Gap, KeyChange, PolicyChange
from callgate.records.ledger import BlockBody
from callgate.worker.follower import Follower
from callgate.worker.opening import openings
from callgate.worker.reader import CHECKPOINT_KEY, RESTORE, Position

# A block is closed once it holds this much. Readers take a block at a time.
BLOCK_BYTES = 2 * 1024 * 1024


class Overtaken(Exception):
    """Another writer's block came first. What this one computed since its last block is void."""


class GateWriter(Follower[State]):
    def __init__(self, log: Log, place: Place, signer: Signer) -> None:
        super().__init__(log, place, GATE, signer)
        self.signer = signer
        self.checkpointed = -1  # the size at this writer's last checkpoint
        self._draft: list[Decided] = []
        self._bytes = 0
        self._may_open = True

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
        state, offset, answers = self.state, self.next_offset, []
        now = max(now, state.time)
        opened = iter(arrivals([(record.value, record.seal) for record in records]))
        for record in [*records, None]:
            if self._may_open:
                answers += await self._open_limits(offset, now)
            while state.timers and state.timers[0][0] <= now and (deadline := next_due(state, now)):
                if self._add(decide_own(state, deadline, now)):
                    answers += await self._commit(offset)
            if record:
                if record.offset > offset:
                    self._add(decide_own(state, Gap(record.offset - offset), now, offset))
                offset = record.offset + 1
                decided = decide(self.place, state, record.offset, next(opened), now)
                self._may_open = isinstance(decided.posting.event, PolicyChange)
                if self._add(decided):
                    answers += await self._commit(offset)
        return answers + await self._commit(offset)

    async def checkpoint(self) -> Ack:
        head = self.reader.head
        value = encode(checkpoint(self.place.trust, self.signer, head, self.state.time))
        message = (CHECKPOINT_KEY, value, self.signer.seal("checkpoint", [value])[0])
        self.checkpointed = head.size
        return await self.log.append("checkpoints", head.partition, [message])

    def _add(self, decided: Decided) -> bool:
        """Returns whether the block is full."""
        entry = decided.posting.entry
        evolve(self.state, decided.posting)
        self._draft.append(decided)
        self._bytes += len(entry.event) + len(entry.seal) + len(decided.private) + 256 * len(entry.rules) + 100
        if entry.changes:
            self._bytes += size_of(entry.changes)
        return self._bytes >= BLOCK_BYTES

    async def _open_limits(self, offset: int, now: int) -> list[Output]:
        """A new limit gets its history before the next event is decided."""
        self._may_open, answers = False, []
        for name, scope in list(self.state.scopes.items()):
            if not all(scope.limits.values()):
                answers += await self._commit(offset)
                for opening in await openings(self.log, self.place, self.state, name, now):
                    if self._add(decide_own(self.state, opening, now)):
                        answers += await self._commit(offset)
        return answers

    async def _commit(self, next_offset: int) -> list[Output]:
        draft = self._draft
        if not draft:
            return []
        self._draft, self._bytes = [], 0
        before, partition = self.reader.position, self.place.partition
        if self.signer.key in before.head.revoked:
            raise UsageError("this gate's key was revoked: give the worker new credentials (callgate keys certify)")

        # 1. The keys are durable before the block that needs them.
        runs = [key_of_run(each.posting.scope, each.posting.run) if each.private else b"" for each in draft]
        ciphers = await self.reader.keyring.for_runs(filter(None, runs))
        private = [ciphers[run].encrypt(each.private) if run else b"" for run, each in zip(runs, draft, strict=True)]
        for each in draft:
            if each.posting.entry.change("forget"):
                self.reader.keyring.retire(key_of_run(each.posting.scope, each.posting.run))

        # 2. The block is durable.
        leaves = [encode(each.posting.entry) for each in draft]
        value, head = propose(self.place.trust, before.head, BlockBody(leaves, private, _revoked(draft)), next_offset)
        seal = self.signer.seal("block", [value])[0]
        ack = await self.log.append("ledger", partition, [(b"", value, seal)])

        # 3. It counts only if no other block got in ahead of it.
        if ack.offset < before.offset:
            raise LedgerDamaged(f"partition {partition} of the ledger has lost records that it acknowledged. {RESTORE}")
        if ack.offset > before.offset:
            await self._check_first(before, Record(ack.offset, b"", value, seal))
        self.reader.position = Position(head, ack.offset + 1, ack.offset, seal)

        # 4. Only now may anybody learn a verdict.
        postings, deployment = [each.posting for each in draft], self.place.trust.deployment
        outputs: list[Output] = [answer(deployment, partition, posting) for posting in postings]
        await self._deliver(postings, outputs)
        return outputs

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


def _revoked(draft: list[Decided]) -> list[bytes]:
    accepted = (each.posting.event for each in draft if each.posting.entry.decision == "ALLOW")
    return [event.key for event in accepted if isinstance(event, KeyChange) and event.revoked and not event.scope]
