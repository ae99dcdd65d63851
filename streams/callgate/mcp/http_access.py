"""Authenticates the HTTP proxy's callers. Any local program or web page can reach loopback, so it needs a token too."""

import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import quote, urlsplit

from callgate.client.credentials import write_secret
from callgate.errors import UsageError
from callgate.files import read_text

_SHORTEST = 32


class RequestRejected(Exception):
    def __init__(self, status: int, text: str) -> None:
        super().__init__(text)
        self.status = status


def token_file(folder: Path, principal: str) -> Path:
    return folder / "proxy" / f"{quote(principal, safe='')}.token"


def is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        return host == "localhost" or ip_address(host or "").is_loopback
    return False


class Access:
    def __init__(self, folder: Path, principals: Sequence[str]) -> None:
        """Each principal's token is made on first use, and kept in the state directory."""
        self._principals: dict[bytes, str] = {}
        for principal in principals:
            file = token_file(folder, principal)
            if not file.exists():
                write_secret(file, secrets.token_urlsafe(32).encode() + b"\n")
            token = read_text(file).strip()
            if len(token) < _SHORTEST or self._principals.setdefault(_digest(token), principal) != principal:
                raise UsageError(f"the token in {file} is short or shared: delete the file, and a new one is made")

    def principal(self, headers: Mapping[str, str]) -> str:
        if "origin" in headers and not _is_local_page(headers["origin"]):
            raise RequestRejected(403, "requests from web pages are not accepted")
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not (principal := self._principals.get(_digest(token.strip()))):
            raise RequestRejected(401, "send the caller's token in the header `Authorization: Bearer TOKEN`")
        return principal


def _digest(token: str) -> bytes:
    """Tokens are looked up by their digest, so that the time of a look-up reveals nothing about them."""
    return sha256(token.encode()).digest()


def _is_local_page(origin: str) -> bool:
    with suppress(ValueError):
        return is_loopback(urlsplit(origin).hostname)
    return False
