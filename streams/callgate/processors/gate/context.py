"""What an event's rules are given (EventContext and Inspection), and how they answer (DraftEntry or Refusal)."""

from collections.abc import Sequence
from hashlib import sha256
from typing import TypeVar

from msgspec import Struct, ValidationError, convert

from callgate.inspection.version import PLAIN
from callgate.policy.policy import Policy
from callgate.processors.gate.state import BUDGET, GateState, KeyHolder, ScopeState, TrackedCall, TrackedRun
from callgate.records.events import Execution, Intent
from callgate.records.identifiers import MAX_NAME, is_name
from callgate.records.ledger import CallState, Change, Check, Decision, PayloadFinding
from callgate.records.messages import Parameter
from callgate.records.payload import MASK, Document, Span
from callgate.records.reasons import CodedReason, reason
from callgate.records.times import DAY

T = TypeVar("T")


class DraftEntry(Struct, gc=False):
    """A decision that is not yet an entry. `records/ledger.py` describes the fields of an entry and its values."""

    decision: Decision = "ALLOW"
    call: str = ""
    state: CallState = "none"
    deadline: int = 0
    changes: list[Change] = []
    reasons: list[CodedReason] = []
    rules: list[str] = []
    content: bytes = b""
    resource: str = ""
    values: list[bytes] = []


class Refusal(Exception):
    """Raised to refuse an event, which then changes nothing. The reason is for operators, and never for a model.

    It takes a reason, or the id and parameters of a message in `records/messages.toml`.
    """

    def __init__(self, why: CodedReason | str, *parameters: Parameter) -> None:
        self.reason = reason(why, *parameters) if isinstance(why, str) else why


class Inspection(Struct, gc=False):
    """What the rules know of a payload."""

    document: Document | None  # masked; None if there is no payload or it is unreadable
    findings: Sequence[PayloadFinding] = ()
    masks: Sequence[Span] = ()  # byte ranges of the payload as it was sent
    version: str = PLAIN
    # None of the payload is kept, since it could not be searched for credentials or held too many of them.
    is_dropped: bool = False
    # Of a call whose payload is masked or dropped: the digest of its tool and its arguments as they were sent.
    content: bytes = b""

    def found(self, check: Check) -> PayloadFinding | None:
        for finding in self.findings:
            if finding.check == check:
                return finding
        return None

    @property
    def size(self) -> int:
        """The payload's length before it was masked."""
        kept = len(self.document.raw) if self.document else 0
        return kept + sum(end - start - len(MASK) for start, end in self.masks) if self.masks else kept


class EventContext(Struct, gc=False):
    """An admitted event's surroundings: its signer is known, and it is fresh and whole.

    Each method either gives what is asked for, or raises Refusal.
    """

    state: GateState
    scope: ScopeState
    signer: KeyHolder
    now: int
    governing: ScopeState  # the scope whose policy applies: this one, or the deployment's default
    inspection: Inspection
    ruling: int  # the version of the rules that apply: today's, or that of an entry that is decided again

    def policy(self) -> Policy:
        policy = self.governing.loaded
        if policy is None:
            raise Refusal("unloadable-policy") if self.governing.policy else Refusal("no-policy")
        return policy

    def current_policy(self) -> Policy:
        """Give the policy, if it has not expired. Events that only report or withdraw use `policy` instead."""
        policy = self.policy()
        if policy.expires is not None and self.now >= policy.expires:
            raise Refusal("policy-expired", policy.name)
        return policy

    def roles(self, principal: str) -> frozenset[str]:
        roles = self.policy().principals.get(principal)
        if roles is None:
            raise Refusal("unknown-principal", principal)
        return roles

    def require_key(self, *kinds: str) -> None:
        if self.signer.kinds.isdisjoint(kinds):
            raise Refusal("wrong-key", list(kinds))

    def require_budget(self, account: str) -> None:
        if self.state.usage.get(account, 0) > BUDGET:
            raise Refusal("over-budget", account)

    def run(self, run_id: str) -> TrackedRun:
        run = self.scope.runs.get(run_id)
        if run is None:
            raise Refusal("unknown-run")
        return run

    def call(self, run: TrackedRun, call_id: str) -> tuple[str, TrackedCall]:
        call_id = run.aliases.get(call_id, call_id)
        if call_id not in run.calls:
            raise Refusal("unknown-call")
        return call_id, run.calls[call_id]

    def require_actor(self, chain: list[TrackedRun]) -> None:
        """Refuse unless the signer acts in this run or an ancestor. An ancestor's actor gains no right by that."""
        if "agent" not in self.signer.kinds:
            self.require_key("agent")
        for link in chain:
            if link.actor == self.signer.principal:
                return
        raise Refusal("not-own-run", self.signer.principal)

    def document(self) -> Document | None:
        """Give the payload with its credentials masked, or None if the event has none."""
        if self.inspection.document is None and (finding := self.inspection.found("unreadable")):
            raise Refusal(CodedReason("bad-payload", "", finding.detail))
        return self.inspection.document

    def payload(self, shape: type[T]) -> T:
        """Give the payload as this type. A missing payload counts as an empty object."""
        document = self.document()
        try:
            return convert(document.value if document else {}, shape)
        except ValidationError:
            raise Refusal("bad-payload/fields") from None


def content_of(event: Intent | Execution, args: Document | None) -> bytes:
    """Give the digest by which the same call is known when it is sent again."""
    return sha256(event.tool.encode() + b"\0" + (args.raw if args else b"")).digest()[:16]


def require_name(name: str, otherwise: str) -> None:
    """Refuse with the message `otherwise` unless the text can be a name."""
    if not is_name(name):
        raise Refusal(otherwise, MAX_NAME)


def require_ttl(ttl: int, least: int = 0) -> None:
    if not least <= ttl <= 3660 * DAY:
        raise Refusal("bad-ttl")


def refusal_with_state(call_id: str, call: TrackedCall, id: str, *parameters: Parameter) -> DraftEntry:
    """Refuse an event, and tell its sender which state the call is in."""
    return DraftEntry("BLOCK", call_id, call.state, call.deadline, reasons=[reason(id, *parameters)])
