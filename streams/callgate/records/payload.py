"""Payloads: JSON bytes, parsed once and strictly, so that no two readers can see different values.

JSON can spell half of a UTF-16 pair, as JavaScript does when it cuts a string inside an emoji. Such a lone surrogate
is judged as U+FFFD (`parse`, `read`), and reaches the tool or the model as it was sent (`loads`, `dumps`).
"""

import json
import re
from collections.abc import Callable, Sequence
from functools import partial
from math import isinf
from typing import Any

import jiter
from msgspec import Struct

from callgate.records.broken_json import is_too_deep
from callgate.records.messages import MessageError

MAX_PAYLOAD = 8 * 1024 * 1024
MAX_DEPTH = 64
MASK = b"[masked]"

Span = tuple[int, int]

_from_json = partial(jiter.from_json, allow_inf_nan=False, catch_duplicate_keys=True, cache_mode="keys")
# Escaped backslashes and whole pairs are matched too, so that the search passes over them.
_ESCAPES = re.compile(
    rb"\\\\|\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}"
    rb"|(?P<bytes>(?:\\u[dD][cC][89a-fA-F][0-9a-fA-F])+)|(?P<lone>\\u[dD][89a-fA-F][0-9a-fA-F]{2})"
)


class BadPayload(MessageError, ValueError):
    """A payload is too large, too deep or not strict JSON."""


class Document(Struct, gc=False):
    """A parsed payload. `texts` holds every key and string in it, at any depth."""

    raw: bytes
    value: Any
    texts: list[str]
    # The default checks' last quick look at it: the protected paths that they looked for, and whether it was clear.
    quick_look: tuple[tuple[str, ...], bool] | None = None


def parse(raw: bytes) -> Document:
    """Parse a payload within the limits on size and depth, and collect its strings. Raises BadPayload."""
    if len(raw) > MAX_PAYLOAD:
        raise BadPayload("payload/too-large", len(raw))
    try:
        value = read(raw)
    except ValueError:
        if is_too_deep(well_formed(raw), _from_json):
            raise BadPayload("payload/too-deep", MAX_DEPTH) from None
        raise BadPayload("payload/not-strict") from None
    texts: list[str] = []
    level, depth = [value], 0
    while level:
        below: list[Any] = []
        for item in level:
            kind = type(item)
            if kind is str:
                texts.append(item)
            elif kind is dict or kind is list:
                if depth == MAX_DEPTH:
                    raise BadPayload("payload/too-deep", MAX_DEPTH)
                if kind is dict:
                    texts += item
                    item = item.values()
                below += item
            elif kind is float and isinf(item):  # jiter reads 1e999 as infinity
                raise BadPayload("payload/number")
        level, depth = below, depth + 1
    return Document(raw, value, texts)


def well_formed(raw: bytes) -> bytes:
    """The JSON with U+FFFD in place of each lone surrogate. Every byte keeps its position, so masks fit both."""
    return _ESCAPES.sub(_replace_surrogates, raw) if b"\\ud" in raw or b"\\uD" in raw else raw


def _replace_surrogates(found: re.Match[bytes]) -> bytes:
    if not found.lastgroup:
        return found[0]
    count = len(found[0]) // 6
    # Python hands U+DC80 to U+DCFF to the system as single bytes. Where those bytes spell a character, a tool would
    # act on a name that the gate never saw, so they are left as they are and the payload is refused.
    if found["bytes"] and len(bytes.fromhex(re.sub(r"\\u..", "", found[0].decode())).decode(errors="ignore")):
        return found[0]
    return rb"\ufffd" * count


def read(raw: bytes) -> Any:
    """The value of a payload as the gate sees it. Raises ValueError unless it is strict JSON."""
    try:
        return _from_json(raw)
    except ValueError:
        return _from_json(well_formed(raw))


def loads(raw: bytes) -> Any:
    """The value of a payload that `parse` has accepted, exactly as it was sent."""
    return json.loads(raw)


def dumps(value: Any, default: Callable[[Any], Any] | None = None) -> bytes:
    """Compact JSON, in which lone surrogates are escaped. `default` converts what is not a plain value."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=default).encode(
        errors="backslashreplace"
    )


def mask(raw: bytes, spans: Sequence[Span]) -> bytes:
    """Replace byte ranges, which are sorted, disjoint and inside JSON strings, so that the JSON stays valid."""
    kept, position = [], 0
    for start, end in spans:
        kept.append(raw[position:start])
        position = end
    return MASK.join([*kept, raw[position:]])
