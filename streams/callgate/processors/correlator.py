"""The correlator: joins each call with its approvals, execution and result, by run and call id alone."""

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
    principal: str
    on_behalf_of: str
    purpose: str
    open: dict[str, Call] = {}
    closed: set[str] = set()


class Correlation(Struct):
    count: int = 0
    runs: dict[RunKey, CorrelatedRun] = {}
    # The latest record of each call that waits for somebody, oldest first.
    waiting: dict[int, bool] = {}

    def __post_init__(self) -> None:
        self.waiting = OrderedDict(self.waiting)


class _Note(Struct):
    note: str = ""


def correlate(partition_ref: PartitionRef, state: Correlation, decoded: DecodedEntry) -> Call | None:
    """The call as it now stands, if the entry changed one. A Call that was returned is never modified."""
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
    entry, event, private = decoded.entry, decoded.event, decoded.private
    call.state, call.time, call.deadline = entry.state, entry.time, entry.deadline
    call.entries = [*call.entries, entry.sequence]
    if entry.code or isinstance(event, Intent | Execution):
        call.code, call.reasons = entry.code, private.reasons if private else []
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
    try:
        return json.decode(well_formed(decoded.private.payload), type=_Note).note[:2000] if decoded.private else ""
    except DecodeError:
        return ""


CORRELATOR = Processor("correlator", Correlation, correlate, CALLS)
