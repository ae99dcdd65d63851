"""Authentication and authorization of HTTP requests.

A caller proves that they hold a key, with a bearer token or by signing the request. Their rights are those that the
ledger gives that key at the time of the request, so the server keeps no sessions. A route states what it requires by
taking a parameter of type `Anyone`, `Sender`, `Reader` or `KeyHolder`.
"""

import hmac
from base64 import urlsafe_b64decode
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, NamedTuple

from fastapi import Depends, Query, Request
from fastapi.security import HTTPBearer
from msgspec import MsgspecError, msgpack
from msgspec.structs import replace
from starlette.concurrency import run_in_threadpool

from callgate.client.admin import Admin
from callgate.client.base import DEFAULT_SCOPE
from callgate.client.credentials import Credentials
from callgate.client.transport.http_log import SCHEME, request_message
from callgate.processors.gate.state import GateState, ScopeState
from callgate.proof.keys import is_signed
from callgate.proof.seals import BadSeal, Signer
from callgate.records.events import FRESHNESS
from callgate.records.identifiers import SCOPE_NAME
from callgate.web.http_errors import HttpError
from callgate.web.log_watcher import LogWatcher
from callgate.web.tokens import Token


class ProvenKey(NamedTuple):
    """A key that the caller has proved to hold. The ledger decides whether it belongs to a principal."""

    scope: str
    key: bytes
    certificate: bytes
    custody: tuple[Credentials, Signer] | None = None  # where the server signs for the caller


@dataclass(frozen=True)
class ApiCaller:
    """An authenticated principal, with the scope and the kinds of their key."""

    watcher: LogWatcher
    principal: str
    scope: str  # empty: every scope
    kinds: frozenset[str]
    proven: ProvenKey

    @property
    def key(self) -> bytes:
        return self.proven.key

    @property
    def reads(self) -> bool:
        """Whether they may see reasons, values and artifacts."""
        return not self.kinds.isdisjoint(("approver", "admin"))

    @property
    def signer(self) -> Signer:
        assert self.proven.custody
        return self.proven.custody[1]

    def confirm(self) -> None:
        """Raise unless the ledger still gives the caller the same rights. Streams and long polls repeat this."""
        if _current(self.watcher, self.proven) != self:
            raise _unknown()

    def need(self, *kinds: str) -> None:
        if self.kinds.isdisjoint(kinds):
            raise HttpError(403, "forbidden", f"this takes a credential of kind {' or '.join(kinds)}", "Authorization")

    def within(self, scope: str) -> str:
        """Return the scope to read, or "" for all scopes. Raises if the credential is for another scope."""
        if self.scope and scope not in ("", self.scope):
            raise HttpError(403, "forbidden", f"scope: this credential is for {self.scope}", "scope")
        return self.scope or scope

    def acting_in(self, scope: str) -> str:
        return self.within(scope) or DEFAULT_SCOPE

    def admin(self) -> Admin:
        self.need("admin")
        assert self.proven.custody
        return Admin(self.watcher.connection.acting_as(self.proven.custody[0]))


class _BearerScheme(HTTPBearer):
    """Reads the bearer token. Using it as a dependency also puts the scheme into the OpenAPI document."""

    async def __call__(self, request: Request) -> ProvenKey:  # type: ignore[override]
        try:
            return _open(request.app.state.watcher.connection.credentials, Token.read(_credential(request, "Bearer")))
        except (ValueError, MsgspecError):
            raise _unknown() from None


_Token = Annotated[
    ProvenKey, Depends(_BearerScheme(scheme_name="HTTPBearer", description="A token or a sign-in link's."))
]


def bearer(request: Request, proven: _Token) -> ApiCaller:
    return _current(request.app.state.watcher, proven)


async def reader(caller: Annotated[ApiCaller, Depends(bearer)]) -> ApiCaller:
    caller.need("approver", "admin")
    return caller


def signed(request: Request) -> ApiCaller:
    """Authenticate a caller who signed the request with their own key."""
    return bearer(request, _signature(request))


