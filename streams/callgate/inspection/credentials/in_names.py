"""Credentials in names.

An event's own fields, such as its tool, its call id and its purpose, are public and outlive erasure. Models invent
tool names and programs build ids from whatever is at hand, so a credential can turn up there.
"""

from collections.abc import Callable
from functools import cache, lru_cache
from hashlib import sha256
from operator import attrgetter

from msgspec.structs import fields

from callgate.inspection.credentials.in_text import SUSPECT, scan
from callgate.inspection.hits import disjoint
from callgate.inspection.text_search import SEPARATOR, searcher
from callgate.records.events import Event


@lru_cache(maxsize=1024)
def public_name(name: str) -> str:
    """The name, with a digest in place of each credential in it.

    One name always gives the same stand-in and two names give two, so a call that is repeated is still known by its id.
    """
    text = name.encode(errors="replace").decode()
    spans = disjoint(secret[:2] for secret in scan(text)) if searcher(SUSPECT)(text) else []
    # Masking a stand-in again must not change it, and one can look like a secret after `password=`.
    for start, end in reversed(spans):
        if not text.startswith("masked-", start):
            name = f"{name[:start]}masked-{sha256(text[start:end].encode()).hexdigest()[:12]}{name[end:]}"
    return name


def mask_names(event: Event) -> bool:
    """Put the stand-in of each name in its place. Returns whether any differs."""
    texts, lists, get_texts = _names_of(type(event))
    joined = SEPARATOR.join(get_texts(event))
    for field in lists:
        joined = SEPARATOR.join([joined, *getattr(event, field)])
    if joined.isascii() and not searcher(SUSPECT)(joined):
        return False
    changed = False
    for field in (*texts, *lists):
        value = getattr(event, field)
        public = public_name(value) if field in texts else list(map(public_name, value))
        setattr(event, field, public)
        changed |= public != value
    return changed


@cache
def _names_of(kind: type[Event]) -> tuple[list[str], list[str], Callable[[Event], tuple[str, ...]]]:
    """The fields that hold text, those that hold lists of it, and a function that gets all the former."""
    types = {field.name: getattr(field.type, "__origin__", field.type) for field in fields(kind)}
    texts = [name for name, each in types.items() if each is str]
    return texts, [name for name, each in types.items() if each == list[str]], attrgetter(*texts)
