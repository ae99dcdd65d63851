"""The opening balances of a new limit: what the ledger's earlier calls count towards it."""

from callgate.log.protocol import Log
from callgate.policy.policy import Policy
from callgate.policy.rulings import Erased, Limit
from callgate.processors.fold import Place
from callgate.processors.gate.evolve import evolve
from callgate.processors.gate.rights import view_of
from callgate.processors.gate.state import CallMemory, Scope, State
from callgate.records.events import Balance, ClockStep, Execution, Intent, Opening
from callgate.records.ledger import Posting
from callgate.records.payload import BadPayload, parse
from callgate.worker.reader import LedgerReader

_PER_ENTRY = 400


async def openings(log: Log, place: Place, present: State, holder: str, now: int) -> list[Opening]:
    """It evolves a second state from the start, because a limit's key may depend on the run as it then was."""
    governing = present.scopes[holder]
    policy = governing.loaded
    if policy is None:
        return []
    limits = [policy.limits[meter] for meter, ready in governing.limits.items() if not ready]
    found: dict[str, dict[int, Balance]] = {limit.meter: {} for limit in limits}
    reader, past = LedgerReader(log, place), State()
    while past.size < present.size and (records := await log.read("ledger", place.partition, reader.position.offset)):
        for counted in filter(None, map(reader.accept, records)):
            for posting in await reader.postings(counted):
                scope = present.scopes.get(posting.scope) or Scope()
                if posting.entry.state != "none" and present.governing(scope) is governing:
                    _count(past, posting, policy, limits, found, now)
                else:
                    evolve(past, posting)
                if isinstance(posting.event, ClockStep):
                    _set_back(limits, found, posting.event.previous, posting.entry.time)

    result = []
    for meter, by_sequence in found.items():
        balances = sorted(by_sequence.values(), key=lambda balance: balance.until)
        starts = range(0, max(len(balances), 1), _PER_ENTRY)
        result += [Opening(holder, meter, balances[at : at + _PER_ENTRY], at == starts[-1]) for at in starts]
    return result


def _set_back(limits: list[Limit], found: dict[str, dict[int, Balance]], previous: int, now: int) -> None:
    """A call that was made after the time to which the clock was set back moves back with it, as in the gate."""
    for limit in limits:
        for balance in found[limit.meter].values():
            if balance.until - limit.window > now:
                balance.until -= previous - now


def _count(
    past: State, posting: Posting, policy: Policy, limits: list[Limit], found: dict[str, dict[int, Balance]], now: int
) -> None:
    """Follow the gate's own reservations, so that what it gave back is not counted here either."""
    entry, event = posting.entry, posting.event
    run = past.scopes[posting.scope].runs[posting.run]
    before = run.calls.get(entry.call, CallMemory("", b"")).reserved
    balances = {}
    if entry.decision == "ALLOW" and isinstance(event, Intent | Execution):
        current = [limit for limit in limits if event.tool in limit.tools and entry.time + limit.window > now]
        balances = {limit.meter: _balance(past, posting, event.tool, policy, limit) for limit in current}
    evolve(past, posting)
    after = run.calls[entry.call].reserved
    for limit in limits:
        counted = found[limit.meter]
        if after != before:
            counted.pop(before, None)
        if after == entry.sequence and (balance := balances.get(limit.meter)):
            counted[after] = balance
        if limit.by_cost and after in counted and (cost := entry.change("recost")):
            counted[after].amount = cost.value


def _balance(past: State, posting: Posting, tool: str, policy: Policy, limit: Limit) -> Balance | None:
    entry, until = posting.entry, posting.entry.time + limit.window
    # A charge for the same quantity is in the public entry, so it outlives the erasure of its run.
    quantity = limit.meter.partition(":")[0]
    for change in entry.changes:
        if change.op == "charge" and change.name.partition(":")[0] == quantity:
            return Balance(posting.scope, entry.sequence, until, change.key, change.value)
    if posting.private is None:
        return None
    scope = past.scopes[posting.scope]
    view = view_of(past, scope, scope.chain(scope.runs[posting.run]), entry.time, policy)
    try:
        charges = policy.charges(tool, parse(posting.private.payload), view, [limit])
    except (Erased, BadPayload):
        return None
    if not charges:
        return None
    return Balance(posting.scope, entry.sequence, until, past.conceal(charges[0].key), str(charges[0].amount))
