"""Opening records from `events`. It takes no state, so each step is done for a whole batch, which is faster."""

from collections.abc import Sequence
from hashlib import sha256

from msgspec import Struct

from callgate.proof import seals
from callgate.records.codec import Decoder, Unreadable
from callgate.records.events import SIGNED, Event, Submission, Unusable

MAX_EVENT = 16 * 1024

_read_submission = Decoder(Submission)
_read_event = Decoder(*SIGNED)


class Arrival(Struct, gc=False):
    """An event whose seal is good. Whose key that is, is still to be seen."""

    event: Event
    submission: Submission
    seal: bytes


class Rejected(Struct, gc=False):
    record: Unusable
    code: str


def arrive(submission: Submission, seal: bytes) -> Arrival:
    """Raises Unreadable or BadSeal for what is not a signed event."""
    return _read(_verified(submission, seal), seal)


def arrivals(records: Sequence[tuple[bytes, bytes]]) -> list[Arrival | Rejected]:
    """The same for the values and seals of many records, whatever they hold."""
    try:
        opened = [(_read_submission(value), seal) for value, seal in records]
        for submission, seal in opened:
            _verified(submission, seal)
        return [_read(submission, seal) for submission, seal in opened]
    except (Unreadable, seals.BadSeal) as fault:
        if len(records) > 1:
            return [arrivals([record])[0] for record in records]
        [(value, seal)] = records
        code = "unreadable" if isinstance(fault, Unreadable) else "forged" if seal else "unsigned"
        return [Rejected(Unusable(sha256(value).digest(), len(value)), code)]


def _verified(submission: Submission, seal: bytes) -> Submission:
    if len(submission.event) > MAX_EVENT:
        raise Unreadable("the event is too large")
    seals.verify("event", submission.event, seal)
    return submission


def _read(submission: Submission, seal: bytes) -> Arrival:
    return Arrival(_read_event(submission.event), submission, seal)
