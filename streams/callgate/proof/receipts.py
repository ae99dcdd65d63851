"""Receipts in the C2SP tlog-proof form. `extra` is the leaf itself.

The genesis record and the gate's certificate ride as two more signature lines of the checkpoint's note. Other
verifiers pass over lines of keys that they do not know; we follow them from the root key to the note's key.
"""

import re
from base64 import b64decode, b64encode
from collections.abc import Sequence

from msgspec import Struct

from callgate.proof.checkpoints import note_key_id, origin
from callgate.proof.keys import is_signed
from callgate.proof.merkle import leaf_hash
from callgate.proof.merkle_proofs import BadProof, check_inclusion
from callgate.proof.seals import BadSeal
from callgate.proof.trust import Trust
from callgate.records.codec import Unreadable
from callgate.records.ledger import Checkpoint

HEADER = "c2sp.org/tlog-proof@v1\n"

_NUMBER = r"0|[1-9][0-9]{0,18}"
_FORM = re.compile(
    rf"{re.escape(HEADER)}extra (?P<leaf>\S+)\nindex (?P<index>{_NUMBER})\n(?P<path>(?:\S+\n)*)\n"
    rf"(?P<text>(?P<origin>\S+/(?P<partition>{_NUMBER}))\n(?P<size>{_NUMBER})\n(?P<root>\S+)\n)\n"
    r"(?P<lines>(?:— \S+ \S+\n)+)"
)


class Proven(Struct, frozen=True):
    """A leaf of a tree that a certified gate key signed."""

    leaf: bytes
    index: int
    trust: Trust
    partition: int
    size: int
    root: bytes
    key: bytes

    @property
    def verifier_key(self) -> str:
        """The gate's key as signed-note verifiers take it."""
        name = origin(self.trust.deployment, self.partition)
        return f"{name}+{note_key_id(name, self.key).hex()}+{_text(bytes([1]) + self.key)}"


def render(trust: Trust, head: Checkpoint, certificate: bytes, leaf: bytes, index: int, path: Sequence[bytes]) -> str:
    name = origin(head.deployment, head.partition)
    lines = [f"extra {_text(leaf)}", f"index {index}", *map(_text, path), "", head.note.removesuffix("\n")]
    for label, data in ((f"{name}/genesis", trust.genesis), (f"{name}/certificate", certificate)):
        lines.append(f"— {label} {_text(note_key_id(label, trust.root) + data)}")
    return HEADER + "\n".join(lines) + "\n"


def prove(text: str, root_key: bytes) -> Proven:
    """Check a receipt against the root key, and return what it proves. Raises BadProof."""
    found = _FORM.fullmatch(text)
    if not found:
        raise BadProof("it does not have the lines of a receipt")
    name, partition = found["origin"], int(found["partition"])
    lines = [(label, _bytes(data)) for _, label, data in map(str.split, found["lines"].splitlines())]

    def line(label: str, key: bytes) -> bytes:
        for each, data in lines:
            if (each, data[:4]) == (label, note_key_id(label, key)):
                return data[4:]
        raise BadProof(f"it has no line {label} that belongs with this root key")

    # 1. From the root key to the gate's.
    try:
        trust = Trust(line(f"{name}/genesis", root_key))
        certificate = trust.certified(line(f"{name}/certificate", root_key))
    except (Unreadable, BadSeal) as fault:
        raise BadProof(f"its gate key cannot be traced to the root key: {fault}") from None
    if (trust.root, origin(trust.deployment, partition), certificate.role) != (root_key, name, "gate"):
        raise BadProof("it is not from a gate of this root key's deployment")
    # 2. From the gate's key to the tree.
    if not is_signed(certificate.key, found["text"].encode(), line(name, certificate.key)):
        raise BadProof("the checkpoint's signature is wrong")
    # 3. From the tree to the leaf.
    leaf, index, size, root = _bytes(found["leaf"]), int(found["index"]), int(found["size"]), _bytes(found["root"])
    check_inclusion(leaf_hash(leaf), index, size, [_bytes(each) for each in found["path"].split()], root)
    return Proven(leaf, index, trust, partition, size, root, certificate.key)


def _text(data: bytes) -> str:
    return b64encode(data).decode()


def _bytes(text: str) -> bytes:
    """Decode Base64 in its canonical spelling only, so that no changed character goes unnoticed."""
    try:
        if _text(data := b64decode(text)) == text:
            return data
    except ValueError:
        pass
    raise BadProof("it holds bad Base64")
