"""From a record on `events`, or a deadline, to its ledger entry. Nothing here changes what the gate remembers."""

from collections.abc import Callable
from hashlib import sha256
from typing import Any

from callgate.policy.checks import credentials, hits
from callgate.policy.rulings import Erased
from callgate.processors.fold import Place
from callgate.processors.gate import approvals, calls, control, door, results, runs
from callgate.processors.gate.arrivals import Arrival, Rejected, arrive
from callgate.processors.gate.case import Case, Outcome, Refusal
from callgate.processors.gate.state import Holder, Scope, State
from callgate.records import events
from callgate.records.codec import encode
from callgate.records.events import Cause, ClockStep, Deadline, Event, Gap, Opening, Submission
from callgate.records.ledger import Change, Entry, Posting, Private, Reason, post
from callgate.records.payload import mask

# An entry that the log would not take would stop its partition.
MAX_ENTRY = 17 * 1024 * 1024
MAX_REASONS = 20

_THE_GATE = Holder("", frozenset(), "")

_DECIDERS: dict[type[Event], Callable[[Case, Any], Outcome]] = {
    events.Intent: calls.decide_call,
    events.Execution: calls.decide_call,
    events.Approval: approvals.decide_approval,
    events.Cancel: approvals.decide_cancel,
    events.Result: results.decide_result,
    events.Resolution: results.decide_resolution,
    events.Effect: results.decide_effect,
    events.RunStart: runs.decide_start,
    events.RunEnd: runs.decide_end,
    events.Delegation: runs.decide_delegation,
    events.Revocation: runs.decide_revocation,
    events.Erasure: runs.decide_erasure,
    events.PolicyChange: control.decide_policy,
    events.Freeze: control.decide_freeze,
    events.KeyChange: control.decide_key,
    events.Fact: control.decide_fact,
}


def decide(
    place: Place, state: State, offset: int, arrival: Arrival | Rejected, now: int, replaying: bool = False
) -> Posting:
    """Whatever the record held, it gets an entry and the stream goes on. Only a replay is told of Erased."""
    posting = outline(place, state, offset, arrival, now, replaying)
    complete(posting)
    return posting


def outline(
    place: Place, state: State, offset: int, arrival: Arrival | Rejected, now: int, replaying: bool = False
) -> Posting:
    """All of `decide` that the next event depends on. It can be evolved, but not stored before `complete`."""
    if not isinstance(arrival, Arrival):
        return _own(state, arrival.record, Outcome("BLOCK"), now, offset, arrival.code)
    event, submission, seal = arrival.event, arrival.submission, arrival.seal
    principal, policy, private = "", b"", None
    try:
        if arrival.had_credential:
            raise door.refusal("credential-in-name")
        who = arrival.who or door.identify(place, state, event, seal)
        principal = who.principal
        door.check(state, arrival, now)
    except Refusal as refusal:
        outcome = Outcome("BLOCK", reasons=[refusal.reason])
    else:
        scope = state.scopes.get(event.scope) or Scope()
        case = Case(state, scope, who, now, state.governing(scope), arrival.document, arrival.fault)
        policy = case.governing.policy_digest
        if arrival.raised:
            outcome, case.document, case.fault = _internal_error(arrival.raised), None, "it was not read"
        else:
            outcome = _consider(case, event, replaying)
        if submission.payload or outcome.reasons:
            private = _private(case, submission, outcome)
            # A payload alone always fits.
            if (outcome.values or outcome.changes or outcome.reasons) and size_of(private, outcome.changes) > MAX_ENTRY:
                outcome = _too_large(case, event, outcome)
                private = _private(case, submission, outcome)
    entry = Entry(
        state.size,
        now,
        offset,
        submission.event,
        seal,
        principal,
        policy,
        outcome.decision,
        outcome.reasons[0].code if outcome.reasons else "",
        outcome.rules,
        outcome.call,
        outcome.state,
        outcome.deadline,
        outcome.changes,
        b"",
    )
    return post(entry, event, private, arrival.mark)


def complete(posting: Posting) -> bytes:
    """Name the private part in the entry. Returns that part encoded, and still to be encrypted."""
    if posting.private is None:
        return b""
    encoded = encode(posting.private)
    posting.entry.private = sha256(encoded).digest()
    return encoded


