"""The checks on what a run may do, apart from the policy's rules: its delegations, revocations and freezes."""

from callgate.policy.resources import covers
from callgate.policy.tools import ToolPolicy
from callgate.processors.gate.context import EventContext, Refusal
from callgate.processors.gate.state import TrackedRun, UserDelegation

Bound = TrackedRun | UserDelegation


def bounds(context: EventContext, chain: list[TrackedRun]) -> list[Bound]:
    """List the runs and the user's delegation that this run's rights come from, and refuse if one has lapsed."""
    found: list[Bound] = []
    for link in chain:
        if link.revoked:
            raise Refusal("revoked/run", link.id)
        if link.ended:
            raise Refusal("run-ended/link", link.id)
        if link.expires and context.now >= link.expires:
            raise Refusal("delegation-expired", link.id)
        context.roles(link.actor)
        # A delegate may never have had a key: then its parent's actor signs for it.
        if not context.state.has_key(context.scope, link.actor) and (
            not link.parent or context.state.had_key(context.scope, link.actor)
        ):
            raise Refusal("revoked/keys", link.actor)
        found.append(link)
    root = chain[-1]
    if root.on_behalf_of:
        found.append(delegation(context, root.on_behalf_of, root.actor))
    return found


def delegation(context: EventContext, user: str, delegate: str) -> UserDelegation:
    delegated = context.scope.delegations.get(user, {}).get(delegate)
    if delegated is None or context.now >= delegated.expires or not context.state.has_key(context.scope, user):
        raise Refusal("not-delegated/in-force", user, delegate)
    context.roles(user)
    return delegated


def require_within(context: EventContext, limits: list[Bound], tool: ToolPolicy, resource: str) -> None:
    """Refuse a call whose tool or resource is outside any of the bounds."""
    for bound in limits:
        if isinstance(bound, TrackedRun) and bound.read_only and tool.effect != "read":
            raise Refusal("read-only", tool.name)
        if bound.tools and tool.name not in bound.tools:
            raise Refusal("not-delegated/tool", tool.name)
        # A delegation of resources alone passes on no tool that names none.
        if bound.resources and (resource or not bound.tools) and not _covers_resource(context, bound, resource):
            raise Refusal("not-delegated/resource")


def require_narrower(
    context: EventContext, roles: frozenset[str], limits: list[Bound], tools: list[str], resources: list[str], ttl: int
) -> None:
    """Refuse a delegation that is wider than the giver's own rights.

    Every call is checked against all its bounds anyway. This makes a mistaken delegation fail where it is made.
    """
    policy = context.policy()
    for tool in tools:
        if not policy.could_allow(roles, tool) or any(bound.tools and tool not in bound.tools for bound in limits):
            raise Refusal("wider-than-parent/item", tool)
    own = policy.resources_for(roles, tools or list(policy.tools)) if resources else None
    for resource in map(policy.canonical, resources):
        beyond = any(bound.resources and not _covers_resource(context, bound, resource) for bound in limits)
        if beyond or (own is not None and not covers(own, resource)):
            raise Refusal("wider-than-parent/item", resource)
    if ttl and any(bound.expires and context.now + ttl > bound.expires for bound in limits):
        raise Refusal("wider-than-parent/ttl")


def require_unfrozen(context: EventContext, chain: list[TrackedRun], tool: str) -> None:
    for frozen in (context.scope.frozen, context.state.scopes[""].frozen):
        if frozen:
            for principal in ("", context.signer.principal, chain[-1].on_behalf_of, *(link.actor for link in chain)):
                if (principal, "") in frozen or (principal, tool) in frozen:
                    raise Refusal("frozen")


def _covers_resource(context: EventContext, bound: Bound, resource: str) -> bool:
    return bool(resource) and covers([context.policy().canonical(each) for each in bound.resources], resource)
