"""The start and end of runs, delegation, and what happens when a deadline falls due."""

from contextlib import suppress

from msgspec import DecodeError, Struct, json

from callgate.policy.checks import credentials, hits
from callgate.policy.rulings import Erased
from callgate.processors.gate import contracts, rights
from callgate.processors.gate.case import Case, Outcome, Refusal, need_name, need_ttl
from callgate.processors.gate.marks import is_noted
from callgate.processors.gate.results import MAX_MASKS
from callgate.processors.gate.state import FRESHNESS, LATE_EVIDENCE, CallMemory, Run, Scope, date_of, name_mark
from callgate.records.events import Deadline, Delegation, Erasure, Revocation, RunEnd, RunStart
from callgate.records.ledger import Change, Reason
from callgate.records.payload import Span, mask, well_formed
from callgate.records.times import SECOND

MAX_DEPTH = 16


class Start(Struct, forbid_unknown_fields=True):
    request: str = ""
    target: str = ""


def decide_start(case: Case, event: RunStart) -> Outcome:
    case.need_key("agent")
    need_name("a run id", event.run)
    policy, (start, masks) = case.current_policy(), _kept_start(case)
    if run := case.scope.runs.get(event.run):
        return _rejoin(case, event, start, run)
    if _is_used_up(case, event.run):
        raise Refusal("run-ended", "the run has ended, and a run never reopens")
    case.need_room(case.who.account)
    need_ttl(event.ttl)

    limits: list[rights.Bound] = []
    if event.parent:
        chain = case.scope.chain(case.run(event.parent))
        case.need_actor(chain)
        case.roles(event.delegate)
        if event.purpose or event.on_behalf_of or start != Start():
            raise Refusal("wider-than-parent", "a child run has its parent's purpose, user, request and target")
        if len(chain) >= MAX_DEPTH or any(link.ending for link in chain):
            raise Refusal("cannot-delegate", f"the parent is ending, or is {MAX_DEPTH} delegations deep")
        limits, roles = rights.bounds(case, chain), rights.view(case, chain, policy).roles
    elif event.delegate:
        raise Refusal("cannot-delegate", "only a child run has a delegate")
    else:
        roles = case.roles(case.who.principal)
        if event.on_behalf_of:
            limits = [rights.delegation(case, event.on_behalf_of, case.who.principal)]
            roles |= case.roles(event.on_behalf_of)
    rights.need_narrower(case, roles, limits, event.tools, event.resources, event.ttl)
    changes = [] if event.parent else contracts.bind(case, event)
    return Outcome(deadline=case.now + policy.idle, changes=changes, masks=masks)


def read_start(payload: bytes) -> Start:
    """From a start's payload as the ledger keeps it, with its credentials masked."""
    return json.decode(well_formed(payload), type=Start) if payload else Start()


def _kept_start(case: Case) -> tuple[Start, list[Span]]:
    """The request and target as the run will have them, and the masks that make them so."""
    start = case.payload(Start)
    if not case.document or not (masks := hits.merge(credentials.find(case.document))):
        return start, []
    # A run that went on without its request would slip past every rule that looks there.
    if len(masks) <= MAX_MASKS:
        with suppress(DecodeError):
            return read_start(mask(case.document.raw, masks)), masks
    raise Refusal("credential", "the request cannot be kept with its credentials masked")


