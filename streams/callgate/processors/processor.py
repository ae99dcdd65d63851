"""What the three processors have in common: each folds ledger entries into a state and numbered outputs."""

from collections.abc import Callable
from typing import Generic, TypeVar

from msgspec import Struct

from callgate.proof.outputs import Output, OutputTopic
from callgate.proof.trust import PartitionRef
from callgate.records.entries import DecodedEntry

S = TypeVar("S", bound=Struct)


class Processor(Struct, Generic[S], frozen=True):
    name: str
    state: type[S]
    step: Callable[[PartitionRef, S, DecodedEntry], Output | None]
    stream: OutputTopic
    # Told the stored bytes of the output that it has just made again, in case erasure made the two differ.
    adopt: Callable[[S, bytes], None] | None = None
