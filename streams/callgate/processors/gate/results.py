"""What came of a call: its executor's result, an operator's word, or the target's own report."""

from decimal import Decimal

from callgate.policy.outcomes import is_error
from callgate.policy.rulings import ABSENT, GAP, UNKNOWN, NewFact
from callgate.policy.tools import ToolPolicy
from callgate.processors.gate import rights
from callgate.processors.gate.context import DraftEntry, EventContext, Refusal, refusal_with_state
from callgate.processors.gate.state import TrackedCall, TrackedRun
from callgate.records.events import COST, Effect, Resolution, Result
from callgate.records.ledger import Change, Reason
from callgate.records.lifecycle import STARTED

MAX_MASKS = 10_000

_RECONCILED = Reason("reconciled", "", "the target reported it")


def decide_result(context: EventContext, event: Result) -> DraftEntry:
    context.need_key("agent", "executor")
    run = context.run(event.run)
    chain = context.scope.chain(run)
    call_id = run.aliases.get(event.call, event.call)
    call = run.calls.get(call_id)
    if call is None or not call.nonce or (call.nonce, call.executor) != (event.nonce, context.who.principal):
        if event.status != "not_started" or len(event.nonce) > 32:
            raise Refusal("no-execution", "the signer has no claim on this call with this nonce")
        # The claim was refused, or has not arrived. In that case it must never be granted.
        if "executor" not in context.who.kinds:
            context.need_actor(chain)
        context.need_room(run.account)
        return DraftEntry()
    if call.state not in ("running", "unknown"):
        return refusal_with_state(call_id, call, "already-answered", f"the call is already {call.state}")
    lost = event.status == "failed" and _is_lost_write(context, call)
    if call.effected and (lost or event.status == "unknown"):
        return note_unread(context, run, DraftEntry("BLOCK", call_id, "succeeded", reasons=[_RECONCILED]))
    if call.effected and event.status == "not_started":  # it keeps its charges, and is never granted again
        return DraftEntry("BLOCK", call_id, "failed", reasons=[_RECONCILED])
    if lost:
        return DraftEntry(
            "BLOCK", call_id, "unknown", reasons=[Reason("answer-lost", "", "it may have had its effect")]
        )
    if event.status in ("not_started", "unknown"):
        return DraftEntry("ALLOW", call_id, event.status)

    # The tool has run. Whatever is wrong from here on withholds its result, and never leaves it running.
    draft = DraftEntry("BLOCK", call_id, "withheld")
    try:
        _review(context, event, chain, call, draft)
    except Refusal as refusal:
        draft.reasons = [refusal.reason]
    if event.status == "succeeded" and (event.oversize or draft.reasons):
        note_unread(context, run, draft)
    return draft


def note_unread(context: EventContext, run: TrackedRun, draft: DraftEntry) -> DraftEntry:
    """A tool has succeeded, and no facts are taken from its result. What it may have said must not read as absent."""
    call, chain, policy = run.calls[draft.call], context.scope.chain(run), context.governing.loaded
    if policy and call.tool in policy.tools:
        view = rights.view_of(context.state, context.scope, chain, context.now, policy)
        _record(context, chain[-1], call, policy.unread(call.tool, call.kept, view), draft)
    return draft


def _is_lost_write(context: EventContext, call: TrackedCall) -> bool:
    """An error with "lost": true is a time-out or a broken connection. Only for a read is that a plain failure."""
    error = context.document.value if context.document else None
    if type(error) is not dict or error.get("lost") is not True:
        return False
    policy = context.state.policy(context.scope)
    return not (policy and call.tool in policy.tools and policy.tools[call.tool].effect == "read")


