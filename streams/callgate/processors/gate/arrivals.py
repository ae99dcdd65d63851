"""Opening records from `events`. It takes no state, so each step is done for a whole batch, which is faster."""

from collections.abc import Sequence
from hashlib import sha256

from msgspec import Struct

from callgate.proof import seals
from callgate.records.codec import Decoder, Unreadable
from callgate.records.events import SIGNED, Event, Submission, Unusable, payload_digest
from callgate.records.payload import BadPayload, Document, parse

MAX_EVENT = 16 * 1024

_read_submission = Decoder(Submission)
_read_event = Decoder(*SIGNED)


class Arrival(Struct, gc=False):
    """An event whose seal is good. Whose key that is, is still to be seen."""

    event: Event
    submission: Submission
    seal: bytes
    whole: bool = False  # the payload is the one that was signed
    document: Document | None = None
    fault: str = ""  # why the payload cannot be read


class Rejected(Struct, gc=False):
    record: Unusable
    code: str


def arrive(submission: Submission, seal: bytes) -> Arrival:
    """Raises Unreadable or BadSeal for what is not a signed event."""
    return _opened([submission], [seal])[0]


def arrivals(records: Sequence[tuple[bytes, bytes]]) -> Sequence[Arrival | Rejected]:
    """The same for the values and seals of many records, whatever they hold."""
    try:
        return _opened([_read_submission(value) for value, _ in records], [seal for _, seal in records])
    except (Unreadable, seals.BadSeal) as fault:
        if len(records) > 1:
            return [arrivals([record])[0] for record in records]
        [(value, seal)] = records
        code = "unreadable" if isinstance(fault, Unreadable) else "forged" if seal else "unsigned"
        return [Rejected(Unusable(sha256(value).digest(), len(value)), code)]


def _opened(submissions: list[Submission], sealed: Sequence[bytes]) -> list[Arrival]:
    for submission, seal in zip(submissions, sealed, strict=True):
        if len(submission.event) > MAX_EVENT:
            raise Unreadable("the event is too large")
        seals.verify("event", submission.event, seal)
    opened = list(map(Arrival, [_read_event(each.event) for each in submissions], submissions, sealed))
    for each in opened:
        salt, payload = each.submission.salt, each.submission.payload
        each.whole = (len(salt) == 32 or not payload) and payload_digest(salt, payload) == each.event.digest
    for each in opened:
        if each.whole and each.submission.payload:
            try:
                each.document = parse(each.submission.payload)
            except BadPayload as fault:
                each.fault = str(fault)
    return opened
