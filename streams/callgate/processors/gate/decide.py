"""Building the ledger entry for a record on `events`, or for an event that the gate makes itself.

Each kind of event has a function that holds its rules. That function returns a DraftEntry or raises Refusal, and this
module turns either into an entry and its private values. Nothing here changes what the gate remembers.
"""

from collections.abc import Callable
from hashlib import sha256
from typing import Any

from callgate.inspection import hits
from callgate.inspection.credentials.in_payloads import find_credentials
from callgate.policy.rulings import ValueErased
from callgate.processors.gate import admission, approvals, calls, control, facts, results, runs
from callgate.processors.gate.admission import SignedEvent, UnusableRecord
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
    """Give the entry for a record on `events`. It raises ValueErased if `replaying`, and otherwise nothing."""
    if not isinstance(signed, SignedEvent):
        return _own_entry(state, signed.record, DraftEntry("BLOCK"), now, offset, signed.code)
    event, submission = signed.event, signed.submission
    principal, policy, private = "", b"", None
    try:
        # 1. Admission. An event that fails it changes nothing, and its payload is not kept.
        signer = admission.admit(partition_ref, state, signed)
        principal = signer.principal
        admission.check(state, signed, now)
    except Refusal as refusal:
        draft = DraftEntry("BLOCK", reasons=[refusal.reason])
    else:
        # 2. The rules for this kind of event.
        scope = state.scopes.get(event.scope) or ScopeState()
        context = EventContext(state, scope, signer, now, state.governing(scope), signed.document, signed.payload_fault)
        policy = context.governing.policy_digest
        if signed.earlier_fault:
            context.document, context.payload_fault = None, "it was not read"
            draft = _internal_error(signed.earlier_fault)
        else:
            draft = _apply_rules(context, event, replaying)
        # 3. The values that are kept beside the entry. A payload alone always fits.
        if submission.payload or draft.reasons:
            private = _private_values(context, submission, draft)
            if (draft.values or draft.changes or draft.reasons) and size_of(private, draft.changes) > MAX_ENTRY:
                draft = _refuse_as_too_large(context, event, draft)
                private = _private_values(context, submission, draft)
    # 4. The entry, which holds only a digest of those values.
    encoded = encode(private) if private else b""
    entry = Entry(
        state.size,
        now,
        offset,
        submission.event,
        signed.seal,
        principal,
        policy,
        draft.decision,
        draft.reasons[0].code if draft.reasons else "",
        draft.rules,
        draft.call,
        draft.state,
        draft.deadline,
        draft.changes,
        sha256(encoded).digest() if private else b"",
    )
    return decoded_entry(entry, event, private, signed.id_hash, encoded)


def decide_again(partition_ref: PartitionRef, state: GateState, recorded: DecodedEntry, event: Event) -> DecodedEntry:
    """Give the entry that a recorded event gets in this state, at its own time.

    Raises ValueErased if that depends on a value that is gone, and BadSeal if the event is forged.
    """
    entry, private = recorded.entry, recorded.private
    sent = Submission(entry.event, *((private.salt, private.payload) if private else (b"", b"")))
    signed = admission.open_recorded(sent, entry.seal, event)
    return decide(partition_ref, state, entry.offset, signed, entry.time, replaying=True)


def decide_own(
    state: GateState, cause: Deadline | Gap | Opening | ClockStep, now: int, offset: int = -1
) -> DecodedEntry:
    """Give the entry for an event that the gate made itself. It has no seal and no private values."""
    if not isinstance(cause, Deadline):
        return _own_entry(state, cause, DraftEntry("BLOCK" if isinstance(cause, Gap) else "ALLOW"), now, offset, "")
    scope = state.scopes[cause.scope]
    draft = runs.decide_deadline(scope, cause, now)
    if draft.state == "succeeded":
        context = EventContext(state, scope, _THE_GATE, now, state.governing(scope), None, "")
        facts.record_unread(context, scope.runs[cause.run], draft)
    return _own_entry(state, cause, draft, now, offset, draft.reasons[0].code if draft.reasons else "")


def size_of(private: Private | None, changes: list[Change]) -> int:
    """Give an upper bound on the encoded size of an entry's private values and changes."""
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


def _own_entry(state: GateState, cause: Cause, draft: DraftEntry, now: int, offset: int, code: str) -> DecodedEntry:
    decided = (draft.decision, code, draft.rules, draft.call, draft.state, draft.deadline, draft.changes)
    return decoded_entry(Entry(state.size, now, offset, encode(cause), b"", "", b"", *decided, b""), cause)


def _apply_rules(context: EventContext, event: Event, replaying: bool) -> DraftEntry:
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


def _refuse_as_too_large(context: EventContext, event: Event, draft: DraftEntry) -> DraftEntry:
    refusal = DraftEntry("BLOCK", reasons=[Reason("too-large", "", "with its facts, it is more than 17 MiB")])
    if draft.state == "succeeded":  # the tool has run, and must not be left running
        refusal.call, refusal.state = draft.call, "withheld"
        if isinstance(event, events.Result):
            facts.record_unread(context, context.run(event.run), refusal)
    return refusal


def _private_values(context: EventContext, submission: Submission, draft: DraftEntry) -> Private:
    """Give what is kept of the payload. Where that is not all of it, add a `masked` change to the draft."""
    payload, masks = submission.payload, draft.masks
    salt = submission.salt if payload else b""  # with no payload nothing vouches for it, or bounds its size
    if masks is None and context.document:
        masks = hits.merge(find_credentials(context.document))
    if masks or context.payload_fault:
        masks = masks if masks and len(masks) <= results.MAX_MASKS else []
        # What cannot be parsed cannot be searched for credentials, so none of it is kept. With the salt,
        # the event's digest would confirm guesses at what was taken out.
        salt, payload = sha256(salt).digest(), mask(payload, masks) if masks else b""
        if draft.state == "blocked":  # so would this one, and a blocked call is never resumed
            draft.content = b""
        draft.changes.append(Change("masked", value=" ".join(f"{start} {end}" for start, end in masks)))
    resource = "" if masks else draft.resource[:1024]
    return Private(salt, payload, draft.reasons[:MAX_REASONS], draft.content, resource, draft.values)
