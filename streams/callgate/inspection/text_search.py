"""Searching and walking the strings of a payload."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

# Strings are searched joined by NUL, so that a payload costs one search however many it holds.
SEPARATOR = "\0"

# The inside of a character class, in the syntax that Python and Rust share.
INVISIBLE = "\u00ad\u034f\u180b-\u180f\u200b-\u200f\u202a-\u202e\u2060-\u206f\ufe00-\ufe0f\ufeff\U000e0000-\U000e01ef"
FULL_WIDTH = "\uff01-\uff5e"

_BLOCK = 1024
# An object with such a name describes a page, so its member `token` is a page token.
_PAGING = "(?i)pag(?:e|ing|ination)(?:_?info)?|next(?:_?page)?|prev(?:ious)?|cursor|continuation"


@lru_cache(maxsize=256)
def searcher(pattern: str) -> Callable[[str], bool]:
    """Whether a pattern occurs, by Rust's regex engine: always linear, and many times faster than `re`."""
    from pydantic_core import SchemaValidator, core_schema

    return SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex")).isinstance_python


@lru_cache(maxsize=256)
def compiled(pattern: str) -> re.Pattern[str]:
    """Compiled on first use, because most calls never get past a prefilter."""
    return re.compile(pattern, re.ASCII)


def matches(pattern: str, text: str, rough: str = "") -> Iterator[re.Match[str]]:
    """Matches of a pattern that stays within a line. `re` reads only the blocks in which Rust finds `rough`."""
    occurs, start = searcher(rough or pattern), 0
    if not occurs(text):
        return
    while start < len(text):
        line_end = compiled("[\0\n]").search(text, start + _BLOCK)
        end = line_end.end() if line_end else len(text)
        if occurs(text[start:end]):
            yield from compiled(pattern).finditer(text, start, end)
        start = end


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
            for at in reversed(range(len(item))):
                option = item[at - 1] if at else None  # as in a command's arguments
                stack.append((top, option if type(option) is str and option[:2] == "--" else name, item[at], None))
        elif type(item) is dict:
            label = item.get("name") or item.get("key") or item.get("Name") or item.get("Key")
            for key, each in reversed(item.items()):
                argument = key if top is None else top
                named = label if type(label) is str and key in ("value", "Value") else key
                if key == "token" and compiled(_PAGING).fullmatch(name):
                    named = "page_token"
                stack += ((argument, named, each, None), (argument, "", key, item))
