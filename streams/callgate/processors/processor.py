"""What the three processors have in common: each folds ledger entries into a state and numbered outputs."""

from collections.abc import Callable
from typing import Generic, TypeVar

from msgspec import Struct

from callgate.proof.outputs import Output, OutputTopic
from callgate.proof.trust import PartitionRef
from callgate.records.entries import DecodedEntry

S = TypeVar("S", bound=Struct)


class Processor(Struct, Generic[S], frozen=True):
    """A processor, as described to the code that drives it.

    The driver starts from `state()` or from a snapshot, and calls `step` with each entry in ledger order. `step`
    changes the state in place and returns at most one output, which the driver publishes on `stream`. The state must
    survive being encoded and decoded by msgspec, since that is how a snapshot stores it.
    """

    name: str  # stored with its snapshots
    state: type[S]
    step: Callable[[PartitionRef, S, DecodedEntry], Output | None]
    stream: OutputTopic
    # Called with the published bytes of an output that `step` has just made again. Erasure can make the two differ,
    # and a processor that chains its outputs must go on from the published one.
    adopt: Callable[[S, bytes], None] | None = None
