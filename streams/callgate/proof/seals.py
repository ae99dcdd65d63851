"""Seals: one signature over the root of a writer's batch, and for each record its path to that root.

    algorithm (1) | key (32) | signature (64) | certificate length (2) | certificate | steps (33 each)

A step is the side that the sibling is on (0 left, 1 right) and the sibling's hash.
"""

from collections.abc import Sequence
from typing import Literal

from callgate.proof.keys import SecretKey, is_signed
from callgate.proof.merkle import leaf_hash, node_hash

Domain = Literal[
    "genesis", "certificate", "event", "block", "verdict", "call", "artifact", "checkpoint", "snapshot", "export",
]  # fmt: skip

_ED25519 = b"\1"
_CERTIFICATE_AT = 99
_STEP = 33
MAX_SEAL = 2048
# Past this, a longer path in every record costs more than the signatures that it saves.
_BATCH = 128

# For each signature that this process has verified or made: the root, and the right-hand siblings on good paths,
# each with its own path. So for a batch that is read in order, the signature and each node are computed once.
_good: dict[tuple[bytes, Domain], dict[bytes, bytes]] = {}
_NOTHING: dict[bytes, bytes] = {}


class BadSeal(ValueError):
    """The record is not from whom it claims to be."""


def signed_message(domain: Domain, data: bytes) -> bytes:
    return b"callgate/v1/" + domain.encode() + b"\0" + data


def key_of(seal: bytes) -> bytes:
    return seal[1:33]


def without_signature(seal: bytes) -> bytes:
    """Cut a seal down to its algorithm and key, so that it still names the signer but proves nothing."""
    return seal[:33]


def certificate_of(seal: bytes) -> bytes:
    return seal[_CERTIFICATE_AT : _CERTIFICATE_AT + int.from_bytes(seal[97:99])]


def signer_of(seal: bytes) -> bytes:
    """Return a value that two valid seals share only if they have the same key and certificate."""
    return seal if seal[97] or seal[98] else key_of(seal)


class Signer:
    """Seals records with one secret key, and puts that key's certificate, if it has one, in each seal."""

    def __init__(self, secret: SecretKey, certificate: bytes = b"") -> None:
        self.secret = secret
        self.key = secret.public
        self.certificate = certificate
        self._tail = len(certificate).to_bytes(2) + certificate

    def seal(self, domain: Domain, values: Sequence[bytes]) -> list[bytes]:
        """One seal for each value."""
        seals: list[bytes] = []
        for start in range(0, len(values), _BATCH):
            root, paths = _tree([leaf_hash(value) for value in values[start : start + _BATCH]])
            head = _ED25519 + self.key + self.secret.sign(signed_message(domain, root))
            _remember(head, domain, root)
            head += self._tail
            seals += [head + path for path in paths]
        return seals


def verify(domain: Domain, value: bytes, seal: bytes) -> bytes:
    """Check the seal and return its key, or raise BadSeal. The caller must decide whether that key is trusted."""
    size = len(seal)
    start = _CERTIFICATE_AT + (seal[97] * 256 + seal[98] if size >= _CERTIFICATE_AT else 0)
    if not start <= size <= MAX_SEAL or (size - start) % _STEP or seal[0] != _ED25519[0]:
        raise BadSeal("the seal is missing or malformed")
    head, node, climbed = seal[:97], leaf_hash(value), []
    known = _good.get((head, domain), _NOTHING)
    while known.get(node) != (rest := seal[start:]):
        if not rest:
            if not is_signed(key_of(seal), signed_message(domain, node), seal[33:97]):
                raise BadSeal("the signature is wrong")
            known = _remember(head, domain, node)
            break
        sibling, start = rest[1:_STEP], start + _STEP
        if rest[0] == 1:
            climbed.append((sibling, b"\0" + node + rest[_STEP:]))
            node = node_hash(node, sibling)
        elif rest[0] == 0:
            node = node_hash(sibling, node)
        else:
            raise BadSeal("the seal is malformed")
    if climbed and len(known) < 4 * _BATCH:
        known.update(climbed)
    return seal[1:33]


def _remember(head: bytes, domain: Domain, root: bytes) -> dict[bytes, bytes]:
    if len(_good) >= 256:
        _good.clear()
    known = _good[head, domain] = {root: b""}
    return known


def _tree(nodes: list[bytes]) -> tuple[bytes, list[bytes]]:
    """The root over these nodes, and each one's path. An odd node moves up unchanged, as in RFC 6962."""
    if len(nodes) == 1:
        return nodes[0], [b""]
    pairs = list(zip(nodes[::2], nodes[1::2], strict=False))
    root, above = _tree([node_hash(left, right) for left, right in pairs] + nodes[2 * len(pairs) :])
    paths: list[bytes] = []
    for (left, right), rest in zip(pairs, above, strict=False):
        paths += (b"\1" + right + rest, b"\0" + left + rest)
    return root, paths + above[len(pairs) :]
