"""What the three processors have in common: each folds ledger entries into a state and numbered outputs."""

from collections.abc import Callable
from typing import Generic, Literal, TypeVar

from msgspec import Struct

from callgate.proof.seals import Domain
from callgate.proof.trust import Trust
from callgate.records.artifacts import AssuranceArtifact
from callgate.records.calls import Call
from callgate.records.codec import Decoder
from callgate.records.ledger import Posting
from callgate.records.verdicts import Answer, Grant, Verdict

S = TypeVar("S", bound=Struct)
Output = Answer | Call | AssuranceArtifact


class Place(Struct, frozen=True):
    """One partition of one deployment."""

    trust: Trust
    partition: int
    route: Callable[[str], int]  # from a scope to its partition


class Stream(Struct, frozen=True):
    """A topic that is a function of the ledger."""

    topic: Literal["verdicts", "calls", "artifacts"]
    domain: Domain
    read: Callable[[bytes], Output]


VERDICTS = Stream("verdicts", "verdict", Decoder[Answer](Verdict, Grant).read)
CALLS = Stream("calls", "call", Decoder(Call).read)
ARTIFACTS = Stream("artifacts", "artifact", Decoder(AssuranceArtifact).read)


class Fold(Struct, Generic[S], frozen=True):
    name: str
    state: type[S]
    step: Callable[[Place, S, Posting], Output | None]
    stream: Stream
    # Told the stored bytes of the output that it has just made again, in case erasure made the two differ.
    adopt: Callable[[S, bytes], None] | None = None


def key_of_run(scope: str, run: str) -> bytes:
    """The record key of all that concerns a run. A scope has no slash."""
    return f"{scope}/{run}".encode()
