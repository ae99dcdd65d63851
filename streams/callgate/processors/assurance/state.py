"""What assurance remembers of a run: what came of each call, and of values only those that its contract reads."""

from hashlib import blake2b
from typing import Any, Literal

from msgspec import Struct

from callgate.policy.cel.functions import canonical
from callgate.records.artifacts import Finding
from callgate.records.ledger import CallState
from callgate.records.lifecycle import UNSETTLED

MAX_CITED = 16  # entries cited for one call, and calls cited in one finding
MAX_FINDINGS = 200  # in one check
MAX_DIGESTS = 64  # arguments of one call that a statement can be compared with


class CallHistory(Struct, array_like=True, gc=False):
    """What is remembered of one call.

    `entries`, `started`, `finished` and `effect` hold the sequence numbers of ledger entries, and -1 stands for none.
    """

    tool: str
    state: CallState = "none"
    entries: list[int] = []
    code: str = ""
    observed: str = ""  # the decision that was not enforced, where the policy only observes
    approvers: list[str] = []
    approved: bool = False
    retry_key: str = ""  # equal for a call and its retries
    started: int = -1
    finished: int = -1
    fault: Literal["", "error", "target", "erased"] = ""  # why a result that came back is no verified outcome
    about: Literal["", "target", "other"] = ""  # whether it concerns the run's target or another; "" if unknown
    evidence: tuple[str, ...] = ()  # the names of the contract's evidence that it gave
    digests: dict[str, int] = {}  # a digest of each argument, to compare with statements
    effect_window: int = 0  # how long its target has to report the effect
    effect_due: int = 0  # the ledger time at which that report is overdue; 0 if none is awaited
    effect: int = -1

    @property
    def verified(self) -> bool:
        """Whether it succeeded with a sound result, and no report of its effect is outstanding."""
        return self.state == "succeeded" and not self.fault and not self.effect_due

    @property
    def awaits_evidence(self) -> bool:
        """Whether more evidence is expected. It depends on nothing that erasure can take away."""
        return self.state in UNSETTLED or self.effect_due > 0

    @property
    def counts(self) -> bool:
        """Whether it can meet a requirement or support a statement."""
        return self.verified and self.about != "other"


class Statement(Struct, array_like=True, gc=False):
    """One thing that an agent says it did.

    Only `label` may be shown in a finding. What the agent wrote is only ever compared.
    """

    label: str
    entry: int  # the ledger entry in which it was made
    action: str = ""
    evidence: str = ""
    digests: dict[str, int] = {}  # of the arguments that it names
    target: int | None = None  # the digest of the target that it names


class RunHistory(Struct, array_like=True):
    """What is remembered of one run.

    A root run holds the calls of its whole family, so that delegating hides nothing from its contract.
    """

    scope: str
    run: str
    principal: str
    start: int
    ancestors: list[str] = []  # root last
    contract: str = ""
    binding: int = -1  # the contract's index in its policy
    edition: bytes = b""  # the digest of that policy
    purpose: str = ""
    target: str = ""
    request: str = ""
    calls: dict[str, CallHistory] = {}
    call_keys: list[str] = []  # of a child run: the keys of its and its descendants' calls in the root's `calls`
    kept: dict[str, bytes] = {}  # by evidence: JSON of the parts that later evidence reads
    statements: list[Statement] = []
    refusals: list[Finding] = []  # events that the gate refused, and that changed no call
    violations: list[Finding] = []  # findings that fail the execution check whatever else happens
    erased: list[int] = []  # entries whose values were erased
    end: int = -1
    abandoned: bool = False  # the gate closed it, as idle or revoked
    artifact: int | None = None  # the number of its latest artifact
    waiting: int = 0  # calls on which more evidence may come
    unpublished: int = 0  # changes since that artifact


def digest_of(value: Any) -> int:
    """A short digest by which values are compared. Text has the same digest as the number that it spells."""
    return int.from_bytes(blake2b(value.encode() if type(value) is str else canonical(value), digest_size=7).digest())


def cite(entries: list[int], sequence: int) -> None:
    """Add an entry to a list of citations. A full list keeps its first entries and the latest."""
    if len(entries) == MAX_CITED:
        entries.pop()
    entries.append(sequence)
