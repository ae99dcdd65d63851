"""The transport to an embedded gate, which runs in this process (`ledger/embedded_gate.py`).

Envelopes wait in a queue, and the thread that gets the lock commits all of them in one transaction. A blocking caller
does that itself. A background thread does it for callers that must not block, and polls for those who watch a call.
"""

import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from weakref import WeakSet

from callgate.client.transport.envelope import Envelope, fail, seal_envelopes, settle
from callgate.errors import CallgateError, LogUnavailable
from callgate.ledger.embedded_gate import EmbeddedGate, SealedSubmission
from callgate.ledger.gate_view import GateView
from callgate.log.sqlite.log import SqliteLog
from callgate.proof.seals import Signer
from callgate.proof.trust import PartitionRef
from callgate.records.events import Submission
from callgate.records.verdicts import Answer, Grant, Verdict

_POLL = 0.02
_IDLE = 1.0


class EmbeddedTransport:
    def __init__(self, log: SqliteLog, partition_ref: PartitionRef, signer: Signer, clock: Callable[[], int]) -> None:
        self._new_gate = partial(EmbeddedGate, log, partition_ref, signer, clock)
        self._deployment = partition_ref.trust.deployment
        self._reset()
        _live.add(self)

    def _reset(self) -> None:
        """Start afresh. A forked child must, because it has its parent's locks and none of its threads."""
        self._gate, self._lock = self._new_gate(), threading.Lock()
        self._queue: deque[Envelope] = deque()
        self._unrecorded: list[Envelope] = []  # evidence whose commit failed, which goes into the next one
        self._watches: dict[Future[None], Answer] = {}
        self._wake, self._thread_lock = threading.Event(), threading.Lock()
        self._thread: threading.Thread | None = None

    def now(self) -> int:
        return self._gate.now()

    def post(self, envelope: Envelope) -> None:
        self._queue.append(envelope)
        self._wake_thread()

    def ask(self, envelope: Envelope, timeout: float) -> Answer:
        self._queue.append(envelope)
        if self._lock.acquire(timeout=timeout):
            try:
                if not envelope.answer.done():  # the lock's last holder may have committed it
                    self._flush()
            finally:
                self._lock.release()
        return envelope.answer.result(0)

    def watch(self, answer: Answer) -> Future[None]:
        future: Future[None] = Future()
        self._watches[future] = answer
        self._wake_thread()
        return future

    def view(self) -> GateView:
        with self._lock:
            return self._gate.view()

    def refresh(self) -> None:
        self.view()  # this records the deadlines that are due
        is_behind = True
        while is_behind:
            with self._lock:
                is_behind = self._gate.advance_followers()
        self._gate.prune_if_due()

    def close(self) -> None:
        with self._lock:
            if self._queue or self._unrecorded:
                self._flush()
            self._gate.close()

    def _flush(self) -> None:
        """Commit every envelope that is waiting, and answer its sender. The caller holds the lock."""
        envelopes, self._unrecorded = self._unrecorded, []
        envelopes += filter(
            lambda envelope: envelope.is_wanted, (self._queue.popleft() for _ in range(len(self._queue)))
        )
        if not envelopes:
            return
        try:
            answers = self._gate.decide(partial(self._seal, envelopes))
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

    def _seal(self, envelopes: list[Envelope], now: int) -> list[SealedSubmission]:
        seal_envelopes(envelopes, self._deployment, now)
        return [
            SealedSubmission(each.event.scope, Submission(each.body, each.salt, each.payload), each.seal)
            for each in envelopes
        ]

    def _wake_thread(self) -> None:
        with self._thread_lock:
            self._wake.set()
            if self._thread is None:
                self._thread = threading.Thread(target=self._serve, name="callgate-embedded", daemon=True)
                self._thread.start()

    def _serve(self) -> None:
        """The background thread. It ends when it has been idle for a while, and is started again on demand."""
        while True:
            woken = self._wake.wait(_POLL if self._watches else _IDLE)
            with self._thread_lock:
                if not (woken or self._watches or self._wake.is_set()):
                    self._thread = None
                    return
                self._wake.clear()
            with self._lock:
                self._flush()
                if self._watches:
                    with suppress(CallgateError):  # the watchers' own time-outs bound how long this may fail
                        self._settle_watches(self._gate.view())

    def _settle_watches(self, view: GateView) -> None:
        for future, answer in list(self._watches.items()):
            if view.call_state(answer.scope, answer.run, answer.call) != answer.state:
                settle(future, None)
            if future.done():
                del self._watches[future]


_live: WeakSet[EmbeddedTransport] = WeakSet()


def _reset_all() -> None:
    for each in _live:
        each._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
