"""Takes an MCP `tools/call` request through the guard and on to the server. `ToolCalls._guarded` has the steps."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from callgate.client.guard import GrantedClaim, Guard, call_id
from callgate.client.modes import AWAITING, WaitMode
from callgate.client.run import Run
from callgate.errors import ApprovalPending, CallError, MayHaveRun, NotPermitted, Unavailable
from callgate.mcp import http_headers, jsonrpc, rawjson
from callgate.mcp.catalog import Catalog, CatalogEntry, ambiguity
from callgate.mcp.host.run import ClientRun
from callgate.mcp.jsonrpc import MalformedMessage, Message
from callgate.mcp.outcomes import Outcomes, told
from callgate.mcp.upstream import Deliver, Headers, NotSent, ServerFailed, Upstream
from callgate.records.identifiers import is_name

T = TypeVar("T")

# The `_meta` keys under which a client may name a call, so that sending it again can never run it again.
CALL_KEYS = ("callgate/call", "claudecode/toolUseId")

logger = logging.getLogger("callgate")


@dataclass
class McpClient:
    """One client, over however many connections."""

    run: ClientRun
    outcomes: Outcomes = field(default_factory=Outcomes)


@dataclass
class Exchange:
    """One request of a caller, until it is answered."""

    request: Message
    caller: McpClient
    deliver: Deliver
    headers: Headers | None = None  # None: it did not come over HTTP
    is_held: bool = False


@dataclass(frozen=True)
class ProxyOptions:
    prefix: str = ""  # before the server's names for tools, in the policy
    wait: float = 25  # for an approval
    timeout: float = 120  # for the answer to anything but a call


class _Inline(WaitMode):
    """Commits on the event loop, which saves two hand-overs between threads when nothing else needs the loop."""

    async def wait(self, future: Future[T], timeout: float) -> T:
        return await AWAITING.wait(future, timeout)


INLINE = _Inline()


class ToolCalls:
    def __init__(self, server: Upstream, catalog: Catalog, options: ProxyOptions, mode: Callable[[], WaitMode]) -> None:
        self._server, self._catalog, self._options, self._mode = server, catalog, options, mode
        self._ever_held: set[str] = set()

    async def answer(self, exchange: Exchange) -> Message:
        request = exchange.request
        if not isinstance(request.params.get("name"), str):
            raise MalformedMessage(jsonrpc.INVALID_PARAMS, "a call names its tool", request.id)
        try:
            return await self._guarded(exchange)
        except CallError as error:
            if error.call or error.run:
                logger.info("%r: %s. See: callgate explain %s", request.params["name"], error, error.call or error.run)
            return told(request, error)

    async def _guarded(self, exchange: Exchange) -> Message:
        request, caller = exchange.request, exchange.caller
        tool = self._catalog.prefix + request.params["name"]
        # Without its padding, a call that is repeated has the same bytes and so finds its hold.
        given = b"{}" if request.params.get("arguments") is None else request.part("params", "arguments")
        args = rawjson.compact(given)

        # 1. Check what the gate cannot see: the tool's definition, and how the request might be read otherwise.
        run = caller.run.ready() or await asyncio.to_thread(caller.run.join)
        entry = await self._checked(exchange, run, tool, args)
        mirrored = self._mirrored(exchange, entry)

        # 2. Ask the gate. A call that goes on after asking for input is the same call, decided again.
        paused = caller.outcomes.resume((tool, args))
        try:
            if paused:
                await paused.not_started(self._mode())
            guard, claim = await self._admit(exchange, run, tool, args, paused.id if paused else None)
        except (NotPermitted, Unavailable) as error:
            raise MayHaveRun(error.run, error.call) if paused else error from None

        # 3. The server gets the bytes that were decided, and whatever happens next leaves an outcome.
        outgoing = request if claim.args == given else request.with_part(claim.args, "params", "arguments")
        started = guard.start(claim)
        try:
            async with asyncio.timeout(entry.timeout):
                response = await self._server.request(outgoing, exchange.deliver, mirrored)
        except NotSent as failure:
            logger.warning("%s", failure)
            await started.not_started(self._mode())
            raise Unavailable(run.id, claim.call) from None
        except BaseException as failure:
            started.interrupted()
            if not isinstance(failure, Exception):
                raise
            logger.warning("%s", failure if isinstance(failure, ServerFailed) else "the server did not answer in time")
            raise MayHaveRun(run.id, claim.call) from None
        return await caller.outcomes.first(self._mode(), (tool, args), started, response)

    async def _checked(self, exchange: Exchange, run: Run, tool: str, args: bytes) -> CatalogEntry:
        if tool in self._ever_held:  # an approver speaks for the tool as it was, so the server is asked again
            self._catalog.outdate()
        if not self._catalog.is_fresh:
            async with asyncio.timeout(self._options.timeout):
                await self._catalog.refresh(exchange.request, exchange.deliver)
        entry = self._catalog.entry(exchange.request.params["name"])
        if fault := entry.fault or ambiguity(exchange.request.params.get("arguments"), entry.definition):
            raise await (await run.open(AWAITING)).refuse(self._mode(), tool, fault, args)
        return entry

    def _mirrored(self, exchange: Exchange, entry: CatalogEntry) -> Headers:
        request, given = exchange.request, exchange.headers
        expected = http_headers.parameters(entry.definition.get("inputSchema"), request.params.get("arguments"))
        if (
            given is not None
            and entry.visible
            and (fault := http_headers.disagreement(expected, given, request.is_stateless))
        ):
            raise MalformedMessage(jsonrpc.HEADER_MISMATCH, fault, request.id)
        unknown = {name: text for name, text in (given or {}).items() if name.startswith(http_headers.PARAM)}
        return {name: text for name, text in unknown.items() if name not in expected} | http_headers.encoded(expected)

    async def _admit(
        self, exchange: Exchange, run: Run, tool: str, args: bytes, call: str | None
    ) -> tuple[Guard, GrantedClaim]:
        named = (exchange.request.meta.get(key) for key in CALL_KEYS)
        call = call_id(call or next((name for name in named if isinstance(name, str) and is_name(name)), None))
        guard = await run.open(AWAITING)
        admit = partial(guard.admit, tool=tool, args=args)
        try:
            return guard, await admit(self._mode(), call=call)
        except ApprovalPending as pending:
            call, exchange.is_held = pending.call, True
        self._ever_held.add(tool)
        logger.info("%r is held. Answer it with: callgate approvals", tool)
        claim = await admit(AWAITING, call=call, wait=self._options.wait)
        exchange.is_held = False
        try:
            await self._checked(exchange, run, tool, args)
        except BaseException:
            guard.withdraw(claim)
            raise
        return guard, claim
