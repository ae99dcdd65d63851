"""The correlator: joins each call with its approvals, execution and result, by run and call id alone.

Whenever an entry changes a call's state or adds a vote, the correlator gives a new `Call` record that holds all that is
known of the call. Approvers and executors follow those records on the `calls` topic to find their work. Assurance runs
a correlator of its own, so it reads nothing but the ledger.
"""

from collections import OrderedDict
from copy import copy

from msgspec import DecodeError, Struct, json

from callgate.processors.processor import Processor
from callgate.proof.outputs import CALLS
from callgate.proof.trust import PartitionRef
from callgate.records.calls import Call, Vote, needs_of
from callgate.records.entries import DecodedEntry
from callgate.records.events import Approval, Execution, Intent, Result, RunStart
from callgate.records.lifecycle import MOVES, WAITING
from callgate.records.payload import well_formed

RunKey = tuple[str, str]  # scope, run


class CorrelatedRun(Struct, array_like=True):
    """What the correlator remembers of a run until the gate forgets it."""

    principal: str
    on_behalf_of: str
    purpose: str
    open: dict[str, Call] = {}  # the latest record of each call that can still change, by call id
    closed: set[str] = set()  # the ids of the calls that are in a final state


class Correlation(Struct):
    """The correlator's state for one partition."""

    count: int = 0  # of records so far, and so the number of the next
    runs: dict[RunKey, CorrelatedRun] = {}
    # An ordered set of record numbers, oldest first: the latest of each call that waits for an approver or executor.
    waiting: dict[int, bool] = {}

    def __post_init__(self) -> None:
        self.waiting = OrderedDict(self.waiting)


class _Note(Struct):
    note: str = ""


def correlate(partition_ref: PartitionRef, state: Correlation, decoded: DecodedEntry) -> Call | None:
    """Return the call's new record, if the entry changed a call. A record that was returned is never modified."""
    entry, event, key = decoded.entry, decoded.event, (decoded.scope, decoded.run)
    if entry.state == "none":
        if entry.decision == "ALLOW" and isinstance(event, RunStart) and key not in state.runs:
            parent = state.runs[event.scope, event.parent] if event.parent else event
            state.runs[key] = CorrelatedRun(event.delegate or entry.principal, parent.on_behalf_of, parent.purpose)
        elif entry.change("forget"):
            for left in state.runs.pop(key).open.values():
                state.waiting.pop(left.sequence, None)
        return None

    run = state.runs[key]
    before = run.open.get(entry.call)
    voted = isinstance(event, Approval) and entry.decision == "ALLOW"
    if entry.call in run.closed or (before and before.state == entry.state and not voted):
        return None
    if before:
        state.waiting.pop(before.sequence, None)
        call = copy(before)
    else:
        assert isinstance(event, Intent)
        call = Call(
            deployment=partition_ref.trust.deployment,
            partition=partition_ref.partition,
            scope=event.scope,
            run=event.run,
            id=entry.call,
            tool=event.tool,
            principal=run.principal,
            on_behalf_of=run.on_behalf_of,
            purpose=run.purpose,
            requested=entry.time,
        )
    _join(call, decoded)

    call.sequence, state.count = state.count, state.count + 1
    if call.state in WAITING:
        state.waiting[call.sequence] = True
    call.horizon = next(iter(state.waiting), call.sequence)
    if call.state in MOVES:
        run.open[call.id] = call
    else:
        run.open.pop(call.id, None)
        run.closed.add(call.id)
    return call


def _join(call: Call, decoded: DecodedEntry) -> None:
    """Copy into a call's record what one entry says about the call."""
    entry, event, private = decoded.entry, decoded.event, decoded.private
    call.state, call.time, call.deadline = entry.state, entry.time, entry.deadline
    call.entries = [*call.entries, entry.sequence]
    if entry.code or isinstance(event, Intent | Execution):
        call.code, call.reasons = entry.code, decoded.reasons if private else []
    if observed := entry.change("observed"):
        call.observed = observed.value
    if isinstance(event, Intent | Execution):
        call.decision, call.rules, call.policy = entry.decision, entry.rules, entry.policy
        call.args, call.resource = (private.payload, private.resource) if private else (b"", "")
        call.masked = entry.change("masked") is not None
        if entry.state == "held":
            call.hold, call.needs = entry.sequence, needs_of(entry)
        elif entry.state == "running":
            call.executor, call.started = entry.principal, entry.time
    elif isinstance(event, Approval):
        call.votes = [*call.votes, Vote(entry.principal, event.approve, entry.time, entry.sequence, _note(decoded))]
    elif isinstance(event, Result):
        call.result = private.payload if private and entry.state != "not_started" else b""


def _note(decoded: DecodedEntry) -> str:
    """The note that an approver sent with a vote, or "" if there is none that can be read."""
    try:
        return json.decode(well_formed(decoded.private.payload), type=_Note).note[:2000] if decoded.private else ""
    except DecodeError:
        return ""


CORRELATOR = Processor("correlator", Correlation, correlate, CALLS)
