"""A run: one task of one agent, with its calls.

`Run` sends the run's own events (start, delegation, cancellation and end), and takes each call to its `Guard`. The
methods that have no `mode` parameter are for users. Those that have one serve the adapters, the hooks and the proxy.
"""

import logging
import os
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, Self

from msgspec.structs import replace

from callgate.client.base import Client
from callgate.client.durations import Duration, time_to_live
from callgate.client.event_fields import narrowed, need_sendable
from callgate.client.feeds import await_artifact
from callgate.client.guard import GrantedClaim, Guard, MaskedResult, Prepare, call_id
from callgate.client.modes import AWAITING, BLOCKING, WaitMode
from callgate.client.signature import encode_arguments
from callgate.client.tools import GuardedFunction, invoke
from callgate.errors import (
    ApprovalPending,
    LedgerDamaged,
    LogUnavailable,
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
from callgate.records.artifacts import AssuranceArtifact
from callgate.records.events import Cancel, Event, Revocation, RunEnd, RunStart
from callgate.records.identifiers import dated_run_id, is_name
from callgate.records.payload import MAX_PAYLOAD, loads

Arguments = Mapping[str, Any] | bytes

_REMEMBERED = 64

logger = logging.getLogger("callgate")
# The runs that this thread or task is inside, innermost last.
entered: ContextVar[tuple["Run", ...]] = ContextVar("callgate_runs", default=())


class Run:
    """Made by `gate.run`. It starts on `with`, or on its first call."""

    def __init__(
        self, gate: Client, principal: str | None, start: RunStart, about: dict[str, str], wait: float, keep_open: bool
    ) -> None:
        if start.run and not is_name(start.run):
            raise UsageError("a run id has 1 to 256 printable characters")
        start.run = public_name(start.run)
        self.gate, self.wait = gate, wait
        self._principal, self._start, self._keep_open = principal, start, keep_open
        self._about = encode_arguments(about) if about else b""
        if len(self._about) > MAX_PAYLOAD:
            raise UsageError(f"the request has {len(self._about)} bytes, and the limit is 8 MiB")
        self._guard: Guard | None = None
        self._ended = False
        self._conclusion: dict[str, Any] = {}
        self._results: OrderedDict[str, Any] = OrderedDict()
        self._unexecuted: set[str] = set()  # the calls of grants that `request` gave
        self._held: dict[tuple[str, bytes], str] = {}

    @property
    def id(self) -> str:
        """The run's id. Give it to `gate.run(id=)` to rejoin the run, from any process."""
        if not self._start.run:
            self._start.run = dated_run_id(self.gate.connection.transport.now(), os.urandom(6))
        return self._start.run

    @property
    def signer(self) -> Signer:
        return self.gate.signer(self._principal)

    def __enter__(self) -> Self:
        run_now(self.open(BLOCKING))
        entered.set((*entered.get(), self))
        return self

    async def __aenter__(self) -> Self:
        await self.open(AWAITING)
        entered.set((*entered.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        run_now(self._leave(BLOCKING))

    async def __aexit__(self, *_: object) -> None:
        await self._leave(AWAITING)

    def call(self, tool: str | Callable[..., Any], args: Arguments, *, id: str | None = None, **context: Any) -> Any:
        """Call a `@gate.tool` by name. As with the function itself, an async tool's call must be awaited."""
        known = self.gate.find_tool(tool)
        if known and known.is_async:
            return self.acall(tool, args, id=id, **context)
        return run_now(self._call(BLOCKING, tool, args, id, context))

    async def acall(
        self, tool: str | Callable[..., Any], args: Arguments, *, id: str | None = None, **context: Any
    ) -> Any:
        return await self._call(AWAITING, tool, args, id, context)

    def guard(self, tool: str, args: Arguments, body: Callable[[Any], Any], *, id: str | None = None) -> Any:
        """Guard a tool that is not a `@gate.tool`. `body` gets the arguments that were decided, as JSON values."""
        return run_now(self._guarded(BLOCKING, tool, args, body, id))

    async def aguard(self, tool: str, args: Arguments, body: Callable[[Any], Any], *, id: str | None = None) -> Any:
        return await self._guarded(AWAITING, tool, args, body, id)

    def submit(self, tool: str, args: Arguments, *, id: str | None = None) -> str:
        """Ask for a call that an executor will claim and run. Returns the call's id once it is allowed."""
        return run_now(self._enqueue(BLOCKING, tool, args, id))

    async def asubmit(self, tool: str, args: Arguments, *, id: str | None = None) -> str:
        return await self._enqueue(AWAITING, tool, args, id)

    def cancel(self, call: str) -> None:
        """Withdraw a call that is held or not yet claimed."""
        run_now(self._require(BLOCKING, Cancel(run=self.id, call=call)))

    def delegate(
        self, principal: str, *, tools: Sequence[str] | None = None, resources: Sequence[str] | None = None,
        ttl: Duration | None = None, read_only: bool = False,
    ) -> "Run":  # fmt: skip
        """Start a child run with at most this run's rights. Its labels and facts are this run's."""
        run_now(self.open(BLOCKING))
        start = RunStart(run="", parent=self.id, delegate=principal, read_only=read_only, ttl=time_to_live(ttl))
        start.tools, start.resources = narrowed("tools", tools), narrowed("resources", resources)
        actor = principal if self.gate.can_sign_as(principal) else self._principal
        child = Run(self.gate, actor, start, {}, self.wait, keep_open=False)
        start.run = child.id
        run_now(self._require(BLOCKING, start))
        child._guard = Guard(self.gate.connection, self.gate.signer(actor), self.gate.scope, child.id)
        return child

    async def adelegate(self, principal: str, **limits: Any) -> "Run":
        return await AWAITING.offload(partial(self.delegate, principal, **limits))

    def revoke(self) -> None:
        """Take back this run's rights, and its descendants'."""
        run_now(self._require(BLOCKING, Revocation(run=self.id)))

    def conclude(self, text: str = "", claims: Sequence[Mapping[str, Any]] = ()) -> None:
        """State what the agent did. This is sent with the run's end, and assurance checks it against the ledger."""
        self._conclusion = {"text": text, "claims": list(claims)}

    def end(self) -> bool:
        """End the run. Returns False if it stays open because it has held calls."""
        return run_now(self._end(BLOCKING))

    async def aend(self) -> bool:
        return await self._end(AWAITING)

    def artifact(self, timeout: float = 10) -> AssuranceArtifact:
        """The latest artifact of the finished run. It takes the right to read `artifacts`."""
        while self._ended and self._unexecuted:  # the run would wait for them until they expire
            with suppress(NotPermitted):
                self.cancel(self._unexecuted.pop())
        return await_artifact(self.gate.connection, self.gate.scope, self.id, timeout)

    async def open(self, mode: WaitMode) -> Guard:
        """Start or rejoin the run, if this object has not yet, and give its guard."""
        if self._guard is None:
            try:
                signer = await mode.offload(partial(self.gate.signer, self._principal))
            except (LogUnavailable, LedgerDamaged) as error:
                raise Unavailable(self._start.run) from error
            await self._require(mode, replace(self._start, run=self.id), self._about)
            self._guard = self._guard or Guard(self.gate.connection, signer, self.gate.scope, self.id)
        return self._guard

    async def admit(
        self, mode: WaitMode, tool: str, args: bytes, call: str | None = None
    ) -> tuple[Guard, GrantedClaim]:
        guard = await self.open(mode)
        return guard, await guard.admit(mode, tool, args, call_id(call), self.wait)

    async def request(self, mode: WaitMode, tool: str, args: bytes) -> str:
        """Ask for a call, and give its id. Nothing is claimed, so a holder that dies has spent nothing."""
        call = await self._submit(mode, tool, args, None)
        self._unexecuted.add(call)
        return call

    async def execute(self, mode: WaitMode, tool: str, args: bytes, prepare: Prepare, call: str) -> Any:
        """Claim and run a call that `request` gave. The gate decides it again, and lets only the first claim run."""
        try:
            self._unexecuted.remove(call)
        except KeyError:
            raise NotPermitted(self.id, call) from None
        guard = await self.open(mode)
        return await guard.perform(mode, await guard.admit(mode, tool, args, call, self.wait), prepare)

    async def call_function(
        self, mode: WaitMode, tool: GuardedFunction, args: bytes, injected: Mapping[str, Any], call: str | None
    ) -> Any:
        """Take a `@gate.tool` function through the guard. `injected` has the values of its `context=` parameters."""
        return tool.restore(await self.through(mode, tool.name, args, partial(tool.prepare, mode, injected), call))

    async def through(self, mode: WaitMode, tool: str, args: bytes, prepare: Prepare, call: str | None) -> Any:
        """Take a call through the guard. A recent call that is repeated under its id gives its result again."""
        try:
            guard, claim = await self.admit(mode, tool, args, call)
        except ResultWithheld:
            # The gate says that this very call has run. Results are not on the topics that an agent may read.
            if call and call in self._results:
                return self._results[call]
            raise
        result = await guard.perform(mode, claim, prepare)
        if call is not None:
            self._results[call] = result
            if len(self._results) > _REMEMBERED:
                self._results.popitem(last=False)
        return result

    async def _call(
        self, mode: WaitMode, tool: str | Callable[..., Any], args: Arguments, call: str | None, context: dict[str, Any]
    ) -> Any:
        known = self.gate.find_tool(tool)
        if known is None:
            if not isinstance(tool, str):
                raise UsageError(f"{tool!r} is not one of this gate's tools: decorate it with @gate.tool")
            # The gate is asked all the same, so that the attempt is on record.
            await self._require(mode, Cancel(run=self.id, call=await self._submit(mode, tool, args, call)))
            raise UsageError(f"the policy allows {tool}, but no function has that name: define it with @gate.tool")
        if stray := context.keys() - known.signature.context:
            raise TypeError(f"{', '.join(sorted(stray))} is not a context= parameter of {known.name}")
        encoded = known.signature.complete(args) if isinstance(args, bytes) else known.signature.encode(args)
        return await self.call_function(mode, known, encoded, context, call)

    async def _guarded(
        self, mode: WaitMode, tool: str, args: Arguments, body: Callable[[Any], Any], call: str | None
    ) -> Any:
        def prepare(decided: bytes) -> Callable[[], Awaitable[Any]]:
            return partial(invoke, mode, partial(body, loads(decided)))

        result = await self.through(mode, tool, _encoded(args), prepare, call)
        return result.value if isinstance(result, MaskedResult) else result

    async def _enqueue(self, mode: WaitMode, tool: str, args: Arguments, call: str | None) -> str:
        """Submit a call. An executor claims an approved call by itself, so one that is resumed may have run already."""
        key = tool, _encoded(args)
        resumed = self._held.pop(key, None) if call is None else None
        try:
            return await self._submit(mode, *key, resumed or call)
        except MayHaveRun as started:
            return started.call
        except (ApprovalPending, Unavailable) as unanswered:
            if call is None and unanswered.call:
                self._held[key] = unanswered.call
            if isinstance(unanswered, Unavailable) and unanswered.call:
                # The request may still land, and then an executor runs it without asking us.
                raise OutcomeUnknown(self.id, unanswered.call) from unanswered.__cause__
            raise
        except NotPermitted:
            if resumed is None:
                raise
        return await self._enqueue(mode, *key, None)  # the earlier request is over, and this is a new one

    async def _submit(self, mode: WaitMode, tool: str, args: Arguments, call: str | None) -> str:
        guard = await self.open(mode)
        return (await guard.ask(mode, tool, _encoded(args), call_id(call), self.wait)).call

    async def _require(self, mode: WaitMode, event: Event, payload: bytes = b"") -> str:
        """Send one of the run's own events. Like a call's, its refusal gives no reason, since a model may see it."""
        event.scope = self.gate.scope
        need_sendable(event)
        try:
            answer = await self.gate.connection.ask(mode, self.signer, event, payload)
        except (LogUnavailable, LedgerDamaged) as error:
            raise Unavailable(self.id) from error
        if answer.decision == "BLOCK":
            refusal = NotPermitted(answer.run)
            refusal.add_note(f"An operator can see why with: callgate explain {answer.run}")
            raise refusal
        return answer.decision

    async def _end(self, mode: WaitMode) -> bool:
        if not self._ended:
            payload = encode_arguments(self._conclusion) if self._conclusion else b""
            if len(payload) > MAX_PAYLOAD:
                raise UsageError(f"the run's conclusion has {len(payload)} bytes, and the limit is 8 MiB")
            self._ended = await self._require(mode, RunEnd(run=self.id), payload) == "ALLOW"
            await mode.offload(self.gate.connection.transport.refresh)
        return self._ended

    async def _leave(self, mode: WaitMode) -> None:
        """Leave the `with` block. A failure to end the run is only logged: the gate closes an idle run by itself."""
        entered.set(tuple(run for run in entered.get() if run is not self))
        if not self._keep_open:
            try:
                with suppress(NotPermitted):  # somebody else has ended it
                    await self._end(mode)
            except (Unavailable, LogUnavailable) as error:
                logger.warning("run %s was not ended: %s", self.id, error.__cause__ or error)


def _encoded(args: Arguments) -> bytes:
    return args if isinstance(args, bytes) else encode_arguments(args)
