"""Taking one entry about a call into its trace."""

from callgate.policy.contracts import Contract
from callgate.processors.assurance.evidence import examine
from callgate.processors.assurance.state import MAX_MARKS, CallHistory, RunHistory, cite, mark
from callgate.records.calls import Call
from callgate.records.entries import DecodedEntry
from callgate.records.events import Approval, Effect, Result
from callgate.records.lifecycle import UNSETTLED
from callgate.records.payload import read


def is_open(trace: CallHistory) -> bool:
    """Whether more evidence is expected. It depends on nothing that erasure can take away."""
    return trace.state in UNSETTLED or trace.due > 0


def take(
    root: RunHistory, contract: Contract | None, trace: CallHistory, decoded: DecodedEntry, call: Call | None
) -> None:
    """`call` is what the correlator made of the entry, if that changed the call."""
    entry, event = decoded.entry, decoded.event
    cite(trace.entries, entry.sequence)
    if isinstance(event, Effect):
        trace.effect, trace.due = entry.sequence, 0
    if call is None:
        return
    trace.state, trace.code = call.state, call.code
    if not isinstance(event, Result):
        trace.observed = call.observed
    if decoded.private and not trace.same:
        trace.same = decoded.private.content.hex()
    if attempt := entry.change("attempt"):
        trace.same = attempt.key
    if isinstance(event, Approval) and event.approve:
        trace.approvers.append(entry.principal)
        trace.approved = call.state == "approved"
    if call.state == "running":
        trace.started, trace.finished, trace.marks = entry.sequence, -1, _marks(call.args)
        trace.window = reconcile.until if (reconcile := entry.change("reconcile")) else 0
    elif trace.started >= 0:
        trace.finished = entry.sequence
    if call.state == "succeeded":
        # Where the policy only observes, a result that would have been withheld gets through.
        if entry.change("unverified") or entry.change("observed"):
            trace.fault = "error"
        else:
            if trace.window and trace.effect < 0 and isinstance(event, Result):
                trace.due = entry.time + trace.window
            if decoded.erased:
                trace.fault = "erased"
            elif contract:
                examine(contract, root, trace, call)
    if call.state not in UNSETTLED and (call.state != "succeeded" or trace.fault):
        trace.marks = {}


def _marks(args: bytes) -> dict[str, int]:
    try:
        values = read(args)
    except ValueError:
        return {}
    names = sorted(values)[:MAX_MARKS] if type(values) is dict else ()
    return {name: mark(values[name]) for name in names if len(name) <= 256}
