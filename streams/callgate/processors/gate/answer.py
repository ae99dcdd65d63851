"""An entry's verdict. It depends on the entry alone, so any gate can publish one that is missing."""

from callgate.processors.fold import VERDICTS, Fold, Place
from callgate.processors.gate.evolve import evolve
from callgate.processors.gate.state import FRESHNESS, State
from callgate.proof.seals import key_of
from callgate.records.events import CLAIMS, Event, Result
from callgate.records.ledger import Posting
from callgate.records.verdicts import Answer, Grant, Verdict


def _step(place: Place, state: State, posting: Posting) -> Answer:
    evolve(state, posting)
    return answer(place.trust.deployment, place.partition, posting)


GATE = Fold("gate", State, _step, VERDICTS)


def answer(deployment: bytes, partition: int, posting: Posting) -> Answer:
    entry, event = posting.entry, posting.event
    # A repeat names no event: it must not be taken for the answer to the one that counted.
    event_id = event.id if isinstance(event, Event) and entry.code != "repeat" else ""
    signer, scope, run = key_of(entry.seal), posting.scope, posting.run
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
