"""Admission: the checks that every record on `events` passes before the gate decides it.

Anybody may be able to write to `events`, so nothing in a record is believed until it has passed these, in order:

1. It decodes as a submission of a known event, and its seal verifies (`open_records`).
2. It is addressed to this deployment and partition (`identify`).
3. Its key is registered or certified, and is not revoked (`identify`).
4. It is fresh, and has not counted before (`check`).
5. Its payload is the one that was signed (`check`).

The first needs no state, so it is done for a whole batch at once. A record that fails any of them still gets an entry.
"""

from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256

from msgspec import Struct

from callgate.inspection.credentials.in_names import mask_names
from callgate.inspection.default_checks import is_clear
from callgate.policy.policy import Policy
from callgate.processors.gate.context import Refusal
from callgate.processors.gate.seen import event_id_hash, is_noted
from callgate.processors.gate.state import GateState, KeyHolder
from callgate.proof import seals
from callgate.proof.trust import PartitionRef, Trust
from callgate.records.codec import Decoder, Unreadable, encode
from callgate.records.events import (
    CLAIMS,
    CONTROLS,
    FRESHNESS,
    MAX_EVENT,
    SIGNED,
    Control,
    Event,
    Result,
    Submission,
    Unusable,
    payload_digest,
)
from callgate.records.identifiers import SCOPE_NAME
from callgate.records.messages import Message
from callgate.records.payload import BadPayload, Document, parse
from callgate.records.routing import partition_of
from callgate.records.times import SECOND

_ADMIN = frozenset({"admin"})

_read_submission = Decoder(Submission).read
_read_event = Decoder(*SIGNED).read


class SignedEvent(Struct, gc=False):
    """An event whose seal verifies. Whose key made the seal is not known yet."""

    event: Event
    submission: Submission
    seal: bytes
    id_hash: int  # of the key and the event's id, by which a repeat is known
    is_whole: bool = False  # the payload is the one that was signed
    document: Document | None = None
    payload_fault: Message | None = None  # why the payload cannot be read
    signer: KeyHolder | None = None  # set if `look_ahead` has identified it
    had_credential: bool = False  # a name held one, so `event` is a masked copy, which nobody has signed
    earlier_fault: str = ""  # the kind of exception that this event caused in the gate, when it was last tried


class UnusableRecord(Struct, gc=False):
    """A record that is no signed event. The ledger keeps only its digest and size, and a code that says why."""

    record: Unusable
    code: str


def open_records(records: Sequence[tuple[bytes, bytes]]) -> Sequence[SignedEvent | UnusableRecord]:
    """Decode and verify records, each given as its value and seal. It raises nothing, whatever they hold."""
    try:
        submissions, sealed = [_read_submission(value) for value, _ in records], [seal for _, seal in records]
        events = [_read_event(each.event) for each in list(map(_verify, submissions, sealed))]
        return list(map(_without_credentials, events, submissions, sealed))
    except (Unreadable, seals.BadSeal) as fault:
        if len(records) > 1:
            return [open_records([record])[0] for record in records]
        [(value, seal)] = records
        code = "unreadable" if isinstance(fault, Unreadable) else "forged" if seal else "unsigned"
        return [UnusableRecord(Unusable(sha256(value).digest(), len(value)), code)]


def open_recorded(submission: Submission, seal: bytes, event: Event) -> SignedEvent:
    """Verify an event that the ledger holds, in order to decide it again. Raises BadSeal if it is forged."""
    return _with_payload(event, _verify(submission, seal), seal)


def admit(partition_ref: PartitionRef, state: GateState, signed: SignedEvent) -> KeyHolder:
    """Give the holder of the key that signed the event, or raise Refusal."""
    if signed.had_credential:
        raise Refusal("credential-in-name")
    return signed.signer or identify(partition_ref, state, signed.event, signed.seal)


def identify(partition_ref: PartitionRef, state: GateState, event: Event, seal: bytes) -> KeyHolder:
    """Give the holder of a seal's key, or raise Refusal. The caller has verified the seal itself."""
    # 2. A signature for another deployment or partition must mean nothing here.
    if code := misaddressed(partition_ref, event):
        raise Refusal(code)

    # 3. Kafka does not say who produced a record, so identity comes from the seal alone.
    key, scope, everywhere = seals.key_of(seal), state.scopes.get(event.scope), state.scopes[""]
    if key in everywhere.revoked:
        raise Refusal("revoked-key")
    is_revoked_here = scope is not None and key in scope.revoked
    if seals.certificate_of(seal):
        return _admin(partition_ref.trust, event, seal, is_revoked_here)
    if is_revoked_here:
        raise Refusal("revoked-key")
    holder = (scope.keys.get(key) if scope else None) or everywhere.keys.get(key)
    if holder is None:
        raise Refusal("unknown-key")
    return holder


