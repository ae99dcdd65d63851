"""Reading a partition's ledger: the blocks that count, and their entries with events and values.

The `ledger` topic may also hold blocks that lost a race, and records that no gate sealed. A reader puts each record to
`callgate.proof.chain.extend`, and passes over those that do not count. Its checks tell whether the log has lost
something that it once held, in which case a gate must not go on.
"""

from collections.abc import Iterator

from msgspec import Struct

from callgate.errors import LedgerDamaged, UsageError
from callgate.ledger.keyring import Keyring
from callgate.log.protocol import Log, Record, scan
from callgate.log.search import at, newest
from callgate.proof.chain import CountedBlock, Head, extend
from callgate.proof.seals import BadSeal
from callgate.proof.trust import PartitionRef
from callgate.records.codec import Unreadable, decode
from callgate.records.entries import DecodedEntry, decode_entry
from callgate.records.ledger import Checkpoint

CHECKPOINT_KEY = b"head"
RESTORE = "Restore it before any gate runs again (docs/operations.md)"


class Position(Struct, frozen=True):
    """How far a ledger has been read."""

    head: Head
    offset: int = 0  # of the next record
    last_offset: int = -1  # of the last block that counted
    last_seal: bytes = b""


class LedgerReader:
    """A position in one partition's ledger, with the keyring that opens its private values."""

    def __init__(self, log: Log, partition_ref: PartitionRef, position: Position | None = None) -> None:
        self.log, self.partition_ref = log, partition_ref
        self.position = position or Position(Head(partition_ref.partition))
        self.keyring = Keyring(log, partition_ref.partition)

    @property
    def head(self) -> Head:
        return self.position.head

    def accept(self, record: Record) -> CountedBlock | None:
        """Move past the ledger's next record, and return its block if that counts."""
        before = self.position
        counted = extend(self.partition_ref.trust, before.head, record.value, record.seal)
        if counted:
            self.position = Position(counted.head, record.offset + 1, record.offset, record.seal)
        else:
            self.position = Position(before.head, record.offset + 1, before.last_offset, before.last_seal)
        return counted

    async def decoded_entries(self, counted: CountedBlock) -> list[DecodedEntry]:
        decrypt = self.keyring.decrypt
        pairs = zip(counted.body.entries, counted.body.private, strict=True)
        return [decode_entry(leaf, await decrypt(stored) if stored else None) for leaf, stored in pairs]

    def blocks(self) -> Iterator[CountedBlock]:
        """The blocks from here to the ledger's present end, for blocking code."""
        for record in scan(self.log, "ledger", self.partition_ref.partition, self.position.offset):
            if counted := self.accept(record):
                yield counted

    async def check_beginning(self) -> None:
        """Raise unless the partition starts with the genesis record of the deployment that is trusted."""
        first = await at(self.log, "ledger", self.partition_ref.partition, 0)
        if first is None:
            raise LedgerDamaged(
                f"partition {self.partition_ref.partition} of the ledger has lost its beginning. {RESTORE}"
            )
        if first.value != self.partition_ref.trust.genesis:
            raise UsageError("these credentials are for another deployment than the one in this log")

    async def check_events(self, position: Position) -> None:
        """Raise if `events` ends before the offset that the ledger has read it to.

        The gate would otherwise pass over new events, unseen, until their offsets had reached the old ones.
        """
        partition, offset = self.partition_ref.partition, position.head.next_offset
        if (end := await self.log.end("events", partition)) < offset:
            raise LedgerDamaged(
                f"partition {partition} of `events` ends at offset {end}, but the ledger has read it up to {offset}. "
                f"Restore it with its offsets, or write {offset - end} empty records to it (docs/operations.md)"
            )

    async def still_holds(self, position: Position) -> bool:
        """Whether the last block that counted is still where it was."""
        if position.last_offset < 0:
            return True
        record = await at(self.log, "ledger", self.partition_ref.partition, position.last_offset)
        if record is None or record.seal != position.last_seal:
            return False
        try:
            return bool(self.partition_ref.trust.from_gate("block", record.value, record.seal))
        except BadSeal:
            return False

    async def last_checkpoint(self) -> tuple[Checkpoint, Record] | None:
        """The largest of the newest checkpoints that a gate sealed for this partition, with its record."""
        return await newest(self.log, "checkpoints", self.partition_ref.partition, self._largest_checkpoint)

    def _largest_checkpoint(self, records: list[Record]) -> tuple[Checkpoint, Record] | None:
        found = []
        for record in (record for record in records if record.key == CHECKPOINT_KEY):
            try:
                self.partition_ref.trust.from_gate("checkpoint", record.value, record.seal)
                checkpoint = decode(record.value, Checkpoint)
            except (BadSeal, Unreadable):
                continue
            if (checkpoint.deployment, checkpoint.partition) == (
                self.partition_ref.trust.deployment,
                self.partition_ref.partition,
            ):
                found.append((checkpoint, record))
        return max(found, key=lambda pair: pair[0].size, default=None)
