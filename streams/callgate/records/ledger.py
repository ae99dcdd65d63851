"""What the ledger is made of. Times are microseconds since the epoch."""

from typing import Annotated, Literal

from msgspec import Struct

from callgate.records.reasons import CodedReason

Decision = Literal["ALLOW", "APPROVAL_REQUIRED", "BLOCK"]
CallState = Literal[
    "none", "blocked", "held", "approved", "rejected", "cancelled", "expired", "revoked", "granted",
    "running", "succeeded", "failed", "withheld", "not_started", "unknown",
]  # fmt: skip
Operation = Literal[
    "masked", "observed", "need", "charge", "recost", "spend", "fact", "label", "clear", "resource", "stamp",
    "reconcile", "meter", "ending", "end", "forget", "contract", "attempt", "unverified", "overdue",
]  # fmt: skip
Role = Literal["gate", "admin"]
Check = Literal[
    "unreadable", "fault", "credential", "masked-value", "private-url", "own-files", "path", "url", "shell", "sql",
    "error-result", "bad-policy",
]  # fmt: skip

# Marks a vocabulary that later versions may add to. It is stored as a string, since each new symbol of an Avro enum
# would change the fingerprint of every record that holds one.
OPEN = "open"


class Genesis(Struct):
    """The first record of every ledger partition, sealed by the root key. Its SHA-256 is the deployment's id."""

    root: Annotated[bytes, "The root's Ed25519 public key."]
    partitions: int
    time: int
    nonce: bytes


class Certificate(Struct, frozen=True):
    """The root's word that a key is a gate's or an admin's. It travels in that key's seals."""

    deployment: bytes
    key: bytes
    role: Role
    name: str
    scope: Annotated[str, "The only scope that an admin may act in. Empty: all."]


class Change(Struct, frozen=True, gc=False):
    """One change of state beyond what the event itself says. docs/protocol.md gives each operation's fields."""

    op: Annotated[Operation, OPEN]
    name: str = ""
    key: str = ""
    value: str = ""
    until: int = 0


class Entry(Struct, gc=False):
    """A leaf of a partition's tree: one event and what the gate decided. It holds no private value."""

    sequence: Annotated[int, "The leaf's index."]
    time: int
    offset: Annotated[int, "The event's offset on `events`, or -1 for one that the gate made."]
    event: Annotated[bytes, "The event in single-object encoding, as it was signed."]
    seal: bytes
    principal: Annotated[str, "Who signed it. Empty: nobody known, so its fields are mere claims."]
    policy: Annotated[bytes, "SHA-256 of the policy in force, or empty."]
    decision: Decision
    code: Annotated[str, "The first reason, as a code."]
    rules: Annotated[list[str], "The rules that fired."]
    call: Annotated[str, "The call that it concerns. An intent that repeats a held call concerns that call."]
    state: Annotated[CallState, OPEN, "That call's state afterwards."]
    deadline: Annotated[int, "When that state ends by itself, or the run if there is no call. 0: never."]
    changes: list[Change]
    ruling: Annotated[int, "The version of the rules that decided it."]
    inspection: Annotated[str, "The version that inspected its event, then its parsers as name/version. Empty: none."]
    assurance: Annotated[int, "The version of the rules by which assurance judges it."]
    private: Annotated[bytes, "SHA-256 of the encoded Private record, or empty where there is none."]

    def change(self, op: Operation) -> Change | None:
        for change in self.changes:
            if change.op == op:
                return change
        return None


class PayloadFinding(Struct, frozen=True, gc=False):
    """One thing that inspection found in a payload, and that no exception of the policy covers."""

    check: Annotated[Check, OPEN]
    kind: Annotated[str, "What sort of thing it is, where the check tells several apart."] = ""
    argument: Annotated[str, "The top-level argument that holds it."] = ""
    subject: Annotated[str, "The host, the path, or a short digest of the credential."] = ""
    detail: Annotated[str, "JSON: a message, as in a reason."] = ""


class Private(Struct, gc=False):
    """The values that go with an entry. They are stored beside it, encrypted under a key of its run."""

    salt: Annotated[bytes, "The payload's salt or, where the payload is masked, the SHA-256 of that salt."]
    payload: bytes
    findings: list[PayloadFinding]
    reasons: list[CodedReason]
    content: Annotated[bytes, "Of an intent: the digest of tool and arguments by which a repeat is known."]
    resource: str
    values: Annotated[list[bytes], "JSON: of a claim, the arguments that its result needs; else each new fact."]


class Block(Struct, gc=False):
    """The value of a record on `ledger`. This shape never changes, so every version can tell which blocks count."""

    deployment: bytes
    format: int
    semantics: Annotated[int, "The version of the ruling. From format 2 on, each entry's own is what counts."]
    partition: int
    index: int
    root_before: bytes
    root_after: bytes
    next_offset: Annotated[int, "The first offset of `events` that is not yet accounted for."]
    body: Annotated[bytes, "In formats 1 and 2, a BlockBody in single-object encoding."]


class BlockBody(Struct, gc=False):
    """The entries of a block."""

    entries: Annotated[list[bytes], "Each an Entry in single-object encoding: the leaves."]
    private: Annotated[list[bytes], "For each entry: its key's offset on `keys` (8 bytes), nonce (12), AES-GCM text."]
    revoked: Annotated[list[bytes], "The keys that these entries revoke for the whole deployment."]


class DataKey(Struct, gc=False):
    """The value of a record on `keys`."""

    key: Annotated[bytes, "An AES-256 key."]


class Checkpoint(Struct):
    """A signed head of one partition's ledger, made only over blocks that count."""

    deployment: bytes
    partition: int
    size: int
    root: bytes
    time: int
    note: Annotated[str, "The same head as a C2SP checkpoint, signed by the same key."]


class Snapshot(Struct):
    """Names a processor's saved state. That only saves time: one that cannot be used is passed over."""

    deployment: bytes
    partition: int
    processor: str
    layout: Annotated[bytes, "A digest of the state's shape."]
    size: Annotated[int, "How many entries the state has taken in."]
    digest: Annotated[bytes, "SHA-256 of the state."]
    parts: Annotated[list[int], "The offsets on `snapshots` of its parts, each encrypted like a private part."]


# A call record holds arguments and a result, each as large as a payload may be.
MAX_RECORD = 20 * 1024 * 1024
