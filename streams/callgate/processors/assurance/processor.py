"""The assurance processor: keeps each run's history, and makes an artifact when the run ends or late evidence comes.

- A partition's artifacts form a chain: each has a dense number and the digest of the one before.
- An entry gives at most one artifact. Whether it does depends only on its public fields, so erasure never changes the
  numbering.
- Evidence that arrives after a run's artifact gives a new artifact, which supersedes it.
- What a child run does is also recorded for each of its ancestors. A *lineage* is a run's history followed by theirs,
  with the root's last.

A worker drives `ASSURANCE` along the ledger. `preview` checks one run without adding to the chain.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import Any

from msgspec import Struct, field, to_builtins

from callgate.errors import UsageError
from callgate.policy.contracts import Contract
from callgate.processors.assurance import evidence, statements
from callgate.processors.assurance.artifact import build_artifact
from callgate.processors.assurance.state import MAX_FINDINGS, CallHistory, RunHistory, cite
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

# A run with more calls than this gets a new artifact only once late changes number 1/LATE_SHARES of its calls,
# so that the cost of late evidence stays linear.
LATE_SHARES = 32

_EFFECT_VIOLATIONS = {
    "effect-without-grant": ("EFFECT_WITHOUT_GRANT", "that no grant on hand covers"),
    "effect-twice": ("EFFECT_REPEATED", "for a call that already had one"),
}
# These refusals give no finding, because a sound client also asks again, or too late.
_HARMLESS = UNCOUNTED | {"already-answered", "already-approved", "claim-withdrawn", "no-such-hold", "run-ended"}


class Assurance(Struct):
    """The state of assurance for one partition."""

    calls: Correlation = field(default_factory=Correlation)
    runs: dict[RunKey, RunHistory] = {}
    policies: dict[str, bytes] = {}  # by scope: the digest of the one in force
    editions: dict[bytes, RetainedPolicy] = {}  # by digest: the policies that are in force or hold a run's contract
    pruned_at: int = 0  # the ledger time at which unused ones were last dropped
    count: int = 0  # of artifacts so far, and so the number of the next
    previous: bytes = b""  # the digest of the last artifact

    def root(self, run_history: RunHistory) -> RunHistory:
        return self.runs[run_history.scope, run_history.ancestors[-1]] if run_history.ancestors else run_history

    def contract(self, root: RunHistory) -> Contract | None:
        edition = self.editions.get(root.edition)
        return edition.loaded.contracts[root.binding].contract if edition and edition.loaded else None


def assure(partition_ref: PartitionRef, state: Assurance, decoded: DecodedEntry) -> AssuranceArtifact | None:
    """Apply one entry to the state, and return the artifact that it makes due, if any."""
    entry, event, key = decoded.entry, decoded.event, (decoded.scope, decoded.run)
    latest = correlate(partition_ref, state.calls, decoded)
    run_history = state.runs.get(key)
    if run_history is None:
        if entry.code in _EFFECT_VIOLATIONS and isinstance(event, Effect):
            run = event.run if is_name(event.run) else f"effect-{entry.sequence}"
            alone = RunHistory(
                event.scope, run, entry.principal, entry.sequence, violations=[_effect_violation(event, entry)]
            )
            return _chain_artifact(partition_ref, state, alone, entry)
        if entry.decision == "ALLOW" and isinstance(event, PolicyChange):
            _set_policy(state, decoded)
        elif isinstance(event, ClockStep) and entry.time < event.previous:
            _move_deadlines_back(state, event.previous - entry.time)
        elif isinstance(event, RunStart) and key in state.calls.runs:
            state.runs[key] = _start(state, event, decoded)
        elif isinstance(event, RunStart) and (parent := state.runs.get((event.scope, event.parent))):
            _note_refusal(parent, decoded)
        return None

    lineage = [run_history, *(state.runs[run_history.scope, run] for run in run_history.ancestors)]
    urgent = _record(state, lineage, decoded, latest)
    due = next((each for depth, each in reversed([*enumerate(lineage)]) if _is_due(each, depth < urgent)), None)
    if entry.change("end") or (entry.change("forget") and run_history.unpublished):
        due = run_history
    artifact = _chain_artifact(partition_ref, state, due, entry) if due else None
    if entry.change("forget"):
        del state.runs[key]
    return artifact


def preview(
    partition_ref: PartitionRef,
    decoded_entries: Iterable[DecodedEntry],
    claims: Sequence[Mapping[str, Any]] = (),
    text: str = "",
) -> AssuranceArtifact:
    """A run's artifact as it would be if it ended now with these statements. Its sequence is -1: it is in no chain.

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
    run.statements = statements.parse(run.statements, conclusion, contract, run.end)
    return build_artifact(partition_ref, run, run, contract, last.entry)


def _set_policy(state: Assurance, decoded: DecodedEntry) -> None:
    """Remember a scope's new policy. At most once an hour, drop those that no scope or run uses."""
    payload = decoded.private.payload if decoded.private else b""
    digest = state.policies[decoded.scope] = sha256(payload).digest()
    state.editions.setdefault(digest, RetainedPolicy(payload))
    if decoded.entry.time >= state.pruned_at + HOUR:
        state.pruned_at = decoded.entry.time
        used = {*state.policies.values(), *(run_history.edition for run_history in state.runs.values())}
        state.editions = {digest: edition for digest, edition in state.editions.items() if digest in used}


def _move_deadlines_back(state: Assurance, amount: int) -> None:
    """Follow the gate's clock when it steps back, because the gate says when an effect's report is overdue."""
    state.pruned_at = 0
    for run_history in state.runs.values():
        for call in run_history.calls.values():
            call.effect_due = call.effect_due and max(call.effect_due - amount, 1)


