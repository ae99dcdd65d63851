"""Signed requests to `callgate serve`, and the log as it shows it."""

import asyncio
import os
from base64 import urlsafe_b64encode
from collections.abc import Callable, Coroutine, Sequence
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlencode, urlsplit

from msgspec import DecodeError, Struct, json, msgpack

from callgate.client.credentials import Credentials
from callgate.errors import LogUnavailable, UsageError
from callgate.log import background
from callgate.log.protocol import Ack, Message, Record, Topic

if TYPE_CHECKING:
    import httpx

T = TypeVar("T")

SCHEME = "Callgate"
LONGEST_WAIT = 25


class _Problem(Struct):
    message: str


def request_message(deployment: bytes, scope: str, time: int, method: str, target: str) -> bytes:
    """The bytes that a key signs to prove itself to the server. They leave out the body: each event has a seal."""
    return b"callgate/v1/request\0" + deployment + f"{scope}\n{time}\n{method}\n{target}".encode()


class HttpLog:
    """The part of the log that the server shows to these credentials."""

    def __init__(self, credentials: Credentials, clock: Callable[[], int]) -> None:
        self._credentials, self._clock = credentials, clock
        self._signer, self._deployment = credentials.signer(), credentials.trust().deployment
        self._clients: dict[int, httpx.AsyncClient] = {}  # a forked child must not use its parent's sockets

    async def append(self, topic: Topic, partition: int, messages: Sequence[Message]) -> Ack:
        raise UsageError(f"this writes to {topic}, which takes credentials for the log itself and not for a server")

    async def read(self, topic: Topic, partition: int, offset: int, wait: float = 0) -> list[Record]:
        query = {"offset": max(offset, 0), "wait": min(wait, LONGEST_WAIT)}
        return await _in_background(self.request(list[Record], f"log/{topic}/{partition}", query))

    async def end(self, topic: Topic, partition: int) -> int:
        return await _in_background(self.request(int, f"log/{topic}/{partition}/end"))

    async def close(self) -> None:
        if client := self._clients.pop(os.getpid(), None):
            await _in_background(client.aclose())

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        return background.finish(work)

    async def request(self, kind: type[T], path: str, query: dict[str, Any] | None = None, body: bytes = b"") -> T:
        """Send a signed request. It must be awaited on the background loop, which owns the connections."""
        target = f"/relay/{path}" + (f"?{urlencode(query)}" if query else "")
        try:
            return msgpack.decode(await self._send("POST" if body else "GET", target, body), type=kind)
        except DecodeError:
            raise UsageError(f"{self._credentials.address} is not a callgate server: check the address") from None

    async def _send(self, method: str, target: str, body: bytes) -> bytes:
        import httpx

        address, scope, signer, time = self._credentials.address, self._credentials.scope, self._signer, self._clock()
        signature = signer.secret.sign(request_message(self._deployment, scope, time, method, target))
        proof = urlsafe_b64encode(msgpack.encode([scope, time, signer.key, signature, signer.certificate])).decode()
        try:
            if os.getpid() not in self._clients:
                local = urlsplit(address).hostname in ("localhost", "127.0.0.1", "::1")
                self._clients[os.getpid()] = httpx.AsyncClient(
                    timeout=httpx.Timeout(2 * LONGEST_WAIT, connect=5),
                    limits=httpx.Limits(max_keepalive_connections=32),  # waiting calls must not hold up others
                    mounts={"all://": None, "http://": None, "https://": None} if local else None,  # no proxy
                )
            url = address.rstrip("/") + target
            headers = {"Authorization": f"{SCHEME} {proof}", "User-Agent": "callgate"}
            response = await self._clients[os.getpid()].send(httpx.Request(method, url, content=body, headers=headers))
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise LogUnavailable(f"cannot reach {address} ({error!r}): check that `callgate serve` runs") from error
        if response.status_code == 200:
            return response.content
        try:
            message = f"{address}: {json.decode(response.content, type=_Problem).message}"
        except DecodeError:
            message = f"{address} answered with status {response.status_code}: check that it is a callgate server"
        raise (LogUnavailable if response.status_code >= 500 else UsageError)(message)


def _in_background(work: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
    return asyncio.wrap_future(background.submit(work))
