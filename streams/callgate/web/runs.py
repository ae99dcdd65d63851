"""Routes with which approvers and admins read runs and calls, answer holds and settle unknown outcomes."""

from typing import Annotated, Literal

from fastapi import APIRouter, Header, Path, Query

from callgate.audit.index import CallRow, RunRow
from callgate.client.signature import encode_arguments
from callgate.records.artifacts import Grade, RunStatus
from callgate.records.events import Approval
from callgate.records.ledger import CallState
from callgate.web import models, presenters
from callgate.web.access import InScope, Reader
from callgate.web.models import MAX_NUMBER, Id, Name
from callgate.web.paging import Cursor, Limit, page
from callgate.web.sse import EventStream, follow, message

router = APIRouter(prefix="/api", tags=["people"])

After = Annotated[int, Query(ge=-1, le=MAX_NUMBER, description="Only the events after the one with this id.")]


@router.get("/runs")
def list_runs(
    caller: Reader,
    scope: InScope = "",
    id: Name = "",
    principal: Name = "",
    verdict: Literal["", Grade] = "",
    status: Literal["", "OPEN", RunStatus] = "",
    cursor: Cursor = "",
    limit: Limit = 50,
) -> models.RunPage:
    """Runs, newest first."""
    asked = {"id": id, "principal": principal, "status": status, "verdict": verdict, "scope": caller.within(scope)}
    filters: list[tuple[str, object]] = [(name, value) for name, value in asked.items() if value]
    if status == "OPEN":
        filters = [(name, "" if name == "status" else value) for name, value in filters] + [("ended", 0)]
    index = caller.watcher.history.index
    rows, following = page(index, RunRow, "started", dict(filters[:1]), dict(filters[1:]), cursor, limit)
    return models.RunPage(runs=[presenters.summary(row) for row in rows], next=following)


@router.get("/runs/{run}")
def get_run(caller: Reader, run: Id, scope: InScope = "", after: After = -1, limit: Limit = 200) -> models.RunDetail:
    """A run with its artifact, and a page of its events."""
    history, row = caller.watcher.history, presenters.find_run(caller, run, scope)
    events = presenters.events(history, row, after, limit + 1)
    following = events[limit - 1].id if len(events) > limit else None
    return models.RunDetail(**dict(presenters.status(history, row)), events=events[:limit], next=following)


@router.get("/runs/{run}/events", response_class=EventStream)
def follow_run(
    caller: Reader,
    run: Id,
    scope: InScope = "",
    after: After = -1,
    last_event_id: Annotated[int, Header(alias="Last-Event-ID", ge=-1, le=MAX_NUMBER)] = -1,
) -> EventStream:
    """A `snapshot` (a RunStatus), then each `event` once and in order, and a `status` whenever that changes."""
    history, scope = caller.watcher.history, presenters.find_run(caller, run, scope).scope
    after, shown = max(after, last_event_id), list[RunRow]()

    def updates() -> str:
        nonlocal after
        row = presenters.find_run(caller, run, scope)
        if shown and (events := presenters.events(history, row, after, 200)):
            after = events[-1].id
            return "".join(message("event", event, event.id) for event in events)
        if shown == [row]:
            return ""
        name, shown[:] = "status" if shown else "snapshot", [row]
        return message(name, presenters.status(history, row))

    return follow(caller, updates)


@router.get("/runs/{run}/entries/{entry}")
def get_entry(
    caller: Reader, run: Id, entry: Annotated[int, Path(ge=0, le=MAX_NUMBER)], scope: InScope = ""
) -> models.EntryDetail:
    """The ledger entry behind an event or a finding, with its values."""
    return presenters.evidence(caller.watcher.history, presenters.find_run(caller, run, scope), entry)


@router.get("/calls")
def list_calls(
    caller: Reader,
    scope: InScope = "",
    state: CallState = "held",
    tool: Name = "",
    cursor: Cursor = "",
    limit: Limit = 50,
) -> models.CallPage:
    """The calls that are in one state, newest first. By default, those that wait for approval."""
    others = {name: value for name, value in {"scope": caller.within(scope), "tool": tool}.items() if value}
    rows, following = page(caller.watcher.history.index, CallRow, "requested", {"state": state}, others, cursor, limit)
    return models.CallPage(calls=[presenters.call_summary(row) for row in rows], next=following)


@router.get("/runs/{run}/calls/{call}")
def get_call(caller: Reader, run: Id, call: Id, scope: InScope = "") -> models.CallDetail:
    """A call with its exact arguments, the reasons, and what its run did before."""
    row = presenters.find_run(caller, run, scope)
    return presenters.call_detail(caller.watcher, row, presenters.find_call(caller.watcher.history, row, call))


@router.post("/runs/{run}/calls/{call}/approval")
def answer(caller: Reader, run: Id, call: Id, form: models.ApprovalForm, scope: InScope = "") -> models.CallStatus:
    """Approve or reject a held call. It stays `held` while it needs more approvals."""
    caller.need("approver")
    event = Approval(scope=caller.acting_in(scope), run=run, call=call, hold=form.hold, approve=form.approve)
    note = encode_arguments({"note": form.note}) if form.note else b""
    return models.CallStatus(call_id=call, state=caller.watcher.connection.command(caller.signer, event, note).state)


@router.post("/runs/{run}/calls/{call}/resolution")
def resolve(caller: Reader, run: Id, call: Id, form: models.ResolutionForm, scope: InScope = "") -> models.CallStatus:
    """Settle an unknown outcome, on the record. For admins."""
    caller.admin().resolve(caller.acting_in(scope), run, call, form.outcome, form.note)
    return models.CallStatus(call_id=call, state=form.outcome)
