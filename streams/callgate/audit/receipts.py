"""Receipts: proof that one entry of a call is in the ledger, for someone who is given nothing else."""

from msgspec import Struct

from callgate.audit.checkpoints import Checkpointed
from callgate.audit.history import History
from callgate.audit.index import CallRow
from callgate.errors import LedgerDamaged, UsageError
from callgate.proof.merkle import leaf_hash
from callgate.proof.merkle_proofs import BadProof, inclusion_proof
from callgate.proof.receipts import Proven, prove, render
from callgate.proof.seals import certificate_of
from callgate.records.entries import DecodedEntry, decode_entry
from callgate.records.events import Execution, Intent
from callgate.verify.saved_heads import SavedHeads


class BadReceipt(LedgerDamaged):
    """The receipt proves nothing."""


class Receipt(Struct, frozen=True):
    """What a good receipt shows. It holds no private value."""

    proven: Proven
    decoded: DecodedEntry


def deciding(decoded_entries: list[DecodedEntry]) -> DecodedEntry:
    """Of a call's entries, the last that decided whether it may run: its grant, hold or refusal."""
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
    index = deciding(decoded_entries).entry.sequence if entry is None else entry
    if index not in sequences:
        raise UsageError(f"call {call.id} has the entries {', '.join(map(str, sequences))}, and not {index}")
    ledger = Checkpointed(history.connection, call.partition)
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


def check(text: str, root_key: bytes, heads: SavedHeads | None = None) -> Receipt:
    """Raises BadReceipt. A receipt cannot show that its gate's key has since been revoked; saved heads can."""
    try:
        proven = prove(text.removeprefix("\ufeff").replace("\r\n", "\n").rstrip("\n") + "\n", root_key)
        if heads:
            _check_heads(proven, heads)
    except (BadProof, LedgerDamaged) as fault:
        raise BadReceipt(f"the receipt is not valid: {fault}") from None
    return Receipt(proven, decode_entry(proven.leaf, None))


def _check_heads(proven: Proven, heads: SavedHeads) -> None:
    saved = heads.opened(proven.trust).get(proven.partition)
    if proven.key in heads.revoked:
        raise BadProof("its gate's key was revoked, so ask for a new one")
    if saved and saved.size == proven.size and saved.root != proven.root:
        raise BadProof("its checkpoint differs from the saved head, so the history has forked")
