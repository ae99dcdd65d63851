"""Values that are URLs with a host that is not public, as any common client would read them."""

import re
from collections.abc import Iterator
from urllib.parse import unquote

from callgate.inspection.text_search import INVISIBLE, SEPARATOR, compiled, searcher
from callgate.inspection.urls.hosts import LONGEST_HOST, NAME_ENDINGS, kind_of, normalise

_LEAD = rf"""[\x00-\x20\x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000<"'{INVISIBLE}]"""
# Matches any text for which `private_hosts` finds something.
SUSPECT = (
    rf"(?:^|\x00){_LEAD}*(?:[A-Za-z][A-Za-z0-9+.\t\n\r-]*(?::[^ \x00]|%3[Aa])|[/\\][\t\n\r]*[/\\]"
    rf"|(?:[^\x00-\x20/]*@)?(?:\[[0-9A-Fa-f]*:|[0-9][0-9A-Fa-fXx]*\.[0-9]+[.:/]|0[Xx]|[0-9]{{10}}"
    rf"|[^\x00-\x20/]*(?:(?i-u:{NAME_ENDINGS})\.?(?:[:/?\x00]|$)|[\u2460-\u24ff\u3002\uff0e-\uff61\U0001d400-\U0001d7ff])))"
)
# What follows "http" in a URL whose host every client reads alike, and is a name.
_ORDINARY = r"s?://[a-z0-9.-]+\.[a-z]{2,}(?::[0-9]+)?"
_PRIVATE_NAME = rf"s?://(?:[a-z0-9.-]*\.)?(?:{NAME_ENDINGS})(?:[:/?#]|$)"
_ORDINARY_TEXT, _PRIVATE_TEXT = f"^http{_ORDINARY}(?:[/?#]|$)", f"^http{_PRIVATE_NAME}"
_ORDINARY_START = re.compile(rf"\x00http(?={_ORDINARY}(?:[/?#]|\Z))")
_ASIDE = "\0_ http"
# The same as SUSPECT for what `set_aside` returns, except that it passes ordinary URLs with public names.
SUSPECT_ASIDE = f"{SUSPECT}|{_ASIDE}{_PRIVATE_NAME}"

_WEB = {"http", "https", "ws", "wss", "ftp"}
_NETWORK = _WEB | set(
    "ftps sftp tftp scp ssh git svn rsync gopher gophers dict ldap ldaps telnet smb smtp smtps imap imaps pop3 pop3s "  # noqa: SIM905
    "redis rediss postgres postgresql mysql mongodb amqp mqtt tcp udp rtsp socks5 socks5h grpc netdoc".split()
)
_BUCKETS = {"s3", "s3a", "gs", "package", "android-app", "content"}  # what follows the slashes is not a host
_URL_NAME = r"(?i)(?:url|uri|href|endpoint|webhook|link)s?$"
_MOST_HOSTS = 16


def set_aside(texts: list[str]) -> str:
    """The texts joined, with each ordinary URL moved off the start of its text. Rust's patterns cannot say "unless"."""
    joined = SEPARATOR + SEPARATOR.join(texts)
    return _ORDINARY_START.sub(_ASIDE, joined) if joined.count(SEPARATOR) == len(texts) else joined


def suspects(texts: list[str]) -> list[str]:
    ordinary, private = searcher(_ORDINARY_TEXT), searcher(_PRIVATE_TEXT)
    others = [text for text in texts if text[:4] != "http" or not ordinary(text) or private(text)]
    suspect = searcher(SUSPECT)
    return list(filter(suspect, others)) if suspect(SEPARATOR.join(others)) else []


def private_hosts(value: str, name: str = "") -> dict[str, str]:
    """Each private host that some parser would find in the value, with its kind. `name` is the member's name."""
    found: dict[str, str] = {}
    for count, (written, certainty) in enumerate(_hosts(value, name)):
        host = normalise(written)
        if len(host) > LONGEST_HOST or count > _MOST_HOSTS:
            if certainty == "url" and " " not in host:
                return found | {"": "unreadable"}
            if count > _MOST_HOSTS:
                break
        elif (kind := kind_of(host)) and (certainty == "url" or _is_meant_as_host(written, host, kind, certainty)):
            found[host] = kind
    return found


