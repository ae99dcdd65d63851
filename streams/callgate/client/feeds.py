"""Reading verdicts, calls and artifacts: only what a gate sealed, and each once."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Iterator
from typing import Generic, TypeVar, cast

from callgate.client.connection import Connection
from callgate.errors import LogUnavailable, UsageError
from callgate.ledger.publisher import latest, unseal
from callgate.log.protocol import Record
from callgate.log.search import newest
from callgate.proof.outputs import ARTIFACTS, CALLS, Output, OutputTopic
from callgate.records.artifacts import AssuranceArtifact
from callgate.records.calls import Call
from callgate.records.lifecycle import WAITING
from callgate.records.routing import key_of_run

O = TypeVar("O", bound=Output)  # noqa: E741

_POLL = 0.25


class OutputFeed(Generic[O]):
    """One partition's outputs, for one scope or all. Iterate with `for` or `async for`; it goes on where it stopped."""

    def __init__(
        self,
        connection: Connection,
        stream: OutputTopic,
        partition: int,
        scope: str,
        start: int = 0,
        follow: bool = False,
    ) -> None:
        self._connection, self._stream, self._scope, self._follow = connection, stream, scope, follow
        self._partition_ref = connection.partition_ref(partition)
        self._prefix = key_of_run(scope, "") if scope else b""
        self.next = start
        # Repeats and noise only move a record later, so none is at a lower offset than its number.
        self._offset = start

    def page(self, wait: float = 0) -> list[O] | None:
        """Read the next outputs. The list may be empty, and None means that the end was reached."""
        log, partition = self._connection.log, self._partition_ref.partition
        records = log.run(log.read(self._stream.topic, partition, self._offset))
        if not records:
            self._connection.transport.refresh()
            records = log.run(log.read(self._stream.topic, partition, self._offset, wait))
        found = []
        for record in records:
            self._offset = record.offset + 1
            output = unseal(self._partition_ref, self._stream, record) if record.key.startswith(self._prefix) else None
            if output and output.sequence >= self.next and self._scope in ("", output.scope):
                self.next = output.sequence + 1
                found.append(cast(O, output))
        return found if records else None

    def __iter__(self) -> Iterator[O]:
        while (page := self.page(_POLL if self._follow else 0)) is not None or self._follow:
            yield from page or ()

    async def __aiter__(self) -> AsyncIterator[O]:
        while (page := await asyncio.to_thread(self.page, _POLL if self._follow else 0)) is not None or self._follow:
            for output in page or ():
                yield output


class Inbox:
    """The calls of one scope, or all, that wait for an approver or an executor."""

    def __init__(self, connection: Connection, scope: str) -> None:
        self._connection, self._scope = connection, scope
        self._feeds: list[OutputFeed[Call]] = []
        self._calls: dict[tuple[str, str, str], Call] = {}
        self._lock = threading.Lock()

    def update(self, wait: float = 0) -> list[Call]:
        """Catch up, and give the waiting calls, oldest first. It waits up to `wait` seconds for a call to change."""
        with self._lock:
            self._feeds = self._feeds or [self._open(each) for each in self._connection.partitions(self._scope)]
            wait /= len(self._feeds)
            for feed in self._feeds:
                while (page := feed.page(wait)) is not None:
                    wait = 0
                    for call in page:
                        if call.state in WAITING:
                            self._calls[call.scope, call.run, call.id] = call
                        else:
                            self._calls.pop((call.scope, call.run, call.id), None)
            return list(self._calls.values())

    def find(self, call_id: str, run: str = "") -> Call:
        """Find a waiting call. On Kafka this waits a moment, as the correlator may be behind the call's verdict."""
        deadline, wait = time.monotonic() + (0 if self._connection.is_embedded else 3), 0.0
        while not (found := [call for call in self.update(wait) if call.id == call_id and run in ("", call.run)]):
            if time.monotonic() >= deadline:
                raise UsageError(f"no call {call_id} is waiting: it was answered, has expired, or never was held")
            wait = 0.1
        if len(found) > 1:
            raise UsageError(f"several runs have a call {call_id}: name its run too")
        return found[0]

    def _open(self, partition: int) -> OutputFeed[Call]:
        """Start at the horizon that the last record names, so that the topic's older records are never read."""
        connection = self._connection
        last = connection.log.run(latest(connection.log, connection.partition_ref(partition), CALLS))
        return OutputFeed(connection, CALLS, partition, self._scope, cast(Call, last[0]).horizon if last else 0)


def await_artifact(connection: Connection, scope: str, run: str, timeout: float) -> AssuranceArtifact:
    log, partition_ref, key = (
        connection.log,
        connection.partition_ref(connection.partition(scope)),
        key_of_run(scope, run),
    )

    def latest_of_run(records: list[Record]) -> AssuranceArtifact | None:
        outputs = (unseal(partition_ref, ARTIFACTS, record) for record in records if record.key == key)
        ours = (o for o in outputs if isinstance(o, AssuranceArtifact) and (o.scope, o.run_id) == (scope, run))
        return max(ours, key=lambda artifact: artifact.sequence, default=None)

    floor, deadline = 0, time.monotonic() + timeout
    while True:
        connection.transport.refresh()
        end = log.run(log.end("artifacts", partition_ref.partition))
        if artifact := log.run(newest(log, "artifacts", partition_ref.partition, latest_of_run, floor)):
            return artifact
        if time.monotonic() >= deadline:
            raise LogUnavailable(f"run {run} has no artifact yet: it is still open, or assurance is not running")
        log.run(log.read("artifacts", partition_ref.partition, floor := end, _POLL))
