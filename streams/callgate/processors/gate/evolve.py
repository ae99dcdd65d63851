"""Applying an entry to the gate's state.

This makes no choice: all that was decided is in the entry. So a gate that restarts only evolves, and reaches the same
state under any later version of the rules. It trusts the entry, and raises only for one that no gate could have made.
"""

from decimal import Decimal
from hashlib import sha256
from sys import intern

from msgspec import json

from callgate.errors import LedgerDamaged
from callgate.policy.rulings import PolicySource
from callgate.processors.gate import clock, contracts, retention, seen
from callgate.processors.gate.facts import erase_facts_of, store_facts
from callgate.processors.gate.meter import Meter
from callgate.processors.gate.runs import executing, read_start
from callgate.processors.gate.seen import event_id_hash
from callgate.processors.gate.state import (
    GateState,
    KeyHolder,
    RetainedPolicy,
    ScopeState,
    TrackedCall,
    TrackedRun,
    UserDelegation,
    edition,
    find_fact,
)
from callgate.proof.seals import key_of
from callgate.records import events
from callgate.records.calls import needs_of
from callgate.records.entries import DecodedEntry
from callgate.records.events import CLAIMS, FRESHNESS, Approval, Effect, Intent, Result
from callgate.records.ledger import CallState, Entry
from callgate.records.lifecycle import MOVES, UNSETTLED, WAITING
from callgate.records.reasons import UNCOUNTED
from callgate.records.times import HOUR, SECOND


