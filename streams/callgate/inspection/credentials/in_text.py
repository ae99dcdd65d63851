"""Finding credentials in plain text. A linear prefilter guards each rule, so clean text never reaches `re`."""

import binascii
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from callgate.inspection.credentials import assignments, signed_links
from callgate.inspection.credentials.heuristics import is_placeholder, looks_random
from callgate.inspection.credentials.passwords import is_chosen_password
from callgate.inspection.credentials.token_formats import ANY_FORMAT, ANY_IN_BASE64, FORMATS
from callgate.inspection.hits import disjoint
from callgate.inspection.text_search import FULL_WIDTH, INVISIBLE, compiled, matches, searcher
from callgate.records.payload import MASK

MASKED = MASK.decode()


class Secret(NamedTuple):
    """A credential and its position in a text."""

    start: int
    end: int
    kind: str
    value: str  # decoded, so that every spelling of one secret has one digest


_FORMATS = [(form, form.rough(), form.precise()) for form in FORMATS]
_PEM = "-----BEGIN[ A-Z0-9]{0,24}PRIVATE KEY(?: BLOCK)?-----"
_URL_PASSWORD = r"""://[^\x00-\x20/:"<>\\]{0,128}:([^\x00-\x20/"\\]{1,256})@[A-Za-z0-9\[$%{]"""
_USER_OPTION = r"""(?:-u|--user)[ =]["']?[A-Za-z0-9_.@-]{1,64}:([^\x00-\x20"'/:]{6,})"""
_SCHEME = r"(?i:bearer|basic|token|apikey|bot|negotiate|ntlm|ssws) {1,4}([A-Za-z0-9._~+/=:-]{8,})"
# Commands and statements that take a password without calling it one.
_OTHER_OPTIONS = r"(?: [^\x00-\x1f|;&]{0,160}?)??"
_COMMAND = (
    rf"(?:(?:mysql|mariadb)[a-z-]{{0,6}}{_OTHER_OPTIONS} -p|sshpass -p ?|redis-cli{_OTHER_OPTIONS} -a "
    r"""|(?:IDENTIFIED|(?<=['`] )identified) (?i:with \w{1,32} )?(?i:by) \\?["'])"""
    r"""\\?["']?([^\x00-\x20"'`\\;]{4,80})"""
)
_COMMAND_ROUGHLY = r"(?:mysql|mariadb|sshpass|redis-cli)[^\x00\n]* -[pa]|(?:IDENTIFIED|identified) (?i-u:by|with) "
_CONNECTION = r"(?i:password|pwd)=([^\x00-\x20;&\"'\\,()]+)"
_CONNECTION_BEFORE = (
    r"(?i)(?:\b(?:server|host|source|user|user id|username|uid|dbname|database|catalog|port)=[^\x00-\x1f;,()\"']*"
    r"(?:[;&][^\x00-\x1f()\"']*;|[;& ]) ?|://[^\x00-\x20]*[?&;])$"
)
_ESCAPE = rf"%(?:25)?[0-7][0-9A-Fa-f]|\\u00[0-7][0-9A-Fa-f]|\\[nrt/]|[{INVISIBLE}]+|[{FULL_WIDTH}]"

_PLAIN = (
    rf"{ANY_FORMAT}|PRIVATE KEY|://[^\x00-\x20/]*@|(?:-u|--user)[ =][^\x00-\x20]*:|(?i-u:bearer|basic) +[!-~]{{8}}"
    f"|{_COMMAND_ROUGHLY}|{assignments.SUSPECT}"
)
# Matches any text in which `scan` finds something, and any key that could name a secret.
SUSPECT = rf"{_PLAIN}|{ANY_IN_BASE64}|%[0-7][0-9A-Fa-f]|\\u00|\\/|[{INVISIBLE}{FULL_WIDTH}]"


def scan(text: str) -> list[Secret]:
    """Credentials in the text as written, and once escapes, invisible characters and base64 are undone."""
    return without_signed_links(candidates(text), text)


