"""Checks a receipt, which proves that one entry is in a deployment's ledger, with the root public key alone.

1. The receipt leads from the root key through a gate's certificate to a signed checkpoint, and from the entry to that
   checkpoint's root. `callgate.proof.receipts` checks this, which stops a forged or changed entry.
2. The gate's key is not revoked in the saved heads, if they are given. This stops a receipt made with a stolen key.
3. The checkpoint agrees with a saved head of the same size. This stops a receipt from a second history, but only at
   that size, since a receipt holds no proof that one head extends another.
"""

from msgspec import Struct

from callgate.errors import LedgerDamaged
from callgate.proof.merkle_proofs import BadProof
from callgate.proof.receipts import Proven, prove
from callgate.records.entries import DecodedEntry, decode_entry
from callgate.verify.saved_heads import SavedHeads


class BadReceipt(LedgerDamaged):
    """The receipt is malformed or fails a check, so it proves nothing."""


class Receipt(Struct, frozen=True):
    """The entry that a valid receipt proves, and the checkpoint that it is proved against. It holds no
    private values.
    """

    proven: Proven
    decoded: DecodedEntry


def check(text: str, root_key: bytes, heads: SavedHeads | None = None) -> Receipt:
    """Return what the receipt proves, or raise BadReceipt. Without `heads`, a later revocation cannot be detected."""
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
