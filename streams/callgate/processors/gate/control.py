"""The rules for an admin's control events (policies, keys and freezes), and for facts that a source gives."""

from typing import Any

from msgspec import Struct, json

from callgate.errors import PolicyError
from callgate.inspection.credentials.in_payloads import find_credentials
from callgate.policy.load import load
from callgate.policy.rulings import PolicySource
from callgate.processors.gate.context import DraftEntry, EventContext, Refusal, require_name, require_ttl
from callgate.processors.gate.state import compiled
from callgate.proof.keys import is_sound
from callgate.records.events import Fact, Freeze, KeyChange, PolicyChange
from callgate.records.ledger import Change
from callgate.records.payload import well_formed


class FactPayload(Struct, forbid_unknown_fields=True):
    key: str
    value: Any = True


def decide_policy(context: EventContext, event: PolicyChange) -> DraftEntry:
    context.require_key("admin")
    _require_version(event.replaces, len(context.scope.policies), "policy")
    source = context.payload(PolicySource)
    if context.document and well_formed(context.document.raw) != context.document.raw:
        raise Refusal("bad-policy", "the policy is not valid Unicode text")
    try:
        policy = (context.document and compiled(context.document.raw)) or load(source)
    except PolicyError as error:
        raise Refusal("bad-policy", f"the policy does not load, from line {error.problems[0].line} on") from None
    # A limit that counts what an old one counted keeps its meter. Any other waits for the ledger's history.
    had, last_allowed = context.state.governing(context.scope).limits, context.state.last_allowed
    changes = []
    for meter, limit in sorted(policy.limits.items()):
        history = any(tool in last_allowed and last_allowed[tool] + limit.window > context.now for tool in limit.tools)
        changes.append(Change("meter", meter, value="opening" if history and not had.get(meter) else "ready"))
    # A policy is replayed as it was written, so nothing in it is masked.
    return DraftEntry(changes=changes, masks=[])


def decide_freeze(context: EventContext, event: Freeze) -> DraftEntry:
    context.require_key("admin")
    if not event.frozen:  # stopping is always safe, and must not lose a race
        _require_version(event.replaces, context.scope.freezes, "freeze")
        if (event.principal, event.tool) not in context.scope.frozen:
            raise Refusal("not-frozen", "there is no such freeze")
    return DraftEntry()


def decide_key(context: EventContext, event: KeyChange) -> DraftEntry:
    context.require_key("admin")
    if not is_sound(event.key):
        raise Refusal("bad-key", "this is not a sound Ed25519 public key")
    if event.revoked:
        return DraftEntry()
    require_name("a principal's name", event.principal)
    if not event.kinds:
        raise Refusal("bad-key", "a key needs at least one kind")
    if event.key in context.scope.revoked or event.key in context.state.scopes[""].revoked:
        raise Refusal("revoked-key", "the key was revoked, and a revoked key never comes back")
    holder = context.scope.keys.get(event.key)
    if holder and (holder.principal, holder.kinds) != (event.principal, frozenset(event.kinds)):
        raise Refusal("key-taken", f"the key is already {holder.principal!r}'s")
    return DraftEntry()


def decide_fact(context: EventContext, event: Fact) -> DraftEntry:
    context.require_key("source")
    if context.roles(context.signer.principal).isdisjoint(context.current_policy().fact_writers.get(event.name, ())):
        raise Refusal(
            "not-trusted", f"the policy does not let {context.signer.principal!r} give facts to {event.name!r}"
        )
    if event.run and context.run(event.run).ended:
        raise Refusal("run-ended", "the run has ended")
    require_ttl(event.ttl)
    context.require_budget(context.signer.account)
    given = context.payload(FactPayload)
    if context.document and find_credentials(context.document):
        raise Refusal("credential", "a fact may not hold a credential")
    reach, until = "run" if event.run else "scope", context.now + event.ttl if event.ttl else 0
    change = Change("fact", event.name, context.state.conceal(given.key), reach, until)
    return DraftEntry(changes=[change], values=[json.encode(given.value)], masks=[])


def _require_version(named: int, current: int, what: str) -> None:
    if named != current:
        raise Refusal("replaced", f"it replaces {what} version {named}, but the current one is {current}")
