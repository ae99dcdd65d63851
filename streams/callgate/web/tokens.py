"""Bearer tokens and sign-in links.

A token is stored nowhere. The key that the server signs with for its caller is a hash of it, and the ledger holds
only that key's public half. So every server knows every token, and revoking the key ends the token.
"""

import hmac
import os
from collections.abc import Sequence
from hashlib import sha256
from typing import Self

from msgspec import Struct, msgpack
from msgspec.structs import replace

from callgate.client.admin import Admin
from callgate.client.credentials import Credentials
from callgate.errors import UsageError
from callgate.proof.keys import SecretKey
from callgate.proof.trust import Trust
from callgate.records.events import KeyKind

CUSTODIAN = "callgate serve"
# A token looks like a secret key, so the check for credentials catches one that leaks.
_PREFIX = "callgate-secret-"


class Token(Struct, frozen=True, array_like=True):
    scope: str
    secret: bytes
    certificate: bytes = b""  # an admin's

    def __repr__(self) -> str:
        return f"Token(scope={self.scope!r})"

    @classmethod
    def new(cls, scope: str) -> Self:
        return cls(scope, os.urandom(32))

    @classmethod
    def derived(cls, admin: Credentials, scope: str, name: str) -> Self:
        """Derive a sign-in token from the admin's key. With no name, it is the admin's own token.

        The token is the same at every start of the server, so a revoked link stays revoked.
        """
        return cls(scope, hmac.digest(admin.key.encode(), f"callgate/v1/link\0{scope}\0{name}".encode(), "sha256"))

    @classmethod
    def read(cls, text: str) -> Self:
        """Parse what `text` wrote. Raises ValueError or a MsgspecError."""
        return msgpack.decode(bytes.fromhex(text.removeprefix(_PREFIX)), type=cls)

    def text(self) -> str:
        return _PREFIX + msgpack.encode(self).hex()

    def link(self, url: str) -> str:
        """Return a sign-in link. The token is in the fragment, which a browser never sends, so no access log has it."""
        return f"{url}/#token={self.text()}"

    def key(self, trust: Trust) -> SecretKey:
        return SecretKey(sha256(b"callgate/v1/token\0" + trust.deployment + self.secret).digest())

    def register(self, admin: Admin, principal: str, kinds: Sequence[KeyKind]) -> bytes:
        key = self.key(admin.connection.trust).public
        admin.register(key, principal, self.scope, kinds, CUSTODIAN)
        return key

    def certified(self, trust: Trust, root: SecretKey, name: str) -> Self:
        """Return this token as an admin's.

        An admin's key is certified and not registered, so its name has to say that the server signs with it.
        """
        if root.public != trust.root:
            raise UsageError("this is not the deployment's root key")
        signer = trust.certify(root, "admin", f"{name} via {CUSTODIAN}", self.scope, self.key(trust))
        return replace(self, certificate=signer.certificate)
