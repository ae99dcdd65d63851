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
from callgate.processors.assurance import claims as claiming
from callgate.processors.assurance import collect
from callgate.processors.assurance.dossier import MAX_NOTED, Dossier, Trace, cite
from callgate.processors.assurance.judge import judge
from callgate.processors.correlator import Correlation, RunKey, correlate
from callgate.processors.fold import ARTIFACTS, Fold, Place
from callgate.processors.gate.case import is_name
from callgate.processors.gate.door import UNCOUNTED
from callgate.processors.gate.state import Edition
from callgate.records.artifacts import AssuranceArtifact, Finding
from callgate.records.calls import Call
from callgate.records.codec import encode
from callgate.records.events import ClockStep, Effect, Execution, Intent, PolicyChange, RunEnd, RunStart
from callgate.records.ledger import Entry, Posting
from callgate.records.payload import dumps, read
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
    runs: dict[RunKey, Dossier] = {}
    policies: dict[str, bytes] = {}  # by scope: the digest of the one in force
    editions: dict[bytes, Edition] = {}
    tidied: int = 0  # when those were last looked through
    count: int = 0
    previous: bytes = b""

    def root(self, dossier: Dossier) -> Dossier:
        return self.runs[dossier.scope, dossier.ancestors[-1]] if dossier.ancestors else dossier

    def contract(self, root: Dossier) -> Contract | None:
        edition = self.editions.get(root.edition)
        return edition.loaded.contracts[root.binding].contract if edition and edition.loaded else None


def assure(place: Place, state: Assurance, posting: Posting) -> AssuranceArtifact | None:
    entry, event, key = posting.entry, posting.event, (posting.scope, posting.run)
    call = correlate(place, state.calls, posting)
    dossier = state.runs.get(key)
    if dossier is None:
        if entry.code in _ALARMS and isinstance(event, Effect):
            run = event.run if is_name(event.run) else f"effect-{entry.sequence}"
            alone = Dossier(event.scope, run, entry.principal, entry.sequence, alarms=[_alarm(event, entry)])
            return _publish(place, state, alone, entry)
        if entry.decision == "ALLOW" and isinstance(event, PolicyChange):
            _set_policy(state, posting)
        elif isinstance(event, ClockStep) and entry.time < event.previous:
            _set_back(state, event.previous - entry.time)
        elif isinstance(event, RunStart) and key in state.calls.runs:
            state.runs[key] = _start(state, event, posting)
        elif isinstance(event, RunStart) and (parent := state.runs.get((event.scope, event.parent))):
            _note(parent, posting)
        return None

    line = [dossier, *(state.runs[dossier.scope, run] for run in dossier.ancestors)]
    urgent = _take(state, line, posting, call)
    due = next((each for depth, each in reversed([*enumerate(line)]) if _is_due(each, depth < urgent)), None)
    if entry.change("end") or (entry.change("forget") and dossier.stale):
        due = dossier
    artifact = _publish(place, state, due, entry) if due else None
    if entry.change("forget"):
        del state.runs[key]
    return artifact


def preview(
    place: Place, postings: Iterable[Posting], claims: Sequence[Mapping[str, Any]] = (), text: str = ""
) -> AssuranceArtifact:
    """A run's artifact as it would be if it ended now with these claims. Its sequence is -1: it is in no chain.

    `postings` are, in ledger order, those of policies and those of the run and its child runs.
    """
    state, run, last, ended = Assurance(), None, None, None
    for last in postings:
        if isinstance(last.event, RunStart) and last.event.parent and run is None:
            raise UsageError("a child run is judged with its root run: give that run's entries too")
        artifact = assure(place, state, last)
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
    return judge(place, run, run, contract, last.entry)


def _set_policy(state: Assurance, posting: Posting) -> None:
    payload = posting.private.payload if posting.private else b""
    digest = state.policies[posting.scope] = sha256(payload).digest()
    state.editions.setdefault(digest, Edition(payload))
    if posting.entry.time >= state.tidied + HOUR:
        state.tidied = posting.entry.time
        used = {*state.policies.values(), *(dossier.edition for dossier in state.runs.values())}
        state.editions = {digest: edition for digest, edition in state.editions.items() if digest in used}


def _set_back(state: Assurance, size: int) -> None:
    """The time that targets have to report their effects moves with the gate's, which says when it is over."""
    state.tidied = 0
    for dossier in state.runs.values():
        for trace in dossier.calls.values():
            trace.due = trace.due and max(trace.due - size, 1)


