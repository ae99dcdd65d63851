"""How events reach the gate and verdicts come back."""

import os
from collections.abc import Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from types import SimpleNamespace
from typing import Protocol, TypeVar, cast

from callgate.proof.seals import Signer, key_of
from callgate.records.codec import encode
from callgate.records.events import Event, Result, RunEnd, Submission, payload_digest
from callgate.records.verdicts import Answer

T = TypeVar("T")


class Letter:
    """An event on its way. It is sealed once, so that sending it again can never make it count twice."""

    __slots__ = ("answer", "body", "event", "partition", "payload", "salt", "seal", "signer")

    def __init__(self, signer: Signer, partition: int, event: Event, payload: bytes = b"") -> None:
        self.signer, self.partition, self.event, self.payload = signer, partition, event, payload
        random = os.urandom(44)
        self.salt = random[:32] if payload else b""
        event.id, event.digest = random[32:].hex(), payload_digest(self.salt, payload)
        self.body = self.seal = b""
        self.answer: Future[Answer] = Future()  # a sender who stops waiting cancels it

    @property
    def is_evidence(self) -> bool:
        """What happened is worth recording even when nobody waits for the answer."""
        return isinstance(self.event, Result | RunEnd)

    @property
    def is_wanted(self) -> bool:
        return self.is_evidence or not self.answer.cancelled()

    def value(self) -> bytes:
        return encode(Submission(self.body, self.salt, self.payload))


class Relayed(Letter):
    """An event that somebody else has sealed, and that goes on byte for byte."""

    __slots__ = ("their_seal",)

    def __init__(self, partition: int, event: Event, submission: Submission, seal: bytes) -> None:
        self.partition, self.event, self.their_seal = partition, event, seal
        self.signer = cast(Signer, SimpleNamespace(key=key_of(seal)))  # enough to know its answer by
        self.body, self.salt, self.payload, self.seal = submission.event, submission.salt, submission.payload, b""
        self.answer = Future()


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
        if isinstance(letter, Relayed):
            letter.seal = letter.their_seal
        elif not letter.seal:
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
