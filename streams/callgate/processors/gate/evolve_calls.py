"""Applying an entry that concerns a call."""

from decimal import Decimal
from sys import intern

from callgate.errors import LedgerDamaged
from callgate.processors.gate import contracts, retention
from callgate.processors.gate.meter import Meter
from callgate.processors.gate.rights import find_fact
from callgate.processors.gate.state import GateState, ScopeState, TrackedCall, TrackedRun
from callgate.records.calls import Requirement
from callgate.records.entries import DecodedEntry
from callgate.records.events import CLAIMS, Approval, Effect, Intent, Result
from callgate.records.ledger import CallState, Entry
from callgate.records.lifecycle import MOVES, UNSETTLED

# An identical request joins a call in one of these states, instead of becoming a new one.
_JOINED = frozenset({"held", "approved", "rejected", "unknown"})
# So it does in these, if the call was approved: the approval is not spent until the tool starts.
_UNSPENT = frozenset({"granted", "not_started"})
# Only a move from or to one of these needs `_turn`.
_TURNS_FROM, _TURNS_TO = _JOINED | _UNSPENT, _JOINED | {"not_started"}


def evolve_call(state: GateState, decoded: DecodedEntry) -> None:
    # Interned, because each event brings its own copy of these names and every open call would keep one.
    entry, event, name = decoded.entry, decoded.event, intern(decoded.scope)
    scope = state.scopes[name]
    run = scope.runs[decoded.run]
    chain = scope.chain(run)
    call = run.calls.get(entry.call)
    if call is None:
        assert isinstance(event, Intent)
        content = decoded.private.content if decoded.private else b""
        call = run.calls[entry.call] = TrackedCall(intern(event.tool), content)
        retention.weigh(state, run, retention.CALL + len(entry.call))
    elif entry.decision == "ALLOW":
        if isinstance(event, Approval) and event.approve:
            call.approvers += (entry.principal,)
        elif isinstance(event, Effect):
            call.effected = True
            run.awaited.discard(entry.call)
    if decoded.private is None and entry.private:
        run.blind = True
    if entry.state != call.state:
        _move(state, scope, chain, call, decoded)
    armed, call.deadline, call.since = call.deadline, entry.deadline, entry.time
    if entry.deadline and (not armed or entry.deadline < armed):
        state.timers.arm(entry.deadline, name, run.id, entry.call)
    if armed and armed != entry.deadline:
        state.timers.stale += 1
    touch(state, name, chain, entry.time)


def _move(
    state: GateState, scope: ScopeState, chain: list[TrackedRun], call: TrackedCall, decoded: DecodedEntry
) -> None:
    entry, event, run, root = decoded.entry, decoded.event, chain[0], chain[-1]
    before, after = call.state, entry.state
    if after not in MOVES.get(before, ()):
        raise LedgerDamaged(f"entry {entry.sequence} moves a call from {before} to {after}")
    call.state = after
    if after in UNSETTLED:
        run.unsettled.add(entry.call)
    else:
        run.unsettled.discard(entry.call)
    if run.ending:
        (run.executing.add if after in ("granted", "running") else run.executing.discard)(entry.call)
    if before in _TURNS_FROM or after in _TURNS_TO:
        _turn(state, scope, chain, call, before, entry)
    if isinstance(event, CLAIMS):
        if event.call != entry.call:
            run.aliases[event.call] = entry.call
            retention.weigh(state, run, retention.ITEM + len(event.call))
        if after in ("granted", "running"):
            call.reserved, state.last_allowed[call.tool] = entry.sequence, entry.time
        if after == "running":
            call.nonce, call.executor = event.nonce, entry.principal
    kept = decoded.private.values[0] if after == "running" and decoded.private and decoded.private.values else b""
    if (kept or call.kept) and after != "unknown":
        retention.weigh(state, run, len(kept) - len(call.kept))
        call.kept = kept
    if root.contract >= 0:
        contracts.count(state, root, call, entry)
    if call.reconcile and after in ("succeeded", "failed", "withheld", "not_started"):
        run.linger = max(run.linger, entry.time + call.reconcile)
        if after == "succeeded" and isinstance(event, Result) and not (call.effected or entry.change("unverified")):
            run.awaited.add(entry.call)
            run.overdue, run.linger = False, entry.time + call.reconcile if run.overdue else run.linger
    if entry.changes:
        _change(state, scope, chain, call, decoded)


