"""The guard: the one route to a tool. The SDK, the proxy, executors and every adapter come through here."""

import os
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from decimal import Decimal
from hashlib import sha256
from typing import Any, TypeVar

from callgate.client.connection import Connection
from callgate.client.modes import BLOCKING, Mode
from callgate.client.results import as_json, describe, drained, screened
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
from callgate.records.events import Execution, Intent, Result, ResultStatus
from callgate.records.identifiers import is_name
from callgate.records.payload import MAX_PAYLOAD, loads, mask
from callgate.records.verdicts import Answer, Grant, Verdict

T = TypeVar("T")

# A tool that starts within this many seconds of its grant has waited no longer than a verdict may be on its way.
_LONGEST_QUEUE = 0.1

# From the bytes that were decided to the tool's start. Preparing must have no effect.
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
_starting: ContextVar["_Start | None"] = ContextVar("callgate_start", default=None)


def current_call() -> ActiveCall:
    """Inside a guarded tool, the call that it is running for."""
    try:
        return _active.get()
    except LookupError:
        raise UsageError("current_call() works only inside a guarded tool") from None


@dataclass(frozen=True)
class Claim:
    """What a report names. Anybody can make one, and it runs nothing."""

    call: str
    nonce: bytes


@dataclass(frozen=True)
class Ticket(Claim):
    """A claim that the gate granted. It runs a tool only while the guard that made it holds its nonce."""

    kind: type[Intent | Execution]
    tool: str
    args: bytes
    start_by: float
    process: int = field(default_factory=os.getpid)  # a forked child has a copy of the ticket, and no right to it


@dataclass(frozen=True)
class Masked:
    """A result from which credentials were taken out, as plain JSON values."""

    value: Any
    raw: bytes


@dataclass
class _Start:
    """A claimed call on its way to its tool."""

    guard: "Guard"
    ticket: Ticket
    time: float
    refusal: CallError | None = None  # from the gate, when the call was claimed again


