"""Signed heads: finding the current one, reading the ledger up to it, and keeping it somewhere else."""

import time
from collections.abc import Iterator
from pathlib import Path

from msgspec import MsgspecError, Struct, json

from callgate.client.connection import Connection
from callgate.client.policy_file import read_text
from callgate.errors import LedgerDamaged, UsageError
from callgate.log.protocol import Record
from callgate.log.search import newest
from callgate.proof.chain import Counted
from callgate.proof.checkpoints import read_checkpoint
from callgate.proof.seals import key_of
from callgate.proof.trust import Trust
from callgate.records.exports import Sealed
from callgate.records.ledger import Checkpoint
from callgate.worker.reader import LedgerReader

# A running gate signs a head within about a second.
_PATIENCE = 5


class Checkpointed:
    """One partition, as far as its newest checkpoint by a key that is not revoked."""

    def __init__(self, connection: Connection, partition: int) -> None:
        log, self._trust, self._partition = connection.log, connection.trust, partition
        connection.transport.refresh()
        state = connection.state(partition)
        size, self.revoked = state.size, frozenset(state.scopes[""].revoked)
        connection.transport.refresh()
        deadline = time.monotonic() + (0 if connection.is_embedded else _PATIENCE)
        while True:
            found = log.run(newest(log, "checkpoints", partition, self._largest))
            if (found and found[0].size >= size) or time.monotonic() >= deadline:
                break
            time.sleep(0.05)
        if found is None:
            raise UsageError(
                f"partition {partition} has no checkpoint by a gate key that is still good: "
                "run a gate, with new credentials (callgate keys certify) if its own were revoked"
            )
        self.checkpoint, self.sealed = found
        self.unsigned = max(0, size - self.checkpoint.size)  # entries that no gate has signed a head for yet
        self.reader = LedgerReader(log, connection.place(partition))

    def blocks(self) -> Iterator[Counted]:
        """Raises LedgerDamaged at the end, unless they led to the checkpoint."""
        reader, checkpoint = self.reader, self.checkpoint
        for counted in reader.blocks() if checkpoint.size else ():
            yield counted
            if counted.head.size >= checkpoint.size:
                break
        if (reader.head.size, reader.head.root) != (checkpoint.size, checkpoint.root):
            raise LedgerDamaged(f"partition {self._partition} differs from its checkpoint: run `callgate replay`")

    def _largest(self, records: list[Record]) -> tuple[Checkpoint, Sealed] | None:
        found = (
            (head, Sealed(record.value, record.seal))
            for record in records
            if (head := read_checkpoint(self._trust, record.value, record.seal))
            and head.partition == self._partition
            and key_of(record.seal) not in self.revoked
        )
        return max(found, key=lambda pair: pair[0].size, default=None)


class SavedHeads(Struct, forbid_unknown_fields=True):
    """What `callgate checkpoint` writes. It is worth only as much as the place where it is kept."""

    checkpoints: list[Sealed]
    revoked: list[bytes]

    def opened(self, trust: Trust) -> dict[int, Checkpoint]:
        heads = [read_checkpoint(trust, each.value, each.seal) for each in self.checkpoints]
        if not heads or None in heads:
            raise LedgerDamaged("the saved head is of another deployment, or has been changed")
        return {head.partition: head for head in heads if head}

    def text(self) -> bytes:
        return json.format(json.encode(self)) + b"\n"


def read_heads(path: Path) -> SavedHeads:
    try:
        return json.decode(read_text(path), type=SavedHeads)
    except (MsgspecError, RecursionError):
        raise UsageError(f"{path} is not a file that `callgate checkpoint` wrote: name another") from None


def current_heads(connection: Connection, earlier: SavedHeads | None = None) -> SavedHeads:
    """Raises LedgerDamaged unless the ledger leads to them, and through the earlier ones."""
    before = earlier.opened(connection.trust) if earlier else {}
    sealed, revoked = [], set(earlier.revoked if earlier else ())
    for partition in sorted({*connection.partitions(connection.credentials.scope), *before}):
        ledger, old = Checkpointed(connection, partition), before.get(partition)
        roots = [each.head.root for each in ledger.blocks() if old and each.head.size == old.size]
        if old and old.size:
            check_extends(old, ledger.checkpoint.size, roots[0] if roots else b"", "the ledger")
        sealed.append(ledger.sealed)
        revoked |= ledger.revoked
    return SavedHeads(sealed, sorted(revoked))


def check_extends(old: Checkpoint, size: int, root_then: bytes, what: str) -> None:
    if size < old.size:
        raise LedgerDamaged(
            f"partition {old.partition} of {what} has {size} entries, but the saved head shows {old.size}: "
            "its tail was cut, or it is an older copy"
        )
    if root_then != old.root:
        raise LedgerDamaged(
            f"the first {old.size} entries of partition {old.partition} of {what} are not those of the saved head: "
            "the history has forked"
        )
