"""Deciding a call: an intent, the resumption of a held one, or a claim."""

from hashlib import sha256

from callgate.policy.rulings import Ruling
from callgate.policy.tools import Tool
from callgate.processors.gate import approvals, contracts, rights
from callgate.processors.gate.case import Case, Outcome, Refusal, need_name, standing
from callgate.processors.gate.meter import EXACT, ZERO
from callgate.processors.gate.state import CallMemory, Run
from callgate.records.events import Execution, Intent
from callgate.records.ledger import Change, Reason


def decide_call(case: Case, event: Intent | Execution) -> Outcome:
    run = case.run(event.run)
    chain = case.scope.chain(run)
    policy = case.governing.loaded
    tool = policy.tools.get(event.tool) if policy else None

    # 1. Only the run's actor may ask, and only the tool's executor may claim.
    claims = _claims(case, event, chain, tool)

    # 2. A call that the run already has gets its current answer, and never a second effect.
    content = sha256(event.tool.encode() + b"\0" + (case.document.raw if case.document else b"")).digest()[:16]
    call_id, call = _find(case, run, event, content, tool)
    if call is None:
        if type(event) is Execution:
            raise Refusal("unknown-call", "the run has no such call")
        need_name("a call id", call_id)
        if tool is None:
            need_name("a tool's name", event.tool)
        if run.ended or run.ending or (run.parent and any(link.ending for link in chain)):
            raise Refusal("run-ended", "the run has ended")
        call = CallMemory(event.tool, content)
    elif call.content != content:
        raise Refusal("call-id-reused", "the run has a call with this id and another tool or other arguments")
    elif call.state == "held" or (call.state == "granted" and not claims):
        return Outcome("ALLOW" if call.state == "granted" else "APPROVAL_REQUIRED", call_id, call.state, call.deadline)
    elif call.state not in ("granted", "approved", "not_started"):
        return standing(call_id, call, "already-answered", f"the call is already {call.state}")
    elif call.state == "not_started" and 0 < call.approved_until <= case.now:
        return standing(call_id, call, "approval-expired", "the call never started, and its approval is too old now")
    if call.state == "none" or event.call != call_id:
        case.need_room(run.account)
    if claims and event.nonce in run.void:
        raise Refusal("claim-withdrawn", "the guard gave this claim up before it arrived")

    # 3. Anything else is decided under today's policy and state, even if it was allowed or approved before.
    outcome = Outcome("BLOCK", call_id, "blocked", content=content)
    try:
        _judge(case, event, chain, tool, call, claims, outcome)
    except Refusal as refusal:
        outcome.reasons = [refusal.reason, *outcome.reasons]
    return outcome


def _claims(case: Case, event: Intent | Execution, chain: list[Run], tool: Tool | None) -> bool:
    if tool and tool.executor and type(event) is Execution:
        case.need_key("executor")
        if tool.executor not in case.roles(case.who.principal):
            raise Refusal("not-executor", f"{tool.name} is run by the role {tool.executor}")
    else:
        case.need_actor(chain)
    if type(event) is Intent and not event.nonce:
        return False
    if type(event) is Intent and tool and tool.executor:
        # Granting it would have an executor run a call whose caller was told that it did not run.
        raise Refusal("not-executor", f"{tool.name} is run by the role {tool.executor}: ask for it with run.submit")
    if not 16 <= len(event.nonce) <= 32:
        raise Refusal("bad-nonce", "a nonce has 16 to 32 bytes")
    return True


def _find(
    case: Case, run: Run, event: Intent | Execution, content: bytes, tool: Tool | None
) -> tuple[str, CallMemory | None]:
    """By its id or, for a new id, by being the same request as one that must not be made twice."""
    call_id = run.aliases.get(event.call, event.call)
    if call_id in run.calls or type(event) is Execution or content not in run.twins:
        return call_id, run.calls.get(call_id)
    twin = run.calls[run.twins[content]]
    return (run.twins[content], twin) if _is_joined(twin, tool, case.now) else (call_id, None)


def _is_joined(twin: CallMemory, tool: Tool | None, now: int) -> bool:
    if twin.state == "rejected":  # a person who said no is not asked again while their hold would have lasted
        return any(now < need.until for need in twin.needs)
    if twin.state == "not_started":
        return now < twin.approved_until
    # A read whose outcome is unknown does no harm twice.
    return twin.state != "unknown" or tool is None or tool.effect != "read"


