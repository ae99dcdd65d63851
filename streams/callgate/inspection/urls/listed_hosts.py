"""An argument declared as a URL must be on a listed host."""

from collections.abc import Sequence
from functools import lru_cache

from callgate.inspection.credentials.in_text import quoted
from callgate.inspection.text_search import compiled
from callgate.inspection.urls.hosts import LONGEST_HOST, normalise
from callgate.records.messages import Message, message

# Only the forms on which WHATWG and RFC 3986 parsers agree: no user, backslash or escape in the authority.
_URL = r"(?i:(https?))://(\[[0-9A-Fa-f:.]+\]|[^\x00-\x2c/:-@\[-^`{-\x7f]+)(?::([0-9]{1,5}))?(?:[/?#]|\Z)"
_DEFAULT_PORTS = {"http": 80, "https": 443}


def check_url(value: object, hosts: Sequence[str]) -> Message | None:
    """Why the URL is refused, or None. An entry without a port allows only the scheme's default port."""
    if not isinstance(value, str):
        return message("url/not-text")
    match = compiled(_URL).match(value)
    if not match or len(match[2]) > LONGEST_HOST or compiled(r"[\x00-\x1f\x7f]").search(value):
        return message("url/not-plain")
    written, default = match[2], _DEFAULT_PORTS[match[1].lower()]
    host, port = normalise(written), int(match[3] or default)
    if not written.startswith("[") and not _is_plainly(written, host):
        return message("url/ambiguous-host")
    for name, allowed in map(_entry, hosts):
        named = host.endswith(name[1:]) and len(host) >= len(name) if name.startswith("*.") else host == name
        if named and allowed in (str(port), "*", "" if port == default else None):
            return None
    shown = host if port == default else f"{host}:{port}"
    return message("url/unlisted-host", quoted(shown, value))


def _is_plainly(written: str, host: str) -> bool:
    """The 2003 and 2008 rules for international names must agree, and an address must need no rewriting."""
    try:
        return written.lower().encode("idna").decode().removesuffix(".") == host
    except UnicodeError:
        return False


@lru_cache(maxsize=4096)
def _entry(entry: str) -> tuple[str, str]:
    match = compiled(r"(\*\.)?(\[.*\]|[^:]*)(?::([0-9]+|\*))?").fullmatch(entry)
    return ((match[1] or "") + normalise(match[2]), match[3] or "") if match else (normalise(f"[{entry}]"), "")
