"""Reading a partition's ledger: the blocks that count, and their entries with events and values."""

from collections.abc import Iterator
from functools import partial
from hashlib import sha256

from msgspec import Struct

from callgate.errors import LedgerDamaged, UsageError
from callgate.log.partition import partition_of
from callgate.log.protocol import Log, Record, scan
from callgate.log.search import at, newest
from callgate.processors.fold import Place
from callgate.proof.chain import Counted, Head, extend
from callgate.proof.seals import BadSeal
from callgate.proof.trust import Trust
from callgate.records.codec import Decoder, Unreadable, decode
from callgate.records.events import OWN, SIGNED, Cause
from callgate.records.ledger import Checkpoint, Entry, Posting, Private, post
from callgate.worker.keyring import Keyring

CHECKPOINT_KEY = b"head"
RESTORE = "Restore it before any gate runs again (docs/operations.md)"

read_cause = Decoder[Cause](*SIGNED, *OWN).read
_read_entry = Decoder(Entry).read
_read_private = Decoder(Private).read


def place_of(trust: Trust, partition: int) -> Place:
    return Place(trust, partition, partial(partition_of, partitions=trust.partitions))


def posting_of(leaf: bytes, private: bytes | None) -> Posting:
    """From an entry's stored bytes and its decrypted values."""
    try:
        entry = _read_entry(leaf)
        if private is not None and sha256(private).digest() != entry.private:
            raise LedgerDamaged(f"the values beside entry {entry.sequence} are not the ones that it names")
        return post(entry, read_cause(entry.event), None if private is None else _read_private(private))
    except Unreadable as error:
        raise UsageError(f"the ledger has an entry that this version cannot read ({error}): upgrade callgate") from None


class Position(Struct, frozen=True):
    """How far a ledger has been read."""

    head: Head
    offset: int = 0  # of the next record
    last_offset: int = -1  # of the last block that counted
    last_seal: bytes = b""


class LedgerReader:
    def __init__(self, log: Log, place: Place, position: Position | None = None) -> None:
        self.log, self.place = log, place
        self.position = position or Position(Head(place.partition))
        self.keyring = Keyring(log, place.partition)

    @property
    def head(self) -> Head:
        return self.position.head

    def accept(self, record: Record) -> Counted | None:
        """Take the next record of the ledger."""
        before = self.position
        counted = extend(self.place.trust, before.head, record.value, record.seal)
        if counted:
            self.position = Position(counted.head, record.offset + 1, record.offset, record.seal)
        else:
            self.position = Position(before.head, record.offset + 1, before.last_offset, before.last_seal)
        return counted

    async def postings(self, counted: Counted) -> list[Posting]:
        decrypt = self.keyring.decrypt
        pairs = zip(counted.body.entries, counted.body.private, strict=True)
        return [posting_of(leaf, await decrypt(stored) if stored else None) for leaf, stored in pairs]

    def blocks(self) -> Iterator[Counted]:
        """The blocks from here to the ledger's present end, for blocking code."""
        for record in scan(self.log, "ledger", self.place.partition, self.position.offset):
            if counted := self.accept(record):
                yield counted

    async def check_beginning(self) -> None:
        first = await at(self.log, "ledger", self.place.partition, 0)
        if first is None:
            raise LedgerDamaged(f"partition {self.place.partition} of the ledger has lost its beginning. {RESTORE}")
        if first.value != self.place.trust.genesis:
            raise UsageError("these credentials are for another deployment than the one in this log")

    async def check_events(self, position: Position) -> None:
        """The gate would pass over new events, unseen, until their offsets had reached the old ones."""
        partition, offset = self.place.partition, position.head.next_offset
        if (end := await self.log.end("events", partition)) < offset:
            raise LedgerDamaged(
                f"partition {partition} of `events` ends at offset {end}, but the ledger has read it up to {offset}. "
                f"Restore it with its offsets, or write {offset - end} empty records to it (docs/operations.md)"
            )

    async def still_holds(self, position: Position) -> bool:
        """Whether the last block that counted is still where it was."""
        if position.last_offset < 0:
            return True
        record = await at(self.log, "ledger", self.place.partition, position.last_offset)
        if record is None or record.seal != position.last_seal:
            return False
        try:
            return bool(self.place.trust.from_gate("block", record.value, record.seal))
        except BadSeal:
            return False

    async def last_checkpoint(self) -> tuple[Checkpoint, Record] | None:
        return await newest(self.log, "checkpoints", self.place.partition, self._largest_checkpoint)

    def _largest_checkpoint(self, records: list[Record]) -> tuple[Checkpoint, Record] | None:
        found = []
        for record in (record for record in records if record.key == CHECKPOINT_KEY):
            try:
                self.place.trust.from_gate("checkpoint", record.value, record.seal)
                checkpoint = decode(record.value, Checkpoint)
            except (BadSeal, Unreadable):
                continue
            if (checkpoint.deployment, checkpoint.partition) == (self.place.trust.deployment, self.place.partition):
                found.append((checkpoint, record))
        return max(found, key=lambda pair: pair[0].size, default=None)
