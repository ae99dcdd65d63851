"""The rules for holding a call, and for the approvals, rejections and cancellations that answer a hold."""

from collections.abc import Sequence
from typing import TypeVar

from callgate.policy.rulings import RequiredApproval
from callgate.processors.gate import rights
from callgate.processors.gate.context import DraftEntry, EventContext, Refusal, refusal_with_state
from callgate.processors.gate.state import TrackedRun
from callgate.records.calls import Requirement
from callgate.records.events import Approval, Cancel
from callgate.records.ledger import Change
from callgate.records.lifecycle import WAITING
from callgate.records.reasons import reason

N = TypeVar("N", RequiredApproval, Requirement)


def unmet(context: EventContext, chain: list[TrackedRun], approvers: Sequence[str], needs: Sequence[N]) -> list[N]:
    """List the needs that are not met. An approval counts only while its giver has the role and a key."""
    principals = context.policy().principals
    roles = [
        principals.get(name, frozenset())
        for name in approvers
        if context.state.has_key(context.scope, name) and _is_independent(context, chain, name)
    ]
    return [need for need in needs if sum(need.role in each for each in roles) < need.quorum]


def hold(
    context: EventContext,
    chain: list[TrackedRun],
    needs: list[RequiredApproval],
    waiting: list[RequiredApproval],
    draft: DraftEntry,
) -> None:
    """Make the draft a hold, unless the run's principal has too many of them."""
    principal, most = chain[-1].actor, context.policy().max_pending
    if context.scope.held.get(principal, 0) >= most:
        raise Refusal("too-many-pending", principal, most)
    draft.decision, draft.state = "APPROVAL_REQUIRED", "held"
    draft.deadline = context.now + min(need.within for need in waiting)
    draft.changes = [
        Change("need", need.role, need.rule, str(need.quorum), context.now + need.within) for need in needs
    ]
    draft.reasons = [reason("approval-required", need.quorum, need.role, rule=need.rule) for need in waiting]


def decide_approval(context: EventContext, event: Approval) -> DraftEntry:
    context.require_key("approver")
    run = context.run(event.run)
    chain = context.scope.chain(run)
    call_id, call = context.call(run, event.call)
    approver = context.signer.principal
    # Until the call is resumed, an approver may still change a yes to a no.
    if call.hold != event.hold or call.state not in (("held",) if event.approve else ("held", "approved")):
        return refusal_with_state(call_id, call, "no-such-hold", call.state)
    if context.roles(approver).isdisjoint(need.role for need in call.needs):
        raise Refusal("not-an-approver", [need.role for need in call.needs])
    if not _is_independent(context, chain, approver):
        raise Refusal("self-approval", approver)
    if not event.approve:
        return DraftEntry("ALLOW", call_id, "rejected")
    rights.require_unfrozen(context, chain, call.tool)
    if approver in call.approvers:
        return refusal_with_state(call_id, call, "already-approved", approver)
    if waiting := unmet(context, chain, (*call.approvers, approver), call.needs):
        return DraftEntry("ALLOW", call_id, "held", min(need.until for need in waiting))
    return DraftEntry("ALLOW", call_id, "approved", context.now + context.policy().resume_within)


def decide_cancel(context: EventContext, event: Cancel) -> DraftEntry:
    run = context.run(event.run)
    if "admin" not in context.signer.kinds:
        context.require_actor(context.scope.chain(run))
    call_id, call = context.call(run, event.call)
    if call.state not in WAITING:
        return refusal_with_state(call_id, call, "already-answered", call.state)
    return DraftEntry("ALLOW", call_id, "cancelled")


def _is_independent(context: EventContext, chain: list[TrackedRun], approver: str) -> bool:
    """Say whether the approver has no part in the run: not as its actor or user, nor as a delegate of theirs."""
    root = chain[-1]
    parties = root.members | {root.on_behalf_of}
    if approver in parties:
        return False
    given = (context.scope.delegations.get(party, {}).get(approver) for party in parties)
    return not any(each and context.now < each.expires for each in given)
