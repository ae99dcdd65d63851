"""The gate's part in a run's contract: it binds one when the run starts, and bounds the retries of each call."""

from callgate.policy.cel.functions import canonical
from callgate.policy.contract_bindings import Binding, choose, open_to
from callgate.processors.gate import retention
from callgate.processors.gate.context import EventContext, Refusal
from callgate.processors.gate.state import GateState, TrackedCall, TrackedRun
from callgate.records.events import RunStart
from callgate.records.ledger import Change, Entry
from callgate.records.reasons import CodedReason, reason

_FAILURES = frozenset({"failed", "withheld", "unknown"})


def bind(context: EventContext, event: RunStart) -> list[Change]:
    """Choose a root run's contract. Acting for a user never swaps the actor's own contract for the user's."""
    bindings = open_to(context.policy().contracts, context.roles(context.signer.principal))
    if event.on_behalf_of and not bindings:
        bindings = open_to(context.policy().contracts, context.roles(event.on_behalf_of))
    if not bindings:
        return []
    if (binding := choose(bindings, event.purpose)) is None:
        purposes = sorted(purpose for each in bindings for purpose in each.purposes)
        raise Refusal("no-contract", purposes)
    return [Change("contract", binding.contract.name, value=str(binding.index))]


def bound(context: EventContext, root: TrackedRun) -> Binding | None:
    """Give the run's contract as it was when the run started, whatever policy is in force now."""
    if root.contract < 0:
        return None
    if (policy := context.state.editions[root.edition].loaded) is None:
        raise Refusal("unloadable-policy/contract")
    return policy.contracts[root.contract]


def attempt(
    context: EventContext, root: TrackedRun, binding: Binding, tool: str, args: object, refusals: list[CodedReason]
) -> Change:
    """Give the change that says which try at a call this is, and add a refusal if it is one too many.

    The same tool and values are the same call, however they are spaced or ordered, in any run of the family.
    """
    key, most = context.state.conceal(f"{root.id}\0{tool}\0{canonical(args).decode()}"), binding.contract.max_retries
    retry = root.retries[key] + 1 if key in root.retries else 0
    if retry > most:
        refusals.append(reason("retry-limit", most, rule=f"contract {binding.contract.name}"))
    return Change("attempt", key=key, value=str(retry))


def count(state: GateState, root: TrackedRun, call: TrackedCall, entry: Entry) -> None:
    """Count a call's retries, from its first failure until it next succeeds."""
    if entry.state == "running" and (change := entry.change("attempt")):
        call.attempt, call.retry = change.key, change.value != "0"
        if call.retry:
            root.retries[call.attempt] = int(change.value)
    elif entry.state in _FAILURES or entry.change("unverified"):
        if call.attempt not in root.retries:
            root.retries[call.attempt] = 0
            retention.charge_run(state, root, retention.ITEM)
    elif entry.state == "succeeded":
        root.retries.pop(call.attempt, None)
    elif entry.state == "not_started" and call.retry and root.retries.get(call.attempt):
        root.retries[call.attempt] -= 1