def _judge(
    case: Case,
    event: Intent | Execution,
    chain: list[Run],
    tool: Tool | None,
    call: CallMemory,
    claims: bool,
    out: Outcome,
) -> None:
    """Leaves the outcome as BLOCK unless every step passes."""
    if type(event) is Intent and event.oversize:
        raise Refusal("bad-payload", f"the arguments have {event.oversize} bytes, and the limit is 8 MiB")
    if case.document is None:
        raise Refusal("bad-payload", case.fault or "the call has no arguments; none at all is {}")
    policy = case.current_policy()
    bounds = rights.bounds(case, chain)
    rights.need_unfrozen(case, chain, event.tool)

    view = rights.view(case, chain, policy)
    root, view.spent_by_call = chain[-1], call.spent
    if call.labelled:  # it gave its claim back, and must not be stopped by a label that only it has brought
        view.labels = [label for label in view.labels if (label, root.labels[label]) not in call.labelled]
    ruling = policy.judge(event.tool, case.document, view)
    out.masks, out.rules, out.resource, out.reasons = ruling.masks, ruling.rules, ruling.resource, ruling.refusals
    observed = tool is not None and policy.observed(tool.name, case.now)
    attempt = None
    if tool and (binding := contracts.bound(case, chain[-1])) and (observed or not ruling.refusals):
        binding.apply(tool.name, ruling)
        attempt = contracts.attempt(case, chain[-1], binding, tool.name, case.document.value, ruling.refusals)
    if tool is None or (ruling.refusals and not observed):
        out.changes = [attempt] if attempt else []
        return
    rights.need_within(case, bounds, tool, ruling.resource)

    changes: list[Change] = []
    if ruling.charges or ruling.spends:
        out.reasons = ruling.refusals + _reserve(case, ruling, call, view, changes)
    unmet = ruling.needs and approvals.unmet(case, chain, call.approvers, ruling.needs)
    if observed:
        would = "BLOCK" if out.reasons else "APPROVAL_REQUIRED" if unmet else "ALLOW"
        changes.append(Change("observed", value=would))
    elif out.reasons:
        return
    # This holds where the policy only observes too, because the mask that would be written is callgate's own doing.
    # A model may remember an earlier run, so in any run a mask is refused where a credential would stand.
    if case.scope.has_shown_mask and (found := policy.returned_masks(tool.name, case.document, root.was_shown_mask)):
        out.reasons = found
        return
    if unmet and not observed:
        approvals.hold(case, chain, ruling.needs, unmet, out)
        return

    out.decision, out.changes = "ALLOW", changes
    if claims:
        out.state, out.deadline = "running", case.now + tool.timeout
        _start(case, tool, ruling, view, out)
        if attempt:
            out.changes.append(attempt)
    else:
        # An approval lasts as long after this notice as without it, in case whoever asked dies before claiming.
        out.state, out.deadline = "granted", max(case.now + policy.grant_ttl, call.approved_until)


def _reserve(case: Case, ruling: Ruling, call: CallMemory, view: rights.View, changes: list[Change]) -> list[Reason]:
    """Add the changes that take the call's share of limits and facts. Returns why it cannot have it."""
    state, refusals = case.state, []
    ready = case.governing.limits
    for charge in ruling.charges:
        limit, key = charge.limit, state.conceal(charge.key)
        used = ZERO
        if meter := case.scope.meters.get(limit.meter):
            meter.slide(state.time, state.may_return)
            used = meter.used(key, case.now, without=call.reserved)
        if not ready.get(limit.meter):
            refusals.append(Reason("limit-opening", limit.name, "the limit is new, and its history is being read"))
        elif EXACT.add(used, charge.amount) > limit.maximum:
            message = f"{used.normalize(EXACT):f} of {limit.maximum:f} is used, and this call takes {charge.amount:f}"
            refusals.append(Reason("limit-exceeded", limit.name, message))
        changes.append(Change("charge", limit.meter, key, str(charge.amount), case.now + limit.window))
    spending: set[tuple[str, str]] = set()
    for name, key in ruling.spends:
        if (name, key) in spending or not view.holds(name, key):
            refusals.append(Reason("fact-missing", name, f"what the call spends is not in {name}, or is spent"))
            break
        spending.add((name, key))
        changes.append(Change("spend", name, state.conceal(key)))
    return refusals


def _start(case: Case, tool: Tool, ruling: Ruling, view: rights.View, out: Outcome) -> None:
    """Labels stick when the tool starts, not when it returns: a parallel call must not slip in between."""
    labels = list(tool.labels)
    if ruling.resource:
        key = case.state.conceal(ruling.resource)
        labels += case.scope.stamps.get(key, ())
        out.changes.append(Change("resource", key=key))
        if tool.effect != "read":
            for label in view.labels:
                out.changes.append(Change("stamp", label, key))
    if labels:
        out.changes += [Change("label", label) for label in labels]
    if tool.reconcile:
        out.changes.append(Change("reconcile", until=tool.reconcile))
    if ruling.kept:
        out.values = [ruling.kept]
