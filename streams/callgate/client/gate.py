"""The SDK's entry point: `connect`, and the `Gate` that it gives. The gate that decides is in `processors/gate/`."""

import os
from collections.abc import Callable, Collection, Coroutine, Sequence
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, overload

from callgate.client.base import Client
from callgate.client.connection import TIMEOUT
from callgate.client.decorator import AsyncGuarded, Guarded, ToolDecorator, facade_of
from callgate.client.durations import Duration, microseconds, time_to_live
from callgate.client.event_fields import narrowed
from callgate.client.feeds import OutputFeed
from callgate.client.principals import Approver, Source, User
from callgate.client.run import Run, entered
from callgate.client.state_directory import StateDirectory
from callgate.client.tools import GuardedFunction
from callgate.clock import wall_clock
from callgate.errors import UsageError
from callgate.proof.outputs import ARTIFACTS, CALLS, VERDICTS
from callgate.records.artifacts import AssuranceArtifact
from callgate.records.calls import Call
from callgate.records.events import RunStart
from callgate.records.verdicts import Answer

P = ParamSpec("P")
R = TypeVar("R")
AnyPath = str | os.PathLike[str]


def connect(
    *,
    policy: AnyPath | None = None,
    credentials: AnyPath | None = None,
    directory: AnyPath | None = None,
    scope: str | None = None,
    timeout: float = TIMEOUT,
    clock: Callable[[], int] = wall_clock,
) -> "Gate":
    """Connect to a deployment. Nothing is opened until first use.

    With `credentials` or CALLGATE_CREDENTIALS, act as that file's principal. Otherwise use the state directory
    (`directory`, CALLGATE_DIR or ./.callgate), creating an embedded deployment and keys there as they are needed.
    `policy` is applied if it is new. `timeout` bounds the wait for each verdict, in seconds.
    """
    credentials = credentials or (None if directory else os.environ.get("CALLGATE_CREDENTIALS"))
    file = Path(credentials).expanduser().absolute() if credentials else None
    return Gate(file or StateDirectory(directory), Path(policy).absolute() if policy else None, scope, timeout, clock)


class Gate(Client):
    """Guards tools, starts runs, and acts as an approver, a user, a source or an admin. `connect` makes one."""

    @overload
    def tool(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> AsyncGuarded[P, R]: ...  # type: ignore[overload-overlap]
    @overload
    def tool(self, function: Callable[P, R], /) -> Guarded[P, R]: ...
    @overload
    def tool(self, /, *, name: str | None = None, context: Collection[str] = ()) -> ToolDecorator: ...
    def tool(
        self, function: Callable[..., Any] | None = None, /, *, name: str | None = None, context: Collection[str] = ()
    ) -> Any:
        """Guard a function. `context` names parameters that the host injects and the gate does not see."""

        def guard(function: Callable[..., Any]) -> Any:
            tool = GuardedFunction(
                function, name or function.__name__, [context] if isinstance(context, str) else context
            )
            self._check(tool)
            facade = facade_of(tool, self.current_run)
            self.tools[tool.name] = self._facades[facade] = tool
            return facade

        return guard(function) if function else guard

    def run(
        self,
        principal: str | None = None,
        *,
        request: str = "",
        id: str | None = None,
        purpose: str = "",
        target: str = "",
        on_behalf_of: str = "",
        read_only: bool = False,
        tools: Sequence[str] | None = None,
        resources: Sequence[str] | None = None,
        ttl: Duration | None = None,
        wait: Duration = 0,
        keep_open: bool = False,
    ) -> Run:
        """Start a run or, with the `id` of an open one, rejoin it.

        `request` is the user's own words, which conditions may trust. `wait` is how long a held call waits for its
        answer before raising ApprovalPending. Leaving the `with` block ends the run unless `keep_open` is set.
        """
        start = RunStart(run=id or "", purpose=purpose, on_behalf_of=on_behalf_of, read_only=read_only)
        start.tools, start.resources = narrowed("tools", tools), narrowed("resources", resources)
        start.ttl = time_to_live(ttl)
        about = {key: value for key, value in {"request": request, "target": target}.items() if value}
        return Run(self, principal, start, about, microseconds(wait) / 1e6, keep_open)

    def approver(self, name: str | None = None) -> Approver:
        return Approver(self.connection, self.signer(name), self.principal(name), self.scope)

    def user(self, name: str | None = None) -> User:
        return User(self.connection, self.signer(name), self.principal(name), self.scope)

    def source(self, name: str | None = None) -> Source:
        return Source(self.connection, self.signer(name), self.principal(name), self.scope)

    def verdicts(self, start: int = 0, follow: bool = False) -> OutputFeed[Answer]:
        """This scope's verdicts from a sequence number on. With `follow` it waits for more."""
        return OutputFeed(self.connection, VERDICTS, self.connection.partition(self.scope), self.scope, start, follow)

    def calls(self, start: int = 0, follow: bool = False) -> OutputFeed[Call]:
        return OutputFeed(self.connection, CALLS, self.connection.partition(self.scope), self.scope, start, follow)

    def artifacts(self, start: int = 0, follow: bool = False) -> OutputFeed[AssuranceArtifact]:
        return OutputFeed(self.connection, ARTIFACTS, self.connection.partition(self.scope), self.scope, start, follow)

    def current_run(self) -> Run:
        for run in reversed(entered.get()):
            if run.gate is self:
                return run
        raise UsageError(
            "a guarded tool was called outside a run: call it inside `with gate.run(...)`, "
            "or from another thread through `run.call`"
        )
