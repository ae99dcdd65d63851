"""A gate's driver that goes on deciding while the broker stores its last block, or a snapshot.

Only the deciding runs ahead. A block is sent only once the one before it counts and its verdicts are out, so the log
sees what it would from a plain writer. After a fault the writer is dropped, with all that it had decided since.
"""

import asyncio
import time
from collections.abc import Callable, Sequence

from callgate.log.protocol import Ack, Log, Record
from callgate.processors.fold import Output, Place
from callgate.proof.seals import Signer
from callgate.worker.draft import Draft
from callgate.worker.errand import Errand
from callgate.worker.follower import erased_runs
from callgate.worker.writer import EventFault, GateWriter

PAUSE_SECONDS = 2
# Behind a block this large, more events are likely to be waiting.
_BUSY_BYTES = 256 * 1024
# The event loop, which the worker's other partitions share, is given its turns this often.
_BREATH_SECONDS, _SLOW_SECONDS = 0.004, 0.05
_TURNS = 5  # of the event loop: what an acknowledgement takes from the socket to the task that awaits it

Report = Callable[[Sequence[Output], float], None]


class OverlappingWriter(GateWriter):
    """It needs an event loop, and must be closed. A step may leave a block in flight, whose fault the next one raises.

    `report` is told each block's verdicts once they are out, and the seconds since work on them began.
    """

    def __init__(
        self, log: Log, place: Place, signer: Signer, report: Report, faults: Sequence[EventFault] = ()
    ) -> None:
        super().__init__(log, place, signer, faults)
        self._report = report
        self._flight, self._saving = Errand(), Errand()
        self._sent_at, self._sent_up_to = 0.0, 0

    @property
    def next_offset(self) -> int:
        return self._sent_up_to if self._flight.is_open else super().next_offset

    async def step(self, records: Sequence[Record], now: int) -> list[Output]:
        self._breathe_at = time.monotonic() + _BREATH_SECONDS
        return await super().step(records, now)

    def close(self) -> None:
        """A block in flight may count all the same, as after a crash."""
        self._flight.abandon()
        self._saving.abandon()

    async def checkpoint(self) -> Ack:
        await self._land()
        return await super().checkpoint()

    async def save(self) -> None:
        await self._saving.finish()
        await super().save()

    async def save_if_due(self) -> None:
        if self._flight.is_open or self._saving.is_running:
            return
        await self._saving.finish()
        if self._is_snapshot_due():
            self._saving.start(self._capture())

    async def _breathe(self, before_large: bool) -> None:
        """Requests' time-outs run on while a record is decided, so none is left under way beside slow ones."""
        if before_large or time.monotonic() > self._breathe_at + _SLOW_SECONDS:
            await self._land()
            await self._saving.finish()
        for _ in range(_TURNS):
            await asyncio.sleep(0)
        self._breathe_at = time.monotonic() + _BREATH_SECONDS

    async def _land(self) -> None:
        if self._flight.is_open:
            await self._flight.finish()
            if time.monotonic() - self._sent_at > PAUSE_SECONDS:
                await self.recheck(self.reader.position)

    async def _send(self, draft: Draft, next_offset: int) -> list[Output]:
        # A snapshot takes a state that is level with the ledger, and an erasure takes snapshots.
        needs_level = (not self._saving.is_running and self._is_snapshot_due()) or erased_runs(draft.others)
        if needs_level or draft.size < _BUSY_BYTES:
            return await super()._send(draft, next_offset)
        self._sent_at, self._sent_up_to = time.monotonic(), next_offset
        self._flight.start(self._store(draft, next_offset))
        return []

    async def _store(self, draft: Draft, next_offset: int) -> None:
        await super()._store(draft, next_offset)
        self._report(draft.answers, time.monotonic() - draft.began)
