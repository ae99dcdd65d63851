"""What came of a call: its executor's result, an operator's word, or the target's own report."""

import re
from decimal import Decimal

from callgate.policy.outcomes import is_error
from callgate.policy.rulings import ABSENT, GAP, UNKNOWN, Learned
from callgate.policy.tools import Tool
from callgate.processors.gate import rights
from callgate.processors.gate.case import Case, Outcome, Refusal, standing
from callgate.processors.gate.state import CallMemory, Run
from callgate.processors.lifecycle import STARTED
from callgate.records.events import Effect, Resolution, Result
from callgate.records.ledger import Change, Reason

MAX_MASKS = 10_000

_RECONCILED = Reason("reconciled", "", "the target reported it")
COST = re.compile(r"[0-9]{1,18}(\.[0-9]{1,18})?")


def decide_result(case: Case, event: Result) -> Outcome:
    case.need_key("agent", "executor")
    run = case.run(event.run)
    chain = case.scope.chain(run)
    call_id = run.aliases.get(event.call, event.call)
    call = run.calls.get(call_id)
    if call is None or not call.nonce or (call.nonce, call.executor) != (event.nonce, case.who.principal):
        if event.status != "not_started" or len(event.nonce) > 32:
            raise Refusal("no-execution", "the signer has no claim on this call with this nonce")
        # The claim was refused, or has not arrived. In that case it must never be granted.
        if "executor" not in case.who.kinds:
            case.need_actor(chain)
        case.need_room(run.account)
        return Outcome()
    if call.state not in ("running", "unknown"):
        return standing(call_id, call, "already-answered", f"the call is already {call.state}")
    lost = event.status == "failed" and _is_lost_write(case, call)
    if call.effected and (lost or event.status == "unknown"):
        return note_unread(case, run, Outcome("BLOCK", call_id, "succeeded", reasons=[_RECONCILED]))
    if call.effected and event.status == "not_started":  # it keeps its charges, and is never granted again
        return Outcome("BLOCK", call_id, "failed", reasons=[_RECONCILED])
    if lost:
        return Outcome("BLOCK", call_id, "unknown", reasons=[Reason("answer-lost", "", "it may have had its effect")])
    if event.status in ("not_started", "unknown"):
        return Outcome("ALLOW", call_id, event.status)

    # The tool has run. Whatever is wrong from here on withholds its result, and never leaves it running.
    outcome = Outcome("BLOCK", call_id, "withheld")
    try:
        _review(case, event, chain, call, outcome)
    except Refusal as refusal:
        outcome.reasons = [refusal.reason]
    if event.status == "succeeded" and (event.oversize or outcome.reasons):
        note_unread(case, run, outcome)
    return outcome


def note_unread(case: Case, run: Run, out: Outcome) -> Outcome:
    """A tool has succeeded, and no facts are taken from its result. What it may have said must not read as absent."""
    call, chain, policy = run.calls[out.call], case.scope.chain(run), case.governing.loaded
    if policy and call.tool in policy.tools:
        view = rights.view_of(case.state, case.scope, chain, case.now, policy)
        _record(case, chain[-1], call, policy.unread(call.tool, call.kept, view), out)
    return out


def _is_lost_write(case: Case, call: CallMemory) -> bool:
    """An error with "lost": true is a time-out or a broken connection. Only for a read is that a plain failure."""
    error = case.document.value if case.document else None
    if type(error) is not dict or error.get("lost") is not True:
        return False
    policy = case.state.policy(case.scope)
    return not (policy and call.tool in policy.tools and policy.tools[call.tool].effect == "read")


