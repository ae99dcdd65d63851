"""The JSON API for agents and executors. It goes through the same guard as the SDK, and tells no reason."""

import os
import time
from collections.abc import AsyncIterator
from decimal import Decimal
from hashlib import sha256
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from opentelemetry import context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from callgate.client.guard import Guard, call_id
from callgate.client.modes import AWAITING
from callgate.client.signature import encode_arguments
from callgate.client.transport.http_log import LONGEST_WAIT
from callgate.errors import NotPermitted, OutcomeUnknown, Unavailable
from callgate.inspection.credentials.in_names import public_name
from callgate.records import events
from callgate.records.events import COST
from callgate.records.identifiers import dated_run_id
from callgate.records.payload import MAX_PAYLOAD
from callgate.records.verdicts import Answer
from callgate.web.access import Anyone, ApiCaller, InScope, Sender
from callgate.web.call_state import wait_for_change
from callgate.web.http_errors import HttpError
from callgate.web.log_watcher import LogWatcher
from callgate.web.models import (
    MAX_NUMBER,
    CallerIdentity,
    CallStatus,
    ClaimResponse,
    Id,
    Name,
    ResultResponse,
    RunState,
    StartForm,
)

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
async def session(caller: Anyone) -> CallerIdentity:
    """Whose the credential is."""
    return CallerIdentity(principal=caller.principal, scope=caller.scope, kinds=sorted(caller.kinds))


@router.post("/runs")
async def start_run(caller: Sender, form: StartForm, scope: InScope = "") -> RunState:
    """Start a run, or rejoin an open one."""
    run = form.id or dated_run_id(caller.watcher.connection.transport.now(), os.urandom(6))
    event = events.RunStart(run=run, purpose=form.purpose, on_behalf_of=form.on_behalf_of, read_only=form.read_only)
    about = form.model_dump(include={"request", "target"}, exclude_defaults=True)
    await _require(caller, scope, event, encode_arguments(about) if about else b"")
    return RunState(run_id=event.run, open=True)


@router.post("/runs/{run}/calls", openapi_extra=_body("The arguments."), dependencies=[Depends(_in_trace)])
async def ask(caller: Sender, request: Request, run: Id, tool: Tool, id: Name = "", scope: InScope = "") -> CallStatus:
    """Ask whether a call may run. Even a yes is only a notice: claim the call before running it."""
    guard = _guard(caller, scope, run)
    try:
        answer = await guard.ask(AWAITING, tool, await request.body(), call_id(id or None))
    except Unavailable as unanswered:
        # The request may still land, and then an executor runs it without asking anybody.
        if _has_executor(caller.watcher, caller.acting_in(scope), tool):
            raise OutcomeUnknown(run, unanswered.call) from unanswered
        raise
    return CallStatus(call_id=answer.call, state=answer.state)


@router.post("/runs/{run}/calls/{call}/claim", openapi_extra=_body("The arguments that were asked for, byte for byte."))
async def claim(caller: Sender, request: Request, run: Id, call: Id, tool: Tool, scope: InScope = "") -> ClaimResponse:
    """Claim a call that was allowed or approved. Only the first claim is granted."""
    guard = _guard(caller, scope, run)
    # The caller runs the tool, so it is told how long it has to start.
    granted = await guard.admit(AWAITING, tool, await request.body(), call, kind=events.Execution)
    within = int((granted.start_by - time.monotonic()) * 1000)
    return ClaimResponse(call_id=granted.call, nonce=granted.nonce.hex(), start_within_ms=within)


@router.post(
    "/runs/{run}/calls/{call}/result", response_model=ResultResponse, openapi_extra=_body("The result or error.")
)
async def report(
    caller: Sender,
    request: Request,
    run: Id,
    call: Id,
    nonce: Annotated[str, Query(pattern="^[0-9a-f]{32}$")],
    status: events.ResultStatus,
    elapsed_ms: Annotated[int, Query(alias="elapsedMs", ge=0, le=MAX_NUMBER // 1000)] = 0,
    cost: Annotated[str, Query(pattern=f"^({COST.pattern})?$")] = "",
    scope: InScope = "",
) -> Response:
    """Record what came of a claim. Show the model only the result that this gives back."""
    started = _guard(caller, scope, run).resume(call, bytes.fromhex(nonce), elapsed_ms / 1000)
    try:
        # The gate reviews nothing of a call that has no outcome, so nothing of it may come back.
        payload, oversize = await _result(request) if status in ("succeeded", "failed") else (b"", None)
    except HttpError:  # it is too large even to be counted
        await started.unknown(AWAITING)
        raise
    amount = Decimal(cost) if cost else None
    masked = await started.report(AWAITING, status, payload, amount, oversize)
    more = b',"oversize":%d' % oversize[0] if oversize else b""
    return Response(b'{"result":%s%s}' % (masked or payload or b"null", more), media_type="application/json")


@router.get("/runs/{run}/calls/{call}/state")
async def wait(
    caller: Anyone,
    run: Id,
    call: Id,
    wait: Annotated[float, Query(ge=0, le=LONGEST_WAIT, description="Seconds to wait while it is held.")] = 0,
    scope: InScope = "",
) -> CallStatus:
    """How a call stands. It is `none` if there is no such call."""
    return CallStatus(
        call_id=call, state=await wait_for_change(caller, scope, public_name(run), public_name(call), "held", wait)
    )


@router.post("/runs/{run}/calls/{call}/cancel")
async def cancel(caller: Sender, run: Id, call: Id, scope: InScope = "") -> CallStatus:
    """Withdraw a call that has not been claimed."""
    return CallStatus(call_id=call, state=(await _require(caller, scope, events.Cancel(run=run, call=call))).state)


@router.post("/runs/{run}/end", openapi_extra=_body('Optional: {"text": what the agent says it did, "claims": [...]}'))
async def end_run(caller: Sender, request: Request, run: Id, scope: InScope = "") -> RunState:
    """End a run. It stays open if it has held calls."""
    answer = await _require(caller, scope, events.RunEnd(run=run), await request.body())
    return RunState(run_id=run, open=answer.decision != "ALLOW")


async def _result(request: Request) -> tuple[bytes, tuple[int, str] | None]:
    """The body or, past the limit of a payload, only its size and SHA-256."""
    body, digest, size = bytearray(), sha256(), 0
    async for chunk in request.stream():
        size += len(chunk)
        body += chunk
        if size > MAX_PAYLOAD:
            digest.update(body)
            body.clear()
    return bytes(body), (size, digest.hexdigest()) if size > MAX_PAYLOAD else None


def _has_executor(watcher: LogWatcher, scope: str, tool: str) -> bool:
    """Goes by the policy as it was last read, since a log that gives no answer may not show it either."""
    policy = watcher.last_state(watcher.connection.partition(scope)).policy_of(scope)
    return bool(policy and tool in policy.tools and policy.tools[tool].executor)


def _guard(caller: ApiCaller, scope: str, run: str) -> Guard:
    return Guard(caller.watcher.connection, caller.signer, caller.acting_in(scope), run)


async def _require(caller: ApiCaller, scope: str, event: events.RunEvent, payload: bytes = b"") -> Answer:
    event.scope = caller.acting_in(scope)
    answer = await caller.watcher.connection.ask(AWAITING, caller.signer, event, payload)
    if answer.decision == "BLOCK":
        raise NotPermitted(event.run)
    return answer
