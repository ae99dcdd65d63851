"""A ledger writer that goes on deciding while the broker stores its last block, or a snapshot.

Only the deciding runs ahead. A block is sent only once the one before it counts and its verdicts are out, so the log
sees what it would from a plain writer. After a fault the writer is dropped, with all that it had decided since.
"""

import asyncio
import time
from collections.abc import Callable, Sequence

from callgate.ledger.background_task import BackgroundTask
from callgate.ledger.block_builder import BlockBuilder
from callgate.ledger.follower import erased_runs
from callgate.ledger.writer import GateWriter
from callgate.log.protocol import Ack, Log, Record
from callgate.processors.gate.pipeline import EventFault
from callgate.proof.outputs import Output
from callgate.proof.seals import Signer
from callgate.proof.trust import PartitionRef

PAUSE_SECONDS = 2
# Behind a block this large, more events are likely to be waiting.
_BUSY_BYTES = 256 * 1024
# The event loop, which the worker's other partitions share, is given its turns this often.
_YIELD_SECONDS, _SLOW_SECONDS = 0.004, 0.05
_TURNS = 5  # of the event loop: what an acknowledgement takes from the socket to the task that awaits it

OnPublished = Callable[[Sequence[Output], float], None]


class PipelinedWriter(GateWriter):
    """A writer that needs an event loop, and must be closed.

    A step may return while its block is still being stored. If that fails, the next step raises the fault.

    `report` is told each block's verdicts once they are out, and the seconds since work on them began.
    """

    def __init__(
        self,
        log: Log,
        partition_ref: PartitionRef,
        signer: Signer,
        report: OnPublished,
        faults: Sequence[EventFault] = (),
    ) -> None:
        super().__init__(log, partition_ref, signer, faults)
        self._report = report
        self._pending, self._saving = BackgroundTask(), BackgroundTask()
        self._sent_at, self._sent_up_to = 0.0, 0

    @property
    def next_offset(self) -> int:
        return self._sent_up_to if self._pending.is_open else super().next_offset

    async def step(self, records: Sequence[Record], now: int) -> list[Output]:
        self._yield_at = time.monotonic() + _YIELD_SECONDS
        return await super().step(records, now)

    def close(self) -> None:
        """Stop waiting for the block that is being stored. It may count all the same, as after a crash."""
        self._pending.abandon()
        self._saving.abandon()

    async def checkpoint(self) -> Ack:
        await self._wait_for_pending()
        return await super().checkpoint()

    async def save(self) -> None:
        await self._saving.finish()
        await super().save()

    async def save_if_due(self) -> None:
        if self._pending.is_open or self._saving.is_running:
            return
        await self._saving.finish()
        if self._is_snapshot_due():
            self._saving.start(self._capture())

    async def _yield_to_loop(self, before_large: bool) -> None:
        """Give the event loop some turns.

        A request's time-out runs on while a record is decided, so no request is left open beside a slow record.
        """
        if before_large or time.monotonic() > self._yield_at + _SLOW_SECONDS:
            await self._wait_for_pending()
            await self._saving.finish()
        for _ in range(_TURNS):
            await asyncio.sleep(0)
        self._yield_at = time.monotonic() + _YIELD_SECONDS

    async def _wait_for_pending(self) -> None:
        if self._pending.is_open:
            await self._pending.finish()
            if time.monotonic() - self._sent_at > PAUSE_SECONDS:
                await self.recheck(self.reader.position)

    async def _send(self, block: BlockBuilder, next_offset: int) -> list[Output]:
        # A snapshot takes a state that is level with the ledger, and an erasure takes snapshots.
        needs_level = (not self._saving.is_running and self._is_snapshot_due()) or erased_runs(block.others)
        if needs_level or block.size < _BUSY_BYTES:
            return await super()._send(block, next_offset)
        self._sent_at, self._sent_up_to = time.monotonic(), next_offset
        self._pending.start(self._store(block, next_offset))
        return []

    async def _store(self, block: BlockBuilder, next_offset: int) -> None:
        await super()._store(block, next_offset)
        self._report(block.answers, time.monotonic() - block.began)
