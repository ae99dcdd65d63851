"""The verdict for an entry. It depends on the entry alone, so any gate can publish one that is missing."""

from callgate.processors.gate.evolve import evolve
from callgate.processors.gate.state import GateState
from callgate.processors.processor import Processor
from callgate.proof.outputs import VERDICTS
from callgate.proof.seals import key_of
from callgate.proof.trust import PartitionRef
from callgate.records.entries import DecodedEntry
from callgate.records.events import CLAIMS, FRESHNESS, Event, Result
from callgate.records.verdicts import Answer, Grant, Verdict


def _step(partition_ref: PartitionRef, state: GateState, decoded: DecodedEntry) -> Answer:
    evolve(state, decoded)
    return answer(partition_ref.trust.deployment, partition_ref.partition, decoded)


GATE = Processor("gate", GateState, _step, VERDICTS)


def answer(deployment: bytes, partition: int, decoded: DecodedEntry) -> Answer:
    """Give a Grant if the entry lets a tool start, and otherwise a Verdict. Neither holds a reason."""
    entry, event = decoded.entry, decoded.event
    # A repeat names no event: it must not be taken for the answer to the one that counted.
    event_id = event.id if isinstance(event, Event) and entry.code != "repeat" else ""
    signer, scope, run = key_of(entry.seal), decoded.scope, decoded.run
    if entry.state == "running" and entry.decision == "ALLOW" and isinstance(event, CLAIMS):
        return Grant(
            deployment, partition, entry.sequence, entry.time, event_id, signer, scope, run, entry.call,
            event.tool, event.digest, event.nonce, FRESHNESS,
        )  # fmt: skip
    masked = entry.change("masked") if type(event) is Result else None
    mask = [int(position) for position in masked.value.split()] if masked else []
    if entry.code == "masked-value":
        mask = [0, 0]
    return Verdict(
        deployment, partition, entry.sequence, entry.time, event_id, signer, scope, run, entry.call,
        entry.decision, entry.state, entry.deadline, mask,
    )  # fmt: skip