async def sender(request: Request, proven: _Token) -> ApiCaller:
    """Authenticate a caller against a state that may be a second old, which saves a read of the log.

    This is safe only for routes that answer with the gate's verdict on an event of this key, because the gate refuses a
    revoked key itself.
    """
    watcher: LogWatcher = request.app.state.watcher
    if watcher.is_recent:
        with suppress(HttpError):
            return _identify(watcher, proven, watcher.last_state)
    return await run_in_threadpool(_identify, watcher, proven, watcher.state)


async def signing_sender(request: Request) -> ApiCaller:
    return await sender(request, _signature(request))


Anyone = Annotated[ApiCaller, Depends(bearer)]
Sender = Annotated[ApiCaller, Depends(sender)]
Reader = Annotated[ApiCaller, Depends(reader)]
KeyHolder = Annotated[ApiCaller, Depends(signed)]
InScope = Annotated[
    str, Query(pattern=f"^({SCOPE_NAME.pattern})?$", description="Only for a credential that is for every scope.")
]


def _credential(request: Request, scheme: str) -> str:
    used, _, credential = request.headers.get("authorization", "").partition(" ")
    if used.lower() != scheme.lower():
        raise ValueError(scheme)
    return credential.strip()


@lru_cache(maxsize=1024)
def _open(own: Credentials, token: Token) -> ProvenKey:
    custody = own
    if not hmac.compare_digest(token.secret, Token.derived(own, own.scope, "").secret):
        key = token.key(own.trust()).to_text()
        custody = replace(own, principal="", scope=token.scope, key=key, certificate=token.certificate)
    signer = custody.signer()
    return ProvenKey(custody.scope, signer.key, custody.certificate, (custody, signer))


def _signature(request: Request) -> ProvenKey:
    connection = request.app.state.watcher.connection
    try:
        proof = urlsafe_b64decode(_credential(request, SCHEME))
        scope, time, key, signature, certificate = msgpack.decode(proof, type=tuple[str, int, bytes, bytes, bytes])
    except (ValueError, MsgspecError):
        raise _unknown() from None
    query = request.scope["query_string"].decode("latin-1")
    target = request.scope["path"] + (f"?{query}" if query else "")
    message = request_message(connection.trust.deployment, scope, time, request.method, target)
    if not is_signed(key, message, signature):
        raise _unknown()
    if abs(time - connection.transport.now()) > FRESHNESS:
        raise HttpError(401, "stale", "this machine's clock is more than 30 seconds from the server's: set it")
    return ProvenKey(scope, key, certificate)


def _current(watcher: LogWatcher, proven: ProvenKey) -> ApiCaller:
    """Authenticate a key against the current state of the ledger.

    A key for every scope may be revoked in just one. Much of what it could read mixes all scopes, so it is then refused
    altogether.
    """
    caller = _identify(watcher, proven, watcher.state)
    if not (proven.scope or proven.certificate):
        for partition in watcher.partitions:
            if any(proven.key in scope.revoked for scope in list(watcher.state(partition).scopes.values())):
                raise _unknown()
    return caller


def _identify(watcher: LogWatcher, proven: ProvenKey, state_of: Callable[[int], GateState]) -> ApiCaller:
    scope, key, served = proven.scope, proven.key, watcher.connection.credentials.scope
    if served and scope not in ("", served):
        raise _unknown()
    state = state_of(watcher.connection.partitions(scope or served)[0])
    here, everywhere = state.scopes.get(scope) or ScopeState(), state.scopes[""]
    if key in here.revoked or key in everywhere.revoked:
        raise _unknown()
    if proven.certificate:
        try:
            said = watcher.connection.trust.certified(proven.certificate)
        except BadSeal:
            raise _unknown() from None
        if (said.key, said.role, said.scope) != (key, "admin", scope):
            raise _unknown()
        return ApiCaller(watcher, said.name, scope or served, frozenset({"admin"}), proven)
    holder = here.keys.get(key)
    if holder is None:
        raise _unknown()
    return ApiCaller(watcher, holder.principal, scope or served, holder.kinds, proven)


def _unknown() -> HttpError:
    message = "the credential is missing, unknown or revoked: an admin makes one with `callgate keys`"
    return HttpError(401, "unauthenticated", message, "Authorization")
