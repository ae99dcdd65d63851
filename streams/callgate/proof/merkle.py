"""RFC 6962 Merkle trees."""

from collections.abc import Iterable
from hashlib import sha256

from msgspec import Struct

EMPTY_ROOT = sha256(b"").digest()


def leaf_hash(data: bytes) -> bytes:
    return sha256(b"\0" + data).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\1" + left + right).digest()


class Frontier(Struct):
    """A tree that grows by appending, in logarithmic memory: the roots of its full subtrees, largest first."""

    size: int = 0
    peaks: list[bytes] = []

    def extended(self, leaves: Iterable[bytes]) -> "Frontier":
        return self.with_hashes(map(leaf_hash, leaves))

    def with_hashes(self, hashes: Iterable[bytes]) -> "Frontier":
        size, peaks = self.size, self.peaks.copy()
        for node in hashes:
            carry = size
            while carry & 1:
                node = node_hash(peaks.pop(), node)
                carry >>= 1
            peaks.append(node)
            size += 1
        return Frontier(size, peaks)

    def root(self) -> bytes:
        if not self.peaks:
            return EMPTY_ROOT
        node = self.peaks[-1]
        for peak in reversed(self.peaks[:-1]):
            node = node_hash(peak, node)
        return node
