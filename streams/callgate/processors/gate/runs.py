"""The start and end of runs, delegation, and what happens when a deadline falls due."""

from contextlib import suppress

from msgspec import DecodeError, Struct, json

from callgate.inspection import credentials, hits
from callgate.policy.rulings import ValueErased
from callgate.processors.gate import contracts, rights
from callgate.processors.gate.context import DraftEntry, EventContext, Refusal, need_name, need_ttl
from callgate.processors.gate.results import MAX_MASKS
from callgate.processors.gate.seen import is_noted
from callgate.processors.gate.state import LATE_EVIDENCE, ScopeState, TrackedCall, TrackedRun, run_id_hash
from callgate.records.events import FRESHNESS, Deadline, Delegation, Erasure, Revocation, RunEnd, RunStart
from callgate.records.identifiers import date_of
from callgate.records.ledger import Change, Reason
from callgate.records.payload import Span, mask, well_formed
from callgate.records.times import SECOND

MAX_DEPTH = 16


class StartPayload(Struct, forbid_unknown_fields=True):
    request: str = ""
    target: str = ""


def decide_start(context: EventContext, event: RunStart) -> DraftEntry:
    context.need_key("agent")
    need_name("a run id", event.run)
    policy, (start, masks) = context.current_policy(), _kept_start(context)
    if run := context.scope.runs.get(event.run):
        return _rejoin(context, event, start, run)
    if _is_used_up(context, event.run):
        raise Refusal("run-ended", "the run has ended, and a run never reopens")
    context.need_room(context.who.account)
    need_ttl(event.ttl)

    limits: list[rights.Bound] = []
    if event.parent:
        chain = context.scope.chain(context.run(event.parent))
        context.need_actor(chain)
        context.roles(event.delegate)
        if event.purpose or event.on_behalf_of or start != StartPayload():
            raise Refusal("wider-than-parent", "a child run has its parent's purpose, user, request and target")
        if len(chain) >= MAX_DEPTH or any(link.ending for link in chain):
            raise Refusal("cannot-delegate", f"the parent is ending, or is {MAX_DEPTH} delegations deep")
        limits, roles = rights.bounds(context, chain), rights.view(context, chain, policy).roles
    elif event.delegate:
        raise Refusal("cannot-delegate", "only a child run has a delegate")
    else:
        roles = context.roles(context.who.principal)
        if event.on_behalf_of:
            limits = [rights.delegation(context, event.on_behalf_of, context.who.principal)]
            roles |= context.roles(event.on_behalf_of)
    rights.need_narrower(context, roles, limits, event.tools, event.resources, event.ttl)
    changes = [] if event.parent else contracts.bind(context, event)
    return DraftEntry(deadline=context.now + policy.idle, changes=changes, masks=masks)


def read_start(payload: bytes) -> StartPayload:
    """From a start's payload as the ledger keeps it, with its credentials masked."""
    return json.decode(well_formed(payload), type=StartPayload) if payload else StartPayload()


def _kept_start(context: EventContext) -> tuple[StartPayload, list[Span]]:
    """The request and target as the run will have them, and the masks that make them so."""
    start = context.payload(StartPayload)
    if not context.document or not (masks := hits.merge(credentials.find(context.document))):
        return start, []
    # A run that went on without its request would slip past every rule that looks there.
    if len(masks) <= MAX_MASKS:
        with suppress(DecodeError):
            return read_start(mask(context.document.raw, masks)), masks
    raise Refusal("credential", "the request cannot be kept with its credentials masked")


