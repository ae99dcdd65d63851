"""The opening balances of a new limit: what the ledger's earlier calls count towards it.

Without them, editing a policy would reset its limits. The writer records them as `Opening` entries, so a replay takes
them from the ledger and does not have to work them out again.
"""

from callgate.ledger.reader import LedgerReader
from callgate.log.protocol import Log
from callgate.policy.policy import Policy
from callgate.policy.rulings import Limit, ValueErased
from callgate.processors.gate.evolve import evolve
from callgate.processors.gate.run_view import run_view_of
from callgate.processors.gate.state import GateState, ScopeState, TrackedCall
from callgate.proof.trust import PartitionRef
from callgate.records.entries import DecodedEntry
from callgate.records.events import Balance, ClockStep, Execution, Intent, Opening
from callgate.records.payload import BadPayload, parse

_PER_ENTRY = 400


async def openings(log: Log, partition_ref: PartitionRef, present: GateState, holder: str, now: int) -> list[Opening]:
    """Give the Opening events for the new limits of the scope `holder`.

    It evolves a second state from the start, because a limit's key may depend on the run as it then was.
    """
    governing = present.scopes[holder]
    policy = governing.loaded
    if policy is None:
        return []
    limits = [policy.limits[meter] for meter, ready in governing.limits.items() if not ready]
    found: dict[str, dict[int, Balance]] = {limit.meter: {} for limit in limits}
    reader, past = LedgerReader(log, partition_ref), GateState()
    while past.size < present.size and (
        records := await log.read("ledger", partition_ref.partition, reader.position.offset)
    ):
        for counted in filter(None, map(reader.accept, records)):
            for decoded in await reader.decoded_entries(counted):
                scope = present.scopes.get(decoded.scope) or ScopeState()
                if decoded.entry.state != "none" and present.governing(scope) is governing:
                    _count(past, decoded, policy, limits, found, now)
                else:
                    evolve(past, decoded)
                if isinstance(decoded.event, ClockStep):
                    _set_back(limits, found, decoded.event.previous, decoded.entry.time)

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
    past: GateState,
    decoded: DecodedEntry,
    policy: Policy,
    limits: list[Limit],
    found: dict[str, dict[int, Balance]],
    now: int,
) -> None:
    """Follow the gate's own reservations, so that what it gave back is not counted here either."""
    entry, event = decoded.entry, decoded.event
    run = past.scopes[decoded.scope].runs[decoded.run]
    before = run.calls.get(entry.call, TrackedCall("", b"")).reserved
    balances = {}
    if entry.decision == "ALLOW" and isinstance(event, Intent | Execution):
        current = [limit for limit in limits if event.tool in limit.tools and entry.time + limit.window > now]
        balances = {limit.meter: _balance(past, decoded, event.tool, policy, limit) for limit in current}
    evolve(past, decoded)
    after = run.calls[entry.call].reserved
    for limit in limits:
        counted = found[limit.meter]
        if after != before:
            counted.pop(before, None)
        if after == entry.sequence and (balance := balances.get(limit.meter)):
            counted[after] = balance
        if limit.by_cost and after in counted and (cost := entry.change("recost")):
            counted[after].amount = cost.value


def _balance(past: GateState, decoded: DecodedEntry, tool: str, policy: Policy, limit: Limit) -> Balance | None:
    entry, until = decoded.entry, decoded.entry.time + limit.window
    # A charge for the same quantity is in the public entry, so it outlives the erasure of its run.
    quantity = limit.meter.partition(":")[0]
    for change in entry.changes:
        if change.op == "charge" and change.name.partition(":")[0] == quantity:
            return Balance(decoded.scope, entry.sequence, until, change.key, change.value)
    if decoded.private is None:
        return None
    scope = past.scopes[decoded.scope]
    view = run_view_of(past, scope, scope.chain(scope.runs[decoded.run]), entry.time, policy)
    try:
        charges = policy.charges(tool, parse(decoded.private.payload), view, [limit])
    except (ValueErased, BadPayload):
        return None
    if not charges:
        return None
    return Balance(decoded.scope, entry.sequence, until, past.conceal(charges[0].key), str(charges[0].amount))
