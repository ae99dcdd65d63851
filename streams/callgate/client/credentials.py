"""A credentials file: all that one principal needs to reach a deployment and be known there."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from msgspec import MsgspecError, Struct, json
from msgspec.structs import replace

from callgate.errors import UsageError
from callgate.proof.keys import SecretKey
from callgate.proof.seals import Signer
from callgate.proof.trust import Trust
from callgate.records.codec import Unreadable

SQLITE = "sqlite:"
HTTP = ("http://", "https://")


class Credentials(Struct, frozen=True, kw_only=True):
    version: int = 1
    principal: str
    scope: str  # empty: every scope
    key: str
    certificate: bytes = b""
    genesis: bytes
    address: str  # Kafka's HOST:PORT, a server's URL, or "sqlite:" and a path, which may be relative to this file
    prefix: str = ""

    def __repr__(self) -> str:
        return f"Credentials({self.principal!r}, scope={self.scope!r}, address={self.address!r})"

    def signer(self) -> Signer:
        return Signer(SecretKey.from_text(self.key), self.certificate)

    def trust(self) -> Trust:
        try:
            return Trust(self.genesis)
        except Unreadable:
            raise UsageError(f"the credentials of {self.principal} have a damaged genesis record") from None

    def text(self) -> bytes:
        return json.format(json.encode(self)) + b"\n"


def read_credentials(path: Path) -> Credentials:
    try:
        found = json.decode(path.read_text(encoding="utf-8-sig"), type=Credentials)
    except OSError as error:
        raise UsageError(f"cannot read the credentials {path}: {error.strerror}") from None
    except (MsgspecError, UnicodeDecodeError, RecursionError) as error:
        raise UsageError(f"{path} is not a credentials file ({error}); make one with `callgate keys add`") from None
    if found.version != 1:
        raise UsageError(f"{path} has version {found.version}; upgrade callgate")
    if not found.address.startswith(SQLITE):
        return found
    return replace(found, address=f"{SQLITE}{(path.parent / found.address.removeprefix(SQLITE)).resolve()}")


def server_url(text: str) -> str:
    """A server's address as people type it, in the form in which a browser gives it as an origin."""
    with suppress(ValueError):
        parts = urlsplit(text.strip())
        bare = not (parts.path.strip("/") or parts.query or parts.fragment or parts.username) and parts.port != 0
        if parts.scheme in ("http", "https") and parts.hostname and bare:
            usual = ":443" if parts.scheme == "https" else ":80"
            return f"{parts.scheme}://{parts.netloc.lower().removesuffix(usual)}"
    raise UsageError(f"{text!r} is not a server's URL: give one with no path, such as https://callgate.example.com")


def write_secret(path: Path, data: bytes, overwrite: bool = False) -> bool:
    """Write a file durably and atomically, for its owner alone. Returns False if it exists and was left alone."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    handle, temporary = tempfile.mkstemp(dir=path.parent, prefix=".draft")
    try:
        with open(handle, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(handle)
        (os.replace if overwrite else os.link)(temporary, path)
    except FileExistsError:
        return False
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temporary)
    return True