def _review(case: Case, event: Result, chain: list[Run], call: CallMemory, out: Outcome) -> None:
    policy = case.policy()
    tool = policy.tools.get(call.tool)
    if tool is None:
        raise Refusal("unknown-tool", f"the policy no longer has {call.tool}")
    if event.cost and not COST.fullmatch(event.cost):
        raise Refusal("bad-cost", "a cost is a plain decimal number that is not negative")
    if event.cost:
        meters = [limit.meter for limit in policy.limits.values() if limit.by_cost and tool.name in limit.tools]
        # With no such limit the cost is still recorded, for one that is added later.
        out.changes = [Change("recost", meter, value=event.cost) for meter in meters or [""]]
    # Another run may have stored labelled data in the resource while this call was reading it.
    out.changes += [Change("label", label) for label in (*tool.labels, *case.scope.stamps.get(call.resource, ()))]
    if case.document is None:
        raise Refusal("bad-payload", case.fault or "the result has no payload; nothing at all is null")

    failed = event.status == "failed"
    verified = not failed and not is_error(case.document.value)
    if event.oversize and not tool.large_results:
        raise Refusal("result-too-large", f"the result has {event.oversize} bytes, and the limit is 8 MiB")
    if not event.oversize:
        view = rights.view(case, chain, policy)
        cost = Decimal(event.cost) if event.cost else None
        review = policy.review(
            tool.name, case.document, call.kept, view, failed=failed, elapsed=event.elapsed, cost=cost
        )
        out.masks, out.reasons = review.masks, review.refusals
        if len(review.masks) > MAX_MASKS:
            raise Refusal("credential", f"the result holds more than {MAX_MASKS} credentials")
        if review.refusals and not policy.observed(tool.name, case.now):
            return
        if review.refusals:
            out.changes.append(Change("observed", value="BLOCK"))
        elif tool.records and verified:
            if any(fact.value != ABSENT for fact in review.facts):
                case.need_room(chain[0].account)
            _close_gaps(case, chain[-1], call, tool, out)
            _record(case, chain[-1], call, review.facts, out)
    out.decision, out.state = "ALLOW", "failed" if failed else "succeeded"
    if not failed and not verified:
        out.changes.append(Change("unverified"))
    if tool.clears and verified:
        out.changes += _declassified(tool, chain[-1], call)


def _record(case: Case, root: Run, call: CallMemory, facts: list[Learned], out: Outcome) -> None:
    for fact in facts:
        reach, until = "scope" if fact.shared else "run", case.now + fact.ttl if fact.ttl else 0
        key = case.state.conceal(call.content.hex() if fact.key is None else fact.key)
        if fact.value == ABSENT:
            # It ends a doubt. It takes away no fact that is known, and brings back none that is spent.
            old = rights.find_fact(case.scope, root, fact.name, key, case.now)
            if old is None or old.value != UNKNOWN or old.spent:
                continue
            until = case.now
        out.changes.append(Change("fact", fact.name, key, reach, until))
        out.values.append(fact.value)


def _close_gaps(case: Case, root: Run, call: CallMemory, tool: Tool, out: Outcome) -> None:
    """The same call has been answered again. The gaps that it left expire now, unless this answer leaves them too."""
    for record in tool.records:
        gaps = (case.scope.facts if record.shared else root.facts).get(record.gaps)
        if gaps and (key := case.state.conceal(call.content.hex())) in gaps:
            out.changes.append(Change("fact", record.gaps, key, "scope" if record.shared else "run", case.now))
            out.values.append(GAP)


def _declassified(tool: Tool, root: Run, call: CallMemory) -> list[Change]:
    """The approver spoke only for what the run had read when it was held."""
    cleared = [label for label in tool.clears if root.labels.get(label, call.hold) < call.hold]
    return [Change("clear", label) for label in cleared] if call.approvers else []


def decide_resolution(case: Case, event: Resolution) -> Outcome:
    case.need_key("admin")
    run = case.run(event.run)
    call_id, call = case.call(run, event.call)
    if call.state != "unknown":
        return standing(call_id, call, "already-answered", f"the call is {call.state}, not unknown")
    outcome = Outcome("ALLOW", call_id, event.outcome, reasons=[Reason("resolved", "", "an operator settled it")])
    return note_unread(case, run, outcome) if event.outcome == "succeeded" else outcome


def decide_effect(case: Case, event: Effect) -> Outcome:
    case.need_key("source")
    tools = case.policy().tools
    # A tool that the policy does not have can have no grant, so any reporter may say that it ran.
    reporters = [tools[event.tool].reporter] if event.tool in tools else [tool.reporter for tool in tools.values()]
    if case.roles(case.who.principal).isdisjoint(reporters):
        raise Refusal("not-reporter", f"the policy does not give {case.who.principal!r} the tool's `reporter:` role")
    run = case.scope.runs.get(event.run)
    if run and case.who.principal in case.scope.chain(run)[-1].members:
        raise Refusal("own-effect", "a run's own principals cannot vouch for its effects")
    call_id = run.aliases.get(event.call, event.call) if run else ""
    call = run.calls.get(call_id) if run else None
    if call is None or call.tool != event.tool or call.state not in STARTED:
        raise Refusal("effect-without-grant", "no call that the gate still knows was granted for this effect")
    if call.effected:
        return standing(call_id, call, "effect-twice", "the call already has an effect on record")
    if run and call.state == "unknown":
        return note_unread(case, run, Outcome("ALLOW", call_id, "succeeded", reasons=[_RECONCILED]))
    return Outcome("ALLOW", call_id, call.state, call.deadline)
