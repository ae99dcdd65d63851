"""Holding a call, and the answers to a hold."""

from collections.abc import Sequence
from typing import TypeVar

from callgate.policy.rulings import Need
from callgate.processors.gate import rights
from callgate.processors.gate.case import Case, Outcome, Refusal, standing
from callgate.processors.gate.state import Run
from callgate.processors.lifecycle import WAITING
from callgate.records.calls import Requirement
from callgate.records.events import Approval, Cancel
from callgate.records.ledger import Change, Reason

N = TypeVar("N", Need, Requirement)


def unmet(case: Case, chain: list[Run], approvers: Sequence[str], needs: Sequence[N]) -> list[N]:
    """An approval counts only while its giver has the role and a key, and has no part in the run."""
    principals = case.policy().principals
    roles = [
        principals.get(name, frozenset())
        for name in approvers
        if case.state.has_key(case.scope, name) and _is_independent(case, chain, name)
    ]
    return [need for need in needs if sum(need.role in each for each in roles) < need.quorum]


def hold(case: Case, chain: list[Run], needs: list[Need], waiting: list[Need], out: Outcome) -> None:
    principal, most = chain[-1].actor, case.policy().max_pending
    if case.scope.held.get(principal, 0) >= most:
        raise Refusal("too-many-pending", f"{principal!r} already has {most} calls waiting for approval")
    out.decision, out.state = "APPROVAL_REQUIRED", "held"
    out.deadline = case.now + min(need.within for need in waiting)
    out.changes = [Change("need", need.role, need.rule, str(need.quorum), case.now + need.within) for need in needs]
    out.reasons = [Reason("approval-required", need.rule, f"needs {need.quorum} of {need.role}") for need in waiting]


def decide_approval(case: Case, event: Approval) -> Outcome:
    case.need_key("approver")
    run = case.run(event.run)
    chain = case.scope.chain(run)
    call_id, call = case.call(run, event.call)
    approver = case.who.principal
    # Until the call is resumed, an approver may still change a yes to a no.
    if call.hold != event.hold or call.state not in (("held",) if event.approve else ("held", "approved")):
        return standing(call_id, call, "no-such-hold", f"the call is {call.state}, and not under this hold")
    if case.roles(approver).isdisjoint(need.role for need in call.needs):
        raise Refusal("not-an-approver", f"this needs the role {' or '.join(need.role for need in call.needs)}")
    if not _is_independent(case, chain, approver):
        raise Refusal("self-approval", f"{approver!r} has a part in the run, so cannot answer for it")
    if not event.approve:
        return Outcome("ALLOW", call_id, "rejected")
    rights.need_unfrozen(case, chain, call.tool)
    if approver in call.approvers:
        return standing(call_id, call, "already-approved", f"{approver!r} has already approved this call")
    if waiting := unmet(case, chain, (*call.approvers, approver), call.needs):
        return Outcome("ALLOW", call_id, "held", min(need.until for need in waiting))
    return Outcome("ALLOW", call_id, "approved", case.now + case.policy().resume_within)


def decide_cancel(case: Case, event: Cancel) -> Outcome:
    run = case.run(event.run)
    if "admin" not in case.who.kinds:
        case.need_actor(case.scope.chain(run))
    call_id, call = case.call(run, event.call)
    if call.state not in WAITING:
        return standing(call_id, call, "already-answered", f"the call is already {call.state}")
    return Outcome("ALLOW", call_id, "cancelled")


def _is_independent(case: Case, chain: list[Run], approver: str) -> bool:
    """Not in the run's family, not the user that it acts for, and no delegate of any of those."""
    root = chain[-1]
    parties = root.members | {root.on_behalf_of}
    if approver in parties:
        return False
    given = (case.scope.delegations.get(party, {}).get(approver) for party in parties)
    return not any(each and case.now < each.expires for each in given)
