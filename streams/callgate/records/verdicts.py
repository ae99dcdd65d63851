"""The gate's answers. Agents may read them, so they hold no reason."""

from typing import Annotated

from msgspec import Struct

from callgate.records.ledger import CallState, Decision


class _Answer(Struct, gc=False):
    deployment: bytes
    partition: int
    sequence: Annotated[int, "That of its ledger entry. The numbers are dense; drop one that you have seen."]
    time: int
    event: Annotated[str, "The id of the event that it answers. Empty for a deadline, a repeat or a forgery."]
    signer: Annotated[bytes, "The key that sealed that event."]
    scope: str
    run: str
    call: str


class Verdict(_Answer):
    """An answer that gives no authority. Even with ALLOW, no tool may run on it: only a Grant lets one run."""

    decision: Decision
    state: Annotated[CallState, "The call's state afterwards."]
    deadline: Annotated[int, "When that state ends by itself. 0: never."]
    mask: Annotated[list[int], "For a result: start and end of each byte range to replace with [masked]."]


class Grant(_Answer):
    """ALLOW for the first claim of a call: whoever holds this nonce may run this tool on these bytes, once."""

    tool: str
    digest: Annotated[bytes, "The claim's digest of the arguments."]
    nonce: bytes
    duration: Annotated[int, "The tool must start within this many microseconds of when the claim was sent."]

    @property
    def decision(self) -> Decision:
        return "ALLOW"

    @property
    def state(self) -> CallState:
        return "running"


Answer = Verdict | Grant
