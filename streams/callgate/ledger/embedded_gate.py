"""The gate of an embedded deployment, run by whichever process has the SQLite file open.

No worker serves such a file. Each process that uses it takes the write lock, catches up with what the others have
written, and decides its own events. One transaction holds a step's events, their block and their verdicts. The same
process also advances the correlator and assurance, and signs checkpoints, when somebody wants their output.

The writer and the followers are kept between transactions only after a commit. After any failure their state may be
ahead of the file's, so they are dropped and read again.
"""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from callgate.clock import wall_clock
from callgate.ledger.follower import Follower
from callgate.ledger.gate_view import GateView
from callgate.ledger.writer import GateWriter
from callgate.log.protocol import Record, run_now
from callgate.log.search import between
from callgate.log.sqlite.log import SqliteLog
from callgate.processors.assurance.processor import ASSURANCE
from callgate.processors.correlator import CORRELATOR
from callgate.processors.gate import clock as ledger_clock
from callgate.processors.gate.pipeline import EventFault
from callgate.processors.gate.state import GateState
from callgate.proof.outputs import Output
from callgate.proof.seals import Signer
from callgate.proof.trust import PartitionRef
from callgate.records.codec import encode
from callgate.records.events import Submission

_PRUNE_SECONDS = 3600


class SealedSubmission(NamedTuple):
    """An event with its payload, as its sender sealed it."""

    scope: str
    submission: Submission
    seal: bytes


# Seals the waiting events with the time that it is given. It must give the same bytes if it is called again.
SealEvents = Callable[[int], Sequence[SealedSubmission]]


class EmbeddedGate:
    """The caller lets one thread in at a time. Only `now` and `prune_if_due` may be called without that."""

    def __init__(self, log: SqliteLog, partition_ref: PartitionRef, signer: Signer, clock: Callable[[], int]) -> None:
        self._log, self._partition_ref, self._signer, self._clock = log, partition_ref, signer, clock
        self._writer: GateWriter | None = None
        self._followers: list[Follower[Any]] = []
        self._prune_after = 0.0

    def now(self) -> int:
        """The time that the next entries would have."""
        writer = self._writer
        return self._time_for(writer.state) if writer else self._clock()

    def decide(self, seal_events: SealEvents) -> list[Output]:
        """Commit some events, and give the verdicts of that step.

        The events are sealed only once the write lock is held, because the ledger's time is not known before.
        """
        return self._step(seal_events)[1]

    def view(self) -> GateView:
        """Catch up with the file, record the deadlines that are due, and give the state after that."""
        return GateView(self._step(_no_events)[0].state)

    def advance_followers(self) -> bool:
        """Advance the correlator and assurance, and sign a checkpoint. Returns True if they are still behind.

        It reads one stretch of the ledger, so that a long way to catch up does not keep other callers from the file.
        """
        writer = self._writer or self._step(_no_events)[0]
        followers, self._followers, self._writer = self._followers, [], None
        if not followers:
            followers = [Follower(self._log, self._partition_ref, CORRELATOR, self._signer)]
            followers.append(Follower(self._log, self._partition_ref, ASSURANCE, self._signer))
            for follower in followers:
                run_now(follower.start())
        with self._log.transaction():
            for follower in (writer, *followers):
                run_now(follower.advance())
            if writer.checkpointed != writer.reader.head.size:
                run_now(writer.checkpoint())
            end = run_now(self._log.end("ledger", 0))
        self._followers, self._writer = followers, writer
        return any(follower.reader.position.offset < end for follower in followers)

    def prune_if_due(self) -> None:
        """Delete expired records, as a broker would, at most once an hour."""
        if time.monotonic() >= self._prune_after:
            self._prune_after = time.monotonic() + _PRUNE_SECONDS
            self._log.prune()

    def close(self) -> None:
        self._writer, self._followers = None, []

    def _time_for(self, state: GateState) -> int:
        """The time of the next entries. Only the machine's own clock can set the ledger's back."""
        now = self._clock()
        if ledger_clock.is_behind(state, now):
            now = min(max(now, wall_clock()), state.time)
        return ledger_clock.follow(state, now)[0]

    def _step(self, seal_events: SealEvents) -> tuple[GateWriter, list[Output]]:
        writer, self._writer = self._writer, None
        faults: list[EventFault] = []
        while True:
            if writer is None:
                writer = GateWriter(self._log, self._partition_ref, self._signer, faults)
                run_now(writer.start())
            try:
                with self._log.transaction():
                    answers = run_now(self._append_and_decide(writer, seal_events))
            except EventFault as fault:
                writer, faults = None, [*faults, fault]
            else:
                self._writer = writer
                return writer, answers

    async def _append_and_decide(self, writer: GateWriter, seal_events: SealEvents) -> list[Output]:
        await writer.catch_up()
        now = self._time_for(writer.state)
        sealed = seal_events(now)
        # The events are decided before anybody could read them, so their payloads need never be stored in the clear.
        stored = [(scope.encode(), encode(Submission(whole.event, b"", b"")), seal) for scope, whole, seal in sealed]
        first = (await self._log.append("events", 0, stored)).offset + 1 - len(sealed)
        records = await between(self._log, "events", 0, writer.next_offset, first)
        records += (Record(first + index, b"", encode(each.submission), each.seal) for index, each in enumerate(sealed))
        return await writer.step(records, now)


def _no_events(_: int) -> Sequence[SealedSubmission]:
    return ()