def _turn(
    state: GateState, scope: ScopeState, chain: list[TrackedRun], call: TrackedCall, before: CallState, entry: Entry
) -> None:
    """A move that is off the straight way from a new call to its result."""
    run, root, after = chain[0], chain[-1], entry.state
    if "held" in (before, after):
        scope.held[root.actor] = scope.held.get(root.actor, 0) + (1 if after == "held" else -1)
    if after in _JOINED:
        run.twins[call.content] = entry.call
    elif after in _UNSPENT and call.approved_until:
        run.twins.setdefault(call.content, entry.call)
    elif run.twins.get(call.content) == entry.call:
        del run.twins[call.content]

    # What a call reserved comes back only if its tool cannot have run. A claim reserves afresh.
    if before == "granted" or after == "not_started":
        _release(scope, root, call, entry.time)
    if after == "not_started":
        run.void.add(call.nonce)
        retention.weigh(state, run, retention.ITEM)
    if after == "approved":
        call.approved_until = entry.deadline
    if after == "held":
        call.hold, call.needs = entry.sequence, tuple(needs_of(entry))


def needs_of(entry: Entry) -> list[Requirement]:
    return [Requirement(c.key, c.name, int(c.value), c.until) for c in entry.changes if c.op == "need"]


def _change(
    state: GateState, scope: ScopeState, chain: list[TrackedRun], call: TrackedCall, decoded: DecodedEntry
) -> None:
    entry, run, root = decoded.entry, chain[0], chain[-1]
    spent = []
    for change in entry.changes:
        match change.op:
            case "charge":
                meter = scope.meters.get(change.name) or scope.meters.setdefault(change.name, Meter())
                meter.charge(entry.sequence, change.until, change.key, Decimal(change.value))
            case "recost" if change.name in scope.meters:
                scope.meters[change.name].recost(call.reserved, Decimal(change.value))
            case "spend" if fact := find_fact(scope, root, change.name, change.key, entry.time):
                fact.spent = True
                spent.append((change.name, change.key))
            case "masked" if change.value and entry.decision == "ALLOW" and isinstance(decoded.event, Result):
                root.was_shown_mask = scope.has_shown_mask = True
            case "label":
                brought = root.labels.get(change.name)
                if entry.state == "running" and (brought is None or (change.name, brought) in call.labelled):
                    call.labelled += ((change.name, entry.sequence),)
                root.labels[change.name] = entry.sequence
            case "clear":
                root.labels.pop(change.name, None)
            case "resource":
                call.resource = change.key
            case "stamp" if change.name not in scope.stamps.setdefault(change.key, []):
                scope.stamps[change.key].append(change.name)
                retention.spend_budget(state, run.account, retention.ITEM)
            case "reconcile":
                call.reconcile = change.until
    if spent:
        call.spent = tuple(spent)
    if entry.state in ("succeeded", "withheld"):
        retention.learn(state, scope, root, run.account, decoded, rearm=False)


def _release(scope: ScopeState, root: TrackedRun, call: TrackedCall, now: int) -> None:
    for meter in scope.meters.values():
        meter.release(call.reserved)
    for name, key in call.spent:
        if fact := find_fact(scope, root, name, key, now):
            fact.spent = False
    call.reserved, call.spent = -1, ()


def touch(state: GateState, scope: str, chain: list[TrackedRun], now: int) -> None:
    """Something happened in a run: it and its ancestors are not idle, or have less to wait for."""
    for run in chain:
        if run.ended:
            if not run.unsettled and not run.children:
                reschedule(state, scope, run, max(now, run.linger))
        elif (run.ending and not run.executing) or (run.parent and _has_ended(state.scopes[scope].chain(run))):
            reschedule(state, scope, run, now)
        elif run.deadline < now + run.idle:
            run.deadline = now + run.idle


def _has_ended(chain: list[TrackedRun]) -> bool:
    return any(link.ended for link in chain)


def reschedule(state: GateState, scope: str, run: TrackedRun, deadline: int) -> None:
    earlier, run.deadline = deadline < run.deadline, deadline
    if earlier:
        state.timers.stale += 1
        state.timers.arm(deadline, scope, run.id)
