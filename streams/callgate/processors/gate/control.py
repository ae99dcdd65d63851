"""Policies, keys, freezes and given facts."""

from typing import Any

from msgspec import Struct, json

from callgate.errors import PolicyError
from callgate.policy.checks import credentials
from callgate.policy.load import load
from callgate.policy.rulings import Source
from callgate.processors.gate.case import Case, Outcome, Refusal, need_name, need_ttl
from callgate.processors.gate.state import compiled
from callgate.proof.keys import is_sound
from callgate.records.events import Fact, Freeze, KeyChange, PolicyChange
from callgate.records.ledger import Change
from callgate.records.payload import well_formed


class Given(Struct, forbid_unknown_fields=True):
    key: str
    value: Any = True


def decide_policy(case: Case, event: PolicyChange) -> Outcome:
    case.need_key("admin")
    _need_version(event.replaces, len(case.scope.policies), "policy")
    source = case.payload(Source)
    if case.document and well_formed(case.document.raw) != case.document.raw:
        raise Refusal("bad-policy", "the policy is not valid Unicode text")
    try:
        policy = (case.document and compiled(case.document.raw)) or load(source)
    except PolicyError as error:
        raise Refusal("bad-policy", f"the policy does not load, from line {error.problems[0].line} on") from None
    # A limit that counts what an old one counted keeps its meter. Any other waits for the ledger's history.
    had, last_allowed = case.state.governing(case.scope).limits, case.state.last_allowed
    changes = []
    for meter, limit in sorted(policy.limits.items()):
        history = any(tool in last_allowed and last_allowed[tool] + limit.window > case.now for tool in limit.tools)
        changes.append(Change("meter", meter, value="opening" if history and not had.get(meter) else "ready"))
    # A policy is replayed as it was written, so nothing in it is masked.
    return Outcome(changes=changes, masks=[])


def decide_freeze(case: Case, event: Freeze) -> Outcome:
    case.need_key("admin")
    if not event.frozen:  # stopping is always safe, and must not lose a race
        _need_version(event.replaces, case.scope.freezes, "freeze")
        if (event.principal, event.tool) not in case.scope.frozen:
            raise Refusal("not-frozen", "there is no such freeze")
    return Outcome()


def decide_key(case: Case, event: KeyChange) -> Outcome:
    case.need_key("admin")
    if not is_sound(event.key):
        raise Refusal("bad-key", "this is not a sound Ed25519 public key")
    if event.revoked:
        return Outcome()
    need_name("a principal's name", event.principal)
    if not event.kinds:
        raise Refusal("bad-key", "a key needs at least one kind")
    if event.key in case.scope.revoked or event.key in case.state.scopes[""].revoked:
        raise Refusal("revoked-key", "the key was revoked, and a revoked key never comes back")
    holder = case.scope.keys.get(event.key)
    if holder and (holder.principal, holder.kinds) != (event.principal, frozenset(event.kinds)):
        raise Refusal("key-taken", f"the key is already {holder.principal!r}'s")
    return Outcome()


def decide_fact(case: Case, event: Fact) -> Outcome:
    case.need_key("source")
    if case.roles(case.who.principal).isdisjoint(case.current_policy().fact_writers.get(event.name, ())):
        raise Refusal("not-trusted", f"the policy does not let {case.who.principal!r} give facts to {event.name!r}")
    if event.run and case.run(event.run).ended:
        raise Refusal("run-ended", "the run has ended")
    need_ttl(event.ttl)
    case.need_room(case.who.account)
    given = case.payload(Given)
    if case.document and credentials.find(case.document):
        raise Refusal("credential", "a fact may not hold a credential")
    reach, until = "run" if event.run else "scope", case.now + event.ttl if event.ttl else 0
    change = Change("fact", event.name, case.state.conceal(given.key), reach, until)
    return Outcome(changes=[change], values=[json.encode(given.value)], masks=[])


def _need_version(named: int, current: int, what: str) -> None:
    if named != current:
        raise Refusal("replaced", f"it replaces {what} version {named}, but the current one is {current}")
