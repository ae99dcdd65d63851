"""The gate as a long-running service on one partition.

The service reads `events` and passes them to a `PipelinedWriter`, which decides and stores them. Around that it keeps
these rules:

- A writer that was overtaken, or that lost the broker, is dropped. The next one starts again from the log.
- After a pause or such a restart, the last block must still be in the log. Otherwise the gate halts.
- Nothing is decided while this machine's clock is more than `MAX_SKEW` from the broker's.
- While the ledger grows, a checkpoint is signed about once a second.
"""

import asyncio
import logging
import time
from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextlib import closing
from operator import attrgetter

from callgate.clock import wall_clock
from callgate.errors import LogUnavailable
from callgate.ledger.pipelined_writer import PAUSE_SECONDS, PipelinedWriter
from callgate.ledger.reader import Position
from callgate.ledger.writer import GateWriter, Overtaken
from callgate.log.protocol import Log, Record
from callgate.processors.gate.pipeline import EventFault
from callgate.proof.outputs import Output
from callgate.proof.seals import Signer
from callgate.proof.trust import PartitionRef
from callgate.records.times import SECOND

MAX_SKEW = 5 * SECOND
BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0)
_TICK = 0.25
_CHECKPOINT_SECONDS = 1
_STEP_RECORDS = 4096  # one batch on `events` can hold a million empty records

logger = logging.getLogger("callgate.gate")
_decision = attrgetter("decision")


class VerdictStats:
    """What was decided and how long it took, counted once for each batch."""

    def __init__(self) -> None:
        self.verdicts: Counter[str] = Counter()
        self.buckets = [0] * (len(BUCKETS) + 1)
        self.seconds = 0.0

    def add(self, verdicts: Sequence[Output], seconds: float) -> None:
        self.verdicts.update(map(_decision, verdicts))
        self.buckets[bisect_left(BUCKETS, seconds)] += len(verdicts)
        self.seconds += seconds * len(verdicts)


class GateService:
    def __init__(
        self,
        log: Log,
        partition_ref: PartitionRef,
        signer: Signer,
        clock: Callable[[], int] = wall_clock,
        stats: VerdictStats | None = None,
    ) -> None:
        self._log, self._partition_ref, self._signer, self._clock = log, partition_ref, signer, clock
        self._stats = stats or VerdictStats()
        self.writer: GateWriter | None = None  # None while it is catching up, or its clock is wrong
        self._broker_lead: int | None = None  # the broker's time less our monotonic clock
        self._reached: Position | None = None  # where the last writer got to, which the log must still hold
        self._faults: deque[EventFault] = deque(maxlen=_STEP_RECORDS)

    @property
    def is_serving(self) -> bool:
        return self.writer is not None

    async def run(self) -> None:
        """Serve until cancelled, or until a fault that starting again cannot mend."""
        while True:
            try:
                try:
                    await self._serve()
                finally:
                    self.writer = None
            except Overtaken:
                logger.warning("partition %d: another gate wrote first; catching up", self._partition_ref.partition)
            except EventFault as fault:
                self._faults.append(fault.with_traceback(None))
            except LogUnavailable as error:
                logger.warning("partition %d: %s", self._partition_ref.partition, error)
                await asyncio.sleep(0.5)

    async def _serve(self) -> None:
        writer = PipelinedWriter(self._log, self._partition_ref, self._signer, self._stats.add, self._faults)
        with closing(writer):
            if self._reached:
                await writer.recheck(self._reached)
            await writer.start()
            await writer.reader.check_events(writer.reader.position)
            await self._wait_for_clock(writer)
            try:
                await self._decide(writer)
            finally:
                self._reached = writer.reader.position

    async def _decide(self, writer: GateWriter) -> None:
        active = signed = time.monotonic()
        waiting: list[Record] = []
        while True:
            waiting = waiting or await self._log.read(
                "events", self._partition_ref.partition, writer.next_offset, _TICK
            )
            records = waiting[:_STEP_RECORDS]
            del waiting[:_STEP_RECORDS]
            if time.monotonic() - active > PAUSE_SECONDS:
                await writer.recheck(writer.reader.position)
            # One block from a clock that jumped ahead would end every hold and open run.
            while self._is_skewed(now := self._clock()):
                await self._wait_for_clock(writer)
                await writer.recheck(writer.reader.position)
            active = time.monotonic()
            if not await writer.step(records, now):
                await writer.save_if_due()
            if writer.checkpointed != writer.reader.head.size and active - signed >= _CHECKPOINT_SECONDS:
                await self._checkpoint(writer)
                signed = active

    async def _wait_for_clock(self, writer: GateWriter) -> None:
        """Return once this machine's clock agrees with the broker's. Until then the partition is not served."""
        await self._checkpoint(writer)
        while self._is_skewed(self._clock()):
            self.writer = None
            logger.error("this machine's clock is more than 5 s from the broker's; not deciding until it is set")
            await asyncio.sleep(1)
            await self._checkpoint(writer)
        self.writer = writer

    async def _checkpoint(self, writer: GateWriter) -> None:
        """Write a checkpoint, and learn the broker's time from its acknowledgement. Repeating one is harmless."""
        broker_time = (await writer.checkpoint()).time
        self._broker_lead = None if broker_time is None else broker_time - time.monotonic_ns() // 1000

    def _is_skewed(self, now: int) -> bool:
        return self._broker_lead is not None and abs(now - self._broker_lead - time.monotonic_ns() // 1000) > MAX_SKEW
