"""A server that the proxy starts and talks to over its standard streams."""

import asyncio
import os
import shutil
import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from callgate.mcp import jsonrpc
from callgate.mcp.jsonrpc import Id, MalformedMessage, Message
from callgate.mcp.upstream import Deliver, Headers, NotSent, ServerFailed, Upstream, cancellation

_SUBSCRIPTION = jsonrpc.RESERVED + "subscriptionId"
_GRACE = 1.0


@dataclass(slots=True)
class _Pending:
    request: Message
    deliver: Deliver
    response: asyncio.Future[Message]


class StdioServer(Upstream):
    def __init__(self, command: Sequence[str], env: Mapping[str, str] | None = None) -> None:
        super().__init__()
        self._command = command
        # The server is no party to the gate: it learns neither where the keys are nor how to reach the broker.
        inherited = {name: text for name, text in os.environ.items() if not name.upper().startswith("CALLGATE_")}
        self._env = inherited | dict(env or {})
        self._process: asyncio.subprocess.Process | None = None
        self._pending: dict[Id | None, _Pending] = {}

    async def close(self) -> None:
        process, self._process = self._process, None
        if process and process.stdin:
            process.stdin.close()
            for force in (False, True):
                with suppress(TimeoutError):
                    await asyncio.wait_for(process.wait(), _GRACE)
                _stop(process, force)
            await process.wait()
        await self._tasks.finish()

    async def _open(self) -> None:
        await self.close()
        program = shutil.which(self._command[0], path=self._env.get("PATH")) or self._command[0]
        try:
            self._process = await asyncio.create_subprocess_exec(
                program,
                *self._command[1:],
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                env=self._env,
                limit=jsonrpc.MAX_MESSAGE,
                start_new_session=True,
            )
        except OSError as error:
            raise NotSent(f"cannot start the server {self._command[0]}: {error.strerror}") from None
        assert self._process.stdout
        self._tasks.start(self._read(self._process.stdout))

    async def _exchange(self, message: Message, deliver: Deliver, headers: Headers) -> Message:
        # Callers that share a server choose their ids without knowing of each other.
        sent = message.with_part(jsonrpc.own_id(), "id") if message.id in self._pending else message
        pending = self._pending[sent.id] = _Pending(message, deliver, asyncio.get_running_loop().create_future())
        try:
            await self._send(sent)
            response = await pending.response
        except asyncio.CancelledError:
            with suppress(ServerFailed):
                await self._send(cancellation(sent))
            # The id stays taken, so that a late response cannot pass for that of a later request.
            pending.response.cancel()
            pending.request, pending.deliver = jsonrpc.make(), self.unsolicited
            raise
        except ServerFailed:
            self._pending.pop(sent.id, None)
            raise
        return response if sent is message else response.with_part(message.id, "id")

    async def _send(self, message: Message) -> None:
        if not (self._connected and self._process and self._process.stdin):
            raise NotSent("the server has stopped")
        self._process.stdin.write(message.raw + b"\n")

    async def _read(self, output: asyncio.StreamReader) -> None:
        why = "the server stopped before it answered"
        try:
            while line := await output.readline():
                if not line.isspace():
                    self._receive(line)
        except ValueError:
            why = f"the server's answer cannot be used: {jsonrpc.TOO_LARGE}"
        finally:
            self._connected = False
            for id in list(self._pending):
                self._fail(id, why)

    def _fail(self, id: Id | None, why: str) -> None:
        if (pending := self._pending.pop(id, None)) and not pending.response.done():
            pending.response.set_exception(ServerFailed(why))

    def _receive(self, line: bytes) -> None:
        try:
            message = jsonrpc.read(line)
        except MalformedMessage as fault:
            self._drop(fault)
            if fault.kind != "request":  # the ids of the server's own requests are not ours
                self._fail(fault.id, f"the server's answer cannot be used: {fault}")
            return
        if message.method:
            self._route(message)
        elif message.id is None and jsonrpc.mapping(message.value.get("error")).get("code") == jsonrpc.PARSE_ERROR:
            # The server could not even read an id. That tells which request it was only if no other is open.
            if len(waiting := [id for id, each in self._pending.items() if each.request.method]) == 1:
                self._fail(waiting[0], "the server could not parse the request")
        elif (pending := self._pending.pop(message.id, None)) and not pending.response.done():
            pending.response.set_result(message)

    def _route(self, message: Message) -> None:
        """One stream carries everything, so the request that a message belongs to is told from its content."""
        subscription, token = message.meta.get(_SUBSCRIPTION), message.params.get("progressToken")
        if isinstance(subscription, Id) and (pending := self._pending.get(subscription)):
            pending.deliver(message.with_part(pending.request.id, "params", "_meta", _SUBSCRIPTION))
            return
        calls = [each for each in self._pending.values() if each.request.method not in ("", "subscriptions/listen")]
        if token is not None:
            calls = [each for each in calls if each.request.meta.get("progressToken") == token]
        (calls[0].deliver if len(calls) == 1 else self.unsolicited)(message)


def _stop(process: asyncio.subprocess.Process, force: bool) -> None:
    """Signal the whole process group, since a launcher such as npx leaves the real server as its child."""
    with suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL if force else signal.SIGTERM)
