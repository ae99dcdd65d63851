"""The rules for starting and ending runs, for delegation, revocation and erasure, and for deadlines.

A run goes through three stages at its end. It is *ending* while executors still have calls of it, *ended* once it takes
no more calls, and *forgotten* once no more evidence about it can come. What a run starts with never changes, and its id
never opens another run.
"""

from msgspec import Struct, json

from callgate.policy.rulings import ValueErased
from callgate.processors.gate import contracts, rights
from callgate.processors.gate.context import DraftEntry, EventContext, Refusal, require_name, require_ttl
from callgate.processors.gate.run_view import run_view
from callgate.processors.gate.seen import is_noted, run_id_hash
from callgate.processors.gate.state import LATE_EVIDENCE, ScopeState, TrackedCall, TrackedRun
from callgate.records.events import FRESHNESS, Deadline, Delegation, Erasure, Revocation, RunEnd, RunStart
from callgate.records.identifiers import date_of
from callgate.records.ledger import Change
from callgate.records.payload import well_formed
from callgate.records.reasons import reason
from callgate.records.times import SECOND

MAX_DEPTH = 16


class StartPayload(Struct, forbid_unknown_fields=True):
    request: str = ""
    target: str = ""


def decide_start(context: EventContext, event: RunStart) -> DraftEntry:
    context.require_key("agent")
    require_name(event.run, "bad-name/run")
    policy, start = context.current_policy(), context.payload(StartPayload)
    # A run that went on without its request would slip past every rule that looks there. Under ruling 1 it did go on.
    if context.inspection.is_dropped and context.ruling > 1:
        raise Refusal("credential/in-request")
    if run := context.scope.runs.get(event.run):
        return _rejoin(context, event, start, run)
    if _is_used_up(context, event.run):
        raise Refusal("run-ended/for-good")
    context.require_budget(context.signer.account)
    require_ttl(event.ttl)

    limits: list[rights.Bound] = []
    if event.parent:
        chain = context.scope.chain(context.run(event.parent))
        context.require_actor(chain)
        context.roles(event.delegate)
        if event.purpose or event.on_behalf_of or start != StartPayload():
            raise Refusal("wider-than-parent/identity")
        if len(chain) >= MAX_DEPTH or any(link.ending for link in chain):
            raise Refusal("cannot-delegate/parent", MAX_DEPTH)
        limits, roles = rights.bounds(context, chain), run_view(context, chain, policy).roles
    elif event.delegate:
        raise Refusal("cannot-delegate/root")
    else:
        roles = context.roles(context.signer.principal)
        if event.on_behalf_of:
            limits = [rights.delegation(context, event.on_behalf_of, context.signer.principal)]
            roles |= context.roles(event.on_behalf_of)
    rights.require_narrower(context, roles, limits, event.tools, event.resources, event.ttl)
    changes = [] if event.parent else contracts.bind(context, event)
    return DraftEntry(deadline=context.now + policy.idle, changes=changes)


def read_start(payload: bytes) -> StartPayload:
    """Read a start's payload as the ledger keeps it, with its credentials masked."""
    return json.decode(well_formed(payload), type=StartPayload) if payload else StartPayload()