def candidates(text: str) -> list[Secret]:
    """What `scan` finds, and what only looks like a credential because it is part of a signed link or a cursor."""
    found = [*_plain(text), *_in_base64(text)]
    if searcher(_ESCAPE)(text):
        decoded = compiled(_ESCAPE).sub(_unescape, text)
        if more := without_signed_links([*_plain(decoded), *_in_base64(decoded)], decoded):
            escapes = ((*match.span(), len(_unescape(match))) for match in compiled(_ESCAPE).finditer(text))
            written = as_written((at for each in more for at in each[:2]), escapes)
            found = [Secret(written[start], written[end], *rest) for start, end, *rest in more] + found
    return found


def without_signed_links(found: list[Secret], text: str) -> list[Secret]:
    """Leave out the parts of signed links and upload forms, and the cursors."""
    if not any(each.kind in signed_links.KINDS for each in found):
        return found
    links = disjoint(signed_links.in_links(text))

    def is_handed_back(secret: Secret) -> bool:
        at = bisect_left(links, (secret.start + 6,))  # an Azure signature starts at its parameter, which may be escaped
        return (
            (at > 0 and secret.start < links[at - 1][1])
            or (secret.kind == "jwt" and signed_links.is_cursor(text, secret.start))
            or signed_links.is_upload_field(text, secret.start)
        )

    return [each for each in found if each.kind not in signed_links.KINDS or not is_handed_back(each)]


def as_written(positions: Iterable[int], escapes: Iterator[tuple[int, int, int]]) -> dict[int, int]:
    """Map positions in decoded text to its source, given each escape's start, end and decoded length."""
    written, shift, escape = {}, 0, next(escapes, None)
    for position in sorted(set(positions)):
        while escape and escape[0] - shift < position:
            shift += escape[1] - escape[0] - escape[2]
            escape = next(escapes, None)
        written[position] = position + shift
    return written


def redacted(parts: Iterable[str], source: str) -> list[str]:
    """Short forms of things derived from `source`, masked where they share anything with a credential in it."""
    source = source.encode(errors="replace").decode()
    values = {each.value.lower() for each in scan(source)} if searcher(SUSPECT)(source) else set()
    shown = [part[:256].encode(errors="replace").decode() for part in parts]
    if not values:
        return shown
    pieces = {value[at : at + 6] for value in values for at in range(max(1, min(len(value), 512) - 5))}
    return [
        MASKED if any(part[at : at + size].lower() in pieces for at in range(len(part)) for size in (4, 5, 6)) else part
        for part in shown
    ]


def quoted(part: str, source: str) -> str:
    """Quote a part of `source` for a message: short, printable, and with nothing of a credential."""
    return ascii(redacted([part], f"{source}\0{part}")[0][:80])


def _unescape(match: re.Match[str]) -> str:
    escape = match[0]
    if escape[0] in "%\\":
        return chr(int(escape[-2:], 16)) if len(escape) > 2 else "/" if escape[1] == "/" else "\n"
    return chr(ord(escape) - 0xFEE0) if FULL_WIDTH[0] <= escape[0] <= FULL_WIDTH[-1] else ""


def _plain(text: str) -> Iterator[Secret]:
    if searcher(_PLAIN)(text):
        yield from _self_evident(text)
        yield from _by_context(text)
        for start, end, name, value in assignments.assigned(text):
            yield Secret(start, end, "azure-key" if name == "AccountKey" else "assigned-secret", value)


def _self_evident(text: str) -> Iterator[Secret]:
    if searcher(ANY_FORMAT)(text):
        for form, rough, precise in _FORMATS:
            for match in matches(precise, text, rough):
                if not _by_chance(form.kind, match):
                    yield Secret(*match.span(), form.kind, match[0])
    yield from _private_keys(text)
    for match in matches(_URL_PASSWORD, text, r"://[^\x00-\x20/]*@"):
        if not is_placeholder(match[1]) and not compiled(r"[0-9]{1,5}[,;?#)']").match(match[1]):
            yield Secret(*match.span(1), "url-password", match[1])


def _by_chance(kind: str, match: re.Match[str]) -> bool:
    """A placeholder, words that happen to follow a prefix, or a short prefix deep inside encoded data."""
    body, start = match[1][:128], match.start()
    if compiled(r"(?i)(?:[a-z0-9]{1,12}-){0,3}(?:[x0_.-]*x{8}[x_.-]*$|your[_-])").match(body):
        return True
    if compiled("(?:[a-z]{2,14}[_-]){2,}[a-z]{2,14}|[A-Z]?[a-z]{2,14}(?:[A-Z][a-z]{2,14}){4,}").fullmatch(body):
        return True
    if kind == "jwt" and not compiled(r"[^.]*\.(?:e[wy]|\.|[^.]*\.[^.]*\.)").match(match[1]):
        return True
    short = match.start(1) - start < 5 and start >= 96
    return short and compiled("(?=.{0,40}[A-Z])[A-Za-z0-9+/_-]{96}").match(match.string, start - 96, start) is not None


