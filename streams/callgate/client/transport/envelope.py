"""An event on its way to the gate, with the future that gets its answer."""

import os
from collections.abc import Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Self, TypeVar

from callgate.inspection.credentials.in_names import mask_names
from callgate.log.protocol import Record
from callgate.proof.seals import Signer, key_of
from callgate.records.codec import encode
from callgate.records.events import Event, Result, RunEnd, Submission, payload_digest
from callgate.records.verdicts import Answer

T = TypeVar("T")


class Envelope:
    """An event on its way. It is sealed once, so that sending it again can never make it count twice."""

    __slots__ = ("answer", "body", "event", "key", "partition", "payload", "published", "salt", "seal", "signer")

    def __init__(self, signer: Signer, partition: int, event: Event, payload: bytes = b"") -> None:
        mask_names(event)
        random = os.urandom(44)
        salt = random[:32] if payload else b""
        event.id, event.digest = random[32:].hex(), payload_digest(salt, payload)
        self._address(signer, signer.key, partition, event)
        self.body, self.salt, self.payload, self.seal = b"", salt, payload, b""

    @classmethod
    def presealed(cls, partition: int, event: Event, submission: Submission, seal: bytes) -> Self:
        """An event that somebody else has sealed. It has no signer here, and goes on byte for byte."""
        envelope = cls.__new__(cls)
        envelope._address(None, key_of(seal), partition, event)
        envelope.body, envelope.salt, envelope.payload = submission.event, submission.salt, submission.payload
        envelope.seal = seal
        return envelope

    def _address(self, signer: Signer | None, key: bytes, partition: int, event: Event) -> None:
        self.signer, self.key, self.partition, self.event = signer, key, partition, event
        self.answer: Future[Answer] = Future()  # a sender who stops waiting cancels it
        self.published: Record | None = None  # the answer as the gate sealed it, where the transport has read that

    @property
    def is_evidence(self) -> bool:
        """Whether the event says what happened, which is worth recording even when nobody waits for the answer."""
        return isinstance(self.event, Result | RunEnd)

    @property
    def is_wanted(self) -> bool:
        return self.is_evidence or not self.answer.cancelled()

    def value(self) -> bytes:
        return encode(Submission(self.body, self.salt, self.payload))


def seal_envelopes(envelopes: Sequence[Envelope], deployment: bytes, now: int) -> None:
    """Seal the envelopes that have no seal yet. Those of one signer share one signature."""
    by_signer: dict[Signer, list[Envelope]] = {}
    for envelope in envelopes:
        if envelope.signer and not envelope.seal:
            envelope.event.deployment, envelope.event.time = deployment, now
            envelope.body = encode(envelope.event)
            by_signer.setdefault(envelope.signer, []).append(envelope)
    for signer, batch in by_signer.items():
        for envelope, seal in zip(batch, signer.seal("event", [envelope.body for envelope in batch]), strict=True):
            envelope.seal = seal


def settle(future: Future[T], result: T) -> None:
    with suppress(InvalidStateError):
        future.set_result(result)


def fail(future: Future[T], error: BaseException) -> None:
    with suppress(InvalidStateError):
        future.set_exception(error)
