"""Searching and walking the strings of a payload."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

# Strings are searched joined by NUL, so that a payload costs one search however many it holds.
SEPARATOR = "\0"

# The inside of a character class, in the syntax that Python and Rust share.
INVISIBLE = "\u00ad\u034f\u180b-\u180f\u200b-\u200f\u202a-\u202e\u2060-\u206f\ufe00-\ufe0f\ufeff\U000e0000-\U000e01ef"


@lru_cache(maxsize=256)
def searcher(pattern: str) -> Callable[[str], bool]:
    """Whether a pattern occurs, by Rust's regex engine: always linear, and many times faster than `re`."""
    from pydantic_core import SchemaValidator, core_schema

    return SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex")).isinstance_python


@lru_cache(maxsize=256)
def compiled(pattern: str) -> re.Pattern[str]:
    """Compiled on first use, because most calls never get past a prefilter."""
    return re.compile(pattern, re.ASCII)


def strings(value: Any) -> Iterator[tuple[str, str, str, dict[str, Any] | None]]:
    """Each key and string as (top-level name, member name, text, the object if it is a key), in written order."""
    stack: list[tuple[str | None, str, Any, dict[str, Any] | None]] = [
        (None if type(value) is dict else "", "", value, None)
    ]
    while stack:
        top, name, item, owner = stack.pop()
        if type(item) is str:
            yield top or "", name, item, owner
        elif type(item) is list:
            stack += [(top, name, each, None) for each in reversed(item) if type(each) in (str, list, dict)]
        elif type(item) is dict:
            label = item.get("name") or item.get("key") or item.get("Name") or item.get("Key")
            for key, each in reversed(item.items()):
                argument = key if top is None else top
                named = label if type(label) is str and key in ("value", "Value") else key
                stack += ((argument, named, each, None), (argument, "", key, item))
