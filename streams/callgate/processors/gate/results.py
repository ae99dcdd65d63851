"""The rules for a call's outcome: its executor's result, an operator's word, or the target system's own report.

Only whoever claimed a call can report its result, by the claim's nonce. Once a tool has run, whatever is wrong with its
result withholds that result, and never makes the call look as if it had been refused.
"""

from decimal import Decimal

from callgate.policy.rulings import ABSENT, UNKNOWN
from callgate.policy.tools import ToolPolicy
from callgate.processors.gate.context import DraftEntry, EventContext, Refusal, refusal_with_state
from callgate.processors.gate.facts import close_gaps, record_facts, record_unread
from callgate.processors.gate.inspection import MAX_MASKS
from callgate.processors.gate.run_view import run_view
from callgate.processors.gate.state import TrackedCall, TrackedRun
from callgate.records.events import COST, Effect, Resolution, Result
from callgate.records.ledger import Change
from callgate.records.lifecycle import STARTED
from callgate.records.reasons import reason

_RECONCILED = reason("reconciled")


def decide_result(context: EventContext, event: Result) -> DraftEntry:
    context.require_key("agent", "executor")
    run = context.run(event.run)
    chain = context.scope.chain(run)
    call_id = run.aliases.get(event.call, event.call)
    call = run.calls.get(call_id)
    if call is None or not call.nonce or (call.nonce, call.executor) != (event.nonce, context.signer.principal):
        if event.status != "not_started" or len(event.nonce) > 32:
            raise Refusal("no-execution")
        # The claim was refused, or has not arrived. In that case it must never be granted.
        if "executor" not in context.signer.kinds:
            context.require_actor(chain)
        context.require_budget(run.account)
        return DraftEntry()
    if call.state not in ("running", "unknown"):
        return refusal_with_state(call_id, call, "already-answered", call.state)
    lost = event.status == "failed" and _is_lost_write(context, call)
    if call.effect_reported and (lost or event.status == "unknown"):
        return record_unread(context, run, DraftEntry("BLOCK", call_id, "succeeded", reasons=[_RECONCILED]))
    if call.effect_reported and event.status == "not_started":  # it keeps its charges, and is never granted again
        return DraftEntry("BLOCK", call_id, "failed", reasons=[_RECONCILED])
    if lost:
        return DraftEntry("BLOCK", call_id, "unknown", reasons=[reason("answer-lost")])
    if event.status in ("not_started", "unknown"):
        return DraftEntry("ALLOW", call_id, event.status)

    # The tool has run. Whatever is wrong from here on withholds its result, and never leaves it running.
    draft = DraftEntry("BLOCK", call_id, "withheld")
    try:
        _review(context, event, chain, call, draft)
    except Refusal as refusal:
        draft.reasons = [refusal.reason]
    if event.status == "succeeded" and (event.oversize or draft.reasons):
        record_unread(context, run, draft)
    return draft


def _is_lost_write(context: EventContext, call: TrackedCall) -> bool:
    """An error with "lost": true is a time-out or a broken connection. Only for a read is that a plain failure."""
    error = context.inspection.document.value if context.inspection.document else None
    if type(error) is not dict or error.get("lost") is not True:
        return False
    policy = context.state.policy(context.scope)
    return not (policy and call.tool in policy.tools and policy.tools[call.tool].effect == "read")


