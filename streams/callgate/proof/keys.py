"""Ed25519 keys."""

import os
import re

from nacl import bindings
from nacl.exceptions import CryptoError

from callgate.errors import UsageError

# The prefix lets the credential check, and any secret scanner, know a leaked key.
_PREFIX = "callgate-secret-"


class SecretKey:
    def __init__(self, seed: bytes | None = None) -> None:
        self.public, self._secret = bindings.crypto_sign_seed_keypair(seed or os.urandom(32))

    @classmethod
    def from_text(cls, text: str) -> "SecretKey":
        found = re.fullmatch(_PREFIX + "([0-9a-f]{64})", text.strip())
        if not found:
            raise UsageError(f"this is not a callgate secret key, which is {_PREFIX} and 64 hex digits")
        return cls(bytes.fromhex(found[1]))

    def to_text(self) -> str:
        return _PREFIX + self._secret[:32].hex()

    def sign(self, message: bytes) -> bytes:
        return bindings.crypto_sign(message, self._secret)[:64]


def is_signed(key: bytes, message: bytes, signature: bytes) -> bool:
    # PyNaCl hands libsodium the key without checking its length.
    if len(key) != 32 or len(signature) != 64:
        return False
    try:
        bindings.crypto_sign_open(signature + message, key)
    except CryptoError:
        return False
    return True


def is_sound(key: bytes) -> bool:
    """Whether the key is a valid point. Anyone can sign for one of low order, and not every library notices."""
    return len(key) == 32 and bindings.crypto_core_ed25519_is_valid_point(key)
