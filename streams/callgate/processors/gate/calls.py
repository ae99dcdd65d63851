"""Deciding a call: an intent, the resumption of a held one, or a claim."""

from hashlib import sha256

from callgate.policy.rulings import Ruling
from callgate.policy.tools import ToolPolicy
from callgate.processors.gate import approvals, contracts, rights
from callgate.processors.gate.context import DraftEntry, EventContext, Refusal, need_name, refusal_with_state
from callgate.processors.gate.meter import EXACT, ZERO
from callgate.processors.gate.state import TrackedCall, TrackedRun
from callgate.records.events import Execution, Intent
from callgate.records.ledger import Change, Reason


def decide_call(context: EventContext, event: Intent | Execution) -> DraftEntry:
    run = context.run(event.run)
    chain = context.scope.chain(run)
    policy = context.governing.loaded
    tool = policy.tools.get(event.tool) if policy else None

    # 1. Only the run's actor may ask, and only the tool's executor may claim.
    claims = _claims(context, event, chain, tool)

    # 2. A call that the run already has gets its current answer, and never a second effect.
    content = sha256(event.tool.encode() + b"\0" + (context.document.raw if context.document else b"")).digest()[:16]
    call_id, call = _find(context, run, event, content, tool)
    if call is None:
        if type(event) is Execution:
            raise Refusal("unknown-call", "the run has no such call")
        need_name("a call id", call_id)
        if tool is None:
            need_name("a tool's name", event.tool)
        if run.ended or run.ending or (run.parent and any(link.ending for link in chain)):
            raise Refusal("run-ended", "the run has ended")
        call = TrackedCall(event.tool, content)
    elif call.content != content:
        raise Refusal("call-id-reused", "the run has a call with this id and another tool or other arguments")
    elif call.state == "held" or (call.state == "granted" and not claims):
        return DraftEntry(
            "ALLOW" if call.state == "granted" else "APPROVAL_REQUIRED", call_id, call.state, call.deadline
        )
    elif call.state not in ("granted", "approved", "not_started"):
        return refusal_with_state(call_id, call, "already-answered", f"the call is already {call.state}")
    elif call.state == "not_started" and 0 < call.approved_until <= context.now:
        return refusal_with_state(
            call_id, call, "approval-expired", "the call never started, and its approval is too old now"
        )
    if call.state == "none" or event.call != call_id:
        context.need_room(run.account)
    if claims and event.nonce in run.void:
        raise Refusal("claim-withdrawn", "the guard gave this claim up before it arrived")

    # 3. Anything else is decided under today's policy and state, even if it was allowed or approved before.
    draft = DraftEntry("BLOCK", call_id, "blocked", content=content)
    try:
        _judge(context, event, chain, tool, call, claims, draft)
    except Refusal as refusal:
        draft.reasons = [refusal.reason, *draft.reasons]
    return draft


def _claims(context: EventContext, event: Intent | Execution, chain: list[TrackedRun], tool: ToolPolicy | None) -> bool:
    if tool and tool.executor and type(event) is Execution:
        context.need_key("executor")
        if tool.executor not in context.roles(context.who.principal):
            raise Refusal("not-executor", f"{tool.name} is run by the role {tool.executor}")
    else:
        context.need_actor(chain)
    if type(event) is Intent and not event.nonce:
        return False
    if type(event) is Intent and tool and tool.executor:
        # Granting it would have an executor run a call whose caller was told that it did not run.
        raise Refusal("not-executor", f"{tool.name} is run by the role {tool.executor}: ask for it with run.submit")
    if not 16 <= len(event.nonce) <= 32:
        raise Refusal("bad-nonce", "a nonce has 16 to 32 bytes")
    return True


def _find(
    context: EventContext, run: TrackedRun, event: Intent | Execution, content: bytes, tool: ToolPolicy | None
) -> tuple[str, TrackedCall | None]:
    """By its id or, for a new id, by being the same request as one that must not be made twice."""
    call_id = run.aliases.get(event.call, event.call)
    if call_id in run.calls or type(event) is Execution or content not in run.twins:
        return call_id, run.calls.get(call_id)
    twin = run.calls[run.twins[content]]
    return (run.twins[content], twin) if _is_joined(twin, tool, context.now) else (call_id, None)


