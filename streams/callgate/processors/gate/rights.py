"""What a run may do, apart from the policy's rules: its delegations, revocations and freezes."""

from msgspec import Struct

from callgate.policy.facts import FactRecorder
from callgate.policy.policy import Policy
from callgate.policy.resources import covers
from callgate.policy.rulings import UNKNOWN, Undetermined, ValueErased
from callgate.policy.tools import ToolPolicy
from callgate.processors.gate.context import EventContext, Refusal
from callgate.processors.gate.state import GateState, ScopeState, TrackedFact, TrackedRun, UserDelegation

Bound = TrackedRun | UserDelegation

_NO_ROLES = frozenset[str]()


class RunView(Struct, gc=False):
    """A run as conditions see it.

    A child has its root's identity and roles. Otherwise delegating would be a way to take another principal's
    rights, or to start afresh under a limit.
    """

    state: GateState
    scope: ScopeState
    root: TrackedRun
    id: str
    principal: str
    actor: str
    on_behalf_of: str
    purpose: str
    request: str
    target: str
    now: int
    labels: list[str]
    roles: frozenset[str]
    all_roles: frozenset[str]
    records: dict[str, list[FactRecorder]]  # by fact set
    spent_by_call: tuple[tuple[str, str], ...] = ()  # a call that is decided again has already spent these itself

    def fact(self, name: str, key: str) -> bytes | None:
        concealed = self.state.conceal(key)
        fact = find_fact(self.scope, self.root, name, concealed, self.now)
        if fact is None:
            self._need_complete(name)
            return None
        if fact.spent and (name, concealed) not in self.spent_by_call:
            return None
        if fact.value is None:
            raise ValueErased
        if fact.value == UNKNOWN:
            raise Undetermined(f"its fact in {name} was erased, or came in a result that could not be recorded")
        return fact.value

    def holds(self, name: str, key: str) -> bool:
        """Whether the fact is known to be there."""
        try:
            return self.fact(name, key) is not None
        except Undetermined:
            return False

    def _need_complete(self, name: str) -> None:
        for record in self.records.get(name, ()):
            for facts in (self.scope.facts, self.root.facts):
                gaps = facts[record.gaps].values() if record.gaps in facts else ()
                if gap := next((each for each in gaps if each.is_current(self.now)), None):
                    raise Undetermined(
                        f"{name} is incomplete: a result of {record.tool} in run {gap.run} was too large, was "
                        "withheld, or had rows that cannot be evaluated. Repeat that call, or change the record's "
                        "each, when or key"
                    )


def find_fact(scope: ScopeState, root: TrackedRun, name: str, concealed: str, now: int) -> TrackedFact | None:
    """The scope's comes first, so that a fact spent for the scope cannot come back as a run's own."""
    unknown = None
    for facts in (scope.facts, root.facts):
        fact = facts[name].get(concealed) if name in facts else None
        if fact and fact.is_current(now):
            if fact.value != UNKNOWN or fact.spent:
                return fact
            unknown = fact
    return unknown


def view_of(state: GateState, scope: ScopeState, chain: list[TrackedRun], now: int, policy: Policy) -> RunView:
    root, held = chain[-1], policy.principals
    all_roles = roles = held.get(root.actor, _NO_ROLES)
    if root.on_behalf_of:
        all_roles = roles = roles | held.get(root.on_behalf_of, _NO_ROLES)
    for link in chain:
        if link is not root:
            all_roles |= held.get(link.actor, _NO_ROLES)
    return RunView(
        state, scope, root, root.id, root.actor, chain[0].actor, root.on_behalf_of, root.purpose, root.request,
        root.target, now, sorted(root.labels) if root.labels else [], roles, all_roles, policy.records,
    )  # fmt: skip


def view(context: EventContext, chain: list[TrackedRun], policy: Policy) -> RunView:
    if chain[0].blind or chain[-1].blind:
        raise ValueErased
    return view_of(context.state, context.scope, chain, context.now, policy)


def bounds(context: EventContext, chain: list[TrackedRun]) -> list[Bound]:
    """Every delegation that the run stands on, each still in force."""
    found: list[Bound] = []
    for link in chain:
        if link.revoked:
            raise Refusal("revoked", f"run {link.id} was revoked")
        if link.ended:
            raise Refusal("run-ended", f"run {link.id} has ended")
        if link.expires and context.now >= link.expires:
            raise Refusal("delegation-expired", f"the rights of run {link.id} have expired")
        context.roles(link.actor)
        # A delegate may never have had a key: then its parent's actor signs for it.
        if not context.state.has_key(context.scope, link.actor) and (
            not link.parent or context.state.had_key(context.scope, link.actor)
        ):
            raise Refusal("revoked", f"every key of {link.actor!r} was revoked")
        found.append(link)
    root = chain[-1]
    if root.on_behalf_of:
        found.append(delegation(context, root.on_behalf_of, root.actor))
    return found


def delegation(context: EventContext, user: str, delegate: str) -> UserDelegation:
    standing = context.scope.delegations.get(user, {}).get(delegate)
    if standing is None or context.now >= standing.expires or not context.state.has_key(context.scope, user):
        raise Refusal("not-delegated", f"{user!r} has no delegation to {delegate!r} in force")
    context.roles(user)
    return standing


def need_within(context: EventContext, limits: list[Bound], tool: ToolPolicy, resource: str) -> None:
    for bound in limits:
        if isinstance(bound, TrackedRun) and bound.read_only and tool.effect != "read":
            raise Refusal("read-only", f"the run is read-only, and {tool.name} is not a read")
        if bound.tools and tool.name not in bound.tools:
            raise Refusal("not-delegated", f"{tool.name} is not among the delegated tools")
        # A delegation of resources alone passes on no tool that names none.
        if bound.resources and (resource or not bound.tools) and not _reaches(context, bound, resource):
            raise Refusal("not-delegated", "the call's resource is not among the delegated ones")


def need_narrower(
    context: EventContext, roles: frozenset[str], limits: list[Bound], tools: list[str], resources: list[str], ttl: int
) -> None:
    """Every call is checked against all its bounds anyway. This makes a mistaken delegation fail where it is made."""
    policy = context.policy()
    for tool in tools:
        if not policy.could_allow(roles, tool) or any(bound.tools and tool not in bound.tools for bound in limits):
            raise Refusal("wider-than-parent", f"the giver may not use {tool!r}")
    own = policy.resources_for(roles, tools or list(policy.tools)) if resources else None
    for resource in map(policy.canonical, resources):
        beyond = any(bound.resources and not _reaches(context, bound, resource) for bound in limits)
        if beyond or (own is not None and not covers(own, resource)):
            raise Refusal("wider-than-parent", f"the giver may not use {resource!r}")
    if ttl and any(bound.expires and context.now + ttl > bound.expires for bound in limits):
        raise Refusal("wider-than-parent", "it would outlast the giver's own rights")


def need_unfrozen(context: EventContext, chain: list[TrackedRun], tool: str) -> None:
    for frozen in (context.scope.frozen, context.state.scopes[""].frozen):
        if frozen:
            for principal in ("", context.who.principal, chain[-1].on_behalf_of, *(link.actor for link in chain)):
                if (principal, "") in frozen or (principal, tool) in frozen:
                    raise Refusal("frozen", "an operator has frozen this scope, principal or tool")


def _reaches(context: EventContext, bound: Bound, resource: str) -> bool:
    return bool(resource) and covers([context.policy().canonical(each) for each in bound.resources], resource)
