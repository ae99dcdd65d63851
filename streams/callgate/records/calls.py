"""A call joined with its approvals, execution and result."""

from typing import Annotated

from msgspec import Struct

from callgate.records.ledger import CallState, Decision, Entry
from callgate.records.reasons import Reason


class Requirement(Struct, frozen=True, gc=False):
    """An approval that a held call needs."""

    rule: str
    role: str
    quorum: int
    until: int


class Vote(Struct, frozen=True, gc=False):
    """One approver's answer."""

    principal: str
    approve: bool
    time: int
    entry: int
    note: str


class Call(Struct, kw_only=True, gc=False):
    """The value of a record on `calls`: one call, as it stands after a change of state."""

    deployment: bytes
    partition: int
    sequence: Annotated[int, "Dense within the partition. Drop one that you have seen."] = 0
    horizon: Annotated[int, "Every call that waits for an approver or executor has a record from this number on."] = 0
    scope: str
    run: str
    id: str
    tool: str
    principal: Annotated[str, "Who acts in the run."]
    on_behalf_of: str = ""
    purpose: str = ""
    state: CallState = "none"
    decision: Annotated[Decision, "The latest decision on whether it may run."] = "BLOCK"
    observed: Annotated[str, "Where the policy was only observing: the decision that it would have had."] = ""
    code: str = ""
    rules: list[str] = []
    reasons: list[Reason] = []
    policy: Annotated[bytes, "The digest of the policy that decided it."] = b""
    args: Annotated[bytes, "JSON. Empty if they were erased or could not be read."] = b""
    masked: Annotated[bool, "Whether `args` differs from what was sent."] = False
    resource: str = ""
    hold: Annotated[int, "The entry that held it, which an approval names. -1: it never was."] = -1
    needs: list[Requirement] = []
    votes: list[Vote] = []
    executor: str = ""
    result: Annotated[bytes, "JSON, with credentials masked."] = b""
    requested: int = 0
    started: Annotated[int, "When it was claimed. 0: it never was."] = 0
    time: Annotated[int, "When it last changed."] = 0
    deadline: int = 0
    entries: Annotated[list[int], "The ledger entries that changed it."] = []


def needs_of(entry: Entry) -> list[Requirement]:
    """List the approvals that the entry which held a call asks for."""
    return [Requirement(c.key, c.name, int(c.value), c.until) for c in entry.changes if c.op == "need"]
