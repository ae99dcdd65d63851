"""The rules for an admin's control events (policies, keys and freezes), and for facts that a source gives."""

from typing import Any

from msgspec import Struct, json

from callgate.policy.rulings import PolicySource
from callgate.processors.gate.context import DraftEntry, EventContext, Refusal, require_name, require_ttl
from callgate.processors.gate.state import compiled
from callgate.proof.keys import is_sound
from callgate.records.events import Fact, Freeze, KeyChange, PolicyChange
from callgate.records.ledger import Change
from callgate.records.reasons import CodedReason


class FactPayload(Struct, forbid_unknown_fields=True):
    key: str
    value: Any = True


def decide_policy(context: EventContext, event: PolicyChange) -> DraftEntry:
    context.require_key("admin")
    _require_version(event.replaces, len(context.scope.policies), "policy")
    context.payload(PolicySource)
    document, refused = context.inspection.document, context.inspection.found("bad-policy")
    # A policy that holds a credential is kept masked only where it is refused, so a masked one is never put in force.
    if refused or context.inspection.findings or document is None:
        raise Refusal(CodedReason("bad-policy", "", refused.detail if refused else ""))
    if (policy := compiled(document.raw)) is None:
        raise Refusal("unloadable-policy")
    # A limit that counts what an old one counted keeps its meter. Any other waits for the ledger's history.
    had, last_allowed = context.state.governing(context.scope).limits, context.state.last_allowed
    changes = []
    for meter, limit in sorted(policy.limits.items()):
        history = any(tool in last_allowed and last_allowed[tool] + limit.window > context.now for tool in limit.tools)
        changes.append(Change("meter", meter, value="opening" if history and not had.get(meter) else "ready"))
    return DraftEntry(changes=changes)


def decide_freeze(context: EventContext, event: Freeze) -> DraftEntry:
    context.require_key("admin")
    if not event.frozen:  # stopping is always safe, and must not lose a race
        _require_version(event.replaces, context.scope.freezes, "freeze")
        if (event.principal, event.tool) not in context.scope.frozen:
            raise Refusal("not-frozen")
    return DraftEntry()


def decide_key(context: EventContext, event: KeyChange) -> DraftEntry:
    context.require_key("admin")
    if not is_sound(event.key):
        raise Refusal("bad-key/unsound")
    if event.revoked:
        return DraftEntry()
    require_name(event.principal, "bad-name/principal")
    if not event.kinds:
        raise Refusal("bad-key/no-kind")
    if event.key in context.scope.revoked or event.key in context.state.scopes[""].revoked:
        raise Refusal("revoked-key/for-good")
    holder = context.scope.keys.get(event.key)
    if holder and (holder.principal, holder.kinds) != (event.principal, frozenset(event.kinds)):
        raise Refusal("key-taken", holder.principal)
    return DraftEntry()


def decide_fact(context: EventContext, event: Fact) -> DraftEntry:
    context.require_key("source")
    if context.roles(context.signer.principal).isdisjoint(context.current_policy().fact_writers.get(event.name, ())):
        raise Refusal("not-trusted", context.signer.principal, event.name)
    if event.run and context.run(event.run).ended:
        raise Refusal("run-ended")
    require_ttl(event.ttl)
    context.require_budget(context.signer.account)
    given = context.payload(FactPayload)
    if context.inspection.found("credential"):
        raise Refusal("credential/in-fact")
    reach, until = "run" if event.run else "scope", context.now + event.ttl if event.ttl else 0
    change = Change("fact", event.name, context.state.conceal(given.key), reach, until)
    return DraftEntry(changes=[change], values=[json.encode(given.value)])


def _require_version(named: int, current: int, what: str) -> None:
    if named != current:
        raise Refusal("replaced", what, named, current)
