"""The embedded transport: this process acts as the gate, under the SQLite file's write lock."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any
from weakref import WeakSet

from callgate.client.transport.envelope import Envelope, fail, seal_envelopes, settle
from callgate.clock import wall_clock
from callgate.errors import CallgateError, LogUnavailable
from callgate.ledger.follower import Follower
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
from callgate.records.verdicts import Answer, Grant, Verdict

_POLL = 0.02
_IDLE = 1.0
_PRUNE_SECONDS = 3600


class EmbeddedTransport:
    def __init__(self, log: SqliteLog, partition_ref: PartitionRef, signer: Signer, clock: Callable[[], int]) -> None:
        self._log, self._partition_ref, self._signer, self._clock = log, partition_ref, signer, clock
        self._reset()
        _live.add(self)

    def _reset(self) -> None:
        """A forked child has its parent's locks and none of its threads."""
        self._lock = threading.Lock()
        self._queue: deque[Envelope] = deque()
        self._unrecorded: list[Envelope] = []
        self._watches: dict[Future[None], Answer] = {}
        self._writer: GateWriter | None = None
        self._followers: list[Follower[Any]] = []
        self._wake, self._helper_lock = threading.Event(), threading.Lock()
        self._helper: threading.Thread | None = None
        self._prune_after = 0.0

    def now(self) -> int:
        writer = self._writer
        return self._time_for(writer.state) if writer else self._clock()

    def _time_for(self, state: GateState) -> int:
        """The time of the next entries. Only the machine's own clock can set the ledger's back."""
        now = self._clock()
        if ledger_clock.is_behind(state, now):
            now = min(max(now, wall_clock()), state.time)
        return ledger_clock.follow(state, now)[0]

    def post(self, envelope: Envelope) -> None:
        self._queue.append(envelope)
        self._call_helper()

    def ask(self, envelope: Envelope, timeout: float) -> Answer:
        """Whoever gets the lock commits for everyone who is waiting."""
        self._queue.append(envelope)
        if self._lock.acquire(timeout=timeout):
            try:
                if not envelope.answer.done():
                    self._flush()
            finally:
                self._lock.release()
        return envelope.answer.result(0)

    def watch(self, answer: Answer) -> Future[None]:
        future: Future[None] = Future()
        self._watches[future] = answer
        self._call_helper()
        return future

    def state(self) -> GateState:
        with self._lock:
            return self._step([])[0].state

    def refresh(self) -> None:
        with self._lock:
            self._step([])
        while self._advance_followers():
            pass
        if time.monotonic() >= self._prune_after:
            self._prune_after = time.monotonic() + _PRUNE_SECONDS
            self._log.prune()

    def close(self) -> None:
        with self._lock:
            if self._queue or self._unrecorded:
                self._flush()
            self._writer, self._followers = None, []

    def _flush(self) -> None:
        envelopes, self._unrecorded = self._unrecorded, []
        envelopes += filter(
            lambda envelope: envelope.is_wanted, (self._queue.popleft() for _ in range(len(self._queue)))
        )
        if not envelopes:
            return
        try:
            _, answers = self._step(envelopes)
        except BaseException as error:
            self._unrecorded = [envelope for envelope in envelopes if envelope.is_evidence]
            for envelope in envelopes:
                fail(envelope.answer, error if isinstance(error, Exception) else LogUnavailable("interrupted"))
            if not isinstance(error, Exception):
                raise
        else:
            by_event = {answer.event: answer for answer in answers if isinstance(answer, Verdict | Grant)}
            for envelope in envelopes:
                if answer := by_event.get(envelope.event.id):
                    settle(envelope.answer, answer)

    def _step(self, envelopes: list[Envelope]) -> tuple[GateWriter, list[Output]]:
        """One transaction holds the events, their block and their verdicts."""
        writer, self._writer = self._writer, None  # it is kept only if its state is still the file's
        faults: list[EventFault] = []
        while True:
            if writer is None:
                writer = GateWriter(self._log, self._partition_ref, self._signer, faults)
                run_now(writer.start())
            try:
                with self._log.transaction():
                    answers = run_now(self._decide(writer, envelopes))
            except EventFault as fault:
                writer, faults = None, [*faults, fault]
            else:
                self._writer = writer
                return writer, answers

    async def _decide(self, writer: GateWriter, envelopes: list[Envelope]) -> list[Output]:
        await writer.catch_up()
        now = self._time_for(writer.state)
        seal_envelopes(envelopes, self._partition_ref.trust.deployment, now)
        # The events are decided before anybody could read them, so their payloads need never be stored in the clear.
        stored = [(each.event.scope.encode(), encode(Submission(each.body, b"", b"")), each.seal) for each in envelopes]
        first = (await self._log.append("events", 0, stored)).offset + 1 - len(envelopes)
        records = await between(self._log, "events", 0, writer.next_offset, first)
        records += (Record(first + index, b"", each.value(), each.seal) for index, each in enumerate(envelopes))
        return await writer.step(records, now)

    def _advance_followers(self) -> bool:
        """A stretch at a time, so that a long way to catch up does not keep other callers from the file."""
        with self._lock:
            writer = self._writer or self._step([])[0]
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

    def _call_helper(self) -> None:
        with self._helper_lock:
            self._wake.set()
            if self._helper is None:
                self._helper = threading.Thread(target=self._help, name="callgate-embedded", daemon=True)
                self._helper.start()

    def _help(self) -> None:
        """Commits for callers who must not block, and looks out for those who wait on a call."""
        while True:
            woken = self._wake.wait(_POLL if self._watches else _IDLE)
            with self._helper_lock:
                if not (woken or self._watches or self._wake.is_set()):
                    self._helper = None
                    return
                self._wake.clear()
            with self._lock:
                self._flush()
                if self._watches:
                    with suppress(CallgateError):  # the watchers' own time-outs bound how long this may fail
                        self._look(self._step([])[0].state)

    def _look(self, state: GateState) -> None:
        for future, answer in list(self._watches.items()):
            run = state.scopes[answer.scope].runs.get(answer.run) if answer.scope in state.scopes else None
            if run is None or run.calls[answer.call].state != answer.state:
                settle(future, None)
            if future.done():
                del self._watches[future]


_live: WeakSet[EmbeddedTransport] = WeakSet()


def _reset_all() -> None:
    for each in _live:
        each._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