def _is_used_up(case: Case, run_id: str) -> bool:
    date, mark = date_of(run_id), name_mark(run_id)
    if date is None:
        return mark in case.scope.taken and case.now < case.scope.taken[mark][0]
    return abs(date - case.now) > 2 * FRESHNESS or is_noted(case.state.recent_runs, date // SECOND, mark)


def _rejoin(case: Case, event: RunStart, start: Start, run: Run) -> Outcome:
    """What a run started with stays fixed. Asking for anything else fails, rather than being ignored."""
    chain = case.scope.chain(run)
    case.need_actor(chain)
    if run.ended or run.ending:
        raise Refusal("run-ended", "the run has ended, and a run never reopens")
    root = chain[-1]
    if start.target and root.blind:
        raise Erased
    asked = (start.target, event.purpose, event.on_behalf_of, event.read_only, event.parent, event.delegate)
    fixed = (root.target, root.purpose, root.on_behalf_of, run.read_only, run.parent, run.actor)
    pairs = zip((*asked, event.tools, event.resources), (*fixed, run.tools, run.resources), strict=True)
    if any(wanted and wanted != has for wanted, has in pairs):
        what = "target" if start.target not in ("", root.target) else "purpose, user or set of rights"
        raise Refusal("run-differs", f"the run is open with another {what}")
    if event.ttl and not any(0 < link.expires <= case.now + event.ttl for link in chain):
        raise Refusal("run-differs", "the run is open with rights that last longer than was asked for")
    return Outcome(reasons=[Reason("rejoined")])


def decide_end(case: Case, event: RunEnd) -> Outcome:
    run = case.run(event.run)
    if "admin" not in case.who.kinds:
        case.need_actor(case.scope.chain(run))
    if run.ended or run.ending:
        raise Refusal("run-ended", "the run has already ended")
    if case.fault:
        raise Refusal("bad-payload", case.fault)
    calls = [each.calls[call_id] for each in case.scope.family(run) for call_id in each.unsettled]
    if any(_awaits_agent(case, call) for call in calls):
        return Outcome("APPROVAL_REQUIRED", reasons=[Reason("calls-held", "", "it stays open for its held calls")])
    if any(call.state == "granted" for call in calls) or executing(run, besides=case.who.principal):
        return Outcome(changes=[Change("ending")])
    return _close(run, case.now)


def _awaits_agent(case: Case, call: CallMemory) -> bool:
    """Whether the call is held, or has an approval that only the run's own agent can still spend."""
    if call.state != "granted" or not call.approved_until:
        return call.state in ("held", "approved")
    policy = case.governing.loaded
    return not (policy and call.tool in policy.tools and policy.tools[call.tool].executor)


def executing(run: Run, besides: str = "") -> set[str]:
    calls = ((name, run.calls[name]) for name in run.unsettled)
    return {
        name
        for name, call in calls
        if call.state == "granted" or (call.state == "running" and call.executor != besides)
    }


def decide_deadline(scope: Scope, event: Deadline, now: int) -> Outcome:
    run = scope.runs[event.run]
    chain = scope.chain(run)
    if event.call:
        if run.calls[event.call].state == "running":
            if run.calls[event.call].effected:
                return Outcome("ALLOW", event.call, "succeeded", reasons=[Reason("reconciled")])
            return Outcome("BLOCK", event.call, "unknown", reasons=[Reason("no-result")])
        if any(link.revoked for link in chain):
            return Outcome("BLOCK", event.call, "revoked", reasons=[Reason("revoked")])
        return Outcome("BLOCK", event.call, "expired", reasons=[Reason("expired")])
    if run.ended:
        if run.awaited and not run.overdue:
            return Outcome(deadline=now + LATE_EVIDENCE, changes=[Change("overdue")])
        if run.children:
            return Outcome(deadline=now + LATE_EVIDENCE)
        return Outcome(changes=[Change("forget")])
    if not any(link.ended or link.revoked for link in chain):
        calls = (each.calls[call_id] for each in scope.family(run) for call_id in each.unsettled)
        if any(call.state != "unknown" for call in calls):
            return Outcome(deadline=now + run.idle)
    outcome = _close(run, now)
    outcome.reasons = [Reason("ended" if run.ending else "closed")]
    return outcome


def _close(run: Run, now: int) -> Outcome:
    if run.awaited and not run.unsettled:
        return Outcome(deadline=max(now, run.linger), changes=[Change("end")])
    if run.unsettled or run.children:
        return Outcome(deadline=now + LATE_EVIDENCE, changes=[Change("end")])
    if run.linger > now:
        return Outcome(deadline=run.linger, changes=[Change("end")])
    return Outcome(changes=[Change("end"), Change("forget")])


def decide_delegation(case: Case, event: Delegation) -> Outcome:
    case.need_key("agent", "approver")
    case.roles(event.delegate)
    need_ttl(event.ttl, least=1)
    rights.need_narrower(case, case.roles(case.who.principal), [], event.tools, event.resources, event.ttl)
    return Outcome()


def decide_revocation(case: Case, event: Revocation) -> Outcome:
    if event.run:
        chain = case.scope.chain(case.run(event.run))
        if "admin" not in case.who.kinds and case.who.principal != chain[-1].on_behalf_of:
            case.need_actor(chain)
    else:
        if case.who.principal != event.user:
            case.need_key("admin")
        if event.delegate not in case.scope.delegations.get(event.user, {}):
            raise Refusal("not-delegated", f"{event.user!r} has no delegation to {event.delegate!r}")
    return Outcome()


def decide_erasure(case: Case, event: Erasure) -> Outcome:
    case.need_key("admin")
    need_name("a run id", event.run)
    run = case.scope.runs.get(event.run)
    if run and (not run.ended or run.children):
        raise Refusal("run-open", "only a finished run can be erased, and its child runs first")
    return Outcome(changes=[Change("forget")] if run else [])
