"""The correlator or assurance as a long-running service on one partition.

A Faust agent offers the service each record that it consumes, which only saves a read of the log. If the offered
records are not exactly the next ones, or none come for a second, the service reads the log itself.
"""

import asyncio
import contextlib
from typing import Any

from callgate.ledger.follower import Follower
from callgate.log.protocol import Log, Record
from callgate.processors.processor import Processor
from callgate.proof.seals import Signer
from callgate.proof.trust import PartitionRef

_INBOX_BYTES = 4 * 1024 * 1024
_QUIET_SECONDS = 1


class FollowerService:
    def __init__(self, log: Log, partition_ref: PartitionRef, processor: Processor[Any], signer: Signer) -> None:
        self._log, self._partition_ref, self._processor, self._signer = log, partition_ref, processor, signer
        self.follower: Follower[Any] | None = None  # None until it has its snapshot
        self._inbox: list[Record] = []
        self._bytes = 0
        self._arrived = asyncio.Event()

    @property
    def is_serving(self) -> bool:
        return self.follower is not None

    def offer(self, record: Record) -> None:
        """Queue a record without waiting, so that a long catch-up cannot hold up a rebalance.

        A full queue is dropped, and those records are read from the log instead.
        """
        if self._bytes > _INBOX_BYTES:
            self._inbox, self._bytes = [], 0
        self._inbox.append(record)
        self._bytes += len(record.value) + len(record.seal) + 200
        self._arrived.set()

    async def run(self) -> None:
        follower = Follower(self._log, self._partition_ref, self._processor, self._signer)
        await follower.start()
        self.follower = follower
        try:
            await follower.catch_up()
            while True:
                await self._feed(follower)
        finally:
            self.follower = None

    async def _feed(self, follower: Follower[Any]) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_QUIET_SECONDS):
                await self._arrived.wait()
        self._arrived.clear()
        offered, self._inbox, self._bytes = self._inbox, [], 0
        offset = follower.reader.position.offset
        new = [record for record in offered if record.offset >= offset]
        if new and all(record.offset == expected for expected, record in enumerate(new, offset)):
            await follower.take(new)
        else:
            await follower.catch_up()
            await follower.save_if_due()
