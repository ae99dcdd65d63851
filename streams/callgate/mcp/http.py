"""The proxy over streamable HTTP."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from callgate.errors import CallError, NotPermitted
from callgate.mcp import headers, jsonrpc
from callgate.mcp.access import Access, Denied
from callgate.mcp.calls import Caller, Exchange, Options
from callgate.mcp.host.run import ClientRun, SharedRun
from callgate.mcp.host.setup import Setup
from callgate.mcp.jsonrpc import Malformed, Message
from callgate.mcp.relay import Relay
from callgate.mcp.streams import Stream, Streams
from callgate.mcp.upstream import Tasks, Upstream
from callgate.mcp.upstream_http import bounded
from callgate.records.identifiers import is_name

MAX_CONNECTIONS = 64  # of one principal; each may be a process
MAX_CALLERS = 4096

_BEFORE_STREAMING = 2.0
_EVENTS = "text/event-stream"
_CAPABILITIES = jsonrpc.RESERVED + "clientCapabilities"
_STATUS = {jsonrpc.METHOD_NOT_FOUND: 404, jsonrpc.HEADER_MISMATCH: 400, -32021: 400, -32022: 400}

Who = tuple[str, str]  # a principal, and the id of its run, or none for its standing run


@dataclass
class _Connection:
    """A session of the handshake revisions, or all the stateless requests of one caller."""

    who: Who
    relay: Relay
    streams: Streams
    used: float = field(default_factory=time.monotonic)


class HttpProxy:
    def __init__(
        self, setup: Setup, access: Access, reach: Callable[[], Upstream], options: Options, purpose: str = ""
    ) -> None:
        self._setup, self._access, self._reach, self._options, self._purpose = setup, access, reach, options, purpose
        self._connections: dict[str | Who, _Connection] = {}
        self._callers: dict[Who, Caller] = {}
        self._tasks = Tasks()

    def application(self) -> Starlette:
        @asynccontextmanager
        async def lifespan(_: Starlette) -> AsyncIterator[None]:
            yield
            for key in list(self._connections):
                self._drop(key)
            await self._tasks.finish(10)
            for caller in self._callers.values():
                caller.outcomes.close()

        routes = [Route(path, self._handle, methods=["POST", "GET", "DELETE"]) for path in ("/mcp", "/mcp/{run}")]
        routes += [Route(path, self._handle, methods=["DELETE"]) for path in ("/runs", "/runs/{run}")]
        return Starlette(routes=routes, lifespan=lifespan)

    async def _handle(self, request: Request) -> Response:
        try:
            principal = self._access.principal(request.headers)
            run = request.path_params.get("run") or request.headers.get("callgate-run", "")
            if run and not is_name(run):
                raise Denied(400, "a run id has 1 to 256 printable characters")
            if request.scope["path"].startswith("/runs"):
                return await self._end_run((principal, run))
            return await (self._post if request.method == "POST" else self._manage)(request, (principal, run))
        except Denied as denial:
            response = _json(jsonrpc.error(None, jsonrpc.INVALID_REQUEST, str(denial)), denial.status)
            response.headers.update({"www-authenticate": "Bearer"} if denial.status == 401 else {})
            return response
        except Malformed as fault:
            return _json(fault.answer(), 400)
        except ClientDisconnect:
            return Response(status_code=400)

    async def _post(self, request: Request, who: Who) -> Response:
        try:
            message = jsonrpc.read(await bounded(request.stream()))
        except Malformed as unusable:
            if unusable.kind == "response" and headers.SESSION in request.headers:  # the server waits for it
                await self._session(request.headers, who).relay.notify(unusable.answer())
            raise
        given = {name: ", ".join(request.headers.getlist(name)) for name in request.headers if name.startswith("mcp-")}
        if fault := headers.disagreement(headers.routing(message), given, message.is_request and message.is_stateless):
            raise Malformed(jsonrpc.HEADER_MISMATCH, fault, message.id)
        announced: dict[str, str] = {}
        if message.is_stateless or (given.get(headers.VERSION) == jsonrpc.STATELESS and headers.SESSION not in given):
            return await self._stateless(request, message, who, given)
        if message.method == "initialize":
            announced[headers.SESSION] = key = os.urandom(16).hex()
            connection = self._connect(key, who)
        else:
            connection = self._session(given, who)
            if given.get(headers.VERSION, jsonrpc.HANDSHAKES[0]) not in jsonrpc.HANDSHAKES:
                raise Denied(400, "the protocol version is not supported")
        if not message.is_request:
            await connection.relay.notify(message)
            return Response(status_code=202)
        stream = connection.streams.new()
        exchange = Exchange(message, self._caller(who), stream.put, given)
        task = _start(connection, exchange, stream)
        events = stream.events(primed=given.get(headers.VERSION, "") >= "2025-11-25")
        # Here a client may come back for the answer. But an approval must not be spent on nobody.
        return _Streamed(events, lambda: exchange.is_held and task.cancel(), announced)

    async def _stateless(self, request: Request, message: Message, who: Who, given: Mapping[str, str]) -> Response:
        if message.is_request and not (message.is_stateless and _CAPABILITIES in message.meta):
            raise Malformed(jsonrpc.INVALID_PARAMS, "_meta lacks the protocol version or the capabilities", message.id)
        connection = self._connections.get(who) or self._connect(who, who)
        connection.used = time.monotonic()
        if not message.is_request:
            if message.method != "notifications/cancelled":  # its id could be another request's; closing cancels
                await connection.relay.notify(message)
            return Response(status_code=202)
        stream = Stream()
        task = _start(connection, Exchange(message, self._caller(who), stream.put, given), stream)
        gone = self._tasks.start(_cancel_on_disconnect(request, task))
        await stream.wait(_BEFORE_STREAMING)
        gone.cancel()
        if len(stream.messages) == 1 and not (only := stream.messages[0][1]).method:
            code = jsonrpc.mapping(only.value.get("error")).get("code")
            return _json(
                only, only.status if only.status in (400, 404) else _STATUS.get(code if type(code) is int else 0, 200)
            )
        return _Streamed(stream.events(), task.cancel, {})

    async def _manage(self, request: Request, who: Who) -> Response:
        if headers.SESSION not in request.headers:
            raise Denied(405, "send requests with POST")
        connection = self._session(request.headers, who)
        if request.method == "DELETE":
            self._drop(request.headers[headers.SESSION])
            return Response()
        if not (events := connection.streams.resume(request.headers.get("last-event-id", ""))):
            raise Denied(400, "this stream can no longer be resumed")
        return _Streamed(events, lambda: None, {})

    async def _end_run(self, who: Who) -> Response:
        caller = self._caller(who)
        caller.outcomes.close()
        try:
            return JSONResponse({"ended": await asyncio.to_thread(caller.run.end)})
        except CallError as error:
            raise Denied(403 if isinstance(error, NotPermitted) else 503, str(error)) from None

    def _caller(self, who: Who) -> Caller:
        principal, id = who
        caller = self._callers.pop(who, None) or Caller(
            ClientRun(self._setup, principal, id, self._purpose)
            if id
            else SharedRun(self._setup, principal, [f"caller-{principal}"], self._purpose)
        )
        self._callers[who] = caller
        if len(self._callers) > MAX_CALLERS:
            self._callers.pop(next(iter(self._callers))).outcomes.close()
        return caller

    def _session(self, given: Mapping[str, str], who: Who) -> _Connection:
        if headers.SESSION not in given:
            raise Denied(400, "begin with initialize, and send back the id that its response carries")
        connection = self._connections.get(given[headers.SESSION])
        if connection is None or connection.who[0] != who[0]:
            raise Denied(404, "this connection is closed: begin again with initialize")
        connection.used = time.monotonic()
        return connection

    def _connect(self, key: str | Who, who: Who) -> _Connection:
        """Clients often leave without saying so, so the connection that has been idle longest makes room."""
        own = {name: each for name, each in self._connections.items() if each.who[0] == who[0]}
        if len(own) >= MAX_CONNECTIONS:
            idle = [name for name, each in own.items() if not each.relay.is_busy]
            if not idle:
                raise Denied(503, f"this caller has {MAX_CONNECTIONS} busy connections, which is the limit")
            self._drop(min(idle, key=lambda name: own[name].used))
        streams = Streams()
        relay = Relay(self._setup, who[0], self._reach(), self._options, streams.standing.put)
        return self._connections.setdefault(key, _Connection(who, relay, streams))

    def _drop(self, key: str | Who) -> None:
        connection = self._connections.pop(key)
        connection.streams.standing.end()
        self._tasks.start(connection.relay.close())


def _start(connection: _Connection, exchange: Exchange, stream: Stream) -> asyncio.Task[None]:
    task = connection.relay.request(exchange, stream.put)
    task.add_done_callback(stream.end)
    return task


async def _cancel_on_disconnect(request: Request, task: asyncio.Task[None]) -> None:
    await request.receive()  # the body has been read, so nothing else can come
    task.cancel()


def _json(message: Message, status: int) -> Response:
    return Response(message.raw, status, media_type="application/json")


class _Streamed(StreamingResponse):
    """It notices at once that the client has gone, and not only at the next write."""

    def __init__(self, events: AsyncIterator[bytes], on_close: Callable[[], object], extra: dict[str, str]) -> None:
        super().__init__(events, 200, {"cache-control": "no-store", "x-accel-buffering": "no", **extra}, _EVENTS)
        self._on_close = on_close

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        tasks = Tasks()
        try:
            both = tasks.start(self.stream_response(send)), tasks.start(self.listen_for_disconnect(receive))
            await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._on_close()
            await tasks.finish()
