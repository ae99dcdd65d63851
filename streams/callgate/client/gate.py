"""`connect`, and the object that it gives."""

import os
import threading
from collections.abc import Callable, Collection, Coroutine, Sequence
from pathlib import Path
from typing import Any, ParamSpec, Protocol, Self, TypeVar, get_args, overload

from msgspec.structs import replace

from callgate.client.admin import Admin
from callgate.client.connection import TIMEOUT, Connection
from callgate.client.credentials import SQLITE, Credentials, read_credentials, write_secret
from callgate.client.durations import Duration, microseconds, time_to_live
from callgate.client.feeds import Feed
from callgate.client.policy_file import own_files, read_policy
from callgate.client.principals import Approver, Source, User
from callgate.client.run import Run, entered, narrowed
from callgate.client.state_directory import DATABASE, StateDirectory
from callgate.client.tools import AsyncGuarded, Guarded, GuardedFunction
from callgate.clock import wall_clock
from callgate.errors import UsageError
from callgate.policy.load import load
from callgate.policy.policy import Policy
from callgate.proof.outputs import ARTIFACTS, CALLS, VERDICTS
from callgate.proof.seals import Signer
from callgate.records.artifacts import AssuranceArtifact
from callgate.records.calls import Call
from callgate.records.events import KeyKind, RunStart
from callgate.records.verdicts import Answer

P = ParamSpec("P")
R = TypeVar("R")
AnyPath = str | os.PathLike[str]

DEFAULT_SCOPE = "default"


def connect(
    *,
    policy: AnyPath | None = None,
    credentials: AnyPath | None = None,
    directory: AnyPath | None = None,
    scope: str | None = None,
    timeout: float = TIMEOUT,
    clock: Callable[[], int] = wall_clock,
) -> "Gate":
    """Nothing is opened until first use.

    With `credentials` or CALLGATE_CREDENTIALS, act as that file's principal. Otherwise use the state folder
    (`directory`, CALLGATE_DIR or ./.callgate), creating an embedded deployment and keys there as they are needed.
    `policy` is applied if it is new. `timeout` bounds the wait for each verdict, in seconds.
    """
    credentials = credentials or (None if directory else os.environ.get("CALLGATE_CREDENTIALS"))
    file = Path(credentials).expanduser().absolute() if credentials else None
    return Gate(file or StateDirectory(directory), Path(policy).absolute() if policy else None, scope, timeout, clock)


class _Decorator(Protocol):
    @overload
    def __call__(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> AsyncGuarded[P, R]: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, function: Callable[P, R], /) -> Guarded[P, R]: ...


