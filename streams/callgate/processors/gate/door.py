"""What every event must pass before it means anything: who sent it, to where, when, and only once."""

from callgate.processors.gate.arrivals import SignedEvent
from callgate.processors.gate.context import Refusal
from callgate.processors.gate.seen import is_noted
from callgate.processors.gate.state import GateState, KeyHolder
from callgate.proof import seals
from callgate.proof.trust import PartitionRef, Trust
from callgate.records.events import FRESHNESS, Control, Event, Result
from callgate.records.identifiers import SCOPE_NAME
from callgate.records.reasons import explain_code
from callgate.records.routing import partition_of
from callgate.records.times import SECOND

_ADMIN = frozenset({"admin"})


def misaddressed(partition_ref: PartitionRef, event: Event) -> str:
    """Why the event does not belong here, as a code. Empty if it does."""
    if event.deployment != partition_ref.trust.deployment:
        return "other-deployment"
    if not event.scope and isinstance(event, Control):
        return "" if event.partition == partition_ref.partition else "wrong-partition"
    if not SCOPE_NAME.fullmatch(event.scope):
        return "bad-scope"
    return (
        ""
        if partition_of(event.scope, partition_ref.trust.partitions) == partition_ref.partition
        else "wrong-partition"
    )


def identify(partition_ref: PartitionRef, state: GateState, event: Event, seal: bytes) -> KeyHolder:
    """Whose the seal is, for an event that belongs here. The seal itself has been verified."""
    # 1. A signature for another deployment or partition must mean nothing here.
    if code := misaddressed(partition_ref, event):
        raise refusal(code)

    # 2. Kafka does not say who produced a record, so identity comes from the seal alone.
    key, scope, everywhere = seals.key_of(seal), state.scopes.get(event.scope), state.scopes[""]
    if key in everywhere.revoked:
        raise refusal("revoked-key")
    revoked_here = scope is not None and key in scope.revoked
    if seals.certificate_of(seal):
        return _admin(partition_ref.trust, event, seal, revoked_here)
    if revoked_here:
        raise refusal("revoked-key")
    holder = (scope.keys.get(key) if scope else None) or everywhere.keys.get(key)
    if holder is None:
        raise refusal("unknown-key")
    return holder


def check(state: GateState, signed: SignedEvent, now: int) -> None:
    """That an identified event is fresh, new and whole."""
    event = signed.event
    # 3. What a tool did is worth recording however late. A result cannot count twice: its call moves on.
    if event.time > now + FRESHNESS or (event.time < now - FRESHNESS and not isinstance(event, Result)):
        raise refusal("stale")
    if is_noted(state.seen, event.time // SECOND, signed.mark):
        raise refusal("repeat")
    # 4. The seal covers the payload only through its digest.
    if not signed.whole:
        raise refusal("wrong-payload")


# An event that is refused with one of these has not counted, and its payload is not kept.
UNCOUNTED = frozenset({"stale", "repeat", "wrong-payload"})


def refusal(code: str) -> Refusal:
    return Refusal(code, explain_code(code).message)


def _admin(trust: Trust, event: Event, seal: bytes, revoked_here: bool) -> KeyHolder:
    try:
        certificate = trust.certificate(seal)
    except seals.BadSeal:
        raise refusal("unknown-key") from None
    if certificate.role != "admin" or certificate.scope not in ("", event.scope):
        raise refusal("unknown-key")
    # A scope's admin cannot lock out an admin of the whole deployment.
    if revoked_here and certificate.scope:
        raise refusal("revoked-key")
    return KeyHolder(certificate.name, _ADMIN, certificate.name)
