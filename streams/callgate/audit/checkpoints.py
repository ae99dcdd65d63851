"""Finds a partition's current checkpoint, reads the ledger up to it, and collects heads for an auditor to save."""

import time
from collections.abc import Iterator

from callgate.client.connection import Connection
from callgate.errors import LedgerDamaged, UsageError
from callgate.ledger.gate_view import whole_state
from callgate.ledger.reader import LedgerReader
from callgate.log.protocol import Record
from callgate.log.search import newest
from callgate.proof.chain import CountedBlock
from callgate.proof.checkpoints import read_checkpoint
from callgate.proof.seals import key_of
from callgate.records.exports import Sealed
from callgate.records.ledger import Checkpoint
from callgate.verify.saved_heads import SavedHeads, check_extends

# A running gate signs a head within about a second.
_WAIT_SECONDS = 5


class CheckpointedLedger:
    """One partition's ledger, up to its newest checkpoint by a key that is not revoked.

    Exports, receipts and saved heads all get their checkpoint and the revoked keys from here.
    """

    def __init__(self, connection: Connection, partition: int) -> None:
        log, self._trust, self._partition = connection.log, connection.trust, partition
        connection.transport.refresh()
        state = whole_state(connection.view(partition))
        size, self.revoked = state.size, frozenset(state.scopes[""].revoked)
        connection.transport.refresh()
        deadline = time.monotonic() + (0 if connection.is_embedded else _WAIT_SECONDS)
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
        self.reader = LedgerReader(log, connection.partition_ref(partition))

    def blocks(self) -> Iterator[CountedBlock]:
        """Yield the blocks up to the checkpoint, and then raise LedgerDamaged if they do not lead to it."""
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


def current_heads(connection: Connection, earlier: SavedHeads | None = None) -> SavedHeads:
    """Return the current heads. Raise LedgerDamaged unless the ledger leads to them, and extends the earlier ones."""
    before = earlier.opened(connection.trust) if earlier else {}
    sealed, revoked = [], set(earlier.revoked if earlier else ())
    for partition in sorted({*connection.partitions(connection.credentials.scope), *before}):
        ledger, old = CheckpointedLedger(connection, partition), before.get(partition)
        roots = [each.head.root for each in ledger.blocks() if old and each.head.size == old.size]
        if old and old.size:
            check_extends(old, ledger.checkpoint.size, roots[0] if roots else b"", "the ledger")
        sealed.append(ledger.sealed)
        revoked |= ledger.revoked
    return SavedHeads(sealed, sorted(revoked))