def _is_joined(twin: TrackedCall, tool: ToolPolicy | None, now: int) -> bool:
    if twin.state == "rejected":  # a person who said no is not asked again while their hold would have lasted
        return any(now < need.until for need in twin.needs)
    if twin.state == "not_started":
        return now < twin.approved_until
    # A read whose outcome is unknown does no harm twice.
    return twin.state != "unknown" or tool is None or tool.effect != "read"


def _judge(
    context: EventContext,
    event: Intent | Execution,
    chain: list[TrackedRun],
    tool: ToolPolicy | None,
    call: TrackedCall,
    claims: bool,
    draft: DraftEntry,
) -> None:
    """Leaves the outcome as BLOCK unless every step passes."""
    if type(event) is Intent and event.oversize:
        raise Refusal("bad-payload", f"the arguments have {event.oversize} bytes, and the limit is 8 MiB")
    if context.document is None:
        raise Refusal("bad-payload", context.fault or "the call has no arguments; none at all is {}")
    policy = context.current_policy()
    bounds = rights.bounds(context, chain)
    rights.need_unfrozen(context, chain, event.tool)

    view = rights.view(context, chain, policy)
    root, view.spent_by_call = chain[-1], call.spent
    if call.labelled:  # it gave its claim back, and must not be stopped by a label that only it has brought
        view.labels = [label for label in view.labels if (label, root.labels[label]) not in call.labelled]
    ruling = policy.judge(event.tool, context.document, view)
    draft.masks, draft.rules, draft.resource, draft.reasons = (
        ruling.masks,
        ruling.rules,
        ruling.resource,
        ruling.refusals,
    )
    observed = tool is not None and policy.observed(tool.name, context.now)
    attempt = None
    if tool and (binding := contracts.bound(context, chain[-1])) and (observed or not ruling.refusals):
        binding.apply(tool.name, ruling)
        attempt = contracts.attempt(context, chain[-1], binding, tool.name, context.document.value, ruling.refusals)
    if tool is None or (ruling.refusals and not observed):
        draft.changes = [attempt] if attempt else []
        return
    rights.need_within(context, bounds, tool, ruling.resource)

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
    # A model may remember an earlier run, so in any run a mask is refused where a credential would stand.
    if context.scope.has_shown_mask and (
        found := policy.returned_masks(tool.name, context.document, root.was_shown_mask)
    ):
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
        draft.state, draft.deadline = "granted", max(context.now + policy.grant_ttl, call.approved_until)


def _reserve(
    context: EventContext, ruling: Ruling, call: TrackedCall, view: rights.RunView, changes: list[Change]
) -> list[Reason]:
    """Add the changes that take the call's share of limits and facts. Returns why it cannot have it."""
    state, refusals = context.state, []
    ready = context.governing.limits
    for charge in ruling.charges:
        limit, key = charge.limit, state.conceal(charge.key)
        used = ZERO
        if meter := context.scope.meters.get(limit.meter):
            meter.slide(state.time, state.may_return)
            used = meter.used(key, context.now, without=call.reserved)
        if not ready.get(limit.meter):
            refusals.append(Reason("limit-opening", limit.name, "the limit is new, and its history is being read"))
        elif EXACT.add(used, charge.amount) > limit.maximum:
            message = f"{used.normalize(EXACT):f} of {limit.maximum:f} is used, and this call takes {charge.amount:f}"
            refusals.append(Reason("limit-exceeded", limit.name, message))
        changes.append(Change("charge", limit.meter, key, str(charge.amount), context.now + limit.window))
    spending: set[tuple[str, str]] = set()
    for name, key in ruling.spends:
        if (name, key) in spending or not view.holds(name, key):
            refusals.append(Reason("fact-missing", name, f"what the call spends is not in {name}, or is spent"))
            break
        spending.add((name, key))
        changes.append(Change("spend", name, state.conceal(key)))
    return refusals


def _start(context: EventContext, tool: ToolPolicy, ruling: Ruling, view: rights.RunView, draft: DraftEntry) -> None:
    """Labels stick when the tool starts, not when it returns: a parallel call must not slip in between."""
    labels = list(tool.labels)
    if ruling.resource:
        key = context.state.conceal(ruling.resource)
        labels += context.scope.stamps.get(key, ())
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
