"""The gate as a long-running service on one partition."""

import asyncio
import logging
import time
from collections.abc import Callable

from callgate.errors import LogUnavailable
from callgate.log.protocol import Log
from callgate.processors.fold import Place
from callgate.proof.seals import Signer
from callgate.records.times import SECOND
from callgate.worker.clock import wall_clock
from callgate.worker.writer import GateWriter, Overtaken

MAX_SKEW = 5 * SECOND
_TICK = 0.25
_CHECKPOINT_SECONDS = 1
_PAUSE_SECONDS = 2

logger = logging.getLogger("callgate.gate")


class GateService:
    def __init__(self, log: Log, place: Place, signer: Signer, clock: Callable[[], int] = wall_clock) -> None:
        self._log, self._place, self._signer, self._clock = log, place, signer, clock
        self.writer: GateWriter | None = None  # None while it is catching up

    async def run(self) -> None:
        """Until it is cancelled, or finds a fault that starting again cannot mend."""
        while True:
            try:
                await self._serve()
            except Overtaken:
                logger.warning("partition %d: another gate wrote first; catching up", self._place.partition)
            except LogUnavailable as error:
                logger.warning("partition %d: %s", self._place.partition, error)
                await asyncio.sleep(0.5)
            finally:
                self.writer = None

    async def _serve(self) -> None:
        writer = GateWriter(self._log, self._place, self._signer)
        await writer.start()
        lead = await self._broker_lead(writer)
        self.writer = writer
        active = signed = time.monotonic()
        while True:
            records = await self._log.read("events", self._place.partition, writer.next_offset, _TICK)
            if time.monotonic() - active > _PAUSE_SECONDS:
                await writer.recheck()
            # Ledger time never goes back, so one block from a clock that jumped would spoil every deadline.
            while self._is_skewed(now := self._clock(), lead):
                lead = await self._broker_lead(writer)
                if self._is_skewed(self._clock(), lead):
                    logger.error(
                        "this machine's clock is more than 5 s from the broker's; not deciding until it is set"
                    )
                    await asyncio.sleep(1)
                await writer.recheck()
            active = time.monotonic()
            await writer.step(records, now)
            if writer.checkpointed != writer.reader.head.size and active - signed >= _CHECKPOINT_SECONDS:
                lead, signed = await self._broker_lead(writer), active

    @staticmethod
    async def _broker_lead(writer: GateWriter) -> int | None:
        """The broker's time less our monotonic clock. A checkpoint is a harmless write to learn it from."""
        broker_time = (await writer.checkpoint()).time
        return None if broker_time is None else broker_time - time.monotonic_ns() // 1000

    @staticmethod
    def _is_skewed(now: int, lead: int | None) -> bool:
        return lead is not None and abs(now - lead - time.monotonic_ns() // 1000) > MAX_SKEW