def decide_again(place: Place, state: State, recorded: Posting, event: Event) -> Posting:
    """What a recorded event gets in this state, at its own time. Raises Erased, or BadSeal for a forged one."""
    entry, private = recorded.entry, recorded.private
    sent = Submission(entry.event, *((private.salt, private.payload) if private else (b"", b"")))
    return decide(place, state, entry.offset, arrive(sent, entry.seal, event), entry.time, replaying=True)


def decide_own(state: State, cause: Deadline | Gap | Opening | ClockStep, now: int, offset: int = -1) -> Posting:
    if not isinstance(cause, Deadline):
        return _own(state, cause, Outcome("BLOCK" if isinstance(cause, Gap) else "ALLOW"), now, offset, "")
    scope = state.scopes[cause.scope]
    outcome = runs.decide_deadline(scope, cause, now)
    if outcome.state == "succeeded":
        case = Case(state, scope, _THE_GATE, now, state.governing(scope), None, "")
        results.note_unread(case, scope.runs[cause.run], outcome)
    return _own(state, cause, outcome, now, offset, outcome.reasons[0].code if outcome.reasons else "")


def size_of(private: Private | None, changes: list[Change]) -> int:
    """At least their encoded size."""
    size = 0
    if private:
        size += len(private.payload) + 4 * len(private.resource) + 100
        for value in private.values:
            size += len(value) + 5
        for reason in private.reasons:
            size += 4 * (len(reason.rule) + len(reason.message) + len(reason.exception)) + 100
    for change in changes:
        size += 4 * len(change.name) + len(change.key) + len(change.value) + 20
    return size


def _own(state: State, cause: Cause, out: Outcome, now: int, offset: int, code: str) -> Posting:
    decided = (out.decision, code, out.rules, out.call, out.state, out.deadline, out.changes)
    return post(Entry(state.size, now, offset, encode(cause), b"", "", b"", *decided, b""), cause)


def _consider(case: Case, event: Event, replaying: bool) -> Outcome:
    try:
        return _DECIDERS[type(event)](case, event)
    except Refusal as refusal:
        return Outcome("BLOCK", reasons=[refusal.reason])
    except Erased:
        if replaying:
            raise
        return Outcome("BLOCK", reasons=[Reason("values-lost", "", "a data key that this run needs is gone")])
    except Exception as fault:
        # A fault of ours refuses one event. Raising would stop the partition at it, after every restart too.
        return _internal_error(type(fault).__name__)


def _internal_error(kind: str) -> Outcome:
    return Outcome("BLOCK", reasons=[Reason("internal-error", "", kind)])


def _too_large(case: Case, event: Event, outcome: Outcome) -> Outcome:
    refusal = Outcome("BLOCK", reasons=[Reason("too-large", "", "with its facts, it is more than 17 MiB")])
    if outcome.state == "succeeded":  # the tool has run, and must not be left running
        refusal.call, refusal.state = outcome.call, "withheld"
        if isinstance(event, events.Result):
            results.note_unread(case, case.run(event.run), refusal)
    return refusal


def _private(case: Case, submission: Submission, outcome: Outcome) -> Private:
    """What is kept of the payload. Adds a `masked` change to the outcome where that is not all of it."""
    payload, masks = submission.payload, outcome.masks
    salt = submission.salt if payload else b""  # with no payload nothing vouches for it, or bounds its size
    if masks is None and case.document:
        masks = hits.merge(credentials.find(case.document))
    if masks or case.fault:
        masks = masks if masks and len(masks) <= results.MAX_MASKS else []
        # What cannot be parsed cannot be searched for credentials, so none of it is kept. With the salt,
        # the event's digest would confirm guesses at what was taken out.
        salt, payload = sha256(salt).digest(), mask(payload, masks) if masks else b""
        if outcome.state == "blocked":  # so would this one, and a blocked call is never resumed
            outcome.content = b""
        outcome.changes.append(Change("masked", value=" ".join(f"{start} {end}" for start, end in masks)))
    resource = "" if masks else outcome.resource[:1024]
    return Private(salt, payload, outcome.reasons[:MAX_REASONS], outcome.content, resource, outcome.values)
