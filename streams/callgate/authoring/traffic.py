"""Describes tools from the calls that were made to them, for a draft policy. It takes names and types, never values."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from callgate.audit.history import History
from callgate.audit.index import CallRow
from callgate.audit.json_views import plain
from callgate.authoring.propose import ToolDescription
from callgate.importers.model import Recording

_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
_BATCH = 500


class _Usage:
    def __init__(self) -> None:
        self.calls = 0
        self.given: Counter[str] = Counter()
        self.types: defaultdict[str, set[str]] = defaultdict(set)
        self.items: defaultdict[str, set[str]] = defaultdict(set)

    def add(self, args: dict[str, Any]) -> None:
        self.calls += 1
        self.given.update(args.keys())
        for name, value in args.items():
            self.types[name].add(_TYPES.get(type(value), "null"))
            if isinstance(value, list):
                self.items[name].update(_TYPES.get(type(each), "null") for each in value)

    def schema(self) -> dict[str, Any]:
        properties = {name: _either(types) for name, types in self.types.items()}
        for name, types in self.items.items():
            properties[name]["items"] = _either(types)
        required = [name for name, count in self.given.items() if count == self.calls]
        return {"type": "object", "properties": properties, "required": required}


def _either(types: set[str]) -> dict[str, Any]:
    names = sorted(types - {"integer"} if "number" in types else types, key=lambda name: (name == "null", name))
    return {} if names in ([], ["null"]) else {"type": names if len(names) > 1 else names[0]}


def describe_tools_from(calls: Iterable[tuple[str, Any]]) -> list[ToolDescription]:
    """Describe the tools in these pairs of tool and arguments. An argument is required if every call gave it."""
    usages: defaultdict[str, _Usage] = defaultdict(_Usage)
    for tool, args in calls:
        usage = usages[tool]
        if isinstance(args, dict):
            usage.add(args)
    return [ToolDescription(tool, "", usage.schema()) for tool, usage in usages.items()]


def logged_calls(history: History, scope: str) -> Iterator[tuple[str, Any]]:
    """Yield each logged call's tool and arguments. Refused calls count too, unless they broke a declared schema."""
    condition, value = history.within(scope)
    for partition in history.connection.partitions(value):
        where = f"partition = ? AND code != 'schema' AND {condition} ORDER BY sequence"
        rows = history.index.select(CallRow, where, partition, value)
        for start in range(0, len(rows), _BATCH):
            batch = rows[start : start + _BATCH]
            for row, decoded in zip(
                batch, history.decoded_entries(partition, (row.sequence for row in batch)), strict=True
            ):
                yield row.tool, plain(decoded.private)["payload"] if decoded.private else None


def recorded_calls(recordings: Iterable[Recording]) -> Iterator[tuple[str, Any]]:
    for call in (call for recording in recordings for call in recording.calls if not call.listing):
        yield call.tool, plain({"args": call.args})["args"]


def busiest_principal(history: History, scope: str) -> str:
    condition, value = history.within(scope)
    query = f"SELECT principal FROM calls WHERE {condition} GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT 1"
    return next((str(name) for (name,) in history.index.query(query, value)), "")