def _is_used_up(context: EventContext, run_id: str) -> bool:
    """Say whether the id has had a run. An id that holds a date can start one only at about that time."""
    date, id_hash = date_of(run_id), run_id_hash(run_id)
    if date is None:
        return id_hash in context.scope.used_run_ids and context.now < context.scope.used_run_ids[id_hash][0]
    return abs(date - context.now) > 2 * FRESHNESS or is_noted(context.state.recent_runs, date // SECOND, id_hash)


def _rejoin(context: EventContext, event: RunStart, start: StartPayload, run: TrackedRun) -> DraftEntry:
    """Let an open run's actor back in. Asking for what the run did not start with fails, and is not ignored."""
    chain = context.scope.chain(run)
    context.require_actor(chain)
    if run.ended or run.ending:
        raise Refusal("run-ended/for-good")
    root = chain[-1]
    target, ttl = (start.target, event.ttl) if context.ruling > 1 else ("", 0)  # ruling 1 ignored these two
    if target and root.values_lost:
        raise ValueErased
    asked = (target, event.purpose, event.on_behalf_of, event.read_only, event.parent, event.delegate)
    fixed = (root.target, root.purpose, root.on_behalf_of, run.read_only, run.parent, run.actor)
    pairs = zip((*asked, event.tools, event.resources), (*fixed, run.tools, run.resources), strict=True)
    if any(wanted and wanted != has for wanted, has in pairs):
        raise Refusal("run-differs/identity") if target in ("", root.target) else Refusal("run-differs/target")
    if ttl and not any(0 < link.expires <= context.now + ttl for link in chain):
        raise Refusal("run-differs/ttl")
    return DraftEntry(reasons=[reason("rejoined")])


def decide_end(context: EventContext, event: RunEnd) -> DraftEntry:
    run = context.run(event.run)
    if "admin" not in context.signer.kinds:
        context.require_actor(context.scope.chain(run))
    if run.ended or run.ending:
        raise Refusal("run-ended/already")
    context.document()
    calls = [each.calls[call_id] for each in context.scope.family(run) for call_id in each.unsettled]
    if any(_awaits_agent(context, call) for call in calls):
        return DraftEntry("APPROVAL_REQUIRED", reasons=[reason("calls-held")])
    if any(call.state == "granted" for call in calls) or executing(run, besides=context.signer.principal):
        return DraftEntry(changes=[Change("ending")])
    return _end_run(run, context.now)


def _awaits_agent(context: EventContext, call: TrackedCall) -> bool:
    """Whether the call is held, or has an approval that only the run's own agent can still spend."""
    if call.state != "granted" or not call.approved_until or context.ruling == 1:
        return call.state in ("held", "approved")
    policy = context.governing.loaded
    return not (policy and call.tool in policy.tools and policy.tools[call.tool].executor)


def executing(run: TrackedRun, besides: str = "") -> set[str]:
    """Give the run's calls that may still be claimed, or are running under anybody but `besides`."""
    calls = ((name, run.calls[name]) for name in run.unsettled)
    return {
        name
        for name, call in calls
        if call.state == "granted" or (call.state == "running" and call.executor != besides)
    }


def decide_deadline(scope: ScopeState, event: Deadline, now: int) -> DraftEntry:
    """Decide what happens when the time of a call, or of a run, has come."""
    run = scope.runs[event.run]
    chain = scope.chain(run)
    if event.call:
        if run.calls[event.call].state == "running":
            if run.calls[event.call].effect_reported:
                return DraftEntry("ALLOW", event.call, "succeeded", reasons=[reason("reconciled")])
            return DraftEntry("BLOCK", event.call, "unknown", reasons=[reason("no-result")])
        if any(link.revoked for link in chain):
            return DraftEntry("BLOCK", event.call, "revoked", reasons=[reason("revoked")])
        return DraftEntry("BLOCK", event.call, "expired", reasons=[reason("expired")])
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
    draft = _end_run(run, now)
    draft.reasons = [reason("ended" if run.ending else "closed")]
    return draft


def _end_run(run: TrackedRun, now: int) -> DraftEntry:
    """End a run, and forget it at once unless more evidence about it may come."""
    if run.awaited and not run.unsettled:
        return DraftEntry(deadline=max(now, run.report_by), changes=[Change("end")])
    if run.unsettled or run.children:
        return DraftEntry(deadline=now + LATE_EVIDENCE, changes=[Change("end")])
    if run.report_by > now:
        return DraftEntry(deadline=run.report_by, changes=[Change("end")])
    return DraftEntry(changes=[Change("end"), Change("forget")])


def decide_delegation(context: EventContext, event: Delegation) -> DraftEntry:
    context.require_key("agent", "approver")
    context.roles(event.delegate)
    require_ttl(event.ttl, least=1)
    rights.require_narrower(
        context, context.roles(context.signer.principal), [], event.tools, event.resources, event.ttl
    )
    return DraftEntry()


def decide_revocation(context: EventContext, event: Revocation) -> DraftEntry:
    if event.run:
        chain = context.scope.chain(context.run(event.run))
        if "admin" not in context.signer.kinds and context.signer.principal != chain[-1].on_behalf_of:
            context.require_actor(chain)
    else:
        if context.signer.principal != event.user:
            context.require_key("admin")
        if event.delegate not in context.scope.delegations.get(event.user, {}):
            raise Refusal("not-delegated/never", event.user, event.delegate)
    return DraftEntry()


def decide_erasure(context: EventContext, event: Erasure) -> DraftEntry:
    context.require_key("admin")
    require_name(event.run, "bad-name/run")
    run = context.scope.runs.get(event.run)
    if run and (not run.ended or run.children):
        raise Refusal("run-open")
    return DraftEntry(changes=[Change("forget")] if run else [])
