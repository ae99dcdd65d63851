"""What each part of the gate is given, and what it answers."""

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
    """The event changes nothing. The message is for operators."""

    def __init__(self, code: str, message: str) -> None:
        self.reason = Reason(code, "", message)


class EventContext(Struct, gc=False):
    """An event that came through the door: its signer is known, and it is fresh and whole."""

    state: GateState
    scope: ScopeState
    who: KeyHolder
    now: int
    governing: ScopeState  # whose policy applies
    document: Document | None
    fault: str  # why the payload cannot be read

    def policy(self) -> Policy:
        policy = self.governing.loaded
        if policy is None:
            raise Refusal("no-policy", "this scope has no policy: apply one")
        return policy

    def current_policy(self) -> Policy:
        policy = self.policy()
        if policy.expires is not None and self.now >= policy.expires:
            raise Refusal("policy-expired", f"the policy {policy.name!r} has expired: apply a new one")
        return policy

    def roles(self, principal: str) -> frozenset[str]:
        roles = self.policy().principals.get(principal)
        if roles is None:
            raise Refusal("unknown-principal", f"the policy does not list {principal!r} under principals")
        return roles

    def need_key(self, *kinds: str) -> None:
        if self.who.kinds.isdisjoint(kinds):
            raise Refusal("wrong-key", f"this takes a key of kind {' or '.join(kinds)}")

    def need_room(self, account: str) -> None:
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

    def need_actor(self, chain: list[TrackedRun]) -> None:
        """A parent's actor may act in a child run too: it has no right there that it lacks in its own."""
        if "agent" not in self.who.kinds:
            self.need_key("agent")
        for link in chain:
            if link.actor == self.who.principal:
                return
        raise Refusal("not-own-run", f"the run is not {self.who.principal!r}'s")

    def payload(self, shape: type[T]) -> T:
        if self.fault:
            raise Refusal("bad-payload", self.fault)
        try:
            return convert(self.document.value if self.document else {}, shape)
        except ValidationError:
            raise Refusal("bad-payload", "the payload does not have the fields that its schema describes") from None


def need_name(what: str, name: str) -> None:
    if not is_name(name):
        raise Refusal("bad-name", f"{what} must be 1 to {MAX_NAME} printable characters")


def need_ttl(ttl: int, least: int = 0) -> None:
    if not least <= ttl <= 3660 * DAY:
        raise Refusal("bad-ttl", "a time to live is positive and at most ten years")


def refusal_with_state(call_id: str, call: TrackedCall, code: str, message: str) -> DraftEntry:
    """A refusal that also tells the sender how the call stands."""
    return DraftEntry("BLOCK", call_id, call.state, call.deadline, reasons=[Reason(code, "", message)])
