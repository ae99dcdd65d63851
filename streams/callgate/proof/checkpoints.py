"""Checkpoints: signed heads of the ledger, also in the C2SP signed-note form."""

from base64 import b64encode
from hashlib import sha256

from callgate.proof.chain import Head
from callgate.proof.seals import BadSeal, Signer
from callgate.proof.trust import Trust
from callgate.records.codec import Unreadable, decode
from callgate.records.ledger import Checkpoint


def origin(deployment: bytes, partition: int) -> str:
    return f"callgate/{deployment.hex()}/{partition}"


def note_key_id(name: str, key: bytes) -> bytes:
    return sha256(name.encode() + b"\n\1" + key).digest()[:4]


def checkpoint(trust: Trust, signer: Signer, head: Head, time: int) -> Checkpoint:
    """Sign a head, which must be known to count: a log must never sign two inconsistent checkpoints."""
    name = origin(trust.deployment, head.partition)
    text = f"{name}\n{head.size}\n{b64encode(head.root).decode()}\n"
    signature = b64encode(note_key_id(name, signer.key) + signer.secret.sign(text.encode())).decode()
    return Checkpoint(trust.deployment, head.partition, head.size, head.root, time, f"{text}\n— {name} {signature}\n")


def read_checkpoint(trust: Trust, value: bytes, seal: bytes) -> Checkpoint | None:
    """Decode a checkpoint, or return None unless a gate of this deployment sealed it.

    The caller must check whether that gate's key is revoked.
    """
    try:
        trust.from_gate("checkpoint", value, seal)
        found = decode(value, Checkpoint)
    except (BadSeal, Unreadable):
        return None
    return found if found.deployment == trust.deployment else None
