"""RFC 6962 inclusion and consistency proofs. Making one reads the leaves once, in logarithmic memory."""

from collections.abc import Iterable, Sequence
from itertools import islice

from callgate.proof.merkle import Frontier, node_hash

Range = tuple[int, int]


class BadProof(ValueError):
    """The proof does not show what it is said to."""


def inclusion_proof(hashes: Iterable[bytes], index: int, size: int) -> list[bytes]:
    return _roots(hashes, _descend(index + 1, size, to_leaf=True)[1])


def consistency_proof(hashes: Iterable[bytes], old: int, size: int) -> list[bytes]:
    last, siblings = _descend(old, size, to_leaf=False)
    return _roots(hashes, [last, *siblings] if last[0] else siblings)


def check_inclusion(leaf: bytes, index: int, size: int, proof: Sequence[bytes], root: bytes) -> None:
    """Raise BadProof unless the proof leads from `leaf`, which is a leaf's hash, to the root."""
    _, siblings = _descend(index + 1, size, to_leaf=True)
    _need_shape([leaf, *proof], 1 + len(siblings))
    for (start, _), sibling in zip(siblings, proof, strict=True):
        leaf = node_hash(leaf, sibling) if start > index else node_hash(sibling, leaf)
    if leaf != root:
        raise BadProof("the path does not lead to the root")


def check_consistency(old: int, old_root: bytes, size: int, root: bytes, proof: Sequence[bytes]) -> None:
    last, siblings = _descend(old, size, to_leaf=False)
    # Where the old tree is a whole subtree of the new one, the proof leaves its root out.
    _need_shape(proof, len(siblings) + bool(last[0]))
    before, *rest = proof if last[0] else [old_root, *proof]
    after = before
    for (start, _), sibling in zip(siblings, rest, strict=True):
        if start >= old:
            after = node_hash(after, sibling)
        else:
            before, after = node_hash(sibling, before), node_hash(sibling, after)
    if (before, after) != (old_root, root):
        raise BadProof("the newer tree does not extend the older")


def _descend(edge: int, size: int, to_leaf: bool) -> tuple[Range, list[Range]]:
    """The largest subtree, or the leaf, that ends at `edge`, and the siblings on its way up."""
    if not 0 < edge <= size:
        raise BadProof("the position is outside the tree")
    start, end, siblings = 0, size, []
    while end - start > 1 and (to_leaf or end != edge):
        middle = start + (1 << (end - start - 1).bit_length() - 1)
        siblings.append((middle, end) if edge <= middle else (start, middle))
        start, end = (start, middle) if edge <= middle else (middle, end)
    return (start, end), siblings[::-1]


def _roots(hashes: Iterable[bytes], ranges: list[Range]) -> list[bytes]:
    leaves, position, roots = iter(hashes), 0, {}
    for start, end in sorted(ranges):
        roots[start] = Frontier().with_hashes(islice(leaves, start - position, end - position)).root()
        position = end
    return [roots[start] for start, _ in ranges]


def _need_shape(hashes: Sequence[bytes], count: int) -> None:
    if len(hashes) != count or any(len(each) != 32 for each in hashes):
        raise BadProof("the proof has the wrong length")
