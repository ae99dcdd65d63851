"""What assurance remembers of a run: what came of each call, and of values only those that its contract reads."""

from hashlib import blake2b
from typing import Any, Literal

from msgspec import Struct

from callgate.policy.cel.functions import canonical
from callgate.records.artifacts import Finding
from callgate.records.ledger import CallState

MAX_CITED = 16
MAX_NOTED = 200
MAX_MARKS = 64


class CallHistory(Struct, array_like=True, gc=False):
    """One call. The numbers are those of ledger entries, and -1 where there is none."""

    tool: str
    state: CallState = "none"
    entries: list[int] = []
    code: str = ""
    observed: str = ""
    approvers: list[str] = []
    approved: bool = False
    same: str = ""  # shared with its retries
    started: int = -1
    finished: int = -1
    fault: Literal["", "error", "target", "erased"] = ""  # why a result that came back is no verified outcome
    about: Literal["", "target", "other"] = ""
    meets: tuple[str, ...] = ()  # evidence
    marks: dict[str, int] = {}  # a digest of each argument, for claims
    window: int = 0  # how long its target has to report the effect
    due: int = 0  # a time: when that report is overdue
    effect: int = -1

    @property
    def verified(self) -> bool:
        return self.state == "succeeded" and not self.fault and not self.due

    @property
    def counts(self) -> bool:
        """Whether it can meet a requirement or support a claim."""
        return self.verified and self.about != "other"


class Statement(Struct, array_like=True, gc=False):
    """`label` may be shown. What the agent wrote is only ever compared."""

    label: str
    entry: int
    action: str = ""
    evidence: str = ""
    marks: dict[str, int] = {}
    target: int | None = None


class RunHistory(Struct, array_like=True):
    """A root run holds the calls of its whole family, so that delegating hides nothing from its contract."""

    scope: str
    run: str
    principal: str
    start: int
    ancestors: list[str] = []  # root last
    contract: str = ""
    binding: int = -1
    edition: bytes = b""
    purpose: str = ""
    target: str = ""
    request: str = ""
    calls: dict[str, CallHistory] = {}
    names: list[str] = []  # of a child run: its calls, and its descendants', in the root's `calls`
    kept: dict[str, bytes] = {}  # by evidence: JSON of the parts that later evidence reads
    claims: list[Statement] = []
    notes: list[Finding] = []  # what happened beside its calls
    alarms: list[Finding] = []  # what fails its execution whatever else happens
    erased: list[int] = []
    end: int = -1
    abandoned: bool = False
    artifact: int | None = None
    waiting: int = 0  # calls on which more evidence may come
    stale: int = 0  # changes since its artifact


def mark(value: Any) -> int:
    """Text in a claim equals the number that it spells."""
    return int.from_bytes(blake2b(value.encode() if type(value) is str else canonical(value), digest_size=7).digest())


def cite(entries: list[int], sequence: int) -> None:
    """The first entries and the last stay."""
    if len(entries) == MAX_CITED:
        entries.pop()
    entries.append(sequence)
