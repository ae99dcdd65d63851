"""Pieces of messages that are the same in every process and of bounded length."""

import json
from collections.abc import Iterable
from contextlib import suppress
from difflib import get_close_matches
from itertools import islice
from typing import Any

MAX_QUOTE = 200


def clip(text: str) -> str:
    return text if len(text) <= MAX_QUOTE else text[:MAX_QUOTE] + "..."


def quote(value: Any) -> str:
    """A value as ASCII JSON, so that look-alike and control characters show."""
    text = ""
    with suppress(TypeError):  # a CEL map may have keys of several types, which have no order
        for piece in json.JSONEncoder(default=str, sort_keys=True).iterencode(value):
            text += piece
            if len(text) > MAX_QUOTE:
                break
    return clip(text)


def unknown(noun: str, name: str, known: Iterable[str]) -> str:
    """Say that a name is not declared, and what it may have meant."""
    names = sorted(islice(known, 2000))
    start = f"unknown {noun} {quote(name)}"
    if close := get_close_matches(name[:MAX_QUOTE], names, 1):
        return f"{start}; did you mean {quote(close[0])}?"
    return f"{start}; known: {clip(', '.join(names))}" if names else f"{start}; none is declared"