def _start(state: Assurance, event: RunStart, decoded: DecodedEntry) -> RunHistory:
    entry = decoded.entry
    run_history = RunHistory(
        event.scope, event.run, event.delegate or entry.principal, entry.sequence, purpose=event.purpose
    )
    if event.parent:
        run_history.ancestors = [event.parent, *state.runs[event.scope, event.parent].ancestors]
    if decoded.erased:
        run_history.erased.append(entry.sequence)
    if bound := entry.change("contract"):
        run_history.contract, run_history.binding, run_history.edition = bound.name, int(bound.value), entry.policy
        details, contract = _payload(decoded) or {}, state.contract(run_history)
        run_history.target = details.get("target", "")
        if contract and contract.reads("run", "request"):
            run_history.request = details.get("request", "")
    return run_history


def _payload(decoded: DecodedEntry) -> Any:
    with suppress(ValueError):
        return read(decoded.private.payload) if decoded.private else None
    return None


def _record(state: Assurance, lineage: list[RunHistory], decoded: DecodedEntry, latest: Call | None) -> int:
    """Record an entry in the histories of a run and its ancestors.

    Returns how many of them, counting from the run towards the root, must have their artifact renewed at once.
    """
    entry, event, run_history, root = decoded.entry, decoded.event, lineage[0], lineage[-1]
    if decoded.erased and (latest or entry.decision != "BLOCK"):
        for each in lineage:
            cite(each.erased, entry.sequence)
    if entry.code in _EFFECT_VIOLATIONS and isinstance(event, Effect):
        for each in lineage:
            each.unpublished += 1
            if len(each.violations) < MAX_FINDINGS:
                each.violations.append(_effect_violation(event, entry))
        return sum(len(each.violations) == 1 for each in lineage)
    if latest or (isinstance(event, Effect) and entry.decision == "ALLOW"):
        return _record_call(state, lineage, decoded, latest)
    if entry.decision == "BLOCK":
        _note_refusal(run_history, decoded)
    elif isinstance(event, RunEnd) and event.digest and not decoded.erased:
        run_history.statements = statements.parse(
            run_history.statements, _payload(decoded), state.contract(root), entry.sequence
        )
    if entry.change("end"):
        run_history.end, run_history.abandoned = entry.sequence, entry.code == "closed" and run_history is root
    if entry.change("overdue"):
        for each in lineage:
            each.unpublished += 1
        return len(lineage)
    return 0


def _record_call(state: Assurance, lineage: list[RunHistory], decoded: DecodedEntry, latest: Call | None) -> int:
    """Like `_record`, for an entry about a call. Renewal is urgent for a run whose last awaited evidence has come."""
    root, call_id = lineage[-1], decoded.entry.call
    name = f"{lineage[0].run}\0{call_id}" if len(lineage) > 1 else call_id
    call = root.calls.get(name)
    if call is None:
        assert latest
        call = root.calls[name] = CallHistory(latest.tool)
        for each in lineage[:-1]:
            each.call_keys.append(name)
    awaited, contract = call.awaits_evidence, state.contract(root)
    evidence.record_entry(root, contract, call, decoded, latest)
    if latest:  # The correlator keeps this record while the call is open. Only a contract needs its arguments.
        latest.result, latest.reasons, latest.args = b"", [], latest.args if contract else b""
    change = call.awaits_evidence - awaited
    for each in lineage:
        each.waiting, each.unpublished = each.waiting + change, each.unpublished + 1
    return sum(not each.waiting for each in lineage) if change < 0 else 0


def _is_due(run_history: RunHistory, urgent: bool) -> bool:
    """Whether a run's artifact is out of date, and should be superseded now.

    An entry gives one artifact at most, and the root's comes first. A child's follows with its next entry.
    """
    if run_history.artifact is None or not run_history.unpublished:
        return False
    return urgent or run_history.unpublished * LATE_SHARES >= len(run_history.calls) + len(run_history.call_keys)


def _note_refusal(run_history: RunHistory, decoded: DecodedEntry) -> None:
    """Add a finding for an event that the gate refused. It is a warning only if the run's own principal sent it.

    What a stranger sends is no fault of the run, or anybody could spoil another's artifact.
    """
    entry, event = decoded.entry, decoded.event
    if not entry.principal or entry.code in _HARMLESS or run_history.end >= 0:
        return
    own = entry.principal == run_history.principal and isinstance(event, Intent | Execution | RunStart)
    warned = bool(run_history.refusals) and run_history.refusals[-1].status == "WARN"
    if len(run_history.refusals) < MAX_FINDINGS or (own and not warned):
        message = f"{entry.principal}'s {type(event).__name__} was refused ({entry.code}), and changed nothing."
        run_history.refusals.append(Finding("EVENT_REFUSED", "WARN" if own else "PASS", message, [entry.sequence]))


def _effect_violation(event: Effect, entry: Entry) -> Finding:
    code, what = _EFFECT_VIOLATIONS[entry.code]
    return Finding(code, "FAIL", f"{entry.principal} reports an effect of {event.tool[:256]} {what}.", [entry.sequence])


def _chain_artifact(
    partition_ref: PartitionRef, state: Assurance, run_history: RunHistory, entry: Entry
) -> AssuranceArtifact:
    """Build a run's artifact, and make it the next link of the partition's chain."""
    root = state.root(run_history)
    artifact = build_artifact(partition_ref, run_history, root, state.contract(root), entry)
    artifact.sequence, artifact.previous = state.count, state.previous
    run_history.artifact, run_history.unpublished, state.count = state.count, 0, state.count + 1
    _adopt(state, encode(artifact))
    return artifact


def _adopt(state: Assurance, stored: bytes) -> None:
    state.previous = sha256(stored).digest()


ASSURANCE = Processor("assurance", Assurance, assure, ARTIFACTS, _adopt)
