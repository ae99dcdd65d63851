"""Applying an entry to the gate's state. This needs no policy and makes no choice, so recovery only evolves."""

from decimal import Decimal
from hashlib import sha256

from msgspec import json

from callgate.errors import LedgerDamaged
from callgate.policy.rulings import PolicySource
from callgate.processors.gate import clock, evolve_calls, retention, seen
from callgate.processors.gate.door import UNCOUNTED
from callgate.processors.gate.evolve_calls import reschedule
from callgate.processors.gate.meter import Meter
from callgate.processors.gate.runs import executing, read_start
from callgate.processors.gate.state import (
    GateState,
    KeyHolder,
    RetainedPolicy,
    ScopeState,
    TrackedRun,
    UserDelegation,
    edition,
    event_id_hash,
)
from callgate.proof.seals import key_of
from callgate.records import events
from callgate.records.entries import DecodedEntry
from callgate.records.events import FRESHNESS
from callgate.records.ledger import Entry
from callgate.records.lifecycle import WAITING
from callgate.records.times import HOUR, SECOND


def evolve(state: GateState, decoded: DecodedEntry) -> None:
    entry, event = decoded.entry, decoded.event
    if type(event) is events.ClockStep:
        clock.apply_step(state, entry.time)
    if entry.sequence != state.size or entry.time < state.time:
        raise LedgerDamaged(f"entry {state.size} is out of order")
    if entry.time != state.time:
        _pass_time(state, entry.time)
    state.size += 1

    if isinstance(event, events.Event):
        if not entry.principal or entry.code in UNCOUNTED:
            return
        if event.time >= entry.time - FRESHNESS:
            seen.note(state.seen, event.time // SECOND, decoded.mark or event_id_hash(key_of(entry.seal), event.id))
    if entry.state != "none":
        evolve_calls.evolve_call(state, decoded)
    elif entry.decision == "ALLOW":
        name = decoded.scope
        _apply(state, state.scopes.get(name) or state.scopes.setdefault(name, ScopeState()), decoded)


def _pass_time(state: GateState, now: int) -> None:
    before = state.time
    clock.pass_time(state, now)
    state.time = now
    if now // SECOND != before // SECOND:
        retention.forget_stale_events(state)
        if now // HOUR != before // HOUR:
            retention.sweep(state)


def _apply(state: GateState, scope: ScopeState, decoded: DecodedEntry) -> None:
    entry, event = decoded.entry, decoded.event
    match event:
        case events.RunStart() if event.run in scope.runs:
            evolve_calls.touch(state, event.scope, scope.chain(scope.runs[event.run]), entry.time)
        case events.RunStart():
            _start(state, scope, event, decoded)
        case events.RunEnd() | events.Deadline():
            _wind_down(state, scope, event.scope, scope.runs[event.run], entry)
        case events.Result() if event.nonce not in scope.runs[event.run].void:
            scope.runs[event.run].void.add(event.nonce)
            retention.weigh(state, scope.runs[event.run], retention.ITEM)
        case events.Fact():
            root = scope.chain(scope.runs[event.run])[-1] if event.run else None
            retention.learn(state, scope, root, _holder(state, scope, entry).account, decoded, rearm=True)
        case events.Delegation():
            standing = UserDelegation(event.tools, event.resources, entry.time, entry.time + event.ttl)
            scope.delegations.setdefault(entry.principal, {})[event.delegate] = standing
        case events.Revocation():
            _revoke(state, scope, event, entry.time)
        case events.Erasure():
            retention.erase_facts_of(state, scope, event.run)
            if event.run in scope.runs:
                _wind_down(state, scope, event.scope, scope.runs[event.run], entry)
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
    run.blind = decoded.erased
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
    retention.weigh(state, run, retention.RUN + len(entry.event) + len(run.request) + len(run.target))
    state.timers.arm(run.deadline, event.scope, run.id)
    evolve_calls.touch(state, event.scope, chain, entry.time)


def _wind_down(state: GateState, scope: ScopeState, name: str, run: TrackedRun, entry: Entry) -> None:
    if entry.deadline:
        reschedule(state, name, run, entry.deadline)
    if entry.change("ending"):
        run.ending, run.executing = True, executing(run)
    if entry.change("overdue"):
        run.overdue, run.linger = True, entry.deadline
    if entry.change("end"):
        run.ended = True
        for child in map(scope.runs.__getitem__, run.children):
            if not child.ended:
                reschedule(state, name, child, entry.time)
    if entry.change("forget"):
        chain = scope.chain(run)
        for call_id in run.unsettled:
            scope.held[chain[-1].actor] = scope.held.get(chain[-1].actor, 0) - (run.calls[call_id].state == "held")
        retention.forget_run(state, scope, run, entry.time)
        evolve_calls.touch(state, name, chain[1:], entry.time)


def _revoke(state: GateState, scope: ScopeState, event: events.Revocation, now: int) -> None:
    """What waits in the revoked runs falls due at once, so that each call's end gets an entry of its own."""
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
