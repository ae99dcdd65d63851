"""Explains an entry that has no private values to hold its reasons, from its public code alone."""

from callgate.records.entries import DecodedEntry
from callgate.records.ledger import Reason

_MEANINGS = {
    "unsigned": "the record has no seal",
    "forged": "the record's seal is malformed or wrong",
    "unreadable": "the record is not a submission of a known event, or its event is larger than 16 KiB",
    "credential-in-name": "a name, id or purpose held a credential, so the event was refused and is kept only masked",
    "other-deployment": "the event was signed for another deployment",
    "bad-scope": "a scope is 1 to 128 letters, digits and _.:@-, and starts with a letter or digit",
    "wrong-partition": "the event is not on its scope's partition, which is chosen by murmur2 as in the Java client",
    "revoked-key": "the key was revoked",
    "unknown-key": "the key is neither registered nor certified for this scope",
    "stale": "the event's time is more than 30 seconds from the gate's",
    "repeat": "the event has already counted",
    "wrong-payload": "the payload is not the one that was signed, or its salt is not 32 bytes",
    "no-result": "the executor did not report before the tool's time-out",
    "reconciled": "the target reported its effect",
    "expired": "nobody answered, resumed or claimed it in time",
    "revoked": "its run was revoked",
    "ended": "the run ended once its executors were done",
    "closed": "the run was idle, was revoked or outlived its parent",
}


def explain_code(code: str) -> Reason:
    return Reason(code, "", _MEANINGS.get(code, "the details were erased"))


def reasons_of(decoded: DecodedEntry) -> list[Reason]:
    if decoded.private:
        return decoded.private.reasons
    return [explain_code(decoded.entry.code)] if decoded.entry.code else []


# An event that is refused with one of these has not counted, and its payload is not kept.
UNCOUNTED = frozenset({"stale", "repeat", "wrong-payload"})
