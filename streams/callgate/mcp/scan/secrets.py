"""Credentials in a server's entry, and keeping them out of what is printed."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from callgate.inspection.credentials.heuristics import SECRET_NAME, is_placeholder
from callgate.inspection.credentials.in_payloads import find_credentials
from callgate.inspection.credentials.in_text import MASKED, scan
from callgate.mcp.scan.jsonc import JsonPath
from callgate.records.payload import parse

_LONGEST = 262_144
_SHORTEST = 4
_SECRET_NAME = re.compile(f"(?i)(?:{SECRET_NAME}|[_-]pat)$")
# Where a secret is kept, or a setting: a path, a vault's URL, a variable, a switch or a small number.
_NOT_A_SECRET = re.compile(
    r"(?i)^(?:[/\\~.]|[a-z]:[/\\]|[a-z][a-z0-9+]*://|arn:)|\.(?:json|pem|key|txt|ya?ml|p12)$|[$%<]|^[0-9]{1,6}$"
    r"|^(?:auto|default|env|oauth2?|(?:en|dis)abled|required|optional)$|(?:^| )your|^-"
)


class FoundSecret(NamedTuple):
    path: JsonPath
    name: str
    kind: str
    value: str


def find(value: Any, path: JsonPath = (), name: str = "") -> Iterator[FoundSecret]:
    """Yield the credentials in a value. Raises ValueError for a text that is too long to search.

    A command's argument is named after the option before it.
    """
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from find(inner, (*path, key), key)
    elif isinstance(value, list):
        for index, inner in enumerate(value):
            before = value[index - 1] if index else ""
            is_option = isinstance(before, str) and re.fullmatch(r"--?[\w.-]{1,64}", before)
            yield from find(inner, (*path, index), before if is_option else "")
    elif isinstance(value, str):
        if len(name) + len(value) > _LONGEST:
            raise ValueError(f"one of its values is longer than {_LONGEST} characters")
        for kind, secret in _in_text(name, value, is_setting=len(path) > 1):
            yield FoundSecret(path, name, kind, secret)


def hide(text: str, secrets: Iterable[str]) -> str:
    known = {*secrets, *(text[each.start : each.end] for each in scan(_encodable(text)))}
    for secret in sorted(known, key=len, reverse=True):
        text = text.replace(secret, MASKED) if len(secret) >= _SHORTEST else text
    return text


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()


def _in_text(name: str, text: str, is_setting: bool) -> list[tuple[str, str]]:
    text = re.sub(r"\$\{(?:env|input):", "${", text)  # in a URL, this would read as a user and a password
    raw = json.dumps({_encodable(name): _encodable(text)}).encode()
    hits = find_credentials(parse(raw))
    if found := [(hit.kind, json.loads(b'"%s"' % raw[start:end])) for hit in hits for start, end in hit.spans]:
        return found
    # The checks of a call cannot tell a word or a UUID from data. In a setting, the name alone says what it is.
    if assigned := re.fullmatch(r"([\w.-]{1,64})(?:=|: ?)(.+)", text):
        name, text = assigned.groups() if _SECRET_NAME.search(assigned[1]) else (name, text)
    text = re.sub(r"(?i)^(?:bearer|basic|token)(?: +|$)", "", text)
    is_named = is_setting and _SECRET_NAME.search(name[-64:]) and not re.match("--(?:no|use|with)-", name)
    if is_named and len(text) >= _SHORTEST and not (is_placeholder(text) or _NOT_A_SECRET.search(text)):
        return [("assigned-secret", text)]
    return []
