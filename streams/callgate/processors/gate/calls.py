"""The rules for a call: a new intent, the resumption of a held call, or a claim.

A call runs only on a claim, which is an event with a nonce, and only the first claim is granted. The gate keeps no
arguments. Whoever resumes or claims a call sends them again, the gate checks that they are the same bytes, and the call
is decided again under that moment's policy, freezes and revocations.
"""

from callgate.policy.exceptions import refusal_for
from callgate.policy.rulings import Ruling
from callgate.policy.tools import ToolPolicy
from callgate.processors.gate import approvals, contracts, rights
from callgate.processors.gate.context import (
    DraftEntry,
    EventContext,
    Refusal,
    content_of,
    refusal_with_state,
    require_name,
)
from callgate.processors.gate.meter import EXACT, ZERO
from callgate.processors.gate.run_view import RunView, run_view
from callgate.processors.gate.state import TrackedCall, TrackedRun
from callgate.records.events import Execution, Intent
from callgate.records.ledger import Change
from callgate.records.reasons import CodedReason, reason


def decide_call(context: EventContext, event: Intent | Execution) -> DraftEntry:
    run = context.run(event.run)
    chain = context.scope.chain(run)
    policy = context.governing.loaded
    tool = policy.tools.get(event.tool) if policy else None

    # 1. Only the run's actor may ask, and only the tool's executor may claim.
    claims = _is_claim(context, event, chain, tool)

    # 2. A call that the run already has gets its current answer, and never a second effect.
    content = context.inspection.content or content_of(event, context.inspection.document)
    call_id, call = _find_call(context, run, event, content, tool)
    if call is None:
        if type(event) is Execution:
            raise Refusal("unknown-call")
        require_name(call_id, "bad-name/call")
        if tool is None:
            require_name(event.tool, "bad-name/tool")
        if run.ended or run.ending or (run.parent and any(link.ending for link in chain)):
            raise Refusal("run-ended")
        call = TrackedCall(event.tool, content)
    elif call.content != content:
        raise Refusal("call-id-reused")
    elif call.state == "held" or (call.state == "granted" and not claims):
        return DraftEntry(
            "ALLOW" if call.state == "granted" else "APPROVAL_REQUIRED", call_id, call.state, call.deadline
        )
    elif call.state not in ("granted", "approved", "not_started"):
        return refusal_with_state(call_id, call, "already-answered", call.state)
    elif call.state == "not_started" and 0 < call.approved_until <= context.now:
        return refusal_with_state(call_id, call, "approval-expired")
    if call.state == "none" or event.call != call_id:
        context.require_budget(run.account)
    if claims and event.nonce in run.withdrawn_nonces:
        raise Refusal("claim-withdrawn")

    # 3. Anything else is decided under today's policy and state, even if it was allowed or approved before.
    draft = DraftEntry("BLOCK", call_id, "blocked", content=content)
    try:
        _rule_on(context, event, chain, tool, call, claims, draft)
    except Refusal as refusal:
        draft.reasons = [refusal.reason, *draft.reasons]
    return draft


def _is_claim(
    context: EventContext, event: Intent | Execution, chain: list[TrackedRun], tool: ToolPolicy | None
) -> bool:
    """Say whether the event claims the call or only asks, and refuse a signer who may do neither."""
    if tool and tool.executor and type(event) is Execution:
        context.require_key("executor")
        if tool.executor not in context.roles(context.signer.principal):
            raise Refusal("not-executor", tool.name, tool.executor)
    else:
        context.require_actor(chain)
    if type(event) is Intent and not event.nonce:
        return False
    if type(event) is Intent and tool and tool.executor:
        # Granting it would have an executor run a call whose caller was told that it did not run.
        raise Refusal("not-executor/submit", tool.name, tool.executor)
    if not 16 <= len(event.nonce) <= 32:
        raise Refusal("bad-nonce")
    return True


def _find_call(
    context: EventContext, run: TrackedRun, event: Intent | Execution, content: bytes, tool: ToolPolicy | None
) -> tuple[str, TrackedCall | None]:
    """Find the call by its id. A new id joins an earlier call with the same content, if that must not be made twice."""
    call_id = run.aliases.get(event.call, event.call)
    if call_id in run.calls or type(event) is Execution or content not in run.joinable:
        return call_id, run.calls.get(call_id)
    earlier = run.calls[run.joinable[content]]
    return (run.joinable[content], earlier) if _is_joined(context, earlier, tool) else (call_id, None)


def _is_joined(context: EventContext, earlier: TrackedCall, tool: ToolPolicy | None) -> bool:
    """Say whether an identical request is this earlier call, and not a new one."""
    if earlier.state == "rejected":  # a person who said no is not asked again while their hold would have lasted
        return any(context.now < need.until for need in earlier.needs)
    if context.ruling == 1 and earlier.state in ("granted", "not_started"):  # it asked for a second approval
        return False
    if earlier.state == "not_started":
        return context.now < earlier.approved_until
    # A read whose outcome is unknown does no harm twice.
    return earlier.state != "unknown" or tool is None or tool.effect != "read"


