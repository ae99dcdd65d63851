"""Collects each run's evidence, and chains an artifact when the run ends or late evidence comes.

Whether an entry gives an artifact depends only on its public fields, so erasure never changes the numbering.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import Any

from msgspec import Struct, field, to_builtins

from callgate.errors import UsageError
from callgate.policy.contracts import Contract
from callgate.processors.assurance import collect
from callgate.processors.assurance import statements as claiming
from callgate.processors.assurance.artifact import judge
from callgate.processors.assurance.state import MAX_NOTED, CallHistory, RunHistory, cite
from callgate.processors.correlator import Correlation, RunKey, correlate
from callgate.processors.gate.state import RetainedPolicy
from callgate.processors.processor import Processor
from callgate.proof.outputs import ARTIFACTS
from callgate.proof.trust import PartitionRef
from callgate.records.artifacts import AssuranceArtifact, Finding
from callgate.records.calls import Call
from callgate.records.codec import encode
from callgate.records.entries import DecodedEntry
from callgate.records.events import ClockStep, Effect, Execution, Intent, PolicyChange, RunEnd, RunStart
from callgate.records.identifiers import is_name
from callgate.records.ledger import Entry
from callgate.records.payload import dumps, read
from callgate.records.reasons import UNCOUNTED
from callgate.records.times import HOUR

# A run with more calls than this is judged again once per this share of them, so late evidence stays linear.
LATE_SHARES = 32

_ALARMS = {
    "effect-without-grant": ("EFFECT_WITHOUT_GRANT", "that no grant on hand covers"),
    "effect-twice": ("EFFECT_REPEATED", "for a call that already had one"),
}
# Asking again, or too late, is what a sound client does.
_HARMLESS = UNCOUNTED | {"already-answered", "already-approved", "claim-withdrawn", "no-such-hold", "run-ended"}


class Assurance(Struct):
    calls: Correlation = field(default_factory=Correlation)
    runs: dict[RunKey, RunHistory] = {}
    policies: dict[str, bytes] = {}  # by scope: the digest of the one in force
    editions: dict[bytes, RetainedPolicy] = {}
    tidied: int = 0  # when those were last looked through
    count: int = 0
    previous: bytes = b""

    def root(self, history: RunHistory) -> RunHistory:
        return self.runs[history.scope, history.ancestors[-1]] if history.ancestors else history

    def contract(self, root: RunHistory) -> Contract | None:
        edition = self.editions.get(root.edition)
        return edition.loaded.contracts[root.binding].contract if edition and edition.loaded else None


def assure(partition_ref: PartitionRef, state: Assurance, decoded: DecodedEntry) -> AssuranceArtifact | None:
    entry, event, key = decoded.entry, decoded.event, (decoded.scope, decoded.run)
    call = correlate(partition_ref, state.calls, decoded)
    history = state.runs.get(key)
    if history is None:
        if entry.code in _ALARMS and isinstance(event, Effect):
            run = event.run if is_name(event.run) else f"effect-{entry.sequence}"
            alone = RunHistory(event.scope, run, entry.principal, entry.sequence, alarms=[_alarm(event, entry)])
            return _publish(partition_ref, state, alone, entry)
        if entry.decision == "ALLOW" and isinstance(event, PolicyChange):
            _set_policy(state, decoded)
        elif isinstance(event, ClockStep) and entry.time < event.previous:
            _set_back(state, event.previous - entry.time)
        elif isinstance(event, RunStart) and key in state.calls.runs:
            state.runs[key] = _start(state, event, decoded)
        elif isinstance(event, RunStart) and (parent := state.runs.get((event.scope, event.parent))):
            _note(parent, decoded)
        return None

    line = [history, *(state.runs[history.scope, run] for run in history.ancestors)]
    urgent = _take(state, line, decoded, call)
    due = next((each for depth, each in reversed([*enumerate(line)]) if _is_due(each, depth < urgent)), None)
    if entry.change("end") or (entry.change("forget") and history.stale):
        due = history
    artifact = _publish(partition_ref, state, due, entry) if due else None
    if entry.change("forget"):
        del state.runs[key]
    return artifact


def preview(
    partition_ref: PartitionRef,
    decoded_entries: Iterable[DecodedEntry],
    claims: Sequence[Mapping[str, Any]] = (),
    text: str = "",
) -> AssuranceArtifact:
    """A run's artifact as it would be if it ended now with these claims. Its sequence is -1: it is in no chain.

    `decoded_entries` are, in ledger order, those of policies and those of the run and its child runs.
    """
    state, run, last, ended = Assurance(), None, None, None
    for last in decoded_entries:
        if isinstance(last.event, RunStart) and last.event.parent and run is None:
            raise UsageError("a child run is judged with its root run: give that run's entries too")
        artifact = assure(partition_ref, state, last)
        run = run or state.runs.get((last.scope, last.run))
        ended = artifact if run and artifact and artifact.run_id == run.run else ended
    if run is None or last is None:
        raise UsageError("these entries hold no run's start")
    if ended and not (claims or text):
        ended.sequence, ended.previous, ended.supersedes = -1, b"", None
        return ended
    contract = state.contract(run)
    run.end, run.artifact = last.entry.sequence if run.end < 0 else run.end, None
    conclusion = read(dumps({"claims": list(claims), "text": text}, to_builtins))
    run.claims = claiming.gather(run.claims, conclusion, contract, run.end)
    return judge(partition_ref, run, run, contract, last.entry)


def _set_policy(state: Assurance, decoded: DecodedEntry) -> None:
    payload = decoded.private.payload if decoded.private else b""
    digest = state.policies[decoded.scope] = sha256(payload).digest()
    state.editions.setdefault(digest, RetainedPolicy(payload))
    if decoded.entry.time >= state.tidied + HOUR:
        state.tidied = decoded.entry.time
        used = {*state.policies.values(), *(history.edition for history in state.runs.values())}
        state.editions = {digest: edition for digest, edition in state.editions.items() if digest in used}


def _set_back(state: Assurance, size: int) -> None:
    """The time that targets have to report their effects moves with the gate's, which says when it is over."""
    state.tidied = 0
    for history in state.runs.values():
        for trace in history.calls.values():
            trace.due = trace.due and max(trace.due - size, 1)


