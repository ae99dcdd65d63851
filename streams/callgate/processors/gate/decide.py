"""Building the ledger entry for a record on `events`, or for an event that the gate makes itself.

An admitted event's payload is inspected, and the event is then ruled on. Each kind of event has a function that holds
its rules. That function returns a DraftEntry or raises Refusal, and this module turns either into an entry and its
private values. Nothing here changes what the gate remembers.
"""

from collections.abc import Callable
from hashlib import sha256
from typing import Any

from msgspec import Struct

from callgate.policy.rulings import ValueErased
from callgate.processors.gate import admission, approvals, calls, control, facts, results, runs
from callgate.processors.gate.admission import SignedEvent, UnusableRecord
from callgate.processors.gate.context import DraftEntry, EventContext, Inspection, Refusal
from callgate.processors.gate.inspection import inspect
from callgate.processors.gate.state import GateState, KeyHolder, ScopeState
from callgate.proof.trust import PartitionRef
from callgate.records import events
from callgate.records.codec import encode
from callgate.records.entries import DecodedEntry, decoded_entry
from callgate.records.events import Cause, ClockStep, Deadline, Event, Gap, Opening, Submission
from callgate.records.ledger import Change, Entry, Private
from callgate.records.reasons import reason
from callgate.records.versions import ASSURANCE, RULING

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


class Again(Struct, gc=False):
    """How a recorded event is decided again: under which versions, and from which inspection if not a new one."""

    ruling: int = RULING
    assurance: int = ASSURANCE
    inspection: Inspection | None = None


def decide(
    partition_ref: PartitionRef,
    state: GateState,
    offset: int,
    signed: SignedEvent | UnusableRecord,
    now: int,
    again: Again | None = None,
) -> DecodedEntry:
    """Give the entry for a record on `events`. It raises ValueErased if it decides `again`, and otherwise nothing."""
    ruling, assurance = (again.ruling, again.assurance) if again else (RULING, ASSURANCE)
    if not isinstance(signed, SignedEvent):
        return _own_entry(state, signed.record, DraftEntry("BLOCK"), now, offset, signed.code, again)
    event, submission = signed.event, signed.submission
    principal, policy, inspected_by, private = "", b"", "", None
    try:
        # 1. Admission. An event that fails it changes nothing, and its payload is not kept.
        signer = admission.admit(partition_ref, state, signed)
        principal = signer.principal
        admission.check(state, signed, now)
    except Refusal as refusal:
        draft = DraftEntry("BLOCK", reasons=[refusal.reason])
    else:
        # 2. Inspection, from the payload to findings.
        scope = state.scopes.get(event.scope) or ScopeState()
        inspection = (again and again.inspection) or inspect(state, scope, signer, signed)
        # 3. The ruling, by the rules for this kind of event.
        context = EventContext(state, scope, signer, now, state.governing(scope), inspection, ruling)
        policy, inspected_by = context.governing.policy_digest, inspection.version
        draft = _apply_rules(context, event, again is not None)
        # 4. The values that are kept beside the entry. A payload alone always fits.
        if submission.payload or draft.reasons or inspection.is_dropped:
            private = _private_values(inspection, submission, draft)
            if (draft.values or draft.changes or draft.reasons) and size_of(private, draft.changes) > MAX_ENTRY:
                draft = _refuse_as_too_large(context, event, draft)
                private = _private_values(inspection, submission, draft)
    # 5. The entry, which holds only a digest of those values.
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
        ruling,
        inspected_by,
        assurance,
        sha256(encoded).digest() if private else b"",
    )
    return decoded_entry(entry, event, private, signed.id_hash, encoded)