def _is_used_up(context: EventContext, run_id: str) -> bool:
    date, mark = date_of(run_id), run_id_hash(run_id)
    if date is None:
        return mark in context.scope.taken and context.now < context.scope.taken[mark][0]
    return abs(date - context.now) > 2 * FRESHNESS or is_noted(context.state.recent_runs, date // SECOND, mark)


def _rejoin(context: EventContext, event: RunStart, start: StartPayload, run: TrackedRun) -> DraftEntry:
    """What a run started with stays fixed. Asking for anything else fails, rather than being ignored."""
    chain = context.scope.chain(run)
    context.need_actor(chain)
    if run.ended or run.ending:
        raise Refusal("run-ended", "the run has ended, and a run never reopens")
    root = chain[-1]
    if start.target and root.blind:
        raise ValueErased
    asked = (start.target, event.purpose, event.on_behalf_of, event.read_only, event.parent, event.delegate)
    fixed = (root.target, root.purpose, root.on_behalf_of, run.read_only, run.parent, run.actor)
    pairs = zip((*asked, event.tools, event.resources), (*fixed, run.tools, run.resources), strict=True)
    if any(wanted and wanted != has for wanted, has in pairs):
        what = "target" if start.target not in ("", root.target) else "purpose, user or set of rights"
        raise Refusal("run-differs", f"the run is open with another {what}")
    if event.ttl and not any(0 < link.expires <= context.now + event.ttl for link in chain):
        raise Refusal("run-differs", "the run is open with rights that last longer than was asked for")
    return DraftEntry(reasons=[Reason("rejoined")])


def decide_end(context: EventContext, event: RunEnd) -> DraftEntry:
    run = context.run(event.run)
    if "admin" not in context.who.kinds:
        context.need_actor(context.scope.chain(run))
    if run.ended or run.ending:
        raise Refusal("run-ended", "the run has already ended")
    if context.fault:
        raise Refusal("bad-payload", context.fault)
    calls = [each.calls[call_id] for each in context.scope.family(run) for call_id in each.unsettled]
    if any(_awaits_agent(context, call) for call in calls):
        return DraftEntry("APPROVAL_REQUIRED", reasons=[Reason("calls-held", "", "it stays open for its held calls")])
    if any(call.state == "granted" for call in calls) or executing(run, besides=context.who.principal):
        return DraftEntry(changes=[Change("ending")])
    return _close(run, context.now)


def _awaits_agent(context: EventContext, call: TrackedCall) -> bool:
    """Whether the call is held, or has an approval that only the run's own agent can still spend."""
    if call.state != "granted" or not call.approved_until:
        return call.state in ("held", "approved")
    policy = context.governing.loaded
    return not (policy and call.tool in policy.tools and policy.tools[call.tool].executor)


def executing(run: TrackedRun, besides: str = "") -> set[str]:
    calls = ((name, run.calls[name]) for name in run.unsettled)
    return {
        name
        for name, call in calls
        if call.state == "granted" or (call.state == "running" and call.executor != besides)
    }


def decide_deadline(scope: ScopeState, event: Deadline, now: int) -> DraftEntry:
    run = scope.runs[event.run]
    chain = scope.chain(run)
    if event.call:
        if run.calls[event.call].state == "running":
            if run.calls[event.call].effected:
                return DraftEntry("ALLOW", event.call, "succeeded", reasons=[Reason("reconciled")])
            return DraftEntry("BLOCK", event.call, "unknown", reasons=[Reason("no-result")])
        if any(link.revoked for link in chain):
            return DraftEntry("BLOCK", event.call, "revoked", reasons=[Reason("revoked")])
        return DraftEntry("BLOCK", event.call, "expired", reasons=[Reason("expired")])
    if run.ended:
        if run.awaited and not run.overdue:
            return DraftEntry(deadline=now + LATE_EVIDENCE, changes=[Change("overdue")])
        if run.children:
            return DraftEntry(deadline=now + LATE_EVIDENCE)
        return DraftEntry(changes=[Change("forget")])
    if not any(link.ended or link.revoked for link in chain):
        calls = (each.calls[call_id] for each in scope.family(run) for call_id in each.unsettled)
        if any(call.state != "unknown" for call in calls):
            return DraftEntry(deadline=now + run.idle)
    draft = _close(run, now)
    draft.reasons = [Reason("ended" if run.ending else "closed")]
    return draft


def _close(run: TrackedRun, now: int) -> DraftEntry:
    if run.awaited and not run.unsettled:
        return DraftEntry(deadline=max(now, run.linger), changes=[Change("end")])
    if run.unsettled or run.children:
        return DraftEntry(deadline=now + LATE_EVIDENCE, changes=[Change("end")])
    if run.linger > now:
        return DraftEntry(deadline=run.linger, changes=[Change("end")])
    return DraftEntry(changes=[Change("end"), Change("forget")])


def decide_delegation(context: EventContext, event: Delegation) -> DraftEntry:
    context.need_key("agent", "approver")
    context.roles(event.delegate)
    need_ttl(event.ttl, least=1)
    rights.need_narrower(context, context.roles(context.who.principal), [], event.tools, event.resources, event.ttl)
    return DraftEntry()


def decide_revocation(context: EventContext, event: Revocation) -> DraftEntry:
    if event.run:
        chain = context.scope.chain(context.run(event.run))
        if "admin" not in context.who.kinds and context.who.principal != chain[-1].on_behalf_of:
            context.need_actor(chain)
    else:
        if context.who.principal != event.user:
            context.need_key("admin")
        if event.delegate not in context.scope.delegations.get(event.user, {}):
            raise Refusal("not-delegated", f"{event.user!r} has no delegation to {event.delegate!r}")
    return DraftEntry()


def decide_erasure(context: EventContext, event: Erasure) -> DraftEntry:
    context.need_key("admin")
    need_name("a run id", event.run)
    run = context.scope.runs.get(event.run)
    if run and (not run.ended or run.children):
        raise Refusal("run-open", "only a finished run can be erased, and its child runs first")
    return DraftEntry(changes=[Change("forget")] if run else [])
