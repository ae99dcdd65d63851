"""Taking one entry about a call into its trace."""

from callgate.policy.contracts import Contract
from callgate.processors.assurance.dossier import MAX_MARKS, Dossier, Trace, cite, mark
from callgate.processors.assurance.evidence import examine
from callgate.processors.lifecycle import UNSETTLED
from callgate.records.calls import Call
from callgate.records.events import Approval, Effect, Result
from callgate.records.ledger import Posting
from callgate.records.payload import read


def is_open(trace: Trace) -> bool:
    """Whether more evidence is expected. It depends on nothing that erasure can take away."""
    return trace.state in UNSETTLED or trace.due > 0


def take(root: Dossier, contract: Contract | None, trace: Trace, posting: Posting, call: Call | None) -> None:
    """`call` is what the correlator made of the entry, if that changed the call."""
    entry, event = posting.entry, posting.event
    cite(trace.entries, entry.sequence)
    if isinstance(event, Effect):
        trace.effect, trace.due = entry.sequence, 0
    if call is None:
        return
    trace.state, trace.code = call.state, call.code
    if not isinstance(event, Result):
        trace.observed = call.observed
    if posting.private and not trace.same:
        trace.same = posting.private.content.hex()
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
            if posting.erased:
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
