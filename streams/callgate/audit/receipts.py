"""Makes receipts, each of which proves that one entry of a call is in the ledger. `callgate.verify.receipts` checks
them.
"""

from callgate.audit.checkpoints import CheckpointedLedger
from callgate.audit.history import History
from callgate.audit.index import CallRow
from callgate.errors import UsageError
from callgate.proof.merkle import leaf_hash
from callgate.proof.merkle_proofs import inclusion_proof
from callgate.proof.receipts import render
from callgate.proof.seals import certificate_of
from callgate.records.entries import DecodedEntry
from callgate.records.events import Execution, Intent
from callgate.verify.receipts import BadReceipt, check

# docs/audit.md gives this module as the place to import `check` and `BadReceipt` from.
__all__ = ["BadReceipt", "check", "deciding_entry", "receipt"]


def deciding_entry(decoded_entries: list[DecodedEntry]) -> DecodedEntry:
    """Return the last of a call's entries that decided whether it may run, which is its grant, hold or refusal."""
    state, found = "none", decoded_entries[0]
    for decoded in decoded_entries:
        if decoded.entry.state not in ("none", state):
            state = decoded.entry.state
            found = decoded if isinstance(decoded.event, Intent | Execution) else found
    return found


def receipt(history: History, call: CallRow, entry: int | None = None) -> str:
    """A C2SP tlog-proof of one of the call's entries, by default the one that decided it."""
    decoded_entries = history.entries_of(call)
    sequences = [decoded.entry.sequence for decoded in decoded_entries]
    index = deciding_entry(decoded_entries).entry.sequence if entry is None else entry
    if index not in sequences:
        raise UsageError(f"call {call.id} has the entries {', '.join(map(str, sequences))}, and not {index}")
    ledger = CheckpointedLedger(history.connection, call.partition)
    if index >= ledger.checkpoint.size:
        raise UsageError(f"no checkpoint covers entry {index} yet: check that `callgate worker` is running")
    own: list[bytes] = []

    def hashed(position: int, leaf: bytes) -> bytes:
        if position == index:
            own.append(leaf)
        return leaf_hash(leaf)

    leaves = (leaf for counted in ledger.blocks() for leaf in counted.body.entries)
    hashes = (hashed(position, leaf) for position, leaf in enumerate(leaves))
    path = inclusion_proof(hashes, index, ledger.checkpoint.size)
    for _ in hashes:  # the ledger is compared with its checkpoint at its end
        pass
    return render(history.connection.trust, ledger.checkpoint, certificate_of(ledger.sealed.seal), own[0], index, path)