def _review(
    context: EventContext, event: Result, chain: list[TrackedRun], call: TrackedCall, draft: DraftEntry
) -> None:
    policy = context.policy()
    tool = policy.tools.get(call.tool)
    if tool is None:
        raise Refusal("unknown-tool", f"the policy no longer has {call.tool}")
    if event.cost and not COST.fullmatch(event.cost):
        raise Refusal("bad-cost", "a cost is a plain decimal number that is not negative")
    if event.cost:
        meters = [limit.meter for limit in policy.limits.values() if limit.by_cost and tool.name in limit.tools]
        # With no such limit the cost is still recorded, for one that is added later.
        draft.changes = [Change("recost", meter, value=event.cost) for meter in meters or [""]]
    # Another run may have stored labelled data in the resource while this call was reading it.
    draft.changes += [Change("label", label) for label in (*tool.labels, *context.scope.stamps.get(call.resource, ()))]
    if context.document is None:
        raise Refusal("bad-payload", context.fault or "the result has no payload; nothing at all is null")

    failed = event.status == "failed"
    verified = not failed and not is_error(context.document.value)
    if event.oversize and not tool.large_results:
        raise Refusal("result-too-large", f"the result has {event.oversize} bytes, and the limit is 8 MiB")
    if not event.oversize:
        view = rights.view(context, chain, policy)
        cost = Decimal(event.cost) if event.cost else None
        review = policy.review(
            tool.name, context.document, call.kept, view, failed=failed, elapsed=event.elapsed, cost=cost
        )
        draft.masks, draft.reasons = review.masks, review.refusals
        if len(review.masks) > MAX_MASKS:
            raise Refusal("credential", f"the result holds more than {MAX_MASKS} credentials")
        if review.refusals and not policy.observed(tool.name, context.now):
            return
        if review.refusals:
            draft.changes.append(Change("observed", value="BLOCK"))
        elif tool.records and verified:
            if any(fact.value != ABSENT for fact in review.facts):
                context.need_room(chain[0].account)
            _close_gaps(context, chain[-1], call, tool, draft)
            _record(context, chain[-1], call, review.facts, draft)
    draft.decision, draft.state = "ALLOW", "failed" if failed else "succeeded"
    if not failed and not verified:
        draft.changes.append(Change("unverified"))
    if tool.clears and verified:
        draft.changes += _declassified(tool, chain[-1], call)


def _record(
    context: EventContext, root: TrackedRun, call: TrackedCall, facts: list[NewFact], draft: DraftEntry
) -> None:
    for fact in facts:
        reach, until = "scope" if fact.shared else "run", context.now + fact.ttl if fact.ttl else 0
        key = context.state.conceal(call.content.hex() if fact.key is None else fact.key)
        if fact.value == ABSENT:
            # It ends a doubt. It takes away no fact that is known, and brings back none that is spent.
            old = rights.find_fact(context.scope, root, fact.name, key, context.now)
            if old is None or old.value != UNKNOWN or old.spent:
                continue
            until = context.now
        draft.changes.append(Change("fact", fact.name, key, reach, until))
        draft.values.append(fact.value)


def _close_gaps(
    context: EventContext, root: TrackedRun, call: TrackedCall, tool: ToolPolicy, draft: DraftEntry
) -> None:
    """The same call has been answered again. The gaps that it left expire now, unless this answer leaves them too."""
    for record in tool.records:
        gaps = (context.scope.facts if record.shared else root.facts).get(record.gaps)
        if gaps and (key := context.state.conceal(call.content.hex())) in gaps:
            draft.changes.append(Change("fact", record.gaps, key, "scope" if record.shared else "run", context.now))
            draft.values.append(GAP)


def _declassified(tool: ToolPolicy, root: TrackedRun, call: TrackedCall) -> list[Change]:
    """The approver spoke only for what the run had read when it was held."""
    cleared = [label for label in tool.clears if root.labels.get(label, call.hold) < call.hold]
    return [Change("clear", label) for label in cleared] if call.approvers else []


def decide_resolution(context: EventContext, event: Resolution) -> DraftEntry:
    context.need_key("admin")
    run = context.run(event.run)
    call_id, call = context.call(run, event.call)
    if call.state != "unknown":
        return refusal_with_state(call_id, call, "already-answered", f"the call is {call.state}, not unknown")
    draft = DraftEntry("ALLOW", call_id, event.outcome, reasons=[Reason("resolved", "", "an operator settled it")])
    return note_unread(context, run, draft) if event.outcome == "succeeded" else draft


def decide_effect(context: EventContext, event: Effect) -> DraftEntry:
    context.need_key("source")
    tools = context.policy().tools
    # A tool that the policy does not have can have no grant, so any reporter may say that it ran.
    reporters = [tools[event.tool].reporter] if event.tool in tools else [tool.reporter for tool in tools.values()]
    if context.roles(context.who.principal).isdisjoint(reporters):
        raise Refusal("not-reporter", f"the policy does not give {context.who.principal!r} the tool's `reporter:` role")
    run = context.scope.runs.get(event.run)
    if run and context.who.principal in context.scope.chain(run)[-1].members:
        raise Refusal("own-effect", "a run's own principals cannot vouch for its effects")
    call_id = run.aliases.get(event.call, event.call) if run else ""
    call = run.calls.get(call_id) if run else None
    if call is None or call.tool != event.tool or call.state not in STARTED:
        raise Refusal("effect-without-grant", "no call that the gate still knows was granted for this effect")
    if call.effected:
        return refusal_with_state(call_id, call, "effect-twice", "the call already has an effect on record")
    if run and call.state == "unknown":
        return note_unread(context, run, DraftEntry("ALLOW", call_id, "succeeded", reasons=[_RECONCILED]))
    return DraftEntry("ALLOW", call_id, call.state, call.deadline)
