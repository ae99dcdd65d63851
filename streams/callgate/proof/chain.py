"""Which blocks count. Every reader and every writer of a ledger follows this one rule."""

from msgspec import Struct, field

from callgate.errors import LedgerDamaged, UsageError
from callgate.proof.merkle import EMPTY_ROOT, Frontier
from callgate.proof.seals import BadSeal
from callgate.proof.trust import Trust
from callgate.records.codec import Unreadable, decode, encode
from callgate.records.ledger import Block, BlockBody
from callgate.records.versions import FORMAT, RULING


class Head(Struct, frozen=True):
    """Where a partition's chain of blocks ends."""

    partition: int
    index: int = 0  # of the next block
    root: bytes = EMPTY_ROOT
    tree: Frontier = field(default_factory=Frontier)
    next_offset: int = 0  # on `events`
    revoked: frozenset[bytes] = frozenset()

    @property
    def size(self) -> int:
        return self.tree.size

    def after(self, body: BlockBody, next_offset: int) -> "Head":
        tree = self.tree.extended(body.entries)
        revoked = self.revoked.union(body.revoked) if body.revoked else self.revoked
        return Head(self.partition, self.index + 1, tree.root(), tree, next_offset, revoked)


class CountedBlock(Struct, frozen=True):
    """A block that counts, and the head that it leads to."""

    block: Block
    body: BlockBody
    head: Head


def propose(trust: Trust, head: Head, body: BlockBody, next_offset: int) -> tuple[bytes, Head]:
    """Encode the block that would extend the head. Also return the head that follows if the block comes to count."""
    after = head.after(body, next_offset)
    block = Block(
        trust.deployment,
        FORMAT,
        RULING,
        head.partition,
        head.index,
        head.root,
        after.root,
        next_offset,
        encode(body),
    )
    return encode(block), after


def extend(trust: Trust, head: Head, value: bytes, seal: bytes) -> CountedBlock | None:
    """Judge the next record of the ledger. None means that it does not count and is passed over."""
    # 1. Anyone may have written to the topic, so what a gate did not seal is noise.
    try:
        if trust.from_gate("block", value, seal) in head.revoked:
            return None
        block = decode(value, Block)
    except BadSeal:
        return None
    except Unreadable:
        raise LedgerDamaged(f"partition {head.partition}: a gate sealed a block that has no header") from None
    # 2. A block that lost a race, or was sent twice, keeps its good seal.
    if block.deployment != trust.deployment or block.partition != head.partition or block.index < head.index:
        return None
    # 3. A gate builds only on blocks that count, so this one proves that some are missing or changed.
    where = f"partition {head.partition}, block {head.index} (from entry {head.size})"
    if block.index > head.index or block.root_before != head.root:
        raise LedgerDamaged(f"{where} is missing or changed: block {block.index} does not follow what is there")
    # 4. Skipping a block that we cannot understand would fork the ledger.
    if block.format > FORMAT:
        raise UsageError(f"{where} has format {block.format}, which this version cannot read: upgrade callgate")
    try:
        body = decode(block.body, BlockBody)
    except Unreadable:
        raise LedgerDamaged(f"{where} cannot be read") from None
    after = head.after(body, block.next_offset)
    if after.root != block.root_after or len(body.private) != len(body.entries):
        raise LedgerDamaged(f"{where} does not hold the entries that its header names")
    return CountedBlock(block, body, after)