def decide_own(
    state: GateState,
    cause: Deadline | Gap | Opening | ClockStep,
    now: int,
    offset: int = -1,
    again: Again | None = None,
) -> DecodedEntry:
    """Give the entry for an event that the gate made itself. It has no seal and no private values."""
    if not isinstance(cause, Deadline):
        draft = DraftEntry("BLOCK" if isinstance(cause, Gap) else "ALLOW")
        return _own_entry(state, cause, draft, now, offset, "", again)
    scope = state.scopes[cause.scope]
    draft = runs.decide_deadline(scope, cause, now)
    if draft.state == "succeeded":
        ruling = again.ruling if again else RULING
        context = EventContext(state, scope, _THE_GATE, now, state.governing(scope), Inspection(None), ruling)
        facts.record_unread(context, scope.runs[cause.run], draft)
    return _own_entry(state, cause, draft, now, offset, draft.reasons[0].code if draft.reasons else "", again)


def size_of(private: Private | None, changes: list[Change]) -> int:
    """Give an upper bound on the encoded size of an entry's private values and changes."""
    size = 0
    if private:
        size += len(private.payload) + 4 * len(private.resource) + 100
        for value in private.values:
            size += len(value) + 5
        for finding in private.findings:
            size += 4 * (len(finding.argument) + len(finding.subject) + len(finding.detail)) + 100
        for each in private.reasons:
            size += 4 * (len(each.rule) + len(each.detail) + len(each.exception)) + 100
    for change in changes:
        size += 4 * len(change.name) + len(change.key) + len(change.value) + 20
    return size


def _own_entry(
    state: GateState, cause: Cause, draft: DraftEntry, now: int, offset: int, code: str, again: Again | None
) -> DecodedEntry:
    decided = (draft.decision, code, draft.rules, draft.call, draft.state, draft.deadline, draft.changes)
    versions = (again.ruling, "", again.assurance) if again else (RULING, "", ASSURANCE)
    return decoded_entry(Entry(state.size, now, offset, encode(cause), b"", "", b"", *decided, *versions, b""), cause)


def _apply_rules(context: EventContext, event: Event, replaying: bool) -> DraftEntry:
    if context.inspection.is_dropped and (fault := context.inspection.found("fault")):
        return _internal_error(fault.kind)
    try:
        return _DECIDERS[type(event)](context, event)
    except Refusal as refusal:
        return DraftEntry("BLOCK", reasons=[refusal.reason])
    except ValueErased:
        if replaying:
            raise
        return DraftEntry("BLOCK", reasons=[reason("values-lost")])
    except Exception as error:
        # A fault of ours refuses one event. Raising would stop the partition at it, after every restart too.
        return _internal_error(type(error).__name__)


def _internal_error(kind: str) -> DraftEntry:
    return DraftEntry("BLOCK", reasons=[reason("internal-error", kind)])


def _refuse_as_too_large(context: EventContext, event: Event, draft: DraftEntry) -> DraftEntry:
    refusal = DraftEntry("BLOCK", reasons=[reason("too-large")])
    if draft.state == "succeeded":  # the tool has run, and must not be left running
        refusal.call, refusal.state = draft.call, "withheld"
        if isinstance(event, events.Result):
            facts.record_unread(context, context.run(event.run), refusal)
    return refusal


def _private_values(inspection: Inspection, submission: Submission, draft: DraftEntry) -> Private:
    """Give what is kept of the payload. Where that is not all of it, add a `masked` change to the draft."""
    payload, resource = submission.payload, draft.resource[:1024]
    salt = submission.salt if payload else b""  # with no payload nothing vouches for it, or bounds its size
    if inspection.masks or inspection.is_dropped:
        # With the salt, the event's digest would confirm guesses at what was taken out.
        salt, resource = sha256(salt).digest(), ""
        payload = inspection.document.raw if inspection.document and not inspection.is_dropped else b""
        if draft.state == "blocked":  # so would this one, and a blocked call is never resumed
            draft.content = b""
        draft.changes.append(Change("masked", value=" ".join(f"{start} {end}" for start, end in inspection.masks)))
    reasons = draft.reasons[:MAX_REASONS]
    return Private(salt, payload, list(inspection.findings), reasons, draft.content, resource, draft.values)