def start_in_thread(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Call the function of the active call's tool, on the thread that it was given.

    In a busy pool a tool may wait long for its thread, and miss a freeze or a revocation. So one that has waited gives
    its claim back, and starts only if the gate grants it again.
    """
    start = _starting.get()
    _starting.set(None)  # from here on the tool is running, and its claim must never be given back
    if start and time.monotonic() - start.time > _LONGEST_QUEUE:
        guard, old = start.guard, start.ticket
        guard.give_up(old.call, old.nonce)
        try:
            start.ticket = run_now(guard.admit(BLOCKING, old.tool, old.args, old.call, kind=old.kind))
            guard.start(start.ticket)
        except CallError as refusal:
            start.refusal = refusal
            raise
        start.time = time.monotonic()
    return function(*args, **kwargs)


class Guard:
    """Guards the calls of one run, as one principal."""

    def __init__(self, connection: Connection, signer: Signer, scope: str, run: str) -> None:
        self._connection, self._signer, self._scope, self._run = connection, signer, scope, run
        self._unspent: dict[bytes, Ticket] = {}

    async def ask(self, mode: Mode, tool: str, args: bytes, call: str, wait: float = 0) -> Verdict:
        """Ask without claiming. The answer is a notice, on which nothing may run here."""
        answer, _ = await self._until_answered(mode, Intent, tool, args, call, wait, claims=False)
        if isinstance(answer, Verdict) and answer.state == "granted":
            return answer
        raise self._error(answer, call, args)

    async def admit(
        self, mode: Mode, tool: str, args: bytes, call: str, wait: float = 0, kind: type[Intent | Execution] = Intent
    ) -> Ticket:
        """Ask and claim in one round trip or, with `kind=Execution`, claim what somebody else asked for."""
        answer, ticket = await self._until_answered(mode, kind, tool, args, call, wait, claims=True)
        if ticket is None:
            raise self._error(answer, call, args)
        self._unspent[ticket.nonce] = ticket
        return ticket

    def start(self, ticket: Ticket) -> None:
        """Spend the ticket. The tool must start at once, and `report` must follow."""
        if self._unspent.pop(ticket.nonce, None) is not ticket or ticket.process != os.getpid():
            raise NotPermitted(self._run, ticket.call)
        if time.monotonic() > ticket.start_by:
            self.give_up(ticket.call, ticket.nonce)
            raise Unavailable(self._run, ticket.call)

    def withdraw(self, ticket: Ticket) -> None:
        """Give back a ticket that was not spent."""
        if self._unspent.pop(ticket.nonce, None) and ticket.process == os.getpid():
            self.give_up(ticket.call, ticket.nonce)

    async def perform(self, mode: Mode, ticket: Ticket, prepare: Prepare) -> Any:
        """Run the tool on the bytes that were decided. Returns its own result, or a Masked one."""
        try:
            body = prepare(ticket.args)
        except Exception as error:
            self.withdraw(ticket)
            raise NotPermitted(self._run, ticket.call) from error
        self.start(ticket)
        active, start = ActiveCall(self._run, ticket.call), _Start(self, ticket, time.monotonic())
        tokens, failure, has_returned = (_active.set(active), _starting.set(start)), None, False
        try:
            result = await body()
            has_returned = True
            result = drained(result)
        except BaseException as error:
            failure = error
        finally:
            _active.reset(tokens[0])
            _starting.reset(tokens[1])
        if start.refusal:
            raise start.refusal
        ticket, elapsed = start.ticket, time.monotonic() - start.time

        if failure is None:
            masked = await self.report(mode, ticket, "succeeded", as_json(result), elapsed, active.cost)
            return result if masked is None else Masked(loads(masked), masked)
        if isinstance(failure, MayHaveRun) or not isinstance(failure, Exception):
            # It was interrupted, or says that it cannot tell. It may have had its effect all the same.
            self.interrupted(ticket)
            raise (not isinstance(failure, MayHaveRun) and screened(failure)) or OutcomeUnknown(self._run, ticket.call)
        # The gate takes a write whose answer was lost as unknown, not as failed. So it is with a tool that returned
        # an iterator, which then raised.
        described = describe(failure) | ({"lost": True} if has_returned or is_lost(failure) else {})
        masked = await self.report(mode, ticket, "failed", as_json(described), elapsed, active.cost)
        if masked is not None and loads(masked) | {"causes": None} == described | {"causes": None}:
            # The credential is only in what led to the error, so the caller can have the error without that.
            failure.__cause__ = failure.__context__ = masked = None
        if masked is None and not isinstance(failure, CallError):
            raise failure
        # Its text holds a credential, or it is a nested call's refusal and would read as this call's.
        raise ResultWithheld(self._run, ticket.call)

    async def report(
        self,
        mode: Mode,
        ticket: Claim,
        status: ResultStatus,
        payload: bytes,
        elapsed: float,
        cost: Decimal | int | float | None = None,
        oversize: tuple[int, str] | None = None,
    ) -> bytes | None:
        """Record what came of a started call. Returns what to show instead of the payload, if that must differ.

        `oversize` is the size and SHA-256 of a payload that was too large to keep.
        """
        event = Result(scope=self._scope, run=self._run, call=ticket.call, nonce=ticket.nonce, status=status)
        event.elapsed = int(elapsed * 1e6)
        if cost is not None:
            event.cost = _plain(cost)
        if len(payload) > MAX_PAYLOAD:
            oversize = len(payload), sha256(payload).hexdigest()
        if oversize:
            event.oversize, payload = oversize[0], b'{"sha256":"%s"}' % oversize[1].encode()
        try:
            answer = await self._connection.ask(mode, self._signer, event, payload)
        except Exception as error:
            raise OutcomeUnknown(self._run, ticket.call) from error
        if not isinstance(answer, Verdict) or answer.decision != "ALLOW":
            known = answer.state in ("withheld", "succeeded", "failed")
            raise (ResultWithheld if known else OutcomeUnknown)(self._run, ticket.call)
        return mask(payload, list(zip(answer.mask[::2], answer.mask[1::2], strict=True))) if answer.mask else None

    def interrupted(self, ticket: Ticket) -> None:
        """Record, without waiting, that nobody can tell what came of a started call."""
        self._post(Result(run=self._run, call=ticket.call, nonce=ticket.nonce, status="unknown"))

    async def refuse(self, mode: Mode, tool: str, why: str, args: bytes) -> NotPermitted:
        """Put on record a refusal for a cause that the gate cannot see, under a name that no policy declares."""
        call = call_id(None)
        with suppress(CallError):
            await self.ask(mode, f"{public_name(tool)[:128]} ({why})", args, call)
        return NotPermitted(self._run, call)

    async def _until_answered(
        self, mode: Mode, kind: type[Intent | Execution], tool: str, args: bytes, call: str, wait: float, claims: bool
    ) -> tuple[Answer, Ticket | None]:
        if not is_name(call):
            raise UsageError("a call id has 1 to 256 printable characters")
        if not is_name(tool):  # a model may invent any name, and the refusal should still be on record
            tool = ascii(public_name(tool))[:200]
        patience = time.monotonic() + wait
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
                return answer, Ticket(answer.call, nonce, kind, tool, args, sent + answer.duration / 1e6)
            if answer.state != "held" or (left := patience - time.monotonic()) <= 0:
                return answer, None
            call = answer.call
            try:
                await mode.wait(self._connection.transport.watch(answer), min(left, 86400))
            except TimeoutError:
                if time.monotonic() >= patience:
                    return answer, None

    def give_up(self, call: str, nonce: bytes) -> None:
        """A send that timed out can still land. This cancels its claim whichever of the two arrives first."""
        self._post(Result(run=self._run, call=call, nonce=nonce, status="not_started"))

    def _post(self, event: Result) -> None:
        event.scope = self._scope
        envelope = self._connection.envelope(self._signer, event)
        envelope.answer.cancel()
        self._connection.transport.post(envelope)

    def _error(self, answer: Answer, call: str, args: bytes) -> Exception:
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
    return f"call-{os.urandom(10).hex()}" if chosen is None else chosen


def _plain(cost: object) -> str:
    """With at most 18 decimals. What is no amount becomes text that the gate refuses."""
    if isinstance(cost, Decimal | int | float):
        with suppress(ArithmeticError, ValueError):
            if 0 <= (amount := Decimal(str(cost))) < 10**18:
                return f"{amount:z.18f}".rstrip("0").rstrip(".")
    return "?"


def _traceparent() -> str:
    """The active span's. A program that has not imported OpenTelemetry has none, and does not pay for the import."""
    current = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    span = current().get_span_context() if current else None
    return f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}" if span and span.is_valid else ""
