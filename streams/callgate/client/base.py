"""The part of a `Gate` that its runs rely on: the connection, the scope, who acts, their keys, and the tools."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Self, get_args

from msgspec.structs import replace

from callgate.client.admin import Admin
from callgate.client.connection import Connection
from callgate.client.credentials import SQLITE, Credentials, read_credentials, write_secret
from callgate.client.policy_file import own_files, read_policy
from callgate.client.state_directory import DATABASE, StateDirectory
from callgate.client.tools import GuardedFunction
from callgate.errors import UsageError
from callgate.policy.load import load
from callgate.policy.policy import Policy
from callgate.proof.seals import Signer
from callgate.records.events import KeyKind

DEFAULT_SCOPE = "default"


class Client:
    """Opens the deployment on first use, and applies the policy then.

    With a credentials file it acts as that one principal. With a state directory it acts as any, and makes each one's
    key when that is first needed.
    """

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

    @property
    def admin(self) -> Admin:
        return Admin(self.connection, own_files(self._state_path))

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
        """The state directory, or the one that holds the credentials."""
        return self._origin.path if isinstance(self._origin, StateDirectory) else self._origin.parent

    def find_tool(self, tool: object) -> GuardedFunction | None:
        return self.tools.get(tool) if isinstance(tool, str) else self._facades.get(tool)

    def principal(self, name: str | None) -> str:
        """The principal to act as. Without a name it is the credentials' own, or else the policy's only one."""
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
