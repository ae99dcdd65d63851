"""Driving a pure processor along one partition's ledger."""

import time
from collections.abc import Sequence
from typing import Generic

from callgate.errors import UsageError
from callgate.log.protocol import Log, Record
from callgate.processors.fold import Fold, Output, Place, S, key_of_run
from callgate.proof.seals import Signer
from callgate.records.events import Erasure
from callgate.records.ledger import SEMANTICS, Posting
from callgate.worker.outlet import Outlet
from callgate.worker.reader import LedgerReader
from callgate.worker.snapshots import Snapshots

# A snapshot is due after this many entries, or more where the state is large, so that its cost per entry is flat.
SNAPSHOT_ENTRIES = 1000
_SNAPSHOT_BYTES_PER_ENTRY = 200
_SNAPSHOT_SECONDS = 2


class Follower(Generic[S]):
    """With a signer it publishes outputs and takes snapshots; without one it only reads.

    After any exception its state may be ahead of or behind what it published. Drop it and start another.
    """

    def __init__(self, log: Log, place: Place, fold: Fold[S], signer: Signer | None = None) -> None:
        self.log, self.place, self.fold = log, place, fold
        self.reader = LedgerReader(log, place)
        self.state = fold.state()
        self.outlet = Outlet(log, place, fold.stream, signer) if signer else None
        self._signer = signer
        self._snapshots = Snapshots(self.reader, fold)
        self._snapshot_after = 0.0
        self._erased: list[bytes] = []

    async def start(self) -> None:
        await self.reader.check_beginning()
        if saved := await self._snapshots.restore():
            self.reader.position, self.state = saved.position, saved.state
        if self.outlet:
            await self.outlet.resume()

    async def catch_up(self) -> None:
        while await self.advance():
            pass

    async def advance(self, wait: float = 0) -> bool:
        """Take in one stretch of the ledger. False if there was nothing new."""
        records = await self.log.read("ledger", self.place.partition, self.reader.position.offset, wait)
        if records:
            await self.take(records)
        return bool(records)

    async def take(self, records: Sequence[Record]) -> None:
        """The records must be the next ones of the ledger."""
        if self.outlet:
            await self.outlet.resume()
        outputs: list[Output] = []
        for record in records:
            if counted := self.reader.accept(record):
                if counted.block.semantics > SEMANTICS:
                    raise UsageError("the ledger was written under newer rules than this version's: upgrade callgate")
                for posting in await self.reader.postings(counted):
                    if output := self._step(posting):
                        outputs.append(output)
        await self._deliver(outputs)

    def _step(self, posting: Posting) -> Output | None:
        output = self.fold.step(self.place, self.state, posting)
        entry, outlet = posting.entry, self.outlet
        if isinstance(posting.event, Erasure) and entry.decision == "ALLOW":
            self._erased.append(key_of_run(posting.scope, posting.run))
        if self.fold.adopt and output and outlet and output.sequence == outlet.next - 1:
            self.fold.adopt(self.state, outlet.last)
        return output

    async def _deliver(self, outputs: Sequence[Output]) -> None:
        """Outputs come before the snapshot, because a start never makes again what its snapshot covers."""
        erased, self._erased = self._erased, []
        for run in erased:
            self.reader.keyring.retire(run)
        if self.outlet is None or self._signer is None:
            return
        await self.outlet.publish(outputs)
        snapshots = self._snapshots
        due = snapshots.size + max(SNAPSHOT_ENTRIES, snapshots.length // _SNAPSHOT_BYTES_PER_ENTRY)
        if erased or (self.reader.head.size >= due and time.monotonic() >= self._snapshot_after):
            # Either slot may hold an erased run's values.
            for _ in range(2 if erased else 1):
                await snapshots.save(self.state, self._signer)
            self._snapshot_after = time.monotonic() + _SNAPSHOT_SECONDS
