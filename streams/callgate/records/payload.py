"""Payloads: JSON bytes, parsed once and strictly, so that no two readers can see different values."""

from math import isinf
from typing import Any

import jiter
from msgspec import Struct

MAX_PAYLOAD = 8 * 1024 * 1024
MAX_DEPTH = 64
MASK = b"[masked]"

Span = tuple[int, int]

_TOO_DEEP = f"the payload is nested deeper than {MAX_DEPTH} levels"


class BadPayload(ValueError):
    """The message is ours, never a library's: it goes into hashed records."""


class Document(Struct, gc=False):
    """A parsed payload. `texts` holds every key and string in it, at any depth."""

    raw: bytes
    value: Any
    texts: list[str]
    # Set once the default checks are known to find nothing in it: the protected paths that they looked for.
    clear_of: tuple[str, ...] | None = None


def parse(raw: bytes) -> Document:
    if len(raw) > MAX_PAYLOAD:
        raise BadPayload(f"the payload has {len(raw)} bytes, and the limit is 8 MiB")
    try:
        value = jiter.from_json(raw, allow_inf_nan=False, catch_duplicate_keys=True, cache_mode="keys")
    except ValueError as error:
        if "recursion limit" in str(error):
            raise BadPayload(_TOO_DEEP) from None
        raise BadPayload("the payload is not strict JSON (UTF-8, unique keys, finite numbers)") from None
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
                    raise BadPayload(_TOO_DEEP)
                if kind is dict:
                    texts += item
                    item = item.values()
                below += item
            elif kind is float and isinf(item):  # jiter reads 1e999 as infinity
                raise BadPayload("the payload holds a number that is out of range")
        level, depth = below, depth + 1
    return Document(raw, value, texts)


def mask(raw: bytes, spans: list[Span]) -> bytes:
    """Replace byte ranges, which are sorted, disjoint and inside JSON strings, so that the JSON stays valid."""
    kept, position = [], 0
    for start, end in spans:
        kept.append(raw[position:start])
        position = end
    return MASK.join([*kept, raw[position:]])
