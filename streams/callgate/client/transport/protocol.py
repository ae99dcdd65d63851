"""The interface that every transport implements."""

from concurrent.futures import Future
from typing import Protocol

from callgate.client.transport.envelope import Envelope
from callgate.records.verdicts import Answer


class Transport(Protocol):
    def now(self) -> int:
        """The time to sign with."""

    def post(self, envelope: Envelope) -> None:
        """Send without blocking. The envelope's future gets the verified answer, or an error."""

    def ask(self, envelope: Envelope, timeout: float) -> Answer:
        """Send and wait. Raises TimeoutError."""

    def watch(self, answer: Answer) -> Future[None]:
        """Give a future that is done once the call has left the state in this answer to one of our events."""

    def refresh(self) -> None:
        """Bring `calls`, `artifacts` and `checkpoints` up to date, where no worker does."""

    def close(self) -> None: ...
