"""Keeping the gate's state bounded.

All that the state holds is charged to the account of the principal who brought it, and a principal past its budget is
refused. What has expired is dropped at fixed ledger times, so every replay sees the same budgets.
"""

from callgate.processors.gate import seen
from callgate.processors.gate.seen import run_id_hash
from callgate.processors.gate.state import RUN_ID_RESERVED, GateState, ScopeState, TrackedFact, TrackedRun
from callgate.records.events import FRESHNESS
from callgate.records.identifiers import date_of
from callgate.records.times import SECOND

# Rough sizes in bytes. They are part of the rules: a replay must reach the same budget.
RUN, CALL, ITEM = 2000, 500, 200


def charge_account(state: GateState, account: str, amount: int) -> None:
    total = state.usage[account] = state.usage.get(account, 0) + amount
    if not total:
        del state.usage[account]


def charge_run(state: GateState, run: TrackedRun, amount: int) -> None:
    """Charge for memory that is freed when the run is forgotten."""
    run.cost += amount
    charge_account(state, run.account, amount)


def forget_run(state: GateState, scope: ScopeState, run: TrackedRun, now: int) -> None:
    """Drop a run, and keep only a hash of its id, so that the id cannot open another."""
    del scope.runs[run.id]
    state.timers.stale += 1 + len(run.unsettled)
    if run.parent:
        scope.runs[run.parent].children.remove(run.id)
    for facts in run.facts.values():
        for fact in facts.values():
            charge_fact(state, fact, -1)
    charge_account(state, run.account, -run.cost)
    date = date_of(run.id)
    if date is None:
        _free_run_id(state, scope, run_id_hash(run.id))
        scope.used_run_ids[run_id_hash(run.id)] = now + RUN_ID_RESERVED, run.account
        charge_account(state, run.account, ITEM)
    else:
        seen.note(state.recent_runs, date // SECOND, run_id_hash(run.id))


def forget_stale_events(state: GateState) -> None:
    """Drop the ids that admission now refuses by their time alone."""
    for second in [second for second in state.seen if _can_forget(state, (second + 1) * SECOND + FRESHNESS)]:
        del state.seen[second]
    for second in [second for second in state.recent_runs if _can_forget(state, (second + 1) * SECOND + 2 * FRESHNESS)]:
        del state.recent_runs[second]
    for kept in (*state.seen.values(), *state.recent_runs.values()):
        kept.compact()


def sweep(state: GateState) -> None:
    """Drop what has expired. It is called once for each hour of ledger time."""
    for name, scope in list(state.scopes.items()):
        for facts in scope.facts.values():
            for key in [key for key, fact in facts.items() if fact.until and _can_forget(state, fact.until)]:
                charge_fact(state, facts.pop(key), -1)
        for id_hash in [id_hash for id_hash, (until, _) in scope.used_run_ids.items() if _can_forget(state, until)]:
            _free_run_id(state, scope, id_hash)
        for meter in scope.meters.values():
            meter.slide(state.time, state.may_return)
            meter.forget_lapsed(state.may_return)
        scope.facts = {key: facts for key, facts in scope.facts.items() if facts}
        scope.meters = {key: meter for key, meter in scope.meters.items() if meter.charges or meter.lapsed}
        scope.held = {principal: count for principal, count in scope.held.items() if count}
        if name and scope == ScopeState():
            del state.scopes[name]
    if state.editions:
        used = {run.edition for scope in state.scopes.values() for run in scope.runs.values()}
        state.editions = {digest: kept for digest, kept in state.editions.items() if digest in used}


def _can_forget(state: GateState, until: int) -> bool:
    return until <= state.time and not state.may_return(until)


def _free_run_id(state: GateState, scope: ScopeState, id_hash: int) -> None:
    if used_run_ids := scope.used_run_ids.pop(id_hash, None):
        charge_account(state, used_run_ids[1], -ITEM)


def charge_fact(state: GateState, fact: TrackedFact, sign: int) -> None:
    """Charge for a fact with a sign of 1, or give that back with -1."""
    charge_account(state, fact.account, sign * (ITEM + len(fact.value or b"")))
