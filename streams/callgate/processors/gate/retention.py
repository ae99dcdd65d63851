"""Keeping the gate's state bounded: who pays for what it holds, and when it lets go."""

from callgate.policy.rulings import UNKNOWN
from callgate.processors.gate import seen
from callgate.processors.gate.state import NAME_TAKEN, GateState, ScopeState, TrackedFact, TrackedRun, run_id_hash
from callgate.records.entries import DecodedEntry
from callgate.records.events import FRESHNESS
from callgate.records.identifiers import date_of
from callgate.records.times import SECOND

# Rough sizes in bytes. They are part of the rules: a replay must reach the same budget.
RUN, CALL, ITEM = 2000, 500, 200


def spend_budget(state: GateState, account: str, amount: int) -> None:
    total = state.usage[account] = state.usage.get(account, 0) + amount
    if not total:
        del state.usage[account]


def weigh(state: GateState, run: TrackedRun, amount: int) -> None:
    """Count memory that goes when the run does."""
    run.weight += amount
    spend_budget(state, run.account, amount)


def learn(
    state: GateState, scope: ScopeState, root: TrackedRun | None, account: str, decoded: DecodedEntry, rearm: bool
) -> None:
    """Looking a spent fact up again does not bring it back. Only a trusted principal's new word does."""
    entry = decoded.entry
    changes = (change for change in entry.changes if change.op == "fact")
    for index, change in enumerate(changes):
        facts = (root.facts if root and change.value == "run" else scope.facts).setdefault(change.name, {})
        # An entry that the gate made for itself has no values, and records only what is unknown.
        value = decoded.private.values[index] if decoded.private else None if decoded.erased else UNKNOWN
        fact = TrackedFact(value, entry.time, change.until, decoded.run, account)
        if old := facts.get(change.key):
            fact.spent = old.spent and old.is_current(entry.time) and not rearm
            _count(state, facts.pop(change.key), -1)
        if fact.is_current(entry.time):
            facts[change.key] = fact
            _count(state, fact, 1)


def forget_run(state: GateState, scope: ScopeState, run: TrackedRun, now: int) -> None:
    del scope.runs[run.id]
    state.timers.stale += 1 + len(run.unsettled)
    if run.parent:
        scope.runs[run.parent].children.remove(run.id)
    for facts in run.facts.values():
        for fact in facts.values():
            _count(state, fact, -1)
    spend_budget(state, run.account, -run.weight)
    date = date_of(run.id)
    if date is None:
        _free_name(state, scope, run_id_hash(run.id))
        scope.taken[run_id_hash(run.id)] = now + NAME_TAKEN, run.account
        spend_budget(state, run.account, ITEM)
    else:
        seen.note(state.recent_runs, date // SECOND, run_id_hash(run.id))


def erase_facts_of(state: GateState, scope: ScopeState, run_id: str) -> None:
    """Each fact stays under its concealed key, without its value. It then allows nothing, and denies what it did."""
    for sets in (scope.facts, *(run.facts for run in scope.runs.values())):
        for facts in sets.values():
            for fact in facts.values():
                if fact.run == run_id:
                    _count(state, fact, -1)
                    fact.value = UNKNOWN
                    _count(state, fact, 1)


def forget_stale_events(state: GateState) -> None:
    """The door refuses these by their time alone from now on."""
    for second in [second for second in state.seen if _is_over(state, (second + 1) * SECOND + FRESHNESS)]:
        del state.seen[second]
    for second in [second for second in state.recent_runs if _is_over(state, (second + 1) * SECOND + 2 * FRESHNESS)]:
        del state.recent_runs[second]
    for kept in (*state.seen.values(), *state.recent_runs.values()):
        kept.tidy()


def sweep(state: GateState) -> None:
    """Drop what has expired. It happens at fixed ledger times, so every replay sees the same budgets."""
    for name, scope in list(state.scopes.items()):
        for facts in scope.facts.values():
            for key in [key for key, fact in facts.items() if fact.until and _is_over(state, fact.until)]:
                _count(state, facts.pop(key), -1)
        for mark in [mark for mark, (until, _) in scope.taken.items() if _is_over(state, until)]:
            _free_name(state, scope, mark)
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


def _is_over(state: GateState, until: int) -> bool:
    return until <= state.time and not state.may_return(until)


def _free_name(state: GateState, scope: ScopeState, mark: int) -> None:
    if taken := scope.taken.pop(mark, None):
        spend_budget(state, taken[1], -ITEM)


def _count(state: GateState, fact: TrackedFact, sign: int) -> None:
    spend_budget(state, fact.account, sign * (ITEM + len(fact.value or b"")))