def _review(
    context: EventContext, event: Result, chain: list[TrackedRun], call: TrackedCall, draft: DraftEntry
) -> None:
    """Fill in the draft for a result. It stays withheld unless every step passes."""
    policy = context.policy()
    tool = policy.tools.get(call.tool)
    if tool is None:
        raise Refusal("unknown-tool/removed", call.tool)
    if event.cost and not COST.fullmatch(event.cost):
        raise Refusal("bad-cost")
    if event.cost:
        meters = [limit.meter for limit in policy.limits.values() if limit.by_cost and tool.name in limit.tools]
        # With no such limit the cost is still recorded, for one that is added later.
        draft.changes = [Change("recost", meter, value=event.cost) for meter in meters or [""]]
    # Another run may have stored labelled data in the resource while this call was reading it.
    draft.changes += [
        Change("label", label) for label in (*tool.labels, *context.scope.resource_labels.get(call.resource, ()))
    ]
    if (result := context.document()) is None:
        raise Refusal("bad-payload/no-result")

    failed = event.status == "failed"
    verified = not failed and not context.inspection.found("error-result")
    if event.oversize and not tool.large_results:
        raise Refusal("result-too-large", event.oversize)
    if context.inspection.is_dropped:
        raise Refusal("credential/too-many", MAX_MASKS)
    if not event.oversize and not failed:
        view = run_view(context, chain, policy)
        cost = Decimal(event.cost) if event.cost else None
        size = context.inspection.size
        review = policy.review(tool.name, result, call.kept, view, size=size, elapsed=event.elapsed, cost=cost)
        draft.reasons = review.refusals
        if context.ruling == 1:  # it passed over the rows that it could not record
            review.facts = [
                fact for fact in review.facts if fact.key is not None and fact.value not in (UNKNOWN, ABSENT)
            ]
        if review.refusals and not policy.observed(tool.name, context.now):
            return
        if review.refusals:
            draft.changes.append(Change("observed", value="BLOCK"))
        elif tool.records and verified:
            if any(fact.value != ABSENT for fact in review.facts):
                context.require_budget(chain[0].account)
            close_gaps(context, chain[-1], call, tool, draft)
            record_facts(context, chain[-1], call, review.facts, draft)
    draft.decision, draft.state = "ALLOW", "failed" if failed else "succeeded"
    if not failed and not verified:
        draft.changes.append(Change("unverified"))
    if tool.clears and verified:
        draft.changes += _declassified(tool, chain[-1], call)


def _declassified(tool: ToolPolicy, root: TrackedRun, call: TrackedCall) -> list[Change]:
    """List the labels that the call clears. Its approver spoke only for what the run had read when it was held."""
    cleared = [label for label in tool.clears if root.labels.get(label, call.hold) < call.hold]
    return [Change("clear", label) for label in cleared] if call.approvers else []


def decide_resolution(context: EventContext, event: Resolution) -> DraftEntry:
    context.require_key("admin")
    run = context.run(event.run)
    call_id, call = context.call(run, event.call)
    if call.state != "unknown":
        return refusal_with_state(call_id, call, "already-answered/not-unknown", call.state)
    draft = DraftEntry("ALLOW", call_id, event.outcome, reasons=[reason("resolved")])
    return record_unread(context, run, draft) if event.outcome == "succeeded" else draft


def decide_effect(context: EventContext, event: Effect) -> DraftEntry:
    context.require_key("source")
    tools = context.policy().tools
    # A tool that the policy does not have can have no grant, so any reporter may say that it ran.
    reporters = [tools[event.tool].reporter] if event.tool in tools else [tool.reporter for tool in tools.values()]
    if context.roles(context.signer.principal).isdisjoint(reporters):
        raise Refusal("not-reporter", context.signer.principal)
    run = context.scope.runs.get(event.run)
    if run and context.signer.principal in context.scope.chain(run)[-1].members:
        raise Refusal("own-effect")
    call_id = run.aliases.get(event.call, event.call) if run else ""
    call = run.calls.get(call_id) if run else None
    if call is None or call.tool != event.tool or call.state not in STARTED:
        raise Refusal("effect-without-grant")
    if call.effect_reported:
        return refusal_with_state(call_id, call, "effect-twice")
    if run and call.state == "unknown":
        return record_unread(context, run, DraftEntry("ALLOW", call_id, "succeeded", reasons=[_RECONCILED]))
    return DraftEntry("ALLOW", call_id, call.state, call.deadline)