def check(state: GateState, signed: SignedEvent, now: int) -> None:
    """Raise Refusal unless an identified event is fresh, new and whole."""
    event = signed.event
    # 4. A captured event must not count again later. A result is worth recording however late it comes, and it cannot
    # count twice, because its call moves on.
    if event.time > now + FRESHNESS or (event.time < now - FRESHNESS and not isinstance(event, Result)):
        raise Refusal("stale")
    if is_noted(state.seen, event.time // SECOND, signed.id_hash):
        raise Refusal("repeat")
    # 5. The seal covers the payload only through its digest, so anybody could have put another beside the event.
    if not signed.is_whole:
        raise Refusal("wrong-payload")


def misaddressed(partition_ref: PartitionRef, event: Event) -> str:
    """Give the code for why the event does not belong in this partition, or nothing if it does."""
    trust, partition = partition_ref.trust, partition_ref.partition
    if event.deployment != trust.deployment:
        return "other-deployment"
    if not event.scope and isinstance(event, Control):
        return "" if event.partition == partition else "wrong-partition"
    if not SCOPE_NAME.fullmatch(event.scope):
        return "bad-scope"
    return "" if partition_of(event.scope, trust.partitions) == partition else "wrong-partition"


def look_ahead(partition_ref: PartitionRef, state: GateState, batch: Sequence[SignedEvent | UnusableRecord]) -> None:
    """Identify each of a batch's senders once, and take a first look at its calls' arguments.

    That saves time, and changes no decision. The batch must be the next that this state decides. Only a control event
    changes keys or policies, so the work stops at the first of those.
    """
    # By all that `identify` reads of an event that is no control event.
    known: dict[tuple[bytes, str, bytes], tuple[KeyHolder, Policy | None]] = {}
    # A refusal, or a bug, is met again where the event is decided, and there it refuses that event alone.
    with suppress(Exception):
        for each in batch:
            if not isinstance(each, SignedEvent) or each.had_credential:
                continue
            event = each.event
            if type(event) in CONTROLS:
                return
            sender = event.deployment, event.scope, seals.signer_of(each.seal)
            if (found := known.get(sender)) is None:
                found = known[sender] = identify(partition_ref, state, event, each.seal), state.policy_of(event.scope)
            each.signer, policy = found
            if policy and each.document and type(event) in CLAIMS:
                is_clear(each.document, policy.protect)


def _verify(submission: Submission, seal: bytes) -> Submission:
    if len(submission.event) > MAX_EVENT:
        raise Unreadable("the event is too large")
    seals.verify("event", submission.event, seal)
    return submission


def _without_credentials(event: Event, submission: Submission, seal: bytes) -> SignedEvent:
    """An entry keeps its event for ever and in public, so one with a credential in a name cannot be kept as signed.

    Of its seal only the key stays, since the signature would confirm a guess at what was masked.
    """
    if not mask_names(event):
        return _with_payload(event, submission, seal)
    masked = Submission(encode(event), b"", b"")
    return SignedEvent(event, masked, seals.without_signature(seal), 0, had_credential=True)


def _with_payload(event: Event, submission: Submission, seal: bytes) -> SignedEvent:
    salt, payload = submission.salt, submission.payload
    id_hash = event_id_hash(seals.key_of(seal), event.id)
    if (payload and len(salt) != 32) or payload_digest(salt, payload) != event.digest:
        return SignedEvent(event, submission, seal, id_hash)
    try:
        return SignedEvent(event, submission, seal, id_hash, True, parse(payload) if payload else None)
    except BadPayload as fault:
        return SignedEvent(event, submission, seal, id_hash, True, None, fault.message)


def _admin(trust: Trust, event: Event, seal: bytes, is_revoked_here: bool) -> KeyHolder:
    try:
        certificate = trust.certificate(seal)
    except seals.BadSeal:
        raise Refusal("unknown-key") from None
    if certificate.role != "admin" or certificate.scope not in ("", event.scope):
        raise Refusal("unknown-key")
    # A scope's admin cannot lock out an admin of the whole deployment.
    if is_revoked_here and certificate.scope:
        raise Refusal("revoked-key")
    return KeyHolder(certificate.name, _ADMIN, certificate.name)
