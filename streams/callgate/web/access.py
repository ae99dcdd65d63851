"""Who is calling, and what they may reach. Rights are those of a key in the ledger, as it stands at each request."""

import hmac
from base64 import urlsafe_b64decode
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Query, Request
from fastapi.security import HTTPBearer
from msgspec import MsgspecError, msgpack
from msgspec.structs import replace

from callgate.client.admin import Admin
from callgate.client.credentials import Credentials
from callgate.client.gate import DEFAULT_SCOPE
from callgate.client.remote import SCHEME, request_message
from callgate.processors.gate.door import SCOPE_NAME
from callgate.processors.gate.state import FRESHNESS, Scope
from callgate.proof.keys import is_signed
from callgate.proof.seals import BadSeal, Signer
from callgate.web.live import Live
from callgate.web.problems import Problem
from callgate.web.tokens import Token


@dataclass(frozen=True)
class Caller:
    live: Live
    principal: str
    scope: str  # empty: every scope
    kinds: frozenset[str]
    key: bytes
    held: Credentials | None  # where the server signs for the caller

    @property
    def reads(self) -> bool:
        """Whether they may see reasons, values and artifacts."""
        return not self.kinds.isdisjoint(("approver", "admin"))

    @property
    def signer(self) -> Signer:
        assert self.held
        return self.held.signer()

    def need(self, *kinds: str) -> None:
        if self.kinds.isdisjoint(kinds):
            raise Problem(403, "forbidden", f"this takes a credential of kind {' or '.join(kinds)}", "Authorization")

    def within(self, scope: str) -> str:
        """The scope to look in. Empty: all."""
        if self.scope and scope not in ("", self.scope):
            raise Problem(403, "forbidden", f"scope: this credential is for {self.scope}", "scope")
        return self.scope or scope

    def acting_in(self, scope: str) -> str:
        return self.within(scope) or DEFAULT_SCOPE

    def admin(self) -> Admin:
        self.need("admin")
        assert self.held
        return Admin(self.live.connection.acting_as(self.held))


def bearer(request: Request, _: Annotated[object, Depends(HTTPBearer(auto_error=False))] = None) -> Caller:
    live: Live = request.app.state.live
    own = live.connection.credentials
    try:
        token = Token.read(_credential(request, "Bearer"))
    except (ValueError, MsgspecError):
        raise _unknown() from None
    if hmac.compare_digest(token.secret, Token.derived(own, own.scope, "").secret):
        held = own
    else:
        key = token.key(live.connection.trust).to_text()
        held = replace(own, principal="", scope=token.scope, key=key, certificate=token.certificate)
    return _identify(live, held.scope, held.signer().key, held.certificate, held)


def signed(request: Request) -> Caller:
    """A caller who holds their own key."""
    live: Live = request.app.state.live
    try:
        proof = urlsafe_b64decode(_credential(request, SCHEME))
        scope, time, key, signature, certificate = msgpack.decode(proof, type=tuple[str, int, bytes, bytes, bytes])
    except (ValueError, MsgspecError):
        raise _unknown() from None
    query = request.scope["query_string"].decode("latin-1")
    target = request.scope["path"] + (f"?{query}" if query else "")
    message = request_message(live.connection.trust.deployment, scope, time, request.method, target)
    if not is_signed(key, message, signature):
        raise _unknown()
    if abs(time - live.connection.transport.now()) > FRESHNESS:
        raise Problem(401, "stale", "this machine's clock is more than 30 seconds from the server's: set it")
    return _identify(live, scope, key, certificate, None)


def reader(caller: Annotated[Caller, Depends(bearer)]) -> Caller:
    caller.need("approver", "admin")
    return caller


Anyone = Annotated[Caller, Depends(bearer)]
Reader = Annotated[Caller, Depends(reader)]
KeyHolder = Annotated[Caller, Depends(signed)]
InScope = Annotated[
    str, Query(pattern=f"^({SCOPE_NAME.pattern})?$", description="Only for a credential that is for every scope.")
]


def _credential(request: Request, scheme: str) -> str:
    used, _, credential = request.headers.get("authorization", "").partition(" ")
    if used.lower() != scheme.lower():
        raise ValueError(scheme)
    return credential.strip()


def _identify(live: Live, scope: str, key: bytes, certificate: bytes, held: Credentials | None) -> Caller:
    served = live.connection.credentials.scope
    if served and scope not in ("", served):
        raise _unknown()
    state = live.state(live.connection.partitions(scope or served)[0])
    here, everywhere = state.scopes.get(scope) or Scope(), state.scopes[""]
    if key in here.revoked or key in everywhere.revoked:
        raise _unknown()
    if certificate:
        try:
            said = live.connection.trust.certificate(
                b"\1" + key + bytes(64) + len(certificate).to_bytes(2) + certificate
            )
        except (BadSeal, OverflowError):
            raise _unknown() from None
        if (said.role, said.scope) != ("admin", scope):
            raise _unknown()
        return Caller(live, said.name, scope or served, frozenset({"admin"}), key, held)
    holder = here.keys.get(key)
    if holder is None:
        raise _unknown()
    return Caller(live, holder.principal, scope or served, holder.kinds, key, held)


def _unknown() -> Problem:
    message = "the credential is missing, unknown or revoked: an admin makes one with `callgate keys`"
    return Problem(401, "unauthenticated", message, "Authorization")
