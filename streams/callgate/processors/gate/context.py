"""What the rules for an event are given (EventContext), and how they answer (DraftEntry or Refusal)."""

from typing import TypeVar

from msgspec import Struct, ValidationError, convert

from callgate.policy.policy import Policy
from callgate.processors.gate.state import BUDGET, GateState, KeyHolder, ScopeState, TrackedCall, TrackedRun
from callgate.records.identifiers import MAX_NAME, is_name
from callgate.records.ledger import CallState, Change, Decision, Reason
from callgate.records.payload import Document, Span
from callgate.records.times import DAY

T = TypeVar("T")


class DraftEntry(Struct, gc=False):
    """A decision that is not yet an entry. `records/ledger.py` describes the fields of an entry and its values."""

    decision: Decision = "ALLOW"
    call: str = ""
    state: CallState = "none"
    deadline: int = 0
    changes: list[Change] = []
    reasons: list[Reason] = []
    rules: list[str] = []
    content: bytes = b""
    resource: str = ""
    values: list[bytes] = []
    masks: list[Span] | None = None  # None: nobody has looked for credentials in the payload yet


class Refusal(Exception):
    """Raised to refuse an event, which then changes nothing. The reason is for operators, and never for a model."""

    def __init__(self, code: str, message: str) -> None:
        self.reason = Reason(code, "", message)


class EventContext(Struct, gc=False):
    """An admitted event's surroundings: its signer is known, and it is fresh and whole.

    Each method either gives what is asked for, or raises Refusal.
    """

    state: GateState
    scope: ScopeState
    signer: KeyHolder
    now: int
    governing: ScopeState  # the scope whose policy applies: this one, or the deployment's default
    document: Document | None
    payload_fault: str  # why the payload cannot be read

    def policy(self) -> Policy:
        policy = self.governing.loaded
        if policy is None:
            raise Refusal("no-policy", "this scope has no policy: apply one")
        return policy

    def current_policy(self) -> Policy:
        """Give the policy, if it has not expired. Events that only report or withdraw use `policy` instead."""
        policy = self.policy()
        if policy.expires is not None and self.now >= policy.expires:
            raise Refusal("policy-expired", f"the policy {policy.name!r} has expired: apply a new one")
        return policy

    def roles(self, principal: str) -> frozenset[str]:
        roles = self.policy().principals.get(principal)
        if roles is None:
            raise Refusal("unknown-principal", f"the policy does not list {principal!r} under principals")
        return roles

    def require_key(self, *kinds: str) -> None:
        if self.signer.kinds.isdisjoint(kinds):
            raise Refusal("wrong-key", f"this takes a key of kind {' or '.join(kinds)}")

    def require_budget(self, account: str) -> None:
        if self.state.usage.get(account, 0) > BUDGET:
            raise Refusal("over-budget", f"{account} has too many open runs, calls or facts: end some runs")

    def run(self, run_id: str) -> TrackedRun:
        run = self.scope.runs.get(run_id)
        if run is None:
            raise Refusal("unknown-run", "the run never started, or has ended")
        return run

    def call(self, run: TrackedRun, call_id: str) -> tuple[str, TrackedCall]:
        call_id = run.aliases.get(call_id, call_id)
        if call_id not in run.calls:
            raise Refusal("unknown-call", "the run has no such call")
        return call_id, run.calls[call_id]

    def require_actor(self, chain: list[TrackedRun]) -> None:
        """Refuse unless the signer acts in this run or an ancestor. An ancestor's actor gains no right by that."""
        if "agent" not in self.signer.kinds:
            self.require_key("agent")
        for link in chain:
            if link.actor == self.signer.principal:
                return
        raise Refusal("not-own-run", f"the run is not {self.signer.principal!r}'s")

    def payload(self, shape: type[T]) -> T:
        """Give the payload as this type. A missing payload counts as an empty object."""
        if self.payload_fault:
            raise Refusal("bad-payload", self.payload_fault)
        try:
            return convert(self.document.value if self.document else {}, shape)
        except ValidationError:
            raise Refusal("bad-payload", "the payload does not have the fields that its schema describes") from None


def require_name(what: str, name: str) -> None:
    if not is_name(name):
        raise Refusal("bad-name", f"{what} must be 1 to {MAX_NAME} printable characters")


def require_ttl(ttl: int, least: int = 0) -> None:
    if not least <= ttl <= 3660 * DAY:
        raise Refusal("bad-ttl", "a time to live is positive and at most ten years")


def refusal_with_state(call_id: str, call: TrackedCall, code: str, message: str) -> DraftEntry:
    """Refuse an event, and tell its sender which state the call is in."""
    return DraftEntry("BLOCK", call_id, call.state, call.deadline, reasons=[Reason(code, "", message)])
