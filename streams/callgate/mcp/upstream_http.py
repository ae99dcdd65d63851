"""A server that is reached over streamable HTTP."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass

import httpx

from callgate.mcp import http_headers as mirror
from callgate.mcp import jsonrpc
from callgate.mcp.jsonrpc import MalformedMessage, Message
from callgate.mcp.upstream import Deliver, Headers, NotSent, ServerFailed, Upstream, cancellation

_ACCEPT = {"accept": "application/json, text/event-stream", "content-type": "application/json"}
_BRIEFLY = 10.0
_LINE_END = re.compile(rb"\r\n|\r|\n")

Drop = Callable[[MalformedMessage], None]


@dataclass
class _ResumePoint:
    """The id of the last event that was received, and the seconds to wait before resuming from it."""

    event: str = ""
    retry: float = 1.0


class HttpServer(Upstream):
    def __init__(self, url: str, headers: Headers | None = None) -> None:
        super().__init__()
        self._url = url
        self._session: dict[str, str] = {}
        self._client = httpx.AsyncClient(
            headers=_ACCEPT | dict(headers or {}),
            timeout=httpx.Timeout(None, connect=_BRIEFLY),
            limits=httpx.Limits(max_connections=None, keepalive_expiry=1),
        )

    async def close(self) -> None:
        await self._tasks.finish(0.1)
        if mirror.SESSION in self._session:
            with suppress(httpx.HTTPError):
                await self._client.delete(self._url, headers=self._session, timeout=1)
        await self._client.aclose()

    async def _open(self) -> None:
        self._session = {}

    async def _exchange(self, message: Message, deliver: Deliver, headers: Headers) -> Message:
        resume_point = _ResumePoint()
        request = self._post(message, headers)
        try:
            while not (response := await self._until_response(request, message, deliver, resume_point)):
                if not resume_point.event:
                    raise ServerFailed("the server closed the connection before it answered")
                await asyncio.sleep(resume_point.retry)
                request = self._get(resume_point)
        except asyncio.CancelledError:
            if not message.is_stateless:  # a stateless request is cancelled by closing its stream
                self._tasks.start(self._send(cancellation(message)))
            raise
        if message.method == "initialize" and isinstance(version := response.result.get("protocolVersion"), str):
            self._session |= mirror.encoded({mirror.VERSION: version})
        return response

    async def _send(self, message: Message) -> None:
        with suppress(httpx.HTTPError, TimeoutError):
            async with asyncio.timeout(_BRIEFLY):
                await (await self._client.send(self._post(message, {}), stream=True)).aclose()
        if message.method == "notifications/initialized":
            self._tasks.start(self._listen())

    def _post(self, message: Message, extra: Headers) -> httpx.Request:
        own = mirror.encoded(mirror.routing(message)) if message.is_stateless else self._session
        return self._client.build_request("POST", self._url, content=message.raw, headers={**extra, **own})

    def _get(self, resume_point: _ResumePoint) -> httpx.Request:
        resume = {"last-event-id": resume_point.event} if resume_point.event else {}
        return self._client.build_request("GET", self._url, headers=self._session | resume)

    async def _until_response(
        self, request: httpx.Request, asked: Message, deliver: Deliver, resume_point: _ResumePoint
    ) -> Message | None:
        is_first = request.method == "POST"
        try:
            async with aclosing(await self._client.send(request, stream=True)) as reply:
                if asked.method == "initialize" and mirror.SESSION in reply.headers:
                    self._session[mirror.SESSION] = reply.headers[mirror.SESSION]
                if reply.status_code == 404 and mirror.SESSION in request.headers:
                    self._connected = False
                    raise (NotSent if is_first else ServerFailed)("the server no longer knows this connection")
                return await _response_in(reply, asked, deliver, resume_point, self._drop)
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.UnsupportedProtocol, httpx.LocalProtocolError):
            raise (NotSent if is_first else ServerFailed)("cannot connect to the server") from None
        except httpx.HTTPError:
            return None

    async def _listen(self) -> None:
        resume_point, generation = _ResumePoint(), self.generation
        while generation == self.generation:
            with suppress(httpx.HTTPError, MalformedMessage):
                async with aclosing(await self._client.send(self._get(resume_point), stream=True)) as reply:
                    if not _is_stream(reply):
                        return
                    async for message in _events(reply, resume_point, self._drop):
                        if message.method:
                            self.unsolicited(message)
            await asyncio.sleep(resume_point.retry)


def _is_stream(reply: httpx.Response) -> bool:
    return reply.is_success and reply.headers.get("content-type", "").startswith("text/event-stream")


async def _response_in(
    reply: httpx.Response, asked: Message, deliver: Deliver, resume_point: _ResumePoint, drop: Drop
) -> Message | None:
    try:
        if _is_stream(reply):
            async for message in _events(reply, resume_point, drop):
                if message.method:
                    deliver(message)
                elif message.id == asked.id:
                    return message
            return None
        message = jsonrpc.read(await bounded(reply.aiter_bytes()))
    except MalformedMessage as fault:
        if reply.is_success:
            raise ServerFailed(f"the server's answer cannot be used: {fault}") from None
        raise ServerFailed(f"the server answered HTTP {reply.status_code}", reply.status_code) from None
    if message.method or (message.id != asked.id and "error" not in message.value):
        raise ServerFailed("the server answered another request")
    message.status = reply.status_code
    return message if message.id == asked.id else message.with_part(asked.id, "id")


async def bounded(chunks: AsyncIterator[bytes]) -> bytes:
    """Read a body, or only enough of it to show that it is too large."""
    body = bytearray()
    async for chunk in chunks:
        body += chunk
        if len(body) > jsonrpc.MAX_MESSAGE:
            break
    return bytes(body)


async def _events(reply: httpx.Response, resume_point: _ResumePoint, drop: Drop) -> AsyncIterator[Message]:
    """Yield a stream's messages. A malformed request or notification goes to `drop`, and does not end the stream."""
    data: list[bytes] = []
    event = resume_point.event
    async for line in _lines(reply):
        field, _, text = line.partition(b":")
        if field == b"data":
            data.append(text)
        elif field == b"id" and text.isascii():
            event = text.strip().decode()
        elif field == b"retry" and text.strip().isdigit():
            resume_point.retry = min(max(int(text.strip()[:9]) / 1000, 0.05), 30)
        elif not line:
            raw, data, resume_point.event = b"\n".join(data), [], event
            try:
                if raw.strip():
                    yield jsonrpc.read(raw)
            except MalformedMessage as fault:
                if fault.kind not in ("request", "notification"):
                    raise
                drop(fault)


async def _lines(reply: httpx.Response) -> AsyncIterator[bytes]:
    """Yield the lines of a body. httpx's own also end at U+2028, which JSON strings may hold, and have no bound."""
    begun, size, after_return = bytearray(), 0, False
    async for chunk in reply.aiter_bytes():
        *ended, rest = _LINE_END.split(chunk.removeprefix(b"\n") if after_return else chunk)
        size, after_return = size + len(chunk), chunk.endswith(b"\r")
        if size > jsonrpc.MAX_MESSAGE:
            raise MalformedMessage(jsonrpc.INVALID_REQUEST, jsonrpc.TOO_LARGE)
        for end in ended:
            line = bytes(begun) + end
            begun.clear()
            size = size if line else len(rest)
            yield line
        begun += rest
