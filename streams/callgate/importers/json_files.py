"""Parses JSON documents, JSON lines and server-sent events, and keeps the line on which each object starts."""

import json
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from json import decoder, scanner
from typing import Any, TypeVar

from callgate.errors import Problem, UsageError

T = TypeVar("T")

MAX_PROBLEMS = 100
FORMATS = "the formats that are read are TrueForge events, OpenAI chat messages and OpenTelemetry GenAI spans"

_SSE = re.compile(r"\s*(data|id|event|retry)?:")
_START = re.compile(r"\S")


class BadRecording(UsageError):
    """The file cannot be read as a recording at all."""

    def __init__(self, file: str, line: int, message: str) -> None:
        super().__init__(str(Problem(file, line, message)))


class Item(dict[str, Any]):
    """A JSON object. Its fields are found in snake_case or camelCase."""

    line = 1

    def any(self, name: str) -> Any:
        return self[name] if name in self else self.get(_camel(name))

    def text(self, name: str) -> str:
        return self._typed(name, str, "text")

    def part(self, name: str) -> "Item":
        return self._typed(name, Item, "an object")

    def parts(self, name: str) -> "list[Item]":
        found: list[Any] = self._typed(name, list, "a list")
        if not all(isinstance(each, Item) for each in found):
            raise MalformedRecord(self.line, f"{name} is not a list of objects")
        return found

    def _typed(self, name: str, kind: type[T], noun: str) -> T:
        value = self.any(name)
        if value is not None and not isinstance(value, kind):
            raise MalformedRecord(self.line, f"{name} is not {noun}")
        return kind() if value is None else value


@cache
def _camel(name: str) -> str:
    return re.sub(r"_(.)", lambda found: found[1].upper(), name)


class MalformedRecord(Exception):
    """One record of a file does not have the shape that its format requires."""

    def __init__(self, line: int, message: str) -> None:
        self.line, self.message = line, message


@contextmanager
def reporting_to(problem: Callable[[int, str], None]) -> Iterator[None]:
    """Report a record that does not have its format's shape, and go on with the next."""
    try:
        yield
    except MalformedRecord as fault:
        problem(fault.line, fault.message)


def _unique(pairs: list[tuple[str, Any]]) -> Item:
    item = Item(pairs)
    if len(item) < len(pairs):
        raise ValueError("a key is given twice")
    return item


def _decoder(line_at: Callable[[int], int]) -> json.JSONDecoder:
    """The standard library's own scanner, in the form that lets us see where each object starts."""

    def located(start: tuple[str, int], *rest: Any) -> tuple[Item, int]:
        item, end = decoder.JSONObject(start, *rest)  # type: ignore[attr-defined]
        item.line = line_at(start[1] - 1)
        return item, end

    made: Any = json.JSONDecoder(object_pairs_hook=_unique)
    made.parse_object = located
    made.scan_once = scanner.py_make_scanner(made)  # type: ignore[attr-defined]
    return made  # type: ignore[no-any-return]


def values(text: str, file: str) -> tuple[list[tuple[int, Any]], list[Problem]]:
    """The top-level values with their lines, and the records that could not be read."""
    found: list[tuple[int, Any]] = []
    problems: list[Problem] = []
    for line, value in (_events if _SSE.match(text) else _documents)(text):
        if not isinstance(value, MalformedRecord):
            found.append((line, value))
        elif not found or len(problems) == MAX_PROBLEMS:
            raise BadRecording(file, value.line, f"{value.message}; give a whole recording, as JSON, JSON lines or SSE")
        else:
            problems.append(Problem(file, value.line, value.message))
    return found, problems


def _documents(text: str) -> Iterator[tuple[int, Any]]:
    starts = [0, *(found.end() for found in re.finditer("\n", text))]
    read, position = _decoder(lambda at: bisect_right(starts, at)).raw_decode, 0
    while start := _START.search(text, position):
        line, first = bisect_right(starts, start.start()), position == 0
        try:
            value, position = read(text, start.start())
        except (ValueError, RecursionError) as error:
            # A line that is cut off shows as a fault on the next, but a document's fault is where it shows.
            spread = first and text[start.start() : starts[line] if line < len(starts) else None].strip() in ("[", "{")
            at = min(getattr(error, "pos", 0), len(text.rstrip()) - 1) if spread else 0
            value = _corrupt(max(line, bisect_right(starts, at)))
            position = starts[line] if line < len(starts) else len(text)
        yield line, value


def _events(text: str) -> Iterator[tuple[int, Any]]:
    data: list[str] = []
    first = last_id = 0
    read = _decoder(lambda _: first).decode
    for number, line in enumerate([*text.split("\n"), ""], 1):
        name, _, value = line.strip().partition(":")
        value = value.strip()
        if name == "data":
            first = first if data else number
            data.append(value)
        elif name == "id" and re.fullmatch(r"[0-9]{1,18}", value):
            if last_id and int(value) > last_id + 1:
                yield number, MalformedRecord(number, "events are missing before this one")
            last_id = int(value)
        elif name not in ("", "id", "event", "retry"):
            yield number, MalformedRecord(number, "this line is not part of a server-sent event")
        elif not line.strip() and data:
            joined, data = "\n".join(data), []
            try:
                if joined:
                    yield first, read(joined)
            except (ValueError, RecursionError):
                yield first, _corrupt(first)


def _corrupt(line: int) -> MalformedRecord:
    return MalformedRecord(
        line, "this is not valid JSON: it is cut off, corrupt, nested too deeply or gives a key twice"
    )
