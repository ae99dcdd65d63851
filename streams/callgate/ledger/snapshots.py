"""Saving and restoring a processor's state, so that a start does not take longer as the ledger grows.

The parts go to `snapshots`, encrypted, and a sealed record on `checkpoints` names them. Each processor has two slots
and writes over the older, which also deletes the key of what was there.

A snapshot is only a cache. One that is incomplete, has another layout or does not match the ledger is passed over, and
the processor starts from the other slot or from the first entry.
"""

import sys
from functools import cache
from hashlib import sha256
from typing import Generic, NamedTuple

from msgspec import MsgspecError, Struct, msgpack
from msgspec.inspect import type_info

from callgate.ledger.reader import LedgerReader, Position
from callgate.log.protocol import Record
from callgate.log.search import at, newest
from callgate.processors.processor import Processor, S
from callgate.proof.seals import BadSeal, Signer
from callgate.records.codec import Unreadable, decode, encode
from callgate.records.ledger import Snapshot
from callgate.records.versions import ASSURANCE, RULING

_PART = 1024 * 1024  # each is copied several times on its way to the log


class SavedState(Struct, Generic[S]):
    """What a snapshot holds: a processor's state, and the position in the ledger that it reflects."""

    position: Position
    state: S


class Capture(NamedTuple):
    """An encoded `SavedState` that has yet to be stored."""

    data: bytes
    size: int  # in entries


class Snapshots(Generic[S]):
    """The two snapshot slots of one processor on one partition."""

    def __init__(self, reader: LedgerReader, processor: Processor[S]) -> None:
        self._reader, self._processor = reader, processor
        self._slots = [f"snapshot/{processor.name}/{slot}".encode() for slot in "ab"]  # the next to be written first
        self.size = 0  # in entries, of the latest
        self.length = 0  # in bytes

    def capture(self, state: S) -> Capture:
        """Encode the state, which must reflect exactly the entries up to the reader's position."""
        return Capture(msgpack.encode(SavedState(self._reader.position, state)), self._reader.head.size)

    async def store(self, capture: Capture, signer: Signer) -> None:
        """Write a capture over the older slot. Only one call may be in progress at a time."""
        reader, slot, (data, size) = self._reader, self._slots[0], capture
        log, partition = reader.log, reader.partition_ref.partition
        cipher = await reader.keyring.make(b"/" + slot)
        parts, digest = [], sha256()
        for number, start in enumerate(range(0, len(data), _PART)):
            digest.update(plain := data[start : start + _PART])
            part = (b"%s/%d" % (slot, number), cipher.encrypt(plain), b"")
            parts.append((await log.append("snapshots", partition, [part])).offset)
        # A larger snapshot in this slot has left parts that nothing can decrypt any more; they are harmless.
        names = (reader.partition_ref.trust.deployment, partition, self._processor.name, _layout(self._processor.state))
        value = encode(Snapshot(*names, size, digest.digest(), parts))
        await log.append("checkpoints", partition, [(slot, value, signer.seal("snapshot", [value])[0])])
        self._slots.reverse()
        self.size, self.length = size, len(data)

    async def restore(self) -> SavedState[S] | None:
        """The newest snapshot that is whole and belongs to this ledger."""
        untried = set(self._slots)

        def sealed(records: list[Record]) -> tuple[bytes, Snapshot] | None:
            found = ((r.key, snapshot) for r in records if r.key in untried and (snapshot := self._unseal(r)))
            return next(found, None)

        reader = self._reader
        while untried and (found := await newest(reader.log, "checkpoints", reader.partition_ref.partition, sealed)):
            slot, snapshot = found
            untried.remove(slot)
            if saved := await self._load(snapshot):
                self._slots.sort(key=slot.__eq__)
                return saved
        return None

    def _unseal(self, record: Record) -> Snapshot | None:
        partition_ref = self._reader.partition_ref
        try:
            partition_ref.trust.from_gate("snapshot", record.value, record.seal)
            snapshot = decode(record.value, Snapshot)
        except (BadSeal, Unreadable):
            return None
        names = (snapshot.deployment, snapshot.partition, snapshot.processor)
        return (
            snapshot
            if names == (partition_ref.trust.deployment, partition_ref.partition, self._processor.name)
            else None
        )

    async def _load(self, snapshot: Snapshot) -> SavedState[S] | None:
        reader, data = self._reader, bytearray()
        if snapshot.layout != _layout(self._processor.state):
            return None
        for offset in snapshot.parts:
            part = await at(reader.log, "snapshots", reader.partition_ref.partition, offset)
            data += (part and len(part.value) >= 36 and await reader.keyring.decrypt(part.value)) or b""
        if sha256(data).digest() != snapshot.digest:
            return None
        try:
            saved: SavedState[S] = msgpack.decode(data, type=SavedState[self._processor.state])  # type: ignore[name-defined]
        except MsgspecError:
            return None
        if not await reader.still_holds(saved.position):
            return None
        self.size, self.length = snapshot.size, len(data)
        return saved


@cache
def _layout(state: type[Struct]) -> bytes:
    """A digest of the state's types and the ledger's rules. A snapshot is restored only under the same digest."""
    return sha256(repr((RULING, ASSURANCE, sys.byteorder, type_info(state), type_info(Position))).encode()).digest()