def _start(state: Assurance, event: RunStart, posting: Posting) -> Dossier:
    entry = posting.entry
    dossier = Dossier(event.scope, event.run, event.delegate or entry.principal, entry.sequence, purpose=event.purpose)
    if event.parent:
        dossier.ancestors = [event.parent, *state.runs[event.scope, event.parent].ancestors]
    if posting.erased:
        dossier.erased.append(entry.sequence)
    if bound := entry.change("contract"):
        dossier.contract, dossier.binding, dossier.edition = bound.name, int(bound.value), entry.policy
        about, contract = _payload(posting) or {}, state.contract(dossier)
        dossier.target = about.get("target", "")
        if contract and contract.reads("run", "request"):
            dossier.request = about.get("request", "")
    return dossier


def _payload(posting: Posting) -> Any:
    with suppress(ValueError):
        return read(posting.private.payload) if posting.private else None
    return None


def _take(state: Assurance, line: list[Dossier], posting: Posting, call: Call | None) -> int:
    """Into a run and its ancestors. Returns how many of them, from the run up, must have their artifact renewed now."""
    entry, event, dossier, root = posting.entry, posting.event, line[0], line[-1]
    if posting.erased and (call or entry.decision != "BLOCK"):
        for each in line:
            cite(each.erased, entry.sequence)
    if entry.code in _ALARMS and isinstance(event, Effect):
        for each in line:
            each.stale += 1
            if len(each.alarms) < MAX_NOTED:
                each.alarms.append(_alarm(event, entry))
        return sum(len(each.alarms) == 1 for each in line)
    if call or (isinstance(event, Effect) and entry.decision == "ALLOW"):
        return _take_call(state, line, posting, call)
    if entry.decision == "BLOCK":
        _note(dossier, posting)
    elif isinstance(event, RunEnd) and event.digest and not posting.erased:
        dossier.claims = claiming.gather(dossier.claims, _payload(posting), state.contract(root), entry.sequence)
    if entry.change("end"):
        dossier.end, dossier.abandoned = entry.sequence, entry.code == "closed" and dossier is root
    if entry.change("overdue"):
        for each in line:
            each.stale += 1
        return len(line)
    return 0


def _take_call(state: Assurance, line: list[Dossier], posting: Posting, call: Call | None) -> int:
    root, call_id = line[-1], posting.entry.call
    name = f"{line[0].run}\0{call_id}" if len(line) > 1 else call_id
    trace = root.calls.get(name)
    if trace is None:
        assert call
        trace = root.calls[name] = Trace(call.tool)
        for each in line[:-1]:
            each.names.append(name)
    was_open, contract = collect.is_open(trace), state.contract(root)
    collect.take(root, contract, trace, posting, call)
    if call:  # the correlator keeps an open call, and of that only a contract needs the arguments
        call.result, call.reasons, call.args = b"", [], call.args if contract else b""
    change = collect.is_open(trace) - was_open
    for each in line:
        each.waiting, each.stale = each.waiting + change, each.stale + 1
    return sum(not each.waiting for each in line) if change < 0 else 0


def _is_due(dossier: Dossier, urgent: bool) -> bool:
    """An entry gives one artifact at most, and the root's comes first. A child's follows with its next entry."""
    if dossier.artifact is None or not dossier.stale:
        return False
    return urgent or dossier.stale * LATE_SHARES >= len(dossier.calls) + len(dossier.names)


def _note(dossier: Dossier, posting: Posting) -> None:
    """What a stranger sends is no fault of the run, or anybody could spoil another's artifact."""
    entry, event = posting.entry, posting.event
    if not entry.principal or entry.code in _HARMLESS or dossier.end >= 0:
        return
    own = entry.principal == dossier.principal and isinstance(event, Intent | Execution | RunStart)
    warned = bool(dossier.notes) and dossier.notes[-1].status == "WARN"
    if len(dossier.notes) < MAX_NOTED or (own and not warned):
        message = f"{entry.principal}'s {type(event).__name__} was refused ({entry.code}), and changed nothing."
        dossier.notes.append(Finding("EVENT_REFUSED", "WARN" if own else "PASS", message, [entry.sequence]))


def _alarm(event: Effect, entry: Entry) -> Finding:
    code, what = _ALARMS[entry.code]
    return Finding(code, "FAIL", f"{entry.principal} reports an effect of {event.tool[:256]} {what}.", [entry.sequence])


def _publish(place: Place, state: Assurance, dossier: Dossier, entry: Entry) -> AssuranceArtifact:
    root = state.root(dossier)
    artifact = judge(place, dossier, root, state.contract(root), entry)
    artifact.sequence, artifact.previous = state.count, state.previous
    dossier.artifact, dossier.stale, state.count = state.count, 0, state.count + 1
    _adopt(state, encode(artifact))
    return artifact


def _adopt(state: Assurance, stored: bytes) -> None:
    state.previous = sha256(stored).digest()


ASSURANCE = Fold("assurance", Assurance, assure, ARTIFACTS, _adopt)
