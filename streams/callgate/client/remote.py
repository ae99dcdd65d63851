"""The transport through `callgate serve`. The server only relays: events are sealed here, and answers verified here."""

import asyncio
import os
from base64 import urlsafe_b64encode
from collections import OrderedDict
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import Future, wait
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlencode, urlsplit

from msgspec import DecodeError, Struct, json, msgpack

from callgate.client.credentials import Credentials
from callgate.client.transport import Letter, fail, seal_letters, settle
from callgate.errors import LogUnavailable, UsageError
from callgate.log import background
from callgate.log.protocol import Ack, Message, Record, Topic
from callgate.processors.fold import VERDICTS
from callgate.proof.trust import Trust
from callgate.records.ledger import Reason
from callgate.records.verdicts import Answer, Grant, Verdict
from callgate.worker.outlet import unseal
from callgate.worker.reader import place_of

if TYPE_CHECKING:
    import httpx

T = TypeVar("T")

SCHEME = "Callgate"
LONGEST_WAIT = 25
_RETRY = 0.2
# How many reports wait for a server that is down. Past this they are dropped, and their calls become unknown.
_MAX_UNSENT = 1000


class Sealed(Struct):
    """A submission on its way in, or a verdict on its way out."""

    value: bytes
    seal: bytes
    reason: Reason | None = None  # only for an approver or admin


class _Problem(Struct):
    message: str


class _Unanswered(LogUnavailable):
    """The event reached the log, so sending it again would gain nothing."""


def request_message(deployment: bytes, scope: str, time: int, method: str, target: str) -> bytes:
    """What a key signs to be known to the server. A body needs no cover here, because an event has its own seal."""
    return b"callgate/v1/request\0" + deployment + f"{scope}\n{time}\n{method}\n{target}".encode()


class RemoteLog:
    """The part of the log that the server shows to these credentials."""

    def __init__(self, credentials: Credentials, clock: Callable[[], int]) -> None:
        self._credentials, self._clock = credentials, clock
        self._signer, self._deployment = credentials.signer(), credentials.trust().deployment
        self._clients: dict[int, httpx.AsyncClient] = {}  # a forked child must not use its parent's sockets

    async def append(self, topic: Topic, partition: int, messages: Sequence[Message]) -> Ack:
        raise UsageError(f"this writes to {topic}, which takes credentials for the log itself and not for a server")

    async def read(self, topic: Topic, partition: int, offset: int, wait: float = 0) -> list[Record]:
        query = {"offset": max(offset, 0), "wait": min(wait, LONGEST_WAIT)}
        return await self.request(list[Record], f"log/{topic}/{partition}", query)

    async def end(self, topic: Topic, partition: int) -> int:
        return await self.request(int, f"log/{topic}/{partition}/end")

    async def close(self) -> None:
        if client := self._clients.pop(os.getpid(), None):
            await asyncio.wrap_future(background.submit(client.aclose()))

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        return background.finish(work)

    async def request(self, kind: type[T], path: str, query: dict[str, Any] | None = None, body: bytes = b"") -> T:
        target = f"/relay/{path}" + (f"?{urlencode(query)}" if query else "")
        content = await asyncio.wrap_future(background.submit(self._send("POST" if body else "GET", target, body)))
        try:
            return msgpack.decode(content, type=kind)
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
                    base_url=address,
                    timeout=httpx.Timeout(2 * LONGEST_WAIT, connect=5),
                    limits=httpx.Limits(max_keepalive_connections=32),  # waiting calls must not hold up others
                    mounts={"all://": None, "http://": None, "https://": None} if local else None,  # no proxy
                )
            headers = {"Authorization": f"{SCHEME} {proof}"}
            response = await self._clients[os.getpid()].request(method, target, content=body, headers=headers)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise LogUnavailable(f"cannot reach {address} ({error!r}): check that `callgate serve` runs") from error
        if response.status_code == 200:
            return response.content
        try:
            message = f"{address}: {json.decode(response.content, type=_Problem).message}"
        except DecodeError:
            message = f"{address} answered with status {response.status_code}: check that it is a callgate server"
        if response.status_code == 504:
            raise _Unanswered(message)
        raise (LogUnavailable if response.status_code >= 500 else UsageError)(message)


class Remote:
    def __init__(self, log: RemoteLog, trust: Trust, clock: Callable[[], int]) -> None:
        self._log, self._trust, self.now = log, trust, clock
        self._sending: dict[Future[None], int] = {}  # each with its process
        self.reasons: OrderedDict[str, Reason] = OrderedDict()  # of the latest refusals, by event

    def post(self, letter: Letter) -> None:
        sending = background.submit(self._deliver(letter))
        self._sending[sending] = os.getpid()
        sending.add_done_callback(self._sending.pop)

    def ask(self, letter: Letter, timeout: float) -> Answer:
        self.post(letter)
        return letter.answer.result(timeout)

    def watch(self, answer: Answer) -> Future[None]:
        return background.submit(self._changed(answer))

    def refresh(self) -> None:
        """The server does this."""

    def close(self) -> None:
        """Reports that are still on their way get a moment to leave."""
        ours = [sending for sending, pid in self._sending.copy().items() if pid == os.getpid()]
        for late in wait(ours, timeout=1).not_done:
            late.cancel()

    async def _deliver(self, letter: Letter) -> None:
        try:
            seal_letters([letter], self._trust.deployment, self.now())
            body = msgpack.encode(Sealed(letter.value(), letter.seal))
            while letter.is_wanted:
                try:
                    return self._hear(letter, await self._log.request(Sealed, "events", body=body))
                except LogUnavailable as error:
                    if isinstance(error, _Unanswered) or len(self._sending) > _MAX_UNSENT:
                        raise
                    await asyncio.sleep(_RETRY)
        except Exception as error:
            fail(letter.answer, error)

    def _hear(self, letter: Letter, sealed: Sealed) -> None:
        answer = unseal(place_of(self._trust, letter.partition), VERDICTS, Record(0, b"", sealed.value, sealed.seal))
        ours = letter.event.id, letter.signer.key
        if not isinstance(answer, Verdict | Grant) or (answer.event, answer.signer) != ours:
            raise LogUnavailable("the server's answer is not the gate's verdict on this event: check its address")
        if sealed.reason:
            self.reasons[answer.event] = sealed.reason
            if len(self.reasons) > 256:
                self.reasons.popitem(last=False)
        settle(letter.answer, answer)

    async def _changed(self, answer: Answer) -> None:
        """This needs no seal: it only says when to ask the gate again."""
        query = {"scope": answer.scope, "run": answer.run, "call": answer.call, "state": answer.state}
        while True:
            try:
                if await self._log.request(str, "watch", query) != answer.state:
                    return
            except LogUnavailable:
                await asyncio.sleep(_RETRY)
            except UsageError:
                return
