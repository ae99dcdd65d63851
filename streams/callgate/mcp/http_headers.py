"""The HTTP headers that repeat parts of a message. The body decides, and they must agree with it."""

import base64
import re
from collections.abc import Iterator, Mapping
from typing import Any

from callgate.mcp.jsonrpc import VERSION_KEY, Message, mapping

VERSION = "mcp-protocol-version"
SESSION = "mcp-session-id"
PARAM = "mcp-param-"

_NAMED = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
_NAMED |= dict.fromkeys(("tasks/get", "tasks/update", "tasks/cancel"), "taskId")
_WRAPPED = re.compile(r"=\?base64\?(.*)\?=")
_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")

Mirrored = dict[str, str | None]  # None: the header must be absent


def routing(message: Message) -> Mirrored:
    mirrored: Mirrored = {"mcp-method": message.method or None}
    if message.is_stateless:
        mirrored[VERSION] = str(message.meta[VERSION_KEY])
    if isinstance(name := message.params.get(_NAMED.get(message.method, "")), str):
        mirrored["mcp-name"] = name
    return mirrored


def parameters(schema: Any, arguments: Any) -> Mirrored:
    return dict(_parameters(schema, arguments))


def _parameters(schema: Any, arguments: Any) -> Iterator[tuple[str, str | None]]:
    for name, inner in mapping(mapping(schema).get("properties")).items():
        value, token = mapping(arguments).get(name), mapping(inner).get("x-mcp-header")
        if isinstance(token, str) and _TOKEN.fullmatch(token):
            text = str(value).lower() if isinstance(value, bool) else str(value)
            yield PARAM + token.lower(), text if isinstance(value, str | int | float) else None
        yield from _parameters(inner, value)


def disagreement(mirrored: Mirrored, given: Mapping[str, str], required: bool) -> str:
    """Return a message about the first header that does not match the body, or "" if they all do."""
    for name, text in mirrored.items():
        if (text is None or _decoded(given[name]) != text) if name in given else (required and text is not None):
            return f"the header {name} does not match the body"
    return ""


def encoded(mirrored: Mirrored) -> dict[str, str]:
    return {name: _encoded(text) for name, text in mirrored.items() if text is not None}


def _encoded(text: str) -> str:
    if text.isascii() and text.isprintable() and text == text.strip() and not _WRAPPED.fullmatch(text):
        return text
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="


def _decoded(text: str) -> str | None:
    wrapped = _WRAPPED.fullmatch(text)
    try:
        return base64.b64decode(wrapped[1], validate=True).decode() if wrapped else text
    except ValueError:
        return None
