"""The JSON API for agents and executors. It goes through the same guard as the SDK, and tells no reason."""

import os
import time
from collections.abc import AsyncIterator
from decimal import Decimal
from typing import Annotated, Any, cast

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from opentelemetry import context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from starlette.concurrency import run_in_threadpool

from callgate.audit.index import CallRow
from callgate.client.guard import Claim, Guard
from callgate.client.modes import AWAITING
from callgate.client.remote import LONGEST_WAIT
from callgate.client.signature import encode_arguments
from callgate.errors import NotPermitted, OutcomeUnknown, Unavailable
from callgate.processors.gate.state import dated_run_id
from callgate.records import events
from callgate.records.ledger import CallState
from callgate.records.verdicts import Answer
from callgate.web.access import Anyone, Caller, InScope
from callgate.web.live import Live
from callgate.web.models import MAX_NUMBER, Grant, Id, Name, Reported, RunState, Session, Standing, StartForm

router = APIRouter(prefix="/api", tags=["agents"])

Tool = Annotated[str, Query(min_length=1, max_length=1024)]


def _body(description: str) -> dict[str, Any]:
    """These bodies are not parsed here: the gate must judge the very bytes that the tool will get."""
    return {"requestBody": {"description": description, "content": {"application/json": {"schema": {}}}}}


async def _in_trace(traceparent: Annotated[str, Header(description="W3C trace context.")] = "") -> AsyncIterator[None]:
    attached = context.attach(TraceContextTextMapPropagator().extract({"traceparent": traceparent}))
    try:
        yield
    finally:
        context.detach(attached)


@router.get("/session")
async def session(caller: Anyone) -> Session:
    """Whose the credential is."""
    return Session(principal=caller.principal, scope=caller.scope, kinds=sorted(caller.kinds))


@router.post("/runs")
async def start_run(caller: Anyone, form: StartForm, scope: InScope = "") -> RunState:
    """Start a run, or rejoin an open one."""
    run = form.id or dated_run_id(caller.live.connection.transport.now(), os.urandom(6))
    event = events.RunStart(run=run, purpose=form.purpose, on_behalf_of=form.on_behalf_of, read_only=form.read_only)
    about = form.model_dump(include={"request", "target"}, exclude_defaults=True)
    await _require(caller, scope, event, encode_arguments(about) if about else b"")
    return RunState(run_id=run, open=True)


@router.post("/runs/{run}/calls", openapi_extra=_body("The arguments."), dependencies=[Depends(_in_trace)])
async def ask(caller: Anyone, request: Request, run: Id, tool: Tool, id: Name = "", scope: InScope = "") -> Standing:
    """Ask whether a call may run. Even a yes is only a notice: claim the call before running it."""
    guard = _guard(caller, scope, run)
    # This is read first, since a log that gives no answer may not show the policy either.
    is_queued = await run_in_threadpool(_has_executor, caller.live, caller.acting_in(scope), tool)
    try:
        answer = await guard.ask(AWAITING, tool, await request.body(), id or f"call-{os.urandom(10).hex()}")
    except Unavailable as unanswered:
        if is_queued:  # the request may still land, and then an executor runs it without asking anybody
            raise OutcomeUnknown(run, unanswered.call) from unanswered
        raise
    return Standing(call_id=answer.call, state=answer.state)


@router.post("/runs/{run}/calls/{call}/claim", openapi_extra=_body("The arguments that were asked for, byte for byte."))
async def claim(caller: Anyone, request: Request, run: Id, call: Id, tool: Tool, scope: InScope = "") -> Grant:
    """Claim a call that was allowed or approved. Only the first claim is granted."""
    guard = _guard(caller, scope, run)
    ticket = await guard.admit(AWAITING, tool, await request.body(), call, kind=events.Execution)
    within = int((ticket.start_by - time.monotonic()) * 1000)
    return Grant(call_id=ticket.call, nonce=ticket.nonce.hex(), start_within_ms=within)