def evolve(state: GateState, decoded: DecodedEntry) -> None:
    """Apply the ledger's next entry to the state."""
    entry, event = decoded.entry, decoded.event
    if type(event) is events.ClockStep:
        clock.apply_step(state, entry.time)
    if entry.sequence != state.size or entry.time < state.time:
        raise LedgerDamaged(f"entry {state.size} is out of order")
    if entry.time != state.time:
        _pass_time(state, entry)
    state.size += 1

    if isinstance(event, events.Event):
        if not entry.principal or entry.code in UNCOUNTED:
            return
        if event.time >= entry.time - FRESHNESS:
            seen.note(state.seen, event.time // SECOND, decoded.id_hash or event_id_hash(key_of(entry.seal), event.id))
    if entry.state != "none":
        _evolve_call(state, decoded)
    elif entry.decision == "ALLOW":
        name = decoded.scope
        _evolve_other(state, state.scopes.get(name) or state.scopes.setdefault(name, ScopeState()), decoded)


def _pass_time(state: GateState, entry: Entry) -> None:
    before, now = state.time, entry.time
    if entry.ruling > 1:  # ruling 1 kept nothing in case a step of the clock was taken back
        clock.pass_time(state, now)
    state.time = now
    if now // SECOND != before // SECOND:
        retention.forget_stale_events(state)
        if now // HOUR != before // HOUR:
            retention.sweep(state)


def _evolve_other(state: GateState, scope: ScopeState, decoded: DecodedEntry) -> None:
    """Apply an accepted entry that concerns no call."""
    entry, event = decoded.entry, decoded.event
    match event:
        case events.RunStart() if event.run in scope.runs:
            _note_activity(state, event.scope, scope.chain(scope.runs[event.run]), entry.time)
        case events.RunStart():
            _start(state, scope, event, decoded)
        case events.RunEnd() | events.Deadline():
            _update_run_end(state, scope, event.scope, scope.runs[event.run], entry)
        case events.Result() if event.nonce not in scope.runs[event.run].withdrawn_nonces:
            scope.runs[event.run].withdrawn_nonces.add(event.nonce)
            retention.charge_run(state, scope.runs[event.run], retention.ITEM)
        case events.Fact():
            root = scope.chain(scope.runs[event.run])[-1] if event.run else None
            store_facts(state, scope, root, _holder(state, scope, entry).account, decoded, rearm=True)
        case events.Delegation():
            delegated = UserDelegation(event.tools, event.resources, entry.time, entry.time + event.ttl)
            scope.delegations.setdefault(entry.principal, {})[event.delegate] = delegated
        case events.Revocation():
            _revoke(state, scope, event, entry.time)
        case events.Erasure():
            erase_facts_of(state, scope, event.run)
            if event.run in scope.runs:
                _update_run_end(state, scope, event.scope, scope.runs[event.run], entry)
        case events.PolicyChange():
            _set_policy(state, scope, decoded)
        case events.Opening():
            _open_limit(state, scope, event)
        case events.Freeze():
            scope.freezes += 1
            (scope.frozen.add if event.frozen else scope.frozen.discard)((event.principal, event.tool))
        case events.KeyChange():
            _change_key(state, scope, event)


def _holder(state: GateState, scope: ScopeState, entry: Entry) -> KeyHolder:
    key = key_of(entry.seal)
    return scope.keys.get(key) or state.scopes[""].keys[key]


def _start(state: GateState, scope: ScopeState, event: events.RunStart, decoded: DecodedEntry) -> None:
    entry, private = decoded.entry, decoded.private
    account = _holder(state, scope, entry).account
    run = TrackedRun(
        event.run, event.delegate or entry.principal, account, entry.deadline - entry.time, entry.deadline, entry.time
    )
    run.purpose, run.on_behalf_of, run.read_only = event.purpose, event.on_behalf_of, event.read_only
    run.parent, run.tools, run.resources = event.parent, event.tools, event.resources
    run.expires = entry.time + event.ttl if event.ttl else 0
    run.values_lost = decoded.erased
    if private:
        start = read_start(private.payload)
        run.request, run.target = start.request, start.target
    if contract := entry.change("contract"):
        run.contract, run.edition = int(contract.value), entry.policy
        state.editions.setdefault(run.edition, RetainedPolicy(state.governing(scope).policy))
    scope.runs[run.id] = run
    if run.parent:
        scope.runs[run.parent].children.add(run.id)
    chain = scope.chain(run)
    chain[-1].members.add(run.actor)
    retention.charge_run(state, run, retention.RUN + len(entry.event) + len(run.request) + len(run.target))
    state.timers.arm(run.deadline, event.scope, run.id)
    _note_activity(state, event.scope, chain, entry.time)


def _update_run_end(state: GateState, scope: ScopeState, name: str, run: TrackedRun, entry: Entry) -> None:
    """Take a run through the stages of its end that the entry names."""
    if entry.deadline:
        _reschedule(state, name, run, entry.deadline)
    if entry.change("ending"):
        run.ending, run.executing = True, executing(run)
    if entry.change("overdue"):
        run.overdue, run.report_by = True, entry.deadline
    if entry.change("end"):
        run.ended = True
        for child in map(scope.runs.__getitem__, run.children):
            if not child.ended:
                _reschedule(state, name, child, entry.time)
    if entry.change("forget"):
        chain = scope.chain(run)
        for call_id in run.unsettled:
            scope.held[chain[-1].actor] = scope.held.get(chain[-1].actor, 0) - (run.calls[call_id].state == "held")
        retention.forget_run(state, scope, run, entry.time)
        _note_activity(state, name, chain[1:], entry.time)


def _revoke(state: GateState, scope: ScopeState, event: events.Revocation, now: int) -> None:
    """Revoke runs. Their waiting calls fall due at once, so that the end of each gets an entry of its own."""
    if event.run:
        revoked = [scope.runs[event.run]]
    else:
        del scope.delegations[event.user][event.delegate]
        revoked = [run for run in scope.runs.values() if (run.on_behalf_of, run.actor) == (event.user, event.delegate)]
    for top in revoked:
        top.revoked = True
        for run in scope.family(top):
            for call_id in run.unsettled:
                if run.calls[call_id].state in WAITING:
                    run.calls[call_id].deadline = now
                    state.timers.arm(now, event.scope, run.id, call_id)


def _set_policy(state: GateState, scope: ScopeState, decoded: DecodedEntry) -> None:
    entry, private = decoded.entry, decoded.private
    scope.policy = private.payload if private else b""
    scope.policy_digest = sha256(scope.policy).digest()
    scope.policies.append(edition(json.decode(scope.policy, type=PolicySource)) if private else b"")
    vars(scope).pop("loaded", None)
    state.secret = state.secret or (private.salt if private else b"")
    scope.limits = {change.name: change.value == "ready" for change in entry.changes if change.op == "meter"}
    for each in [scope] if decoded.scope else state.scopes.values():
        if state.governing(each) is scope:
            each.meters = {name: meter for name, meter in each.meters.items() if scope.limits.get(name)}


def _open_limit(state: GateState, holder: ScopeState, event: events.Opening) -> None:
    for balance in event.balances:
        meters = state.scopes.setdefault(balance.scope, ScopeState()).meters
        meter = meters.get(event.meter) or meters.setdefault(event.meter, Meter())
        # A gate that stopped half-way through an opening starts it again.
        if balance.sequence not in meter.charges:
            meter.charge(balance.sequence, balance.until, balance.key, Decimal(balance.amount))
    holder.limits[event.meter] = event.last


def _change_key(state: GateState, scope: ScopeState, event: events.KeyChange) -> None:
    if not event.revoked:
        if event.key not in scope.keys:
            account = f"{event.scope}/{event.principal}"
            scope.keys[event.key] = KeyHolder(event.principal, frozenset(event.kinds), account, event.custodian)
            scope.key_counts[event.principal] = scope.key_counts.get(event.principal, 0) + 1
        return
    scope.revoked.add(event.key)
    for each in [scope] if event.scope else state.scopes.values():
        if holder := each.keys.pop(event.key, None):
            each.key_counts[holder.principal] -= 1


# An identical request joins a call in one of these states, instead of becoming a new one.
_JOINED = frozenset({"held", "approved", "rejected", "unknown"})
# So it does in these, if the call was approved: the approval is not spent until the tool starts.
_UNSPENT = frozenset({"granted", "not_started"})
# Only a move from or to one of these needs `_turn`.
_TRACKED_FROM, _TRACKED_TO = _JOINED | _UNSPENT, _JOINED | {"not_started"}


def _evolve_call(state: GateState, decoded: DecodedEntry) -> None:
    """Apply an entry that concerns a call, which is new if the entry is an intent with an unknown id."""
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
        retention.charge_run(state, run, retention.CALL + len(entry.call))
    elif entry.decision == "ALLOW":
        if isinstance(event, Approval) and event.approve:
            call.approvers += (entry.principal,)
        elif isinstance(event, Effect):
            call.effect_reported = True
            run.awaited.discard(entry.call)
    if decoded.private is None and entry.private:
        run.values_lost = True
    if entry.state != call.state:
        _move_call(state, scope, chain, call, decoded)
    armed, call.deadline, call.since = call.deadline, entry.deadline, entry.time
    if entry.deadline and (not armed or entry.deadline < armed):
        state.timers.arm(entry.deadline, name, run.id, entry.call)
    if armed and armed != entry.deadline:
        state.timers.stale += 1
    _note_activity(state, name, chain, entry.time)


def _move_call(
    state: GateState, scope: ScopeState, chain: list[TrackedRun], call: TrackedCall, decoded: DecodedEntry
) -> None:
    """Move a call to the entry's state."""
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
    if before in _TRACKED_FROM or after in _TRACKED_TO:
        _track_waiting(state, scope, chain, call, before, entry)
    if isinstance(event, CLAIMS):
        if event.call != entry.call:
            run.aliases[event.call] = entry.call
            retention.charge_run(state, run, retention.ITEM + len(event.call))
        if after in ("granted", "running"):
            call.reserved, state.last_allowed[call.tool] = entry.sequence, entry.time
        if after == "running":
            call.nonce, call.executor = event.nonce, entry.principal
    kept = decoded.private.values[0] if after == "running" and decoded.private and decoded.private.values else b""
    if (kept or call.kept) and after != "unknown":
        retention.charge_run(state, run, len(kept) - len(call.kept))
        call.kept = kept
    if root.contract >= 0:
        contracts.count(state, root, call, entry)
    if call.reconcile and after in ("succeeded", "failed", "withheld", "not_started"):
        run.report_by = max(run.report_by, entry.time + call.reconcile)
        if (
            after == "succeeded"
            and isinstance(event, Result)
            and not (call.effect_reported or entry.change("unverified"))
        ):
            run.awaited.add(entry.call)
            run.overdue, run.report_by = False, entry.time + call.reconcile if run.overdue else run.report_by
    if entry.changes:
        _apply_call_changes(state, scope, chain, call, decoded)


def _track_waiting(
    state: GateState, scope: ScopeState, chain: list[TrackedRun], call: TrackedCall, before: CallState, entry: Entry
) -> None:
    """Keep up the holds, the joinable calls and the reservations, which a call that simply runs never touches."""
    run, root, after = chain[0], chain[-1], entry.state
    if "held" in (before, after):
        scope.held[root.actor] = scope.held.get(root.actor, 0) + (1 if after == "held" else -1)
    if after in _JOINED:
        run.joinable[call.content] = entry.call
    elif after in _UNSPENT and call.approved_until:
        run.joinable.setdefault(call.content, entry.call)
    elif run.joinable.get(call.content) == entry.call:
        del run.joinable[call.content]

    # What a call reserved comes back only if its tool cannot have run. A claim reserves afresh.
    if before == "granted" or after == "not_started":
        _release(scope, root, call, entry.time)
    if after == "not_started":
        run.withdrawn_nonces.add(call.nonce)
        retention.charge_run(state, run, retention.ITEM)
    if after == "approved":
        call.approved_until = entry.deadline
    if after == "held":
        call.hold, call.needs = entry.sequence, tuple(needs_of(entry))


def _apply_call_changes(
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
            case "stamp" if change.name not in scope.resource_labels.setdefault(change.key, []):
                scope.resource_labels[change.key].append(change.name)
                retention.charge_account(state, run.account, retention.ITEM)
            case "reconcile":
                call.reconcile = change.until
    if spent:
        call.spent = tuple(spent)
    if entry.state in ("succeeded", "withheld"):
        store_facts(state, scope, root, run.account, decoded, rearm=False)


def _release(scope: ScopeState, root: TrackedRun, call: TrackedCall, now: int) -> None:
    """Give back a call's charges and the facts that it spent."""
    for meter in scope.meters.values():
        meter.release(call.reserved)
    for name, key in call.spent:
        if fact := find_fact(scope, root, name, key, now):
            fact.spent = False
    call.reserved, call.spent = -1, ()


def _note_activity(state: GateState, scope: str, chain: list[TrackedRun], now: int) -> None:
    """Move the deadlines of a run and its ancestors, which are not idle now, or have less to wait for."""
    for run in chain:
        if run.ended:
            if not run.unsettled and not run.children:
                _reschedule(state, scope, run, max(now, run.report_by))
        elif (run.ending and not run.executing) or (run.parent and _has_ended(state.scopes[scope].chain(run))):
            _reschedule(state, scope, run, now)
        elif run.deadline < now + run.idle:
            run.deadline = now + run.idle


def _has_ended(chain: list[TrackedRun]) -> bool:
    return any(link.ended for link in chain)


def _reschedule(state: GateState, scope: str, run: TrackedRun, deadline: int) -> None:
    earlier, run.deadline = deadline < run.deadline, deadline
    if earlier:
        state.timers.stale += 1
        state.timers.arm(deadline, scope, run.id)
