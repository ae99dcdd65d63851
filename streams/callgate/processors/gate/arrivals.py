"""Opening records from `events`. It takes no state, so each step is done for a whole batch, which is faster."""

from collections.abc import Sequence
from hashlib import sha256

from msgspec import Struct

from callgate.inspection.names import mask_names
from callgate.processors.gate.state import KeyHolder, event_id_hash
from callgate.proof import seals
from callgate.records.codec import Decoder, Unreadable, encode
from callgate.records.events import MAX_EVENT, SIGNED, Event, Submission, Unusable, payload_digest
from callgate.records.payload import BadPayload, Document, parse

_read_submission = Decoder(Submission).read
_read_event = Decoder(*SIGNED).read


class SignedEvent(Struct, gc=False):
    """An event whose seal is good. Whose key that is, is still to be seen."""

    event: Event
    submission: Submission
    seal: bytes
    mark: int  # by which a repeat is known
    whole: bool = False  # the payload is the one that was signed
    document: Document | None = None
    fault: str = ""  # why the payload cannot be read
    who: KeyHolder | None = None  # if `prepare` has identified the signer
    had_credential: bool = False  # in its names, so `event` is a masked copy, which nobody has signed
    raised: str = ""  # the kind of exception that this event caused in the gate, when it was last tried


class UnusableRecord(Struct, gc=False):
    record: Unusable
    code: str


def open_submission(submission: Submission, seal: bytes, event: Event | None = None) -> SignedEvent:
    """Raises Unreadable or BadSeal for what is not a signed event. `event` is the submission's, if already read."""
    _verify(submission, seal)
    return _with_payload(event or _read_event(submission.event), submission, seal)


def arrivals(records: Sequence[tuple[bytes, bytes]]) -> Sequence[SignedEvent | UnusableRecord]:
    """The same for the values and seals of many records, whatever they hold."""
    try:
        submissions, sealed = [_read_submission(value) for value, _ in records], [seal for _, seal in records]
        events = [_read_event(each.event) for each in list(map(_verify, submissions, sealed))]
        return list(map(_screened, events, submissions, sealed))
    except (Unreadable, seals.BadSeal) as fault:
        if len(records) > 1:
            return [arrivals([record])[0] for record in records]
        [(value, seal)] = records
        code = "unreadable" if isinstance(fault, Unreadable) else "forged" if seal else "unsigned"
        return [UnusableRecord(Unusable(sha256(value).digest(), len(value)), code)]


def _verify(submission: Submission, seal: bytes) -> Submission:
    if len(submission.event) > MAX_EVENT:
        raise Unreadable("the event is too large")
    seals.verify("event", submission.event, seal)
    return submission


def _screened(event: Event, submission: Submission, seal: bytes) -> SignedEvent:
    """An entry keeps its event for ever and in public, so one with a credential in a name cannot be kept as signed.

    Of its seal only the key stays, since the signature would confirm a guess at what was masked.
    """
    if not mask_names(event):
        return _with_payload(event, submission, seal)
    return SignedEvent(
        event, Submission(encode(event), b"", b""), seals.without_signature(seal), 0, had_credential=True
    )


def _with_payload(event: Event, submission: Submission, seal: bytes) -> SignedEvent:
    salt, payload = submission.salt, submission.payload
    mark = event_id_hash(seals.key_of(seal), event.id)
    if (payload and len(salt) != 32) or payload_digest(salt, payload) != event.digest:
        return SignedEvent(event, submission, seal, mark)
    try:
        return SignedEvent(event, submission, seal, mark, True, parse(payload) if payload else None)
    except BadPayload as fault:
        return SignedEvent(event, submission, seal, mark, True, None, str(fault))