def _is_meant_as_host(written: str, host: str, kind: str, certainty: str) -> bool:
    """Without a network scheme, `10:30`, `0.5/2` and `settings.local/x` are far likelier to be data."""
    if ":" in host:
        return True
    if host.replace(".", "").isdigit():
        return written.count(".") >= 3 or kind == "metadata" or host == "127.0.0.1" or not written.isascii()
    if "." not in host:
        return kind == "loopback" or (kind == "metadata" and certainty == "authority")
    if host.startswith((".", "com.", "org.", "net.", "io.")) or host.endswith(".metadata"):  # a file or a package
        return False
    return kind != "private" or certainty != "path" or host.endswith(".internal")


def _hosts(value: str, name: str) -> Iterator[tuple[str, str]]:
    """Each host as written, and how surely it is one: in a "url", an "authority", or before a "port" or "path"."""
    text = compiled(f"^{_LEAD}+").sub("", value, 1).rstrip().rstrip("".join(map(chr, range(33))) + ">\"'")
    if compiled("(?i)[a-z]{2,10}%3a").match(text):
        text = unquote(text)
    flat = text.replace("\t", "").replace("\n", "").replace("\r", "")
    # Browsers drop line breaks; other clients stop at them, or send what follows as a header.
    first, *more = compiled(r"[\t\n\r]+").split(text, 1)
    prose = more and " " in more[0] and not compiled(r"[\w-]+:|[A-Z]{3,} ").match(more[0])
    for reading in dict.fromkeys([flat] if prose else [flat, first]):
        yield from _after_scheme(reading)
    bare = compiled(r"(?:[^/?#@\s]*+@)?(\[[^\]]*+\]|[^/?#@:\s]++)(:[0-9]{1,5})?([/?#]\S*+)?").fullmatch(text)
    if bare and name and compiled(_URL_NAME).search(name[-16:]):
        yield bare[1], "port"
    elif bare and (bare[2] or bare[3]) and not (bare[2] is None and compiled("/[0-9.]+").fullmatch(bare[3])):
        yield bare[1], "port" if bare[2] else "path"


def _after_scheme(text: str) -> Iterator[tuple[str, str]]:
    # Wrappers such as view-source:, jar: and jdbc: come before the scheme that names the host.
    head = compiled(r"(?i)(?:(?!(?:https?|wss?|ftp|data|mailto):)[a-z][a-z0-9+.-]*+:)*+(?:(?:https?|wss?|ftp):)?")
    schemes = match[0] if (match := head.match(text)) else ""
    scheme = schemes[:-1].rpartition(":")[2].lower()
    after = text[len(schemes) :].removeprefix("@" if schemes.startswith("jdbc:") else "")
    rest = after.lstrip("/\\")
    slashes = len(after) - len(rest)
    network = not _NETWORK.isdisjoint(scheme.split("+", 3))
    if scheme in _BUCKETS or not (
        scheme in _WEB or slashes == 2 or (network and slashes) or (slashes > 2 and not scheme)
    ):
        if scheme == "file" and slashes > 3:  # a UNC path
            yield from _after_scheme("//" + rest)
        return
    certainty = "url" if network and (slashes or not rest[:5].strip("/").isdigit() or len(rest) > 5) else "authority"
    authority = compiled("[/?#]").split(rest, 1)[0]
    # WHATWG ends the authority at a backslash and RFC 3986 does not; parsers also differ on which @ counts.
    readings = dict.fromkeys([authority.partition("\\")[0], authority])
    if " " in authority and not scheme:  # a comment in source code
        return
    places = [place for each in readings for place in (each.rpartition("@")[2], *each.split("@", 2)[1:2])]
    for place in dict.fromkeys(places):
        for one in place.split(",", _MOST_HOSTS) if scheme not in _WEB else [place]:  # database URLs list hosts
            one = compiled("[;!]").split(one, 1)[0].strip()
            if one.startswith("["):
                yield one, certainty
            elif compiled(r"(?=.*::)[0-9A-Fa-f:.]{2,45}").fullmatch(one[:46]):
                yield f"[{one}]", certainty
                yield f"[{one.rpartition(':')[0]}]", certainty
            elif one and " " not in one:
                yield one.partition(":")[0], certainty
