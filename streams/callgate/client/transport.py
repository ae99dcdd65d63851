"""How events reach the gate and verdicts come back."""

import os
from collections.abc import Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Protocol, Self, TypeVar

from callgate.log.protocol import Record
from callgate.policy.checks.names import mask_names
from callgate.proof.seals import Signer, key_of
from callgate.records.codec import encode
from callgate.records.events import Event, Result, RunEnd, Submission, payload_digest
from callgate.records.verdicts import Answer

T = TypeVar("T")


class Letter:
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
        letter = cls.__new__(cls)
        letter._address(None, key_of(seal), partition, event)
        letter.body, letter.salt, letter.payload = submission.event, submission.salt, submission.payload
        letter.seal = seal
        return letter

    def _address(self, signer: Signer | None, key: bytes, partition: int, event: Event) -> None:
        self.signer, self.key, self.partition, self.event = signer, key, partition, event
        self.answer: Future[Answer] = Future()  # a sender who stops waiting cancels it
        self.published: Record | None = None  # the answer as the gate sealed it, where the transport has read that

    @property
    def is_evidence(self) -> bool:
        """What happened is worth recording even when nobody waits for the answer."""
        return isinstance(self.event, Result | RunEnd)

    @property
    def is_wanted(self) -> bool:
        return self.is_evidence or not self.answer.cancelled()

    def value(self) -> bytes:
        return encode(Submission(self.body, self.salt, self.payload))


class Transport(Protocol):
    def now(self) -> int:
        """The time to sign with."""

    def post(self, letter: Letter) -> None:
        """Send without blocking. The letter's future gets the verified answer, or an error."""

    def ask(self, letter: Letter, timeout: float) -> Answer:
        """Send and wait. Raises TimeoutError."""

    def watch(self, answer: Answer) -> Future[None]:
        """Done once the call has left the state in which this answer, to one of our events, found it."""

    def refresh(self) -> None:
        """Bring `calls`, `artifacts` and `checkpoints` up to date, where no worker does."""

    def close(self) -> None: ...


def seal_letters(letters: Sequence[Letter], deployment: bytes, now: int) -> None:
    """Whatever is waiting shares one signature."""
    by_signer: dict[Signer, list[Letter]] = {}
    for letter in letters:
        if letter.signer and not letter.seal:
            letter.event.deployment, letter.event.time = deployment, now
            letter.body = encode(letter.event)
            by_signer.setdefault(letter.signer, []).append(letter)
    for signer, batch in by_signer.items():
        for letter, seal in zip(batch, signer.seal("event", [letter.body for letter in batch]), strict=True):
            letter.seal = seal


def settle(future: Future[T], result: T) -> None:
    with suppress(InvalidStateError):
        future.set_result(result)


def fail(future: Future[T], error: BaseException) -> None:
    with suppress(InvalidStateError):
        future.set_exception(error)
