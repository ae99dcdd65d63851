"""From a record on `events`, or a deadline, to its ledger entry. Nothing here changes what the gate remembers."""

from collections.abc import Callable
from hashlib import sha256
from typing import Any

from callgate.inspection import credentials, hits
from callgate.policy.rulings import ValueErased
from callgate.processors.gate import approvals, calls, control, door, results, runs
from callgate.processors.gate.arrivals import SignedEvent, UnusableRecord, open_submission
from callgate.processors.gate.context import DraftEntry, EventContext, Refusal
from callgate.processors.gate.state import GateState, KeyHolder, ScopeState
from callgate.proof.trust import PartitionRef
from callgate.records import events
from callgate.records.codec import encode
from callgate.records.entries import DecodedEntry, decoded_entry
from callgate.records.events import Cause, ClockStep, Deadline, Event, Gap, Opening, Submission
from callgate.records.ledger import Change, Entry, Private, Reason
from callgate.records.payload import mask

# An entry that the log would not take would stop its partition.
MAX_ENTRY = 17 * 1024 * 1024
MAX_REASONS = 20

_THE_GATE = KeyHolder("", frozenset(), "")

_DECIDERS: dict[type[Event], Callable[[EventContext, Any], DraftEntry]] = {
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
    partition_ref: PartitionRef,
    state: GateState,
    offset: int,
    signed: SignedEvent | UnusableRecord,
    now: int,
    replaying: bool = False,
) -> DecodedEntry:
    """Whatever the record held, it gets an entry and the stream goes on. Only a replay is told of Erased."""
    decoded = outline(partition_ref, state, offset, signed, now, replaying)
    complete(decoded)
    return decoded


def outline(
    partition_ref: PartitionRef,
    state: GateState,
    offset: int,
    signed: SignedEvent | UnusableRecord,
    now: int,
    replaying: bool = False,
) -> DecodedEntry:
    """All of `decide` that the next event depends on. It can be evolved, but not stored before `complete`."""
    if not isinstance(signed, SignedEvent):
        return _own(state, signed.record, DraftEntry("BLOCK"), now, offset, signed.code)
    event, submission, seal = signed.event, signed.submission, signed.seal
    principal, policy, private = "", b"", None
    try:
        if signed.had_credential:
            raise door.refusal("credential-in-name")
        who = signed.who or door.identify(partition_ref, state, event, seal)
        principal = who.principal
        door.check(state, signed, now)
    except Refusal as refusal:
        draft = DraftEntry("BLOCK", reasons=[refusal.reason])
    else:
        scope = state.scopes.get(event.scope) or ScopeState()
        context = EventContext(state, scope, who, now, state.governing(scope), signed.document, signed.fault)
        policy = context.governing.policy_digest
        if signed.raised:
            draft, context.document, context.fault = _internal_error(signed.raised), None, "it was not read"
        else:
            draft = _consider(context, event, replaying)
        if submission.payload or draft.reasons:
            private = _private(context, submission, draft)
            # A payload alone always fits.
            if (draft.values or draft.changes or draft.reasons) and size_of(private, draft.changes) > MAX_ENTRY:
                draft = _too_large(context, event, draft)
                private = _private(context, submission, draft)
    entry = Entry(
        state.size,
        now,
        offset,
        submission.event,
        seal,
        principal,
        policy,
        draft.decision,
        draft.reasons[0].code if draft.reasons else "",
        draft.rules,
        draft.call,
        draft.state,
        draft.deadline,
        draft.changes,
        b"",
    )
    return decoded_entry(entry, event, private, signed.mark)


def complete(decoded: DecodedEntry) -> bytes:
    """Name the private part in the entry. Returns that part encoded, and still to be encrypted."""
    if decoded.private is None:
        return b""
    encoded = encode(decoded.private)
    decoded.entry.private = sha256(encoded).digest()
    return encoded


def decide_again(partition_ref: PartitionRef, state: GateState, recorded: DecodedEntry, event: Event) -> DecodedEntry:
    """What a recorded event gets in this state, at its own time. Raises Erased, or BadSeal for a forged one."""
    entry, private = recorded.entry, recorded.private
    sent = Submission(entry.event, *((private.salt, private.payload) if private else (b"", b"")))
    return decide(
        partition_ref, state, entry.offset, open_submission(sent, entry.seal, event), entry.time, replaying=True
    )


def decide_own(
    state: GateState, cause: Deadline | Gap | Opening | ClockStep, now: int, offset: int = -1
) -> DecodedEntry:
    if not isinstance(cause, Deadline):
        return _own(state, cause, DraftEntry("BLOCK" if isinstance(cause, Gap) else "ALLOW"), now, offset, "")
    scope = state.scopes[cause.scope]
    draft = runs.decide_deadline(scope, cause, now)
    if draft.state == "succeeded":
        context = EventContext(state, scope, _THE_GATE, now, state.governing(scope), None, "")
        results.note_unread(context, scope.runs[cause.run], draft)
    return _own(state, cause, draft, now, offset, draft.reasons[0].code if draft.reasons else "")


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


def _own(state: GateState, cause: Cause, draft: DraftEntry, now: int, offset: int, code: str) -> DecodedEntry:
    decided = (draft.decision, code, draft.rules, draft.call, draft.state, draft.deadline, draft.changes)
    return decoded_entry(Entry(state.size, now, offset, encode(cause), b"", "", b"", *decided, b""), cause)


def _consider(context: EventContext, event: Event, replaying: bool) -> DraftEntry:
    try:
        return _DECIDERS[type(event)](context, event)
    except Refusal as refusal:
        return DraftEntry("BLOCK", reasons=[refusal.reason])
    except ValueErased:
        if replaying:
            raise
        return DraftEntry("BLOCK", reasons=[Reason("values-lost", "", "a data key that this run needs is gone")])
    except Exception as fault:
        # A fault of ours refuses one event. Raising would stop the partition at it, after every restart too.
        return _internal_error(type(fault).__name__)


def _internal_error(kind: str) -> DraftEntry:
    return DraftEntry("BLOCK", reasons=[Reason("internal-error", "", kind)])


def _too_large(context: EventContext, event: Event, draft: DraftEntry) -> DraftEntry:
    refusal = DraftEntry("BLOCK", reasons=[Reason("too-large", "", "with its facts, it is more than 17 MiB")])
    if draft.state == "succeeded":  # the tool has run, and must not be left running
        refusal.call, refusal.state = draft.call, "withheld"
        if isinstance(event, events.Result):
            results.note_unread(context, context.run(event.run), refusal)
    return refusal


def _private(context: EventContext, submission: Submission, draft: DraftEntry) -> Private:
    """What is kept of the payload. Adds a `masked` change to the outcome where that is not all of it."""
    payload, masks = submission.payload, draft.masks
    salt = submission.salt if payload else b""  # with no payload nothing vouches for it, or bounds its size
    if masks is None and context.document:
        masks = hits.merge(credentials.find(context.document))
    if masks or context.fault:
        masks = masks if masks and len(masks) <= results.MAX_MASKS else []
        # What cannot be parsed cannot be searched for credentials, so none of it is kept. With the salt,
        # the event's digest would confirm guesses at what was taken out.
        salt, payload = sha256(salt).digest(), mask(payload, masks) if masks else b""
        if draft.state == "blocked":  # so would this one, and a blocked call is never resumed
            draft.content = b""
        draft.changes.append(Change("masked", value=" ".join(f"{start} {end}" for start, end in masks)))
    resource = "" if masks else draft.resource[:1024]
    return Private(salt, payload, draft.reasons[:MAX_REASONS], draft.content, resource, draft.values)