def _private_keys(text: str) -> Iterator[Secret]:
    for header in matches(_PEM, text):
        # Each attempt stops at the next row of dashes, so attempts never overlap.
        whole = compiled(r"(?:[^-]++|-(?!----))*+-----END[ A-Z0-9]{0,40}-----").match(text, header.end())
        key = whole or compiled(
            r"(?:(?:\s|\\+[nr])*+(?:(?:Proc-Type|DEK-Info): [\w,-]{1,80}|[A-Za-z0-9+/=]{16,}))++"
            r"(?:(?:\r?\n|\\+n)[A-Za-z0-9+/=]++)?"
        ).match(text, header.end())
        if key and compiled(r"[A-Za-z0-9+/]{40}|^(?:\s|\\+[nr])*+(?![xX]{5}|YOUR)[A-Za-z0-9+/]{8}").search(
            key[0][:400]
        ):
            yield Secret(header.start(), key.end(), "private-key", header[0] + key[0])


def _by_context(text: str) -> Iterator[Secret]:
    # "Token" and "bot" start many a phrase, and are schemes only after the header's name.
    schemes = _SCHEME if searcher("(?i-u:authorization)")(text) else "(?i-u:bearer|basic) +[!-~]{8}"
    for match in matches(_SCHEME, text, schemes):
        if is_authorization(match[0], named="authorization" in _before(match, 24).lower()):
            yield Secret(*match.span(1), "authorization", match[1])
    for match in matches(_USER_OPTION, text):
        if "curl " in _before(match, 200) and not is_placeholder(match[1]):
            yield Secret(*match.span(1), "authorization", match[1])
    for match in matches(_CONNECTION, text):
        if searcher(_CONNECTION_BEFORE)(_before(match, 160)) and not is_placeholder(match[1]):
            yield Secret(*match.span(1), "connection-password", match[1])
    for match in matches(_COMMAND, text, _COMMAND_ROUGHLY):
        if is_chosen_password("password", match[1], "setting"):
            yield Secret(*match.span(1), "assigned-secret", match[1])


def _before(match: re.Match[str], size: int) -> str:
    return match.string[max(0, match.start() - size) : match.start()]


def is_authorization(header: str, named: bool) -> bool:
    """Whether `scheme value` carries a credential; `named` if it is known to be an Authorization header's value."""
    match = compiled(_SCHEME).fullmatch(header)
    if not match or is_placeholder(value := match[1]):
        return False
    scheme = header[:6].lower()
    if scheme == "basic " and compiled("[ -9;-~]{2,}:[ -~]{2,}").fullmatch(_from_base64(value)):
        return True
    if named:
        return looks_random(value) or not compiled(r"[A-Za-z][a-z]*[.:]?|[A-Z_]+|[a-z]+(?:[A-Z_][a-z]+)+").fullmatch(
            value
        )
    return scheme == "bearer" and looks_random(value)


def _from_base64(run: str) -> str:
    data = compiled("[^A-Za-z0-9+/]").sub("", run.replace("-", "+").replace("_", "/"))
    return binascii.a2b_base64(data[: len(data) - (len(data) % 4 == 1)] + "==").decode("latin-1")


def _in_base64(text: str) -> Iterator[Secret]:
    if not (marked := searcher(ANY_IN_BASE64))(text):
        return
    for run in compiled(r"[A-Za-z0-9+/_-]{24,}+(?:(?<=[A-Za-z0-9+/]{60})\r?\n[A-Za-z0-9+/]++)*+={0,2}").finditer(text):
        if marked(run[0]):
            # What precedes the encoded part, such as a URL's path, can shift it by up to three characters.
            decoded = "\0".join(_from_base64(run[0][shift:]) for shift in range(4))
            if searcher(_PLAIN)(decoded) and (inner := next(_self_evident(decoded), None)):
                yield Secret(*run.span(), inner.kind, inner.value)
