"""TODO"""

from pathlib import Path

from msgspec import MsgspecError, Struct, json

from callgate.errors import LedgerDamaged, UsageError
from callgate.files import read_text
from callgate.proof.checkpoints import read_checkpoint
from callgate.proof.trust import Trust
from callgate.records.exports import Sealed
from callgate.records.ledger import Checkpoint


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