def _rule_on(
    context: EventContext,
    event: Intent | Execution,
    chain: list[TrackedRun],
    tool: ToolPolicy | None,
    call: TrackedCall,
    claims: bool,
    draft: DraftEntry,
) -> None:
    """Fill in the draft for a call. It stays a refusal unless every step passes."""
    if type(event) is Intent and event.oversize:
        raise Refusal("bad-payload/large-arguments", event.oversize)
    if (args := context.document()) is None:
        raise Refusal("bad-payload/no-arguments")
    policy = context.current_policy()
    bounds = rights.bounds(context, chain)
    rights.require_unfrozen(context, chain, event.tool)

    view = run_view(context, chain, policy)
    root, view.spent_by_call = chain[-1], call.spent
    # A call that gave its claim back must not be stopped by a label that only it has brought. Under ruling 1 it was.
    if call.labelled and context.ruling > 1:
        view.labels = [label for label in view.labels if (label, root.labels[label]) not in call.labelled]
    ruling = policy.judge(event.tool, args, context.inspection.findings, view)
    draft.rules, draft.resource, draft.reasons = ruling.rules, ruling.resource, ruling.refusals
    observed = tool is not None and policy.observed(tool.name, context.now)
    attempt = None
    if tool and (binding := contracts.bound(context, chain[-1])) and (observed or not ruling.refusals):
        binding.apply(tool.name, ruling)
        attempt = contracts.attempt(context, chain[-1], binding, tool.name, args.value, ruling.refusals)
    if tool is None or (ruling.refusals and not observed):
        draft.changes = [attempt] if attempt else []
        return
    rights.require_within(context, bounds, tool, ruling.resource)

    changes: list[Change] = []
    if ruling.charges or ruling.spends:
        draft.reasons = ruling.refusals + _reserve(context, ruling, call, view, changes)
    unmet = ruling.needs and approvals.unmet(context, chain, call.approvers, ruling.needs)
    if observed:
        would = "BLOCK" if draft.reasons else "APPROVAL_REQUIRED" if unmet else "ALLOW"
        changes.append(Change("observed", value=would))
    elif draft.reasons:
        return
    # This holds where the policy only observes too, because the mask that would be written is callgate's own doing.
    if context.inspection.findings and (found := _returned_masks(context, root, tool.name)):
        draft.reasons = found
        return
    if unmet and not observed:
        approvals.hold(context, chain, ruling.needs, unmet, draft)
        return

    draft.decision, draft.changes = "ALLOW", changes
    if claims:
        draft.state, draft.deadline = "running", context.now + tool.timeout
        _start(context, tool, ruling, view, draft)
        if attempt:
            draft.changes.append(attempt)
    else:
        # An approval lasts as long after this notice as without it, in case whoever asked dies before claiming.
        approved_until = call.approved_until if context.ruling > 1 else 0
        draft.state, draft.deadline = "granted", max(context.now + policy.grant_ttl, approved_until)


def _returned_masks(context: EventContext, root: TrackedRun, tool: str) -> list[CodedReason]:
    """Refuse arguments that hold a mask from an earlier result, which the tool would take for the real value.

    A model may remember an earlier run, so in any run a mask is refused where a credential would stand.
    """
    if not context.scope.has_shown_mask or context.ruling == 1:
        return []
    wanted = "masked-value", "anywhere" if root.was_shown_mask else "as-credential"
    return [refusal_for(each, tool, ()) for each in context.inspection.findings if (each.check, each.kind) == wanted]


def _reserve(
    context: EventContext, ruling: Ruling, call: TrackedCall, view: RunView, changes: list[Change]
) -> list[CodedReason]:
    """Add the changes that take the call's share of limits and facts, and list the reasons why it cannot have it."""
    state, refusals = context.state, []
    ready = context.governing.limits
    for charge in ruling.charges:
        limit, key = charge.limit, state.conceal(charge.key)
        used = ZERO
        if meter := context.scope.meters.get(limit.meter):
            meter.slide(state.time, state.may_return)
            used = meter.used(key, context.now, without=call.reserved)
        if not ready.get(limit.meter):
            refusals.append(reason("limit-opening", rule=limit.name))
        elif EXACT.add(used, charge.amount) > limit.maximum:
            amounts = f"{used.normalize(EXACT):f}", f"{limit.maximum:f}", f"{charge.amount:f}"
            refusals.append(reason("limit-exceeded", *amounts, rule=limit.name))
        changes.append(Change("charge", limit.meter, key, str(charge.amount), context.now + limit.window))
    spending: set[tuple[str, str]] = set()
    for name, key in ruling.spends:
        if (name, key) in spending or not view.holds(name, key):
            refusals.append(reason("fact-missing", name, rule=name))
            break
        spending.add((name, key))
        changes.append(Change("spend", name, state.conceal(key)))
    return refusals


def _start(context: EventContext, tool: ToolPolicy, ruling: Ruling, view: RunView, draft: DraftEntry) -> None:
    """Add the changes for a tool that starts. Labels stick now, so that no parallel call slips in before its result."""
    labels = list(tool.labels)
    if ruling.resource:
        key = context.state.conceal(ruling.resource)
        labels += context.scope.resource_labels.get(key, ())
        draft.changes.append(Change("resource", key=key))
        if tool.effect != "read":
            for label in view.labels:
                draft.changes.append(Change("stamp", label, key))
    if labels:
        draft.changes += [Change("label", label) for label in labels]
    if tool.reconcile:
        draft.changes.append(Change("reconcile", until=tool.reconcile))
    if ruling.kept:
        draft.values = [ruling.kept]
