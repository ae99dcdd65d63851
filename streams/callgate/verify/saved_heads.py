"""Checkpoints that an auditor saved earlier, against which a later ledger or export is checked.

Any signed beginning of a ledger verifies, and whoever holds a gate's key can sign a second history. Only a head that
was kept out of the operator's reach exposes either.
"""

from pathlib import Path

from msgspec import MsgspecError, Struct, json

from callgate.errors import LedgerDamaged, UsageError
from callgate.files import read_text
from callgate.proof.checkpoints import read_checkpoint
from callgate.proof.trust import Trust
from callgate.records.exports import Sealed
from callgate.records.ledger import Checkpoint


class SavedHeads(Struct, forbid_unknown_fields=True):
    """The file that `callgate checkpoint` writes.

    It also lists the revoked keys, because a thief can leave a revocation out of a history of their own. No signature
    covers that list, so the file is only as trustworthy as the storage that it is kept in.
    """

    checkpoints: list[Sealed]
    revoked: list[bytes]

    def opened(self, trust: Trust) -> dict[int, Checkpoint]:
        """Return the checkpoints by partition. Raise LedgerDamaged unless this deployment's gates sealed them all."""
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


def check_extends(old: Checkpoint, size: int, root_then: bytes, what: str) -> None:
    """Raise LedgerDamaged unless a history of `size` entries begins with the one that `old` signs.

    `root_then` is that history's root at the size of `old`, and `what` names the history in the message.
    """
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
