"""Strict YAML with line numbers.

Keys are always text. A bare scalar is typed only if JSON would type it, so `no`, `010` and `2027-01-01` stay text,
and a fraction is read exactly.
"""

import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any

import yaml

from callgate.errors import PolicyError, Problem
from callgate.policy.lookalikes import Lookalike, character_at, lookalikes
from callgate.policy.messages import clip, quote

MAX_SIZE = 2 * 1024 * 1024
MAX_EXPANDED = 2 * MAX_SIZE
MAX_NESTING = 48

Path = Sequence[str | int]

_WORDS = {"": None, "~": None} | {
    spelling: value
    for word, value in (("null", None), ("true", True), ("false", False))
    for spelling in (word, word.title(), word.upper())
}
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,39})(\.[0-9]{1,40})?([eE][-+]?[0-9]{1,2})?")
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]")
_QUOTE_IT = "put a value in single quotes if it starts with a quote, '!' or '*', or holds ': '"


class YamlFile:
    """A parsed file, whose `data` is plain dicts, lists and scalars. Anything but strict YAML raises PolicyError."""

    def __init__(self, text: str, file: str, fraction: Callable[[str], Any] = Decimal) -> None:
        self.file = file
        self._fraction = fraction
        self._lines: dict[int, tuple[Any, dict[Any, int]]] = {}  # holding each container keeps its id unique
        self._anchors: dict[str, tuple[Any, int, int]] = {}  # value, expanded size, height
        self._size = 0
        self._deepest = 0
        self._problems: list[Problem] = []
        self._text = text.removeprefix("\ufeff")
        self.data = self._read(self._text)
        if self._problems:
            raise PolicyError(*self._problems)

    def problem(self, path: Path, message: str) -> Problem:
        """A problem on the line of the deepest part of `path` that the file has."""
        value, line = self.data, 1
        for step in path:
            lines = self._lines.get(id(value), (None, {}))[1]
            if step in lines:
                value, line = value[step], lines[step]
        return self._problem(line, message)

    @cached_property
    def _lookalikes(self) -> list[Lookalike]:
        return lookalikes(self._text)

    def _problem(self, line: int, message: str) -> Problem:
        """The nearest look-alike character is named too, because its effect often shows on another line."""
        if odd := min(self._lookalikes, key=lambda each: abs(each.line - line), default=None):
            message = f"{message}; note that {odd}"
        return Problem(self.file, line, message)

    def _stop(self, line: int, message: str) -> PolicyError:
        return PolicyError(*self._problems, self._problem(line, message))

    def _invalid(self, error: yaml.MarkedYAMLError) -> PolicyError:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        start = error.context_mark.line + 1 if error.context_mark else line
        odd = next((each for each in reversed(self._lookalikes) if min(start, line - 1) <= each.line <= line), None)
        if odd is None:
            return self._stop(line, f"not valid YAML: {error.problem}; check the indentation, and {_QUOTE_IT}")
        advice = "indent with spaces, not tabs" if odd.character == "\t" else "delete it, or type the plain character"
        message = f"not valid YAML: {odd}; {advice} (on line {line}: {error.problem})"
        return PolicyError(*self._problems, Problem(self.file, odd.line, message))

    def _read(self, text: str) -> Any:
        if len(text) > MAX_SIZE or len(text.encode(errors="replace")) > MAX_SIZE:
            raise self._stop(1, "the file is larger than 2 MiB")
        if found := _UNPRINTABLE.search(text):
            odd = character_at(text, found.start())
            message = f"{odd}, which is not allowed; delete it, and save the file as UTF-8 text"
            raise PolicyError(Problem(self.file, odd.line, message))
        self._events = yaml.parse(text, yaml.CBaseLoader)
        documents: list[Any] = []
        try:
            for event in self._events:
                if isinstance(event, yaml.DocumentStartEvent):
                    if documents:
                        raise self._stop(_line(event), "a second YAML document starts here; a file holds one")
                    documents.append(self._node(next(self._events), 0))
        except yaml.MarkedYAMLError as error:
            raise self._invalid(error) from None
        except (yaml.YAMLError, UnicodeError):
            raise self._stop(1, "not valid YAML: it holds a character or escape that is not allowed") from None
        return documents[0] if documents else None

    def _node(self, event: Any, depth: int) -> Any:
        if type(event) is yaml.AliasEvent:
            if event.anchor not in self._anchors:
                raise self._stop(_line(event), f"no anchor {quote(event.anchor)} is complete before here; {_QUOTE_IT}")
            value, size, height = self._anchors[event.anchor]
            self._grow(event, size, depth + height)
            return value
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise self._stop(_line(event), f"YAML reads {clip(event.tag)} as a tag, which is not allowed; {_QUOTE_IT}")
        size, deepest, self._deepest = self._size, self._deepest, depth
        if type(event) is yaml.ScalarEvent:
            self._grow(event, len(event.value) + 1, depth)
            value = event.value if event.style or event.tag else self._scalar(event.value)
        else:
            self._grow(event, 1, depth)
            value, lines = (self._mapping if type(event) is yaml.MappingStartEvent else self._sequence)(depth + 1)
            self._lines[id(value)] = value, lines
        if event.anchor:
            self._anchors[event.anchor] = value, self._size - size, self._deepest - depth
        self._deepest = max(deepest, self._deepest)
        return value

    def _grow(self, event: Any, size: int, depth: int) -> None:
        self._size += size
        self._deepest = max(self._deepest, depth)
        if self._size > MAX_EXPANDED:
            raise self._stop(_line(event), "aliases expand the file to more than 4 MiB")
        if depth > MAX_NESTING:
            raise self._stop(_line(event), f"the file is nested deeper than {MAX_NESTING} levels")

    def _scalar(self, text: str) -> Any:
        if number := _NUMBER.fullmatch(text):
            return self._fraction(text) if number.lastindex else int(text)
        return _WORDS.get(text, text)

    def _sequence(self, depth: int) -> tuple[Any, dict[Any, int]]:
        items: list[Any] = []
        lines = {}
        while type(event := next(self._events)) is not yaml.SequenceEndEvent:
            lines[len(items)] = _line(event)
            items.append(self._node(event, depth))
        return items, lines

    def _mapping(self, depth: int) -> tuple[Any, dict[Any, int]]:
        items: dict[str, Any] = {}
        lines: dict[str, int] = {}
        merged: list[Any] = []
        while type(event := next(self._events)) is not yaml.MappingEndEvent:
            key, line = self._node(event, depth), _line(event)
            if type(event) is yaml.ScalarEvent:
                key = event.value
            elif not isinstance(key, str):
                raise self._stop(line, f"a key must be plain text; {_QUOTE_IT}")
            value = self._node(next(self._events), depth)
            if key in lines:
                message = f"duplicate key {quote(key)}; it is first given on line {lines[key]}"
                self._problems.append(Problem(self.file, line, message))
            lines[key] = line
            if key == "<<" and type(event) is yaml.ScalarEvent and not event.style:
                merged = value if isinstance(value, list) else [value]
                if not all(isinstance(other, dict) for other in merged):
                    raise self._stop(line, "<< merges a mapping or a list of mappings")
            else:
                items[key] = value
        for other in merged:
            for key, value in other.items():
                if key not in items:
                    items[key], lines[key] = value, self._lines[id(other)][1][key]
        return items, {key: lines[key] for key in items}


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1