class Gate:
    def __init__(
        self,
        origin: StateDirectory | Path,
        policy: Path | None,
        scope: str | None,
        timeout: float,
        clock: Callable[[], int],
    ) -> None:
        self._origin, self._policy_file, self._scope = origin, policy, scope
        self._state_path = origin.path if isinstance(origin, StateDirectory) else origin
        self._timeout, self._clock = timeout, clock
        self._lock = threading.RLock()
        self._connection: Connection | None = None
        self._policy: Policy | None = None
        self._signers: dict[str | None, Signer] = {}
        self.tools: dict[str, GuardedFunction] = {}
        self._facades: dict[object, GuardedFunction] = {}

    @overload
    def tool(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> AsyncGuarded[P, R]: ...  # type: ignore[overload-overlap]
    @overload
    def tool(self, function: Callable[P, R], /) -> Guarded[P, R]: ...
    @overload
    def tool(self, /, *, name: str | None = None, context: Collection[str] = ()) -> _Decorator: ...
    def tool(
        self, function: Callable[..., Any] | None = None, /, *, name: str | None = None, context: Collection[str] = ()
    ) -> Any:
        """Guard a function. `context` names parameters that the host injects and the gate does not see."""

        def guard(function: Callable[..., Any]) -> Any:
            tool = GuardedFunction(
                function, name or function.__name__, [context] if isinstance(context, str) else context
            )
            self._check(tool)
            facade = tool.facade(self.current_run)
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

    @property
    def admin(self) -> Admin:
        return Admin(self.connection, own_files(self._state_path))

    def verdicts(self, start: int = 0, follow: bool = False) -> Feed[Answer]:
        """This scope's verdicts from a sequence number on. With `follow` it waits for more."""
        return Feed(self.connection, VERDICTS, self.connection.partition(self.scope), self.scope, start, follow)

    def calls(self, start: int = 0, follow: bool = False) -> Feed[Call]:
        return Feed(self.connection, CALLS, self.connection.partition(self.scope), self.scope, start, follow)

    def artifacts(self, start: int = 0, follow: bool = False) -> Feed[AssuranceArtifact]:
        return Feed(self.connection, ARTIFACTS, self.connection.partition(self.scope), self.scope, start, follow)

    def close(self) -> None:
        with self._lock:
            connection, self._connection = self._connection, None
            if connection:
                connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def connection(self) -> Connection:
        return self._connection or self._open()

    @property
    def scope(self) -> str:
        return self._scope or self.connection.credentials.scope or DEFAULT_SCOPE

    @property
    def folder(self) -> Path:
        """The state folder, or the one that holds the credentials."""
        return self._origin.path if isinstance(self._origin, StateDirectory) else self._origin.parent

    def current_run(self) -> Run:
        for run in reversed(entered.get()):
            if run.gate is self:
                return run
        raise UsageError(
            "a guarded tool was called outside a run: call it inside `with gate.run(...)`, "
            "or from another thread through `run.call`"
        )

    def find_tool(self, tool: object) -> GuardedFunction | None:
        return self.tools.get(tool) if isinstance(tool, str) else self._facades.get(tool)

    def principal(self, name: str | None) -> str:
        """Who acts when `name` is asked for. With no name: the credentials' principal, or the policy's only one."""
        own = self.connection.credentials
        if not isinstance(self._origin, StateDirectory):
            if name not in (None, own.principal):
                raise UsageError(f"these credentials are {own.principal}'s, and cannot act as {name}")
            return own.principal
        if name is not None:
            return name
        policy = self.connection.policy(self.scope)
        names = sorted(policy.principals) if policy else []
        if len(names) != 1:
            raise UsageError(f"say which principal acts: {', '.join(names) or 'there is no policy yet to list any'}")
        return names[0]

    def can_sign_as(self, name: str) -> bool:
        return isinstance(self._origin, StateDirectory) or name == self.connection.credentials.principal

    def signer(self, name: str | None = None) -> Signer:
        if name not in self._signers or self._connection is None:
            with self._lock:
                self._signers[name] = self._credentials(self.principal(name)).signer()
        return self._signers[name]

    def _credentials(self, name: str) -> Credentials:
        if not isinstance(self._origin, StateDirectory):
            return self.connection.credentials
        path = self._origin.key_file(self.scope, name)
        if not path.exists():
            # Whoever can read this folder holds the admin's key too, so here the policy's roles alone set people apart.
            made = self.admin.add_key(name, self.scope, get_args(KeyKind))
            if made.address.startswith(SQLITE):
                made = replace(made, address=f"{SQLITE}../../{DATABASE}")  # the folder may be moved
            write_secret(path, made.text())
        return read_credentials(path)

    def _open(self) -> Connection:
        with self._lock:
            if self._connection:
                return self._connection
            source = read_policy(self._policy_file) if self._policy_file else None
            self._policy = load(source) if source else None
            for tool in self.tools.values():
                self._check(tool)
            origin = self._origin
            if isinstance(origin, StateDirectory) and not origin.exists():
                origin.create_embedded()
            credentials = origin.credentials() if isinstance(origin, StateDirectory) else read_credentials(origin)
            if credentials.scope and self._scope not in (None, credentials.scope):
                raise UsageError(f"these credentials are for the scope {credentials.scope}, not {self._scope}")
            connection = Connection(credentials, self._timeout, self._clock)
            try:
                if source and not credentials.certificate:
                    raise UsageError(
                        f"{credentials.principal}'s credentials cannot apply a policy: leave out policy=, "
                        f"and have an admin run `callgate policy apply {source.file}`"
                    )
                if source:
                    admin = Admin(connection, own_files(self._state_path, self._policy_file, source))
                    admin.apply(source, self._scope or credentials.scope, only_if_new=True)
            except BaseException:
                connection.close()
                raise
            self._connection = connection
            return connection

    def _check(self, tool: GuardedFunction) -> None:
        if self._policy and (declared := self._policy.tools.get(tool.name)):
            tool.signature.check_against(declared.schema)
