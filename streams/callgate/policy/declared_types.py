"""Strings that a policy declares to be paths, URLs, shell commands or SQL.

A schema marks such a string with the keyword `x-callgate`. This module validates that keyword's settings, and pairs
each marked string in a call's arguments with the check from `inspection` that parses it.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any

from msgspec import Struct

from callgate.inspection.paths.roots import check_path
from callgate.inspection.shell.scripts import check_shell
from callgate.inspection.sql.statements import check_sql
from callgate.inspection.urls.hosts import normalise
from callgate.inspection.urls.listed_hosts import check_url
from callgate.policy.cel.shapes import Shape
from callgate.policy.messages import quote, unknown
from callgate.policy.validation import FieldError
from callgate.records.ledger import Check
from callgate.records.messages import Message

KEYWORD = "x-callgate"
SETTINGS = {
    "path": ("roots",),
    "url": ("hosts",),
    "shell": ("programs",),
    "sql": ("dialect", "read_only"),
    "decimal": (),
}
_PORT = re.compile(r"(?<!:):([0-9]+|\*)$")
_CHECKS: dict[str, Callable[..., Message | None]] = {
    "path": check_path,
    "url": check_url,
    "shell": check_shell,
    "sql": check_sql,
}


def check_settings(declared: Any) -> None:
    if not isinstance(declared, dict) or not isinstance(declared.get("type"), str):
        raise FieldError(f"{KEYWORD} is a mapping such as {{type: path, roots: [/srv/files]}}")
    kind = declared["type"]
    if kind not in SETTINGS:
        raise FieldError(unknown("declared type", kind, SETTINGS), "type")
    for key in declared:
        if key != "type" and key not in SETTINGS[kind]:
            raise FieldError(unknown(f"{kind} setting", key, SETTINGS[kind]), key)
    if kind == "sql":
        from sqlglot.dialects.dialect import Dialects

        dialects = [dialect.value for dialect in Dialects]
        if declared.get("dialect", "") not in dialects:
            raise FieldError(unknown("dialect", str(declared["dialect"]), dialects), "dialect")
        if not isinstance(declared.get("read_only", True), bool):
            raise FieldError("read_only must be true or false", "read_only")
    elif kind != "decimal":
        (key,) = SETTINGS[kind]
        items = declared.get(key)
        if not isinstance(items, list) or not items or not all(isinstance(item, str) and item for item in items):
            raise FieldError(f"a {kind} needs {key}: a list of texts that is not empty (put true or 7 in quotes)", key)
        for item in items if kind == "url" else ():
            if "/" in item or "@" in item:
                raise FieldError(f"{quote(item)} is not a host; leave out the scheme and the path", key)


class DeclaredTypes(Struct, frozen=True):
    """A tree of the declared types at and below one position in the arguments. Only its leaves have a check."""

    check: Callable[[str], Message | None] | None
    kind: Check | None
    hosts: tuple[str, ...]  # those that are listed by name, not by a wildcard
    fields: "dict[str, DeclaredTypes | None]"
    item: "DeclaredTypes | None"

    def arguments(self, args: Any) -> "Iterator[tuple[DeclaredTypes, str, str, str]]":
        """Yield each string that has a declared type, as its leaf, its text, its top-level argument and its path."""
        for name in sorted(args):
            if declared_types := self.fields.get(name, self.item):
                yield from (
                    (leaf, text, name, place)
                    for leaf, text, place in declared_types._strings(args[name], f"args.{name}")
                )

    def without_urls(self, value: Any) -> Any:
        """Copy the value with every declared URL emptied."""
        if type(value) is list and self.item:
            return [self.item.without_urls(item) for item in value]
        if type(value) is dict:
            guards = {key: self.fields.get(key, self.item) for key in value}
            return {
                key: declared_types.without_urls(value[key]) if declared_types else value[key]
                for key, declared_types in guards.items()
            }
        return "" if self.kind == "url" else value

    def _strings(self, value: Any, place: str) -> "Iterator[tuple[DeclaredTypes, str, str]]":
        if type(value) is str and self.check:
            yield self, value, place
        elif type(value) is list and self.item:
            for index, item in enumerate(value):
                yield from self.item._strings(item, f"{place}[{index}]")
        elif type(value) is dict:
            for key in sorted(value):
                if declared_types := self.fields.get(key, self.item):
                    yield from declared_types._strings(value[key], f"{place}.{key}")


def declared_types_of(shape: Shape, *, reads: bool) -> DeclaredTypes | None:
    """Build the tree for a shape, or return None if it declares no type. `reads` makes SQL read-only by default."""
    if declared := shape.declared:
        kind = declared["type"]
        if kind == "sql":
            settings = [declared.get("dialect", ""), declared.get("read_only", reads)]
        else:
            settings = [tuple(declared[SETTINGS[kind][0]])]
        check = _CHECKS[kind]
        hosts = tuple(normalise(_PORT.sub("", host)) for host in declared.get("hosts", ()) if host[0] != "*")
        return DeclaredTypes(lambda value: check(value, *settings), kind, hosts, {}, None)
    fields = {name: declared_types_of(field, reads=reads) for name, field in shape.fields.items()}
    item = declared_types_of(shape.item, reads=reads) if shape.item else None
    return DeclaredTypes(None, None, (), fields, item) if item or any(fields.values()) else None
