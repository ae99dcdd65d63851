"""What the ledger is made of. Times are microseconds since the epoch."""

from typing import Annotated, Literal

from msgspec import Struct

# The shape of a block's body, and the rules by which its entries were decided.
FORMAT = 1
SEMANTICS = 1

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

    op: Operation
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
    state: Annotated[CallState, "That call's state afterwards."]
    deadline: Annotated[int, "When that state ends by itself, or the run if there is no call. 0: never."]
    changes: list[Change]
    private: Annotated[bytes, "SHA-256 of the encoded Private record, or empty where there is none."]

    def change(self, op: Operation) -> Change | None:
        for change in self.changes:
            if change.op == op:
                return change
        return None


class Reason(Struct, frozen=True, gc=False):
    """Why, for an operator. It is hashed, so it is the same in every process and holds no library's error text."""

    code: str
    rule: str = ""
    message: str = ""
    exception: Annotated[str, "For a built-in check: the policy text that would exempt this case."] = ""


class Private(Struct, gc=False):
    """The values that go with an entry. They are stored beside it, encrypted under a key of its run."""

    salt: Annotated[bytes, "The payload's salt or, where the payload is masked, the SHA-256 of that salt."]
    payload: bytes
    reasons: list[Reason]
    content: Annotated[bytes, "Of an intent: the digest of tool and arguments by which a repeat is known."]
    resource: str
    values: Annotated[list[bytes], "JSON: of a claim, the arguments that its result needs; else each new fact."]


class Block(Struct, gc=False):
    """The value of a record on `ledger`. This shape never changes, so every version can tell which blocks count."""

    deployment: bytes
    format: int
    semantics: int
    partition: int
    index: int
    root_before: bytes
    root_after: bytes
    next_offset: Annotated[int, "The first offset of `events` that is not yet accounted for."]
    body: Annotated[bytes, "In format 1, a BlockBody in single-object encoding."]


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
