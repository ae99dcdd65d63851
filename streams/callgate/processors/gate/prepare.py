"""Work on a batch ahead of deciding it. That saves time, and changes no decision."""

from collections.abc import Sequence
from contextlib import suppress

from callgate.inspection.defaults import is_clear
from callgate.policy.policy import Policy
from callgate.processors.gate import door
from callgate.processors.gate.arrivals import SignedEvent, UnusableRecord
from callgate.processors.gate.state import GateState, KeyHolder
from callgate.proof import seals
from callgate.proof.trust import PartitionRef
from callgate.records.events import CLAIMS, CONTROLS

_Sender = tuple[bytes, str, bytes]  # all that `door.identify` reads of an event that is no Control


def prepare(partition_ref: PartitionRef, state: GateState, batch: Sequence[SignedEvent | UnusableRecord]) -> None:
    """The batch must be the next that this state decides. Only a Control changes keys or policies."""
    known: dict[_Sender, tuple[KeyHolder, Policy | None]] = {}
    # A refusal, or a fault of ours, is met again where the event is decided, and there it refuses that event alone.
    with suppress(Exception):
        for each in batch:
            if not isinstance(each, SignedEvent) or each.had_credential:
                continue
            event = each.event
            if type(event) in CONTROLS:
                return
            sender = event.deployment, event.scope, seals.signer_of(each.seal)
            if (found := known.get(sender)) is None:
                found = known[sender] = (
                    door.identify(partition_ref, state, event, each.seal),
                    state.policy_of(event.scope),
                )
            each.who, policy = found
            if policy and each.document and type(event) in CLAIMS:
                is_clear(each.document, policy.protect)
