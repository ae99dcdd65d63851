"""The guard: the one route to a tool. The SDK, executors, adapters, hooks, the MCP proxy and the HTTP API all use it.

A call passes through three steps:

1. `Guard.admit` sends the gate the argument bytes with a fresh nonce. It gives a `GrantedClaim` only for a grant that
   names that nonce, that tool and those bytes.
2. `Guard.start` spends the claim: once, in the process that made it, and before the grant runs out.
3. The `StartedCall` that it returns records the outcome (`started_call.py`).

`Guard.perform` does the last two around a tool that runs in this process. Every failure before the start ends with
the tool not running, and no failure after it reads as a refusal.
"""

import os
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, TypeVar

from callgate.client.connection import Connection
from callgate.client.modes import BLOCKING, WaitMode
from callgate.client.results import as_json, describe, drained, screened
from callgate.client.started_call import StartedCall
from callgate.client.tool_errors import is_lost
from callgate.errors import (
    ApprovalPending,
    CallError,
    MaskInArguments,
    MayHaveRun,
    NotPermitted,
    OutcomeUnknown,
    ResultWithheld,
    Unavailable,
    UsageError,
)
from callgate.inspection.credentials.in_names import public_name
from callgate.log.protocol import run_now
from callgate.proof.seals import Signer
from callgate.records.events import Execution, Intent, Result
from callgate.records.identifiers import is_name
from callgate.records.payload import MAX_PAYLOAD, loads
from callgate.records.verdicts import Answer, Grant, Verdict

T = TypeVar("T")

# A tool that starts within this many seconds of its grant has waited no longer than a verdict may be on its way.
_LONGEST_QUEUE = 0.1

# Takes the argument bytes that were decided, and gives the function that runs the tool on them. It must have no effect.
Prepare = Callable[[bytes], Callable[[], Awaitable[Any]]]


@dataclass
class ActiveCall:
    """The call that a tool is running for."""

    run: str
    id: str
    cost: Decimal | int | float | None = None  # a tool may set what it really cost

    @property
    def key(self) -> str:
        """An idempotency key for the target system: unique even where the caller chose the id."""
        return f"{self.run}/{self.id}"


_active: ContextVar[ActiveCall] = ContextVar("callgate_call")
_dispatch: ContextVar["_Dispatch | None"] = ContextVar("callgate_dispatch", default=None)


def current_call() -> ActiveCall:
    """Inside a guarded tool, the call that it is running for."""
    try:
        return _active.get()
    except LookupError:
        raise UsageError("current_call() works only inside a guarded tool") from None


@dataclass(frozen=True)
class GrantedClaim:
    """A claim that the gate granted. It can start a tool once, and only through the guard that made it."""

    call: str
    nonce: bytes
    kind: type[Intent | Execution]
    tool: str
    args: bytes
    start_by: float
    process: int = field(default_factory=os.getpid)  # a forked child has a copy of the claim, and no right to it


@dataclass(frozen=True)
class MaskedResult:
    """A result from which credentials were taken out, as plain JSON values."""

    value: Any
    raw: bytes


@dataclass
class _Dispatch:
    """A call that the guard has started, and whose tool may still be waiting for a thread."""

    guard: "Guard"
    claim: GrantedClaim
    started: StartedCall
    refusal: CallError | None = None  # from the gate, when the call was claimed again