def _start(state: Assurance, event: RunStart, decoded: DecodedEntry) -> RunHistory:
    entry = decoded.entry
    history = RunHistory(
        event.scope, event.run, event.delegate or entry.principal, entry.sequence, purpose=event.purpose
    )
    if event.parent:
        history.ancestors = [event.parent, *state.runs[event.scope, event.parent].ancestors]
    if decoded.erased:
        history.erased.append(entry.sequence)
    if bound := entry.change("contract"):
        history.contract, history.binding, history.edition = bound.name, int(bound.value), entry.policy
        about, contract = _payload(decoded) or {}, state.contract(history)
        history.target = about.get("target", "")
        if contract and contract.reads("run", "request"):
            history.request = about.get("request", "")
    return history


def _payload(decoded: DecodedEntry) -> Any:
    with suppress(ValueError):
        return read(decoded.private.payload) if decoded.private else None
    return None


def _take(state: Assurance, line: list[RunHistory], decoded: DecodedEntry, call: Call | None) -> int:
    """Into a run and its ancestors. Returns how many of them, from the run up, must have their artifact renewed now."""
    entry, event, history, root = decoded.entry, decoded.event, line[0], line[-1]
    if decoded.erased and (call or entry.decision != "BLOCK"):
        for each in line:
            cite(each.erased, entry.sequence)
    if entry.code in _ALARMS and isinstance(event, Effect):
        for each in line:
            each.stale += 1
            if len(each.alarms) < MAX_NOTED:
                each.alarms.append(_alarm(event, entry))
        return sum(len(each.alarms) == 1 for each in line)
    if call or (isinstance(event, Effect) and entry.decision == "ALLOW"):
        return _take_call(state, line, decoded, call)
    if entry.decision == "BLOCK":
        _note(history, decoded)
    elif isinstance(event, RunEnd) and event.digest and not decoded.erased:
        history.claims = claiming.gather(history.claims, _payload(decoded), state.contract(root), entry.sequence)
    if entry.change("end"):
        history.end, history.abandoned = entry.sequence, entry.code == "closed" and history is root
    if entry.change("overdue"):
        for each in line:
            each.stale += 1
        return len(line)
    return 0


def _take_call(state: Assurance, line: list[RunHistory], decoded: DecodedEntry, call: Call | None) -> int:
    root, call_id = line[-1], decoded.entry.call
    name = f"{line[0].run}\0{call_id}" if len(line) > 1 else call_id
    trace = root.calls.get(name)
    if trace is None:
        assert call
        trace = root.calls[name] = CallHistory(call.tool)
        for each in line[:-1]:
            each.names.append(name)
    was_open, contract = collect.is_open(trace), state.contract(root)
    collect.take(root, contract, trace, decoded, call)
    if call:  # the correlator keeps an open call, and of that only a contract needs the arguments
        call.result, call.reasons, call.args = b"", [], call.args if contract else b""
    change = collect.is_open(trace) - was_open
    for each in line:
        each.waiting, each.stale = each.waiting + change, each.stale + 1
    return sum(not each.waiting for each in line) if change < 0 else 0


def _is_due(history: RunHistory, urgent: bool) -> bool:
    """An entry gives one artifact at most, and the root's comes first. A child's follows with its next entry."""
    if history.artifact is None or not history.stale:
        return False
    return urgent or history.stale * LATE_SHARES >= len(history.calls) + len(history.names)


def _note(history: RunHistory, decoded: DecodedEntry) -> None:
    """What a stranger sends is no fault of the run, or anybody could spoil another's artifact."""
    entry, event = decoded.entry, decoded.event
    if not entry.principal or entry.code in _HARMLESS or history.end >= 0:
        return
    own = entry.principal == history.principal and isinstance(event, Intent | Execution | RunStart)
    warned = bool(history.notes) and history.notes[-1].status == "WARN"
    if len(history.notes) < MAX_NOTED or (own and not warned):
        message = f"{entry.principal}'s {type(event).__name__} was refused ({entry.code}), and changed nothing."
        history.notes.append(Finding("EVENT_REFUSED", "WARN" if own else "PASS", message, [entry.sequence]))


def _alarm(event: Effect, entry: Entry) -> Finding:
    code, what = _ALARMS[entry.code]
    return Finding(code, "FAIL", f"{entry.principal} reports an effect of {event.tool[:256]} {what}.", [entry.sequence])


def _publish(partition_ref: PartitionRef, state: Assurance, history: RunHistory, entry: Entry) -> AssuranceArtifact:
    root = state.root(history)
    artifact = judge(partition_ref, history, root, state.contract(root), entry)
    artifact.sequence, artifact.previous = state.count, state.previous
    history.artifact, history.stale, state.count = state.count, 0, state.count + 1
    _adopt(state, encode(artifact))
    return artifact


def _adopt(state: Assurance, stored: bytes) -> None:
    state.previous = sha256(stored).digest()


ASSURANCE = Processor("assurance", Assurance, assure, ARTIFACTS, _adopt)
