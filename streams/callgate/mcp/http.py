"""The proxy's streamable HTTP server. Each connection has a `MessageRouter` and an upstream of its own."""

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
from callgate.mcp import http_headers, jsonrpc
from callgate.mcp.calls import Exchange, McpClient, ProxyOptions
from callgate.mcp.host.run import ClientRun, SharedRun
from callgate.mcp.host.setup import Setup
from callgate.mcp.http_access import Access, RequestRejected
from callgate.mcp.http_streams import Stream, Streams
from callgate.mcp.jsonrpc import MalformedMessage, Message
from callgate.mcp.router import MessageRouter
from callgate.mcp.upstream import Tasks, Upstream
from callgate.mcp.upstream_http import bounded
from callgate.records.identifiers import is_name

MAX_CONNECTIONS = 64  # of one principal; each may be a process
MAX_CALLERS = 4096

_BEFORE_STREAMING = 2.0
_EVENTS = "text/event-stream"
_CAPABILITIES = jsonrpc.RESERVED + "clientCapabilities"
_STATUS = {jsonrpc.METHOD_NOT_FOUND: 404, jsonrpc.HEADER_MISMATCH: 400, -32021: 400, -32022: 400}

CallerKey = tuple[str, str]  # a principal, and the id of its run, or "" for its default run


@dataclass
class _Connection:
    """One session of a protocol revision that has a handshake, or all the stateless requests of one caller."""

    caller_key: CallerKey
    router: MessageRouter
    streams: Streams
    used: float = field(default_factory=time.monotonic)


