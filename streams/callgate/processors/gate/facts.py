"""Facts in the gate: putting a result's facts into an entry, and an entry's facts into the state.

An entry names each fact in public only by a keyed digest, and keeps its value with the private values. A set that has
lost rows must never read as "not there", so a lost row leaves an UNKNOWN fact or a gap, and so does erasure.
"""

from callgate.policy.rulings import ABSENT, GAP, UNKNOWN, NewFact
from callgate.policy.tools import ToolPolicy
from callgate.processors.gate.context import DraftEntry, EventContext
from callgate.processors.gate.retention import charge_fact
from callgate.processors.gate.run_view import run_view_of
from callgate.processors.gate.state import GateState, ScopeState, TrackedCall, TrackedFact, TrackedRun, find_fact
from callgate.records.entries import DecodedEntry
from callgate.records.ledger import Change


def store_facts(
    state: GateState, scope: ScopeState, root: TrackedRun | None, account: str, decoded: DecodedEntry, rearm: bool
) -> None:
    """Put an entry's facts into the state.

    Looking a spent fact up again does not bring it back. Only a trusted source's new word does, with `rearm`.
    """
    entry = decoded.entry
    changes = (change for change in entry.changes if change.op == "fact")
    for index, change in enumerate(changes):
        facts = (root.facts if root and change.value == "run" else scope.facts).setdefault(change.name, {})
        # An entry that the gate made for itself has no values, and records only what is unknown.
        value = decoded.private.values[index] if decoded.private else None if decoded.erased else UNKNOWN
        fact = TrackedFact(value, entry.time, change.until, decoded.run, account)
        if old := facts.get(change.key):
            fact.spent = old.spent and old.is_current(entry.time) and not rearm
            charge_fact(state, facts.pop(change.key), -1)
        if fact.is_current(entry.time):
            facts[change.key] = fact
            charge_fact(state, fact, 1)


def erase_facts_of(state: GateState, scope: ScopeState, run_id: str) -> None:
    """Drop the values of a run's facts. Each stays under its digest, allows nothing, and denies what it did."""
    for sets in (scope.facts, *(run.facts for run in scope.runs.values())):
        for facts in sets.values():
            for fact in facts.values():
                if fact.run == run_id:
                    charge_fact(state, fact, -1)
                    fact.value = UNKNOWN
                    charge_fact(state, fact, 1)


def record_unread(context: EventContext, run: TrackedRun, draft: DraftEntry) -> DraftEntry:
    """Record the facts of a tool that succeeded without a result that could be read, as unknown."""
    call, chain, policy = run.calls[draft.call], context.scope.chain(run), context.governing.loaded
    if policy and call.tool in policy.tools and context.ruling > 1:
        view = run_view_of(context.state, context.scope, chain, context.now, policy)
        record_facts(context, chain[-1], call, policy.unread(call.tool, call.kept, view), draft)
    return draft


def record_facts(
    context: EventContext, root: TrackedRun, call: TrackedCall, facts: list[NewFact], draft: DraftEntry
) -> None:
    """Add facts to a draft, as changes with a value each."""
    for fact in facts:
        reach, until = "scope" if fact.shared else "run", context.now + fact.ttl if fact.ttl else 0
        key = context.state.conceal(call.content.hex() if fact.key is None else fact.key)
        if fact.value == ABSENT:
            # It ends a doubt. It takes away no fact that is known, and brings back none that is spent.
            old = find_fact(context.scope, root, fact.name, key, context.now)
            if old is None or old.value != UNKNOWN or old.spent:
                continue
            until = context.now
        draft.changes.append(Change("fact", fact.name, key, reach, until))
        draft.values.append(fact.value)


def close_gaps(context: EventContext, root: TrackedRun, call: TrackedCall, tool: ToolPolicy, draft: DraftEntry) -> None:
    """Expire the gaps that the same call left before. If this answer leaves them too, they are recorded again."""
    for record in tool.records:
        gaps = (context.scope.facts if record.shared else root.facts).get(record.gaps)
        if gaps and (key := context.state.conceal(call.content.hex())) in gaps:
            draft.changes.append(Change("fact", record.gaps, key, "scope" if record.shared else "run", context.now))
            draft.values.append(GAP)
