"""The types that pass between the gate and a policy.

The gate gives a `RunContext`, and gets a `Ruling` for a call or a `Review` for a result. These only describe changes of
state, which the gate then makes. Times and durations are in microseconds.
"""

from decimal import Decimal
from typing import Protocol

from msgspec import Struct

from callgate.records.reasons import CodedReason

# The value of a fact whose key is known, but not whether it holds.
UNKNOWN = b""
# A result has shown that the fact does not hold. That settles one that was UNKNOWN, and is never stored.
ABSENT = b"-"
# The value of a gap: a fact which says that a result may have held rows that are not in their set.
GAP = b"null"


class PolicySource(Struct, frozen=True):
    """All that a policy is made from. It travels in the ledger, so a replay needs no file."""

    text: str
    file: str = "policy.yaml"
    files: dict[str, str] = {}  # the files that the text names, such as contracts
    protect: list[str] = []  # absolute paths of callgate's own keys and state


class ValueErased(Exception):
    """A value that the answer depends on was erased. Conditions do not catch this, so it reaches the replay."""


class RunContext(Protocol):
    """The run that a call belongs to. A child run shows its root's id, principal, request and labels."""

    id: str
    principal: str
    actor: str  # the delegate in a child run; otherwise the principal
    on_behalf_of: str
    purpose: str
    request: str
    target: str
    now: int
    roles: frozenset[str]  # these match allow rules
    all_roles: frozenset[str]  # with those of delegates; these match deny and approve rules
    labels: list[str]  # sorted
    ruling: int  # the version of the rules that apply

    def fact(self, name: str, key: str) -> bytes | None:
        """The JSON value of a fact that is neither expired nor spent. Raises Undetermined."""


class RequiredApproval(Struct, frozen=True):
    """An approval that a call needs."""

    rule: str
    role: str
    quorum: int
    within: int


class Limit(Struct, frozen=True):
    """A maximum for a count or a sum over a sliding window.

    `meter` names the running total, as "<digest of per, sum and when>:<digest of tools and window>". It leaves out the
    name and the maximum, so changing those keeps the total.
    """

    name: str
    meter: str
    tools: frozenset[str]
    maximum: Decimal
    window: int
    by_cost: bool  # it sums `cost`, so a reported cost replaces the estimate


class Charge(Struct, frozen=True):
    """The amount that one call adds to a limit's total for one key."""

    limit: Limit
    key: str
    amount: Decimal  # finite and not negative


class Ruling(Struct, gc=False):
    """A policy's answer to one call. The gate itself applies approvals, limits and spending to its state."""

    refusals: list[CodedReason]  # any one blocks
    rules: list[str]  # the names of the rules that fired
    needs: list[RequiredApproval] = []
    resource: str = ""  # canonical, with aliases resolved
    charges: list[Charge] = []
    spends: list[tuple[str, str]] = []  # fact set, key
    kept: bytes = b""  # JSON: the arguments that `review` will need


class NewFact(Struct, frozen=True):
    """A fact taken from a result."""

    name: str
    key: str | None  # None for a gap, which is filed under the call that left it
    value: bytes  # JSON, UNKNOWN or ABSENT
    shared: bool  # for the scope, not only the run
    ttl: int  # 0: no expiry


class Review(Struct):
    """A policy's answer to one result."""

    refusals: list[CodedReason]  # any one withholds it
    facts: list[NewFact] = []
