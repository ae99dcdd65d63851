"""Runs the API and the console under uvicorn, with the threads that follow the log and send notices."""

import asyncio
import socket
import threading
from collections.abc import Callable, Collection, Sequence
from contextlib import closing, suppress

import uvicorn
from opentelemetry.trace import TracerProvider

from callgate.audit.history import History
from callgate.client.credentials import HTTP, server_url
from callgate.client.gate import Gate
from callgate.errors import UsageError
from callgate.processors.gate.state import ScopeState
from callgate.web.app import create_app
from callgate.web.limit_usage import LimitUsage
from callgate.web.log_watcher import LogWatcher
from callgate.web.metrics import ServerMetrics
from callgate.web.middleware import SecurityMiddleware
from callgate.web.notifications import Channel, Notifier
from callgate.web.spans import Spans
from callgate.web.tokens import Token


class Server:
    """Binds its port when it is created, and answers during `run`. `gate` must have an admin's credentials."""

    def __init__(
        self,
        gate: Gate,
        host: str = "127.0.0.1",
        port: int = 8780,
        *,
        url: str = "",
        hosts: Collection[str] = (),
        channels: Sequence[Channel] = (),
        tracing: TracerProvider | None = None,
    ) -> None:
        self.gate, self._admin, url = gate, gate.admin, url and server_url(url)
        if gate.connection.credentials.address.startswith(HTTP):
            raise UsageError("a server needs credentials for the log itself, and these are for another server")
        self._socket = _listen(host, port)
        shown = "127.0.0.1" if host in ("0.0.0.0", "::", "") else f"[{host}]" if ":" in host else host
        self.port: int = self._socket.getsockname()[1]
        self.url = url or f"http://{shown}:{self.port}"

        self.watcher = LogWatcher(History(gate.connection, gate.folder))
        self.watcher.listeners.append(Spans(self.watcher, tracing).emit)
        self._notifiers = [Notifier(self.watcher, gate.folder, self.url, channel) for channel in channels]
        app = create_app()
        app.state.watcher, app.state.limits = self.watcher, LimitUsage(self.watcher)
        app.state.metrics = ServerMetrics(self.watcher, app.state.limits)
        config = uvicorn.Config(
            SecurityMiddleware(app, self.url, [*hosts, host], app.state.metrics.observe),
            log_config=None,
            access_log=False,
            lifespan="off",
            ws="none",
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=30,
            timeout_graceful_shutdown=2,
        )
        self._uvicorn = _Uvicorn(config, self.watcher)

    def link(self, name: str, scope: str = "") -> str:
        """An approver's own sign-in link, the same at every start. Raises Refused if it was revoked."""
        connection, scope = self.gate.connection, scope or self.gate.scope
        token = Token.derived(connection.credentials, scope, name)
        known = self.watcher.state(connection.partition(scope)).scopes.get(scope) or ScopeState()
        if token.key(connection.trust).public not in known.keys:
            token.register(self._admin, name, ["approver"])
        return token.link(self.url)

    def admin_link(self) -> str:
        """The sign-in link of the admin whose credentials the server has."""
        own = self.gate.connection.credentials
        return Token.derived(own, own.scope, "").link(self.url)

    def approvers(self) -> list[str]:
        """Return the principals who have a role that some rule of the policy in force asks for approval."""
        state = self.watcher.state(self.gate.connection.partition(self.gate.scope))
        policy = state.policy_of(self.gate.scope)
        if policy is None:
            return []
        asked = {rule.need.role for tool in policy.tools.values() for rule in tool.rules.all if rule.need}
        return sorted(name for name, roles in policy.principals.items() if roles & asked)

    def run(self, on_ready: Callable[["Server"], None] | None = None) -> None:
        """Serve until `stop` or Ctrl-C. `on_ready` runs on its own thread and may block; if it raises, so does this."""
        faults: list[BaseException] = []

        def ready() -> None:
            try:
                if on_ready:
                    on_ready(self)
            except BaseException as fault:
                faults.append(fault)
                self.stop()

        async def main() -> None:
            self.watcher.start()
            for thread in [*notifiers, threading.Thread(target=ready, daemon=True)]:
                thread.start()
            await self._uvicorn.serve([self._socket])

        notifiers = [threading.Thread(target=each.run, daemon=True) for each in self._notifiers]
        with closing(self._socket), closing(self.watcher.history.index), suppress(KeyboardInterrupt):
            try:
                asyncio.run(main())
            finally:
                self.watcher.stop()
                for thread in filter(threading.Thread.is_alive, notifiers):
                    thread.join()  # a notice that has left must be marked as sent
        if faults:
            raise faults[0]

    def stop(self) -> None:
        """Make `run` return soon. Any thread may call this."""
        self._uvicorn.should_exit = True


def serve(
    gate: Gate, host: str = "127.0.0.1", port: int = 8780, on_ready: Callable[[Server], None] | None = None
) -> None:
    """Run a server until Ctrl-C. With port 0, a free port is chosen."""
    Server(gate, host, port).run(on_ready)


class _Uvicorn(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, watcher: LogWatcher) -> None:
        super().__init__(config)
        self._watcher = watcher

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._watcher.stopping.set()  # streams and waits end by themselves, rather than being cut off
        await super().shutdown(sockets)


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise UsageError(f"cannot listen on {host}:{port} ({error.strerror}): choose another --port") from None
    # Accepted sockets inherit it. Without it, a body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