def start_in_thread(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Call the function of the active call's tool, on the thread that it was given.

    In a busy pool a tool may wait long for its thread, and miss a freeze or a revocation. So one that has waited gives
    its claim back, and starts only if the gate grants it again.
    """
    dispatch = _dispatch.get()
    _dispatch.set(None)  # from here on the tool is running, and its claim must never be given back
    if dispatch and dispatch.started.elapsed > _LONGEST_QUEUE:
        guard, old = dispatch.guard, dispatch.claim
        guard.give_up(old.call, old.nonce)
        try:
            dispatch.claim = run_now(guard.admit(BLOCKING, old.tool, old.args, old.call, kind=old.kind))
            dispatch.started = guard.start(dispatch.claim)
        except CallError as refusal:
            dispatch.refusal = refusal
            raise
    return function(*args, **kwargs)


class Guard:
    """Guards the calls of one run, as one principal."""

    def __init__(self, connection: Connection, signer: Signer, scope: str, run: str) -> None:
        self._connection, self._signer, self._scope, self._run = connection, signer, scope, run
        self._unspent: dict[bytes, GrantedClaim] = {}

    async def ask(self, mode: WaitMode, tool: str, args: bytes, call: str, wait: float = 0) -> Verdict:
        """Ask whether a call may run, without claiming it. Even a yes is only a notice, on which nothing may run."""
        answer, _ = await self._until_answered(mode, Intent, tool, args, call, wait, claims=False)
        if isinstance(answer, Verdict) and answer.state == "granted":
            return answer
        raise self._error(answer, call, args)

    async def admit(
        self,
        mode: WaitMode,
        tool: str,
        args: bytes,
        call: str,
        wait: float = 0,
        kind: type[Intent | Execution] = Intent,
    ) -> GrantedClaim:
        """Ask and claim in one round trip or, with `kind=Execution`, claim what somebody else asked for."""
        answer, claim = await self._until_answered(mode, kind, tool, args, call, wait, claims=True)
        if claim is None:
            raise self._error(answer, call, args)
        self._unspent[claim.nonce] = claim
        return claim

    def start(self, claim: GrantedClaim) -> StartedCall:
        """Spend the claim. The tool must start at once, and the caller must end the call that this returns."""
        if self._unspent.pop(claim.nonce, None) is not claim or claim.process != os.getpid():
            raise NotPermitted(self._run, claim.call)
        if time.monotonic() > claim.start_by:
            self.give_up(claim.call, claim.nonce)
            raise Unavailable(self._run, claim.call)
        return StartedCall(self._connection, self._signer, self._scope, self._run, claim.call, claim.nonce)

    def resume(self, call: str, nonce: bytes, elapsed: float = 0) -> StartedCall:
        """Rebuild a call that was started elsewhere, in order to end it. `elapsed` is how long its tool took.

        This gives no leave to run anything, and the gate takes an outcome only with the nonce of the call's claim.
        """
        return StartedCall(self._connection, self._signer, self._scope, self._run, call, nonce, elapsed)

    def withdraw(self, claim: GrantedClaim) -> None:
        """Give back a claim that was not spent."""
        if self._unspent.pop(claim.nonce, None) and claim.process == os.getpid():
            self.give_up(claim.call, claim.nonce)

    async def perform(self, mode: WaitMode, claim: GrantedClaim, prepare: Prepare) -> Any:
        """Run the tool on the bytes that were decided. Returns its result, as a `MaskedResult` if that was changed."""
        try:
            body = prepare(claim.args)
        except Exception as error:
            self.withdraw(claim)
            raise NotPermitted(self._run, claim.call) from error
        active, dispatch = ActiveCall(self._run, claim.call), _Dispatch(self, claim, self.start(claim))
        tokens, failure, has_returned = (_active.set(active), _dispatch.set(dispatch)), None, False
        try:
            result = await body()
            has_returned = True
            result = drained(result)
        except BaseException as error:
            failure = error
        finally:
            _active.reset(tokens[0])
            _dispatch.reset(tokens[1])
        if dispatch.refusal:
            raise dispatch.refusal
        claim, started = dispatch.claim, dispatch.started
        started.stop_timer()

        if failure is None:
            masked = await started.report(mode, "succeeded", as_json(result), active.cost)
            return result if masked is None else MaskedResult(loads(masked), masked)
        if isinstance(failure, MayHaveRun) or not isinstance(failure, Exception):
            # It was interrupted, or says that it cannot tell. It may have had its effect all the same.
            started.interrupted()
            raise (not isinstance(failure, MayHaveRun) and screened(failure)) or OutcomeUnknown(self._run, claim.call)
        # The gate takes a write whose answer was lost as unknown, not as failed. So it is with a tool that returned
        # an iterator, which then raised.
        described = describe(failure) | ({"lost": True} if has_returned or is_lost(failure) else {})
        masked = await started.report(mode, "failed", as_json(described), active.cost)
        if masked is not None and loads(masked) | {"causes": None} == described | {"causes": None}:
            # The credential is only in what led to the error, so the caller can have the error without that.
            failure.__cause__ = failure.__context__ = masked = None
        if masked is None and not isinstance(failure, CallError):
            raise failure
        # Its text holds a credential, or it is a nested call's refusal and would read as this call's.
        raise ResultWithheld(self._run, claim.call)

    async def refuse(self, mode: WaitMode, tool: str, why: str, args: bytes) -> NotPermitted:
        """Put on record a refusal for a cause that the gate cannot see, under a name that no policy declares."""
        call = call_id(None)
        with suppress(CallError):
            await self.ask(mode, f"{public_name(tool)[:128]} ({why})", args, call)
        return NotPermitted(self._run, call)

    async def _until_answered(
        self,
        mode: WaitMode,
        kind: type[Intent | Execution],
        tool: str,
        args: bytes,
        call: str,
        wait: float,
        claims: bool,
    ) -> tuple[Answer, GrantedClaim | None]:
        if not is_name(call):
            raise UsageError("a call id has 1 to 256 printable characters")
        if not is_name(tool):  # a model may invent any name, and the refusal should still be on record
            tool = ascii(public_name(tool))[:200]
        deadline = time.monotonic() + wait
        while True:
            nonce = os.urandom(16) if claims else b""
            event = kind(scope=self._scope, run=self._run, call=call, tool=tool, nonce=nonce)
            if isinstance(event, Intent):
                event.trace, event.oversize = _traceparent(), len(args) if len(args) > MAX_PAYLOAD else 0
            sent = time.monotonic()
            try:
                answer = await self._connection.ask(
                    mode, self._signer, event, args if len(args) <= MAX_PAYLOAD else b""
                )
            except BaseException as error:
                if claims:
                    self.give_up(call, nonce)
                if isinstance(error, Exception):
                    raise Unavailable(self._run, event.call) from error
                raise
            if isinstance(answer, Grant) and claims:
                if (answer.nonce, answer.tool, answer.digest) != (nonce, event.tool, event.digest):
                    raise NotPermitted(self._run, event.call)
                return answer, GrantedClaim(answer.call, nonce, kind, tool, args, sent + answer.duration / 1e6)
            if answer.state != "held" or (left := deadline - time.monotonic()) <= 0:
                return answer, None
            call = answer.call
            try:
                await mode.wait(self._connection.transport.watch(answer), min(left, 86400))
            except TimeoutError:
                if time.monotonic() >= deadline:
                    return answer, None

    def give_up(self, call: str, nonce: bytes) -> None:
        """Cancel a claim without waiting. One that timed out can still land, so this works in either order."""
        event = Result(scope=self._scope, run=self._run, call=call, nonce=nonce, status="not_started")
        self._connection.post(self._signer, event)

    def _error(self, answer: Answer, call: str, args: bytes) -> Exception:
        """The error for a call that was not granted. If it has started before, the error never reads as a refusal."""
        ids = self._run, answer.call or public_name(call)
        match answer.state:
            case "held":
                return ApprovalPending(*ids)
            case "running" | "unknown":
                return OutcomeUnknown(*ids)
            case "succeeded" | "failed" | "withheld":
                return ResultWithheld(*ids)
        # A refused call's verdict has a mask only where a mask in its arguments was the one reason.
        error = (MaskInArguments if isinstance(answer, Verdict) and answer.mask else NotPermitted)(*ids)
        if len(args) > MAX_PAYLOAD:
            error.add_note(f"The arguments have {len(args)} bytes, and the limit is 8 MiB.")
        error.add_note(f"An operator can see why with: callgate explain {ids[1]}")
        return error


def call_id(chosen: str | None) -> str:
    """The id that the caller chose, or else a random one."""
    return f"call-{os.urandom(10).hex()}" if chosen is None else chosen


def _traceparent() -> str:
    """The active span's W3C trace context. OpenTelemetry is slow to import, so it is used only if already loaded."""
    current = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    span = current().get_span_context() if current else None
    return f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}" if span and span.is_valid else ""
