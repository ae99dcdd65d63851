"""Deciding a recorded event again, for `verify`, `replay` and what-if.

There are two ways. `rule_again` takes the entry's own findings and versions, so an honest entry always comes out the
same. `inspect_again` inspects the payload afresh, which shows what today's patterns and parsers make of it.
"""

from contextlib import suppress
from copy import copy

from msgspec import Struct
from msgspec.structs import replace

from callgate.inspection.credentials.in_names import mask_names
from callgate.processors.gate import admission
from callgate.processors.gate.admission import SignedEvent
from callgate.processors.gate.context import Inspection
from callgate.processors.gate.decide import Again, decide
from callgate.processors.gate.inspection import ERROR_RESULT, find_call, inspect
from callgate.processors.gate.state import GateState, ScopeState
from callgate.proof.trust import PartitionRef
from callgate.records.entries import DecodedEntry
from callgate.records.events import CLAIMS, Event, Submission
from callgate.records.ledger import Check, Entry, PayloadFinding, Private
from callgate.records.payload import BadPayload, Document, parse
from callgate.records.reasons import UNCOUNTED

# The codes with which format 1 refused a call for something that is now a finding.
_FOUND_IN_FORMAT_1: dict[str, Check] = {
    check: check for check in ("private-url", "own-files", "path", "url", "shell", "sql", "bad-policy")
}


def reopen(recorded: DecodedEntry, event: Event) -> SignedEvent:
    """Give a recorded event with the payload that was kept of it. Raises BadSeal if the event is forged."""
    entry, private = recorded.entry, recorded.private
    sent = Submission(entry.event, *((private.salt, private.payload) if private else (b"", b"")))
    signed = admission.open_recorded(sent, entry.seal, event)
    if entry.changes and entry.change("masked"):  # the digest is of the payload as it was sent, which is gone
        signed.is_whole = True
        with suppress(BadPayload):
            signed.document = parse(sent.payload)
    return signed


def rule_again(
    partition_ref: PartitionRef, state: GateState, recorded: DecodedEntry, signed: SignedEvent
) -> DecodedEntry:
    """Give the entry that follows from the recorded findings. Raises ValueErased if that needs a value that is gone."""
    entry = recorded.entry
    inspection = _recorded_inspection(state.scopes.get(recorded.scope) or ScopeState(), recorded, signed.document)
    return decide_again(partition_ref, state, recorded, signed, Again(entry.ruling, entry.assurance, inspection))


def decide_again(
    partition_ref: PartitionRef, state: GateState, recorded: DecodedEntry, signed: SignedEvent, again: Again
) -> DecodedEntry:
    """Give the entry that a recorded event gets in this state, at its own offset and time."""
    return decide(partition_ref, state, recorded.entry.offset, signed, recorded.entry.time, again)


def inspect_again(
    partition_ref: PartitionRef, state: GateState, recorded: DecodedEntry, signed: SignedEvent
) -> DecodedEntry | None:
    """Give the entry that today's inspection would have led to, or None if it finds just what is on record."""
    entry = recorded.entry
    if signed.signer is None or entry.code in UNCOUNTED:
        return None
    inspection = inspect(state, state.scopes.get(recorded.scope) or ScopeState(), signed.signer, signed)
    signed = replace(signed, had_credential=mask_names(copy(signed.event)))
    if list(inspection.findings) == _findings_of(recorded) and not signed.had_credential:
        return None
    return decide_again(partition_ref, state, recorded, signed, Again(entry.ruling, entry.assurance, inspection))


def is_same_ruling(recorded: DecodedEntry, again: DecodedEntry) -> bool:
    if again.entry == recorded.entry:
        return True
    found, expected = comparable(recorded, again)
    return found == expected


def comparable(recorded: DecodedEntry, again: DecodedEntry) -> tuple[Struct, Struct]:
    """Give the parts of two entries that an honest gate would have made the same: the public ones, unless those agree.

    Format 1 hashed its reasons as words, so only the effects of its entries are compared. No format's reasons are
    compared beyond their codes and rules, so a later version may say more in one.
    """
    found, expected = (replace(each.entry, private=b"") for each in (recorded, again))
    if found.ruling == 1:
        found, expected = effect_of(found), effect_of(expected)
    if found != expected or not (recorded.private and again.private):
        return (found, expected) if bool(recorded.private) == bool(again.private) else (recorded.entry, again.entry)
    return _values_of(recorded.private, found.ruling), _values_of(again.private, found.ruling)


def effect_of(entry: Entry) -> Entry:
    """Give an entry less its explanation, which leaves the decision and every change of state."""
    changes = entry.changes
    if entry.ruling == 1 and entry.change("masked"):  # it told attempts apart by arguments that it did not keep
        changes = [replace(each, key="", value="") if each.op == "attempt" else each for each in changes]
    code = entry.code if entry.code in UNCOUNTED else ""
    return replace(entry, code=code, rules=[], changes=changes, inspection="", private=b"")


def _values_of(private: Private, ruling: int) -> Private:
    """The salt and the payload are left out, because the ruling was made from those very bytes."""
    reasons = [replace(each, detail="", exception="") for each in private.reasons] if ruling > 1 else []
    return replace(private, salt=b"", payload=b"", findings=[], reasons=reasons)


def _recorded_inspection(scope: ScopeState, recorded: DecodedEntry, document: Document | None) -> Inspection:
    """Give the inspection that an entry records. `document` is the payload that was kept with it."""
    entry, event = recorded.entry, recorded.event
    findings = _findings_of(recorded)
    inspection = Inspection(document, findings, (), entry.inspection)
    if not (masked := entry.change("masked")):
        return inspection
    positions = [int(position) for position in masked.value.split()]
    inspection.masks, inspection.is_dropped = list(zip(positions[::2], positions[1::2], strict=True)), not positions
    if inspection.found("unreadable") or inspection.found("fault"):
        inspection.document = None
        return inspection
    # A gate must not hide a call's arguments behind masks and still allow it as if they were clean.
    if not inspection.found("credential"):
        inspection.findings = [*findings, PayloadFinding("credential")]
    if inspection.is_dropped:
        inspection.document = parse(b"{}")
    if isinstance(event, CLAIMS):
        # The arguments as sent are gone, so whether they were those of a known call is the gate's word.
        known = entry.code != "call-id-reused" and find_call(scope, event.run, entry.call or event.call)
        inspection.content = (known and known.content) or (recorded.private and recorded.private.content) or b"unknown"
    return inspection


def _findings_of(recorded: DecodedEntry) -> list[PayloadFinding]:
    """Give an entry's findings. Format 1 recorded none, but its reasons and changes show what it found."""
    if recorded.entry.ruling != 1:
        return recorded.private.findings if recorded.private else []
    entry, reasons = recorded.entry, recorded.private.reasons if recorded.private else []
    findings = [PayloadFinding(_FOUND_IN_FORMAT_1[each.code]) for each in reasons if each.code in _FOUND_IN_FORMAT_1]
    if entry.change("unverified"):
        findings.append(ERROR_RESULT)
    if (masked := entry.change("masked")) and not masked.value and entry.code == "bad-payload":
        findings.append(PayloadFinding("unreadable"))
    return findings