class HttpProxy:
    def __init__(
        self, setup: Setup, access: Access, reach: Callable[[], Upstream], options: ProxyOptions, purpose: str = ""
    ) -> None:
        self._setup, self._access, self._reach, self._options, self._purpose = setup, access, reach, options, purpose
        self._connections: dict[str | CallerKey, _Connection] = {}
        self._callers: dict[CallerKey, McpClient] = {}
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
                raise RequestRejected(400, "a run id has 1 to 256 printable characters")
            if request.scope["path"].startswith("/runs"):
                return await self._end_run((principal, run))
            return await (self._post if request.method == "POST" else self._manage)(request, (principal, run))
        except RequestRejected as denial:
            response = _json(jsonrpc.error(None, jsonrpc.INVALID_REQUEST, str(denial)), denial.status)
            response.headers.update({"www-authenticate": "Bearer"} if denial.status == 401 else {})
            return response
        except MalformedMessage as fault:
            return _json(fault.answer(), 400)
        except ClientDisconnect:
            return Response(status_code=400)

    async def _post(self, request: Request, caller_key: CallerKey) -> Response:
        try:
            message = jsonrpc.read(await bounded(request.stream()))
        except MalformedMessage as unusable:
            if unusable.kind == "response" and http_headers.SESSION in request.headers:  # the server waits for it
                await self._session(request.headers, caller_key).router.notify(unusable.answer())
            raise
        given = {name: ", ".join(request.headers.getlist(name)) for name in request.headers if name.startswith("mcp-")}
        if fault := http_headers.disagreement(
            http_headers.routing(message), given, message.is_request and message.is_stateless
        ):
            raise MalformedMessage(jsonrpc.HEADER_MISMATCH, fault, message.id)
        announced: dict[str, str] = {}
        if message.is_stateless or (
            given.get(http_headers.VERSION) == jsonrpc.STATELESS and http_headers.SESSION not in given
        ):
            return await self._stateless(request, message, caller_key, given)
        if message.method == "initialize":
            announced[http_headers.SESSION] = key = os.urandom(16).hex()
            connection = self._connect(key, caller_key)
        else:
            connection = self._session(given, caller_key)
            if given.get(http_headers.VERSION, jsonrpc.HANDSHAKES[0]) not in jsonrpc.HANDSHAKES:
                raise RequestRejected(400, "the protocol version is not supported")
        if not message.is_request:
            await connection.router.notify(message)
            return Response(status_code=202)
        stream = connection.streams.new()
        exchange = Exchange(message, self._caller(caller_key), stream.put, given)
        task = _start(connection, exchange, stream)
        events = stream.events(primed=given.get(http_headers.VERSION, "") >= "2025-11-25")
        # A client that disconnects may resume the stream, so the call goes on. Only a held call stops waiting,
        # so that its approval is not spent with no client there.
        return _Streamed(events, lambda: exchange.is_held and task.cancel(), announced)

    async def _stateless(
        self, request: Request, message: Message, caller_key: CallerKey, given: Mapping[str, str]
    ) -> Response:
        if message.is_request and not (message.is_stateless and _CAPABILITIES in message.meta):
            raise MalformedMessage(
                jsonrpc.INVALID_PARAMS, "_meta lacks the protocol version or the capabilities", message.id
            )
        connection = self._connections.get(caller_key) or self._connect(caller_key, caller_key)
        connection.used = time.monotonic()
        if not message.is_request:
            if message.method != "notifications/cancelled":  # its id could be another request's; closing cancels
                await connection.router.notify(message)
            return Response(status_code=202)
        stream = Stream()
        task = _start(connection, Exchange(message, self._caller(caller_key), stream.put, given), stream)
        gone = self._tasks.start(_cancel_on_disconnect(request, task))
        await stream.wait(_BEFORE_STREAMING)
        gone.cancel()
        if len(stream.messages) == 1 and not (only := stream.messages[0][1]).method:
            code = jsonrpc.mapping(only.value.get("error")).get("code")
            return _json(
                only, only.status if only.status in (400, 404) else _STATUS.get(code if type(code) is int else 0, 200)
            )
        return _Streamed(stream.events(), task.cancel, {})

    async def _manage(self, request: Request, caller_key: CallerKey) -> Response:
        if http_headers.SESSION not in request.headers:
            raise RequestRejected(405, "send requests with POST")
        connection = self._session(request.headers, caller_key)
        if request.method == "DELETE":
            self._drop(request.headers[http_headers.SESSION])
            return Response()
        if not (events := connection.streams.resume(request.headers.get("last-event-id", ""))):
            raise RequestRejected(400, "this stream can no longer be resumed")
        return _Streamed(events, lambda: None, {})

    async def _end_run(self, caller_key: CallerKey) -> Response:
        caller = self._caller(caller_key)
        caller.outcomes.close()
        try:
            return JSONResponse({"ended": await asyncio.to_thread(caller.run.end)})
        except CallError as error:
            raise RequestRejected(403 if isinstance(error, NotPermitted) else 503, str(error)) from None

    def _caller(self, caller_key: CallerKey) -> McpClient:
        principal, id = caller_key
        caller = self._callers.pop(caller_key, None) or McpClient(
            ClientRun(self._setup, principal, id, self._purpose)
            if id
            else SharedRun(self._setup, principal, [f"caller-{principal}"], self._purpose)
        )
        self._callers[caller_key] = caller
        if len(self._callers) > MAX_CALLERS:
            self._callers.pop(next(iter(self._callers))).outcomes.close()
        return caller

    def _session(self, given: Mapping[str, str], caller_key: CallerKey) -> _Connection:
        if http_headers.SESSION not in given:
            raise RequestRejected(400, "begin with initialize, and send back the id that its response carries")
        connection = self._connections.get(given[http_headers.SESSION])
        if connection is None or connection.caller_key[0] != caller_key[0]:
            raise RequestRejected(404, "this connection is closed: begin again with initialize")
        connection.used = time.monotonic()
        return connection

    def _connect(self, key: str | CallerKey, caller_key: CallerKey) -> _Connection:
        """Open a connection. At the limit the longest idle one is dropped, since clients often leave silently."""
        own = {name: each for name, each in self._connections.items() if each.caller_key[0] == caller_key[0]}
        if len(own) >= MAX_CONNECTIONS:
            idle = [name for name, each in own.items() if not each.router.is_busy]
            if not idle:
                raise RequestRejected(503, f"this caller has {MAX_CONNECTIONS} busy connections, which is the limit")
            self._drop(min(idle, key=lambda name: own[name].used))
        streams = Streams()
        router = MessageRouter(self._setup, caller_key[0], self._reach(), self._options, streams.unsolicited.put)
        return self._connections.setdefault(key, _Connection(caller_key, router, streams))

    def _drop(self, key: str | CallerKey) -> None:
        connection = self._connections.pop(key)
        connection.streams.unsolicited.end()
        self._tasks.start(connection.router.close())


def _start(connection: _Connection, exchange: Exchange, stream: Stream) -> asyncio.Task[None]:
    task = connection.router.request(exchange, stream.put)
    task.add_done_callback(stream.end)
    return task


async def _cancel_on_disconnect(request: Request, task: asyncio.Task[None]) -> None:
    await request.receive()  # the body has been read, so nothing else can come
    task.cancel()


def _json(message: Message, status: int) -> Response:
    return Response(message.raw, status, media_type="application/json")


class _Streamed(StreamingResponse):
    """An event stream that notices at once when its client disconnects, and not only at the next write."""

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
