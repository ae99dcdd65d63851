"""The topics that are computed from the ledger, each with the domain of its seals and the decoder of its records."""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from callgate.proof.seals import Domain
from callgate.records.artifacts import AssuranceArtifact
from callgate.records.calls import Call
from callgate.records.codec import Decoder
from callgate.records.verdicts import Answer, Grant, Verdict

Output = Answer | Call | AssuranceArtifact


class OutputTopic(Struct, frozen=True):
    """A topic that is a function of the ledger."""

    topic: Literal["verdicts", "calls", "artifacts"]
    domain: Domain
    read: Callable[[bytes], Output]


VERDICTS = OutputTopic("verdicts", "verdict", Decoder[Answer](Verdict, Grant).read)
CALLS = OutputTopic("calls", "call", Decoder(Call).read)
ARTIFACTS = OutputTopic("artifacts", "artifact", Decoder(AssuranceArtifact).read)
