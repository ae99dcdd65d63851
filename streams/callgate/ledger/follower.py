"""Driving a pure processor along one partition's ledger.

Call `start`, which restores the newest snapshot, and then `catch_up`, `advance` or `take` as the ledger grows. For each
batch of records the follower:

1. keeps the blocks that count, and decodes their entries;
2. steps the processor through those entries;
3. publishes the outputs that no writer has published yet;
4. takes a snapshot, if one is due or a run was erased.

Outputs depend only on the ledger, so a follower that crashes between two steps loses nothing. The next one computes the
same outputs again, and publishes those that are missing.
"""

import time
from collections.abc import Coroutine, Sequence
from typing import Any, Generic

from callgate.errors import LedgerDamaged
from callgate.ledger.publisher import Publisher
from callgate.ledger.reader import RESTORE, LedgerReader
from callgate.ledger.snapshots import Capture, Snapshots
from callgate.log.protocol import Log, Record
from callgate.processors.processor import Processor, S
from callgate.proof.outputs import Output
from callgate.proof.seals import Signer
from callgate.proof.trust import PartitionRef
from callgate.records.entries import DecodedEntry
from callgate.records.routing import key_of_run
from callgate.records.times import SECOND

# A snapshot is due after this many entries, or more where the state is large, so that its cost per entry is flat.
SNAPSHOT_ENTRIES = 1000
_SNAPSHOT_BYTES_PER_ENTRY = 120
# However large it is, one is due once those entries span this long. That bounds the checkpoints before it too.
_SNAPSHOT_SPAN = 600 * SECOND
# Under load the next waits this many times as long as the last took, up to a limit.
_SNAPSHOT_REST, _SNAPSHOT_REST_SECONDS = 50, 2


def erased_runs(decoded_entries: Sequence[DecodedEntry]) -> list[bytes]:
    """The routing keys of the runs that these entries erase."""
    return [key_of_run(each.scope, each.run) for each in decoded_entries if each.is_erasure]


class Follower(Generic[S]):
    """One processor on one partition. With a signer it publishes outputs and takes snapshots; without, it only reads.

    After any exception its state may be ahead of or behind what it published. Drop it and start another.
    """

    def __init__(
        self, log: Log, partition_ref: PartitionRef, processor: Processor[S], signer: Signer | None = None
    ) -> None:
        self.log, self.partition_ref, self.processor = log, partition_ref, processor
        self.reader = LedgerReader(log, partition_ref)
        self.state = processor.state()
        self.publisher = Publisher(log, partition_ref, processor.stream, signer) if signer else None
        self._signer = signer
        self._snapshots = Snapshots(self.reader, processor)
        self._snapshot_after = 0.0
        self._unsaved_since = self._time = 0  # ledger times: the first entry after the snapshot, and the last

    async def start(self) -> None:
        await self.reader.check_beginning()
        if saved := await self._snapshots.restore():
            self.reader.position, self.state = saved.position, saved.state
        if self.publisher:
            await self.publisher.resume()

    async def catch_up(self) -> None:
        while await self.advance():
            pass

    async def catch_up_to_promises(self, verdicts: int) -> None:
        """Catch up, and refuse a ledger that is shorter than its checkpoint or than the number of verdicts seen."""
        # Read before the ledger, so that what another gate writes meanwhile cannot look like a loss.
        signed = await self.reader.last_checkpoint()
        await self.catch_up()
        head = self.reader.head
        if signed and signed[0].size == head.size and signed[0].root != head.root:
            raise LedgerDamaged(f"partition {head.partition} of the ledger differs from its last checkpoint. {RESTORE}")
        if head.size < (promised := max(verdicts, signed[0].size if signed else 0)):
            raise LedgerDamaged(
                f"partition {head.partition} of the ledger ends at entry {head.size}, "
                f"but a verdict or checkpoint shows that it had {promised}. {RESTORE}"
            )

    async def advance(self, wait: float = 0) -> bool:
        """Read and process one batch of the ledger's records. Returns False if there was nothing new."""
        records = await self.log.read("ledger", self.partition_ref.partition, self.reader.position.offset, wait)
        if records:
            await self.take(records)
        return bool(records)

    async def take(self, records: Sequence[Record]) -> None:
        """Process these records, which must be the next ones of the ledger."""
        if self.publisher:
            await self.publisher.resume()
        decoded_entries: list[DecodedEntry] = []
        for record in records:
            if counted := self.reader.accept(record):
                decoded_entries += await self.reader.decoded_entries(counted)
        if decoded_entries:
            self._note_span(decoded_entries[0].entry.time, decoded_entries[-1].entry.time)
        await self._deliver(decoded_entries, [output for output in map(self._step, decoded_entries) if output])

    def _step(self, decoded: DecodedEntry) -> Output | None:
        output, publisher = self.processor.step(self.partition_ref, self.state, decoded), self.publisher
        if self.processor.adopt and output and publisher and output.sequence == publisher.next - 1:
            self.processor.adopt(self.state, publisher.last)
        return output

    def _note_span(self, first: int, last: int) -> None:
        self._unsaved_since, self._time = self._unsaved_since or first, last

    async def _deliver(self, decoded_entries: Sequence[DecodedEntry], outputs: Sequence[Output]) -> None:
        """Publish the outputs before any snapshot, because a restart never repeats what its snapshot covers."""
        erased = erased_runs(decoded_entries)
        for run in erased:
            self.reader.keyring.retire(run)
        if self.publisher is None:
            return
        await self.publisher.publish(outputs)
        # Either snapshot slot may hold an erased run's values, so both are written over.
        for _ in range(2 if erased else 0):
            await self.save()
        await self.save_if_due()

    async def save_if_due(self) -> None:
        """Take a snapshot if one is due. Call it when the ledger is quiet too, so that the end of a burst is saved."""
        if self._is_snapshot_due():
            await self.save()

    def _is_snapshot_due(self) -> bool:
        unsaved = self.reader.head.size - self._snapshots.size
        if unsaved < SNAPSHOT_ENTRIES or time.monotonic() < self._snapshot_after:
            return False
        is_old = self._time - self._unsaved_since >= _SNAPSHOT_SPAN
        return is_old or unsaved >= self._snapshots.length // _SNAPSHOT_BYTES_PER_ENTRY

    async def save(self) -> None:
        await self._capture()

    def _capture(self) -> Coroutine[Any, Any, None]:
        """Copy the state at once, and return the coroutine that stores the copy."""
        began, self._unsaved_since = time.monotonic(), 0
        return self._store_snapshot(self._snapshots.capture(self.state), began)

    async def _store_snapshot(self, capture: Capture, began: float) -> None:
        assert self._signer
        await self._snapshots.store(capture, self._signer)
        ended = time.monotonic()
        self._snapshot_after = ended + min((ended - began) * _SNAPSHOT_REST, _SNAPSHOT_REST_SECONDS)