@router.post("/runs/{run}/calls/{call}/result", response_model=Reported, openapi_extra=_body("The result or error."))
async def report(
    caller: Anyone,
    request: Request,
    run: Id,
    call: Id,
    nonce: Annotated[str, Query(pattern="^[0-9a-f]{32}$")],
    status: events.ResultStatus,
    elapsed_ms: Annotated[int, Query(alias="elapsedMs", ge=0, le=MAX_NUMBER // 1000)] = 0,
    cost: Annotated[str, Query(pattern=r"^([0-9]{1,18}(\.[0-9]{1,18})?)?$")] = "",
    scope: InScope = "",
) -> Response:
    """Record what came of a claim. Show the model only the result that this gives back."""
    guard, ticket = _guard(caller, scope, run), Claim(call, bytes.fromhex(nonce))
    # The gate reviews nothing of a call that has no outcome, so nothing of it may come back.
    payload = await request.body() if status in ("succeeded", "failed") else b""
    masked = await guard.report(AWAITING, ticket, status, payload, elapsed_ms / 1000, Decimal(cost) if cost else None)
    return Response(b'{"result":%s}' % (masked or payload or b"null"), media_type="application/json")


@router.get("/runs/{run}/calls/{call}/state")
async def wait(
    caller: Anyone,
    run: Id,
    call: Id,
    wait: Annotated[float, Query(ge=0, le=LONGEST_WAIT, description="Seconds to wait while it is held.")] = 0,
    scope: InScope = "",
) -> Standing:
    """How a call stands. It is `none` if there is no such call."""
    return Standing(call_id=call, state=await leaves(caller.live, caller.acting_in(scope), run, call, "held", wait))


@router.post("/runs/{run}/calls/{call}/cancel")
async def cancel(caller: Anyone, run: Id, call: Id, scope: InScope = "") -> Standing:
    """Withdraw a call that has not been claimed."""
    return Standing(call_id=call, state=(await _require(caller, scope, events.Cancel(run=run, call=call))).state)


@router.post("/runs/{run}/end", openapi_extra=_body('Optional: {"text": what the agent says it did, "claims": [...]}'))
async def end_run(caller: Anyone, request: Request, run: Id, scope: InScope = "") -> RunState:
    """End a run. It stays open if it has held calls."""
    answer = await _require(caller, scope, events.RunEnd(run=run), await request.body())
    return RunState(run_id=run, open=answer.decision != "ALLOW")


async def leaves(live: Live, scope: str, run: str, call: str, state: str, timeout: float) -> CallState:
    """The call's state, once that is another or the time is up."""
    deadline = time.monotonic() + timeout
    while True:
        version = live.version
        found = await run_in_threadpool(_state_of, live, scope, run, call)
        if found != state or (left := deadline - time.monotonic()) <= 0 or live.stopping.is_set():
            return found
        await live.changed(version, left)


def _state_of(live: Live, scope: str, run: str, call: str) -> CallState:
    """The gate knows an open run sooner than the index does."""
    known = live.state(live.connection.partition(scope)).scopes.get(scope)
    if known and (memory := known.runs.get(run)):
        found = memory.calls.get(memory.aliases.get(call, call))
        return found.state if found else "none"
    rows = live.history.index.select(CallRow, "id = ? AND run = ? AND scope = ?", call, run, scope)
    return cast(CallState, rows[0].state) if rows else "none"


def _has_executor(live: Live, scope: str, tool: str) -> bool:
    state = live.state(live.connection.partition(scope))
    policy = state.policy(state.scopes.get(scope) or state.scopes[""])
    return bool(policy and tool in policy.tools and policy.tools[tool].executor)


def _guard(caller: Caller, scope: str, run: str) -> Guard:
    return Guard(caller.live.connection, caller.signer, caller.acting_in(scope), run)


async def _require(caller: Caller, scope: str, event: events.RunEvent, payload: bytes = b"") -> Answer:
    event.scope = caller.acting_in(scope)
    answer = await caller.live.connection.ask(AWAITING, caller.signer, event, payload)
    if answer.decision == "BLOCK":
        raise NotPermitted(event.run)
    return answer
