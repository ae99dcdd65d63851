"""Follows the log for the server.

One thread keeps the index and the gate's state up to date. A request that waits for a change notes `version`, reads
what it needs, and then awaits `changed`.
"""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from callgate.audit.history import History
from callgate.errors import CallgateError, LogUnavailable
from callgate.ledger.gate_view import whole_state
from callgate.processors.gate.state import GateState

_POLL = 0.03
_RECENT = 1.0

logger = logging.getLogger("callgate")


class LogWatcher:
    """Wakes readers, which then fetch for themselves. Nothing is queued for them, so a slow one delays no other."""

    def __init__(self, history: History) -> None:
        self.history, self.connection = history, history.connection
        self.partitions = self.connection.partitions(self.connection.credentials.scope)
        self.version = 0
        self.fault = ""
        self.caught_up = threading.Event()
        self.stopping = threading.Event()
        self.listeners: list[Callable[[], None]] = []  # called on the indexer's thread after each change
        self._states: dict[int, tuple[int, GateState]] = {}
        self._indexed: dict[int, tuple[int, int]] = {}
        self._followed_at = -_RECENT
        self._changed = asyncio.Event()
        self._thread = threading.Thread(target=self._follow, name="callgate-indexer", daemon=True)
        self._read_states()

    def _read_states(self) -> None:
        """A server often starts together with its broker, so a log that is unavailable is waited for."""
        while True:
            try:
                for partition in self.partitions:
                    self.state(partition)
                return
            except LogUnavailable as error:
                if str(error) != self.fault:
                    logger.warning("waiting for the log: %s", error)
                self.fault = str(error)
                time.sleep(1)

    def start(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._thread.start()

    def stop(self) -> None:
        self.stopping.set()
        if self._thread.is_alive():
            self._thread.join()

    def state(self, partition: int) -> GateState:
        """Return the current state, so that a revocation counts at once. An unchanged ledger takes no write lock."""
        log = self.connection.log
        end, known = log.run(log.end("ledger", partition)), self._states.get(partition)
        if known is None or known[0] != end:
            known = self._states[partition] = end, whole_state(self.connection.view(partition))
        return known[1]

    def last_state(self, partition: int) -> GateState:
        """Return the state as it was last read, without reading the log."""
        return self._states[partition][1]

    @property
    def is_recent(self) -> bool:
        """Whether every partition's last state is less than a second old."""
        return time.monotonic() - self._followed_at < _RECENT

    def refresh(self) -> None:
        """In an embedded deployment, bring `calls` and `artifacts` up to date with the ledger."""
        log = self.connection.log
        if self.connection.is_embedded and log.run(log.end("ledger", 0)) != self._indexed.get(0, (-1,))[0]:
            self.connection.transport.refresh()

    async def changed(self, version: int, timeout: float) -> None:
        """Return once `self.version` differs from `version`, or after `timeout` seconds."""
        if version == self.version and not self.stopping.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await self._changed.wait()

    def _wake(self) -> None:
        self.version += 1
        self._changed.set()
        self._changed = asyncio.Event()

    def _follow(self) -> None:
        while not self.stopping.wait(1 if self.fault else _POLL):
            began = time.monotonic()
            try:
                for partition in self.partitions:
                    self._catch_up(partition)
            except Exception as error:
                if self.fault != repr(error):
                    logger.error(
                        "the index is not up to date: %s", error, exc_info=not isinstance(error, CallgateError)
                    )
                self.fault = repr(error)
            else:
                self.fault, self._followed_at = "", began
                self.caught_up.set()
        self._announce()

    def _catch_up(self, partition: int) -> None:
        connection, log = self.connection, self.connection.log
        ends = log.run(log.end("ledger", partition)), log.run(log.end("artifacts", partition))
        # Embedded, no worker keeps time: a deadline becomes an entry only when somebody acts as the gate.
        timers = self._states[partition][1].timers if connection.is_embedded and partition in self._states else None
        if ends == self._indexed.get(partition) and not (timers and timers.may_be_due(connection.transport.now())):
            return
        connection.transport.refresh()
        self._states[partition] = ends[0], whole_state(connection.view(partition))
        while not self.stopping.is_set() and self.history.index.advance(partition):
            self._announce()
        self.history.keyring(partition)
        self._indexed[partition] = ends
        self._announce()  # another process may have done the indexing
        for listener in self.listeners:
            listener()

    def _announce(self) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._wake)
