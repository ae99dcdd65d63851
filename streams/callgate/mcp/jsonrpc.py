"""JSON-RPC messages, read strictly and kept as bytes, so that what is relayed is what was read.

In a message's value, as in the gate, a lone surrogate reads as U+FFFD. Only an id is exact, since it is sent back.
"""

import os
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal

from callgate.mcp import rawjson
from callgate.records import payload

MAX_MESSAGE = 64 * 1024 * 1024
ENDS = 4096  # how much of each end of a larger message is searched for its id
TOO_LARGE = "the message is larger than 64 MiB"

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
HEADER_MISMATCH = -32020

HANDSHAKES = ("2024-10-07", "2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
STATELESS = "2026-07-28"
RESERVED = "io.modelcontextprotocol/"
VERSION_KEY = RESERVED + "protocolVersion"

Id = str | int
Kind = Literal["request", "notification", "response", "unknown"]

# The names that the proxy reads. Some servers match names in any case, and must not find one that we did not.
_ENVELOPE = frozenset({"jsonrpc", "id", "method", "params", "result", "error"})
_PARAMS = frozenset({"name", "arguments", "_meta", "taskId"})
_RESULT = frozenset({"tools", "content", "structuredContent", "isError", "resultType", "task", "result", "error"})
_WATCHED = frozenset({"tools/call", "tools/list", "tasks/get", "tasks/result", "tasks/cancel"})


class MalformedMessage(Exception):
    """A message that cannot be relayed. `kind` and `id` identify it, as far as possible, so that it gets an answer."""

    def __init__(self, code: int, text: str, id: Id | None = None, kind: Kind = "unknown") -> None:
        super().__init__(text)
        self.code, self.id, self.kind = code, id, kind

    def answer(self) -> "Message":
        """Return the error for the sender of a request, or for the side that waits for a malformed response."""
        return error(self.id, self.code, str(self))


@dataclass(slots=True)
class Message:
    raw: bytes  # on one line
    value: dict[str, Any]
    status: int = 0  # of the HTTP response that carried it

    @property
    def id(self) -> Id | None:
        return self.value.get("id")

    @property
    def method(self) -> str:
        return str(self.value.get("method", ""))

    @property
    def is_request(self) -> bool:
        return "method" in self.value and "id" in self.value

    @property
    def params(self) -> dict[str, Any]:
        return mapping(self.value.get("params"))

    @property
    def result(self) -> dict[str, Any]:
        return mapping(self.value.get("result"))

    @property
    def meta(self) -> dict[str, Any]:
        return mapping(self.params.get("_meta"))

    @property
    def is_stateless(self) -> bool:
        return VERSION_KEY in self.meta

    def part(self, *path: str) -> bytes:
        """The bytes of a nested member."""
        raw = self.raw
        for name in path:
            raw = rawjson.member(raw, name)
        return raw

    def with_part(self, value: Any, *path: str) -> "Message":
        """A copy with one nested member set, to a plain value or to JSON in bytes. The rest keeps its bytes."""
        raw = _replaced(self.raw, path, value if isinstance(value, bytes) else payload.dumps(value))
        return Message(raw, _value_of(raw), self.status)


def _replaced(raw: bytes, path: tuple[str, ...], value: bytes) -> bytes:
    inner = _replaced(rawjson.member(raw, path[0]), path[1:], value) if path[1:] else value
    return rawjson.with_member(raw, path[0], inner)


def _value_of(raw: bytes) -> Any:
    value = payload.read(raw)
    if isinstance(id := mapping(value).get("id"), str) and "\ufffd" in id:
        value["id"] = payload.loads(rawjson.member(raw, "id"))
    return value


def mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def read(raw: bytes) -> Message:
    if len(raw) > MAX_MESSAGE:
        raise _unusable(INVALID_REQUEST, TOO_LARGE, rawjson.outline(raw[:ENDS]) | rawjson.outline_of_end(raw[-ENDS:]))
    raw = raw.removeprefix(b"\xef\xbb\xbf").strip()
    try:
        value = _value_of(raw)
    except ValueError:
        text = "the message is not strict JSON (UTF-8, unique keys, finite numbers, at most 200 levels)"
        raise _unusable(PARSE_ERROR, text, rawjson.outline(raw)) from None
    if isinstance(value, list):
        raise MalformedMessage(INVALID_REQUEST, "batches are not accepted: send each message by itself")
    if fault := _fault(mapping(value)):
        raise _unusable(INVALID_REQUEST, fault, mapping(value))
    # Line breaks can only be padding here, and a reader of lines would take what follows one for a new message.
    return Message(raw.replace(b"\n", b" ").replace(b"\r", b" "), value)


def _fault(value: dict[str, Any]) -> str:
    if value.get("jsonrpc") != "2.0" or len(value.keys() & {"method", "result", "error"}) != 1:
        return "a JSON-RPC 2.0 message has exactly one of method, result and error"
    if type(value.get("id", "")) not in (str, int) and not ("error" in value and value["id"] is None):
        return "an id is a string or an integer"
    method = value.get("method", "")
    if not isinstance(method, str) or not method.isprintable() or value.get("method") == "":
        return "a method is printable text"
    if (plain := method.strip().casefold()) != method and plain in _WATCHED:
        return f"the method is spelt {plain}"
    if not isinstance(value.get("params", {}), dict | None):
        return "params is an object"
    params, result = mapping(value.get("params")), mapping(value.get("result"))
    if has_case_variant(value, _ENVELOPE) or has_case_variant(params, _PARAMS) or has_case_variant(result, _RESULT):
        return "a key differs from one of the protocol's only in case"
    return ""


def has_case_variant(value: dict[str, Any], names: Collection[str]) -> bool:
    """Whether a key is one of the names in another case."""
    others = value.keys() - names
    return bool(others) and not set(map(str.casefold, others)).isdisjoint(map(str.casefold, names))


def has_case_collision(value: Any) -> bool:
    """Whether any object in the value has two keys that differ only in case."""
    if isinstance(value, dict):
        return len(set(map(str.casefold, value))) < len(value) or any(map(has_case_collision, value.values()))
    return isinstance(value, list) and any(map(has_case_collision, value))


def _unusable(code: int, text: str, members: dict[str, Any]) -> MalformedMessage:
    id = members["id"] if type(members.get("id")) in (str, int) else None
    if "method" in members:
        return MalformedMessage(code, text, id, "notification" if id is None else "request")
    return MalformedMessage(
        code, text, id, "response" if id is not None and members.keys() & {"result", "error"} else "unknown"
    )


def make(**fields: Any) -> Message:
    value = {"jsonrpc": "2.0", **fields}
    return Message(payload.dumps(value), value)


def own_id() -> str:
    return f"callgate-{os.urandom(8).hex()}"


def error(id: Id | None, code: int, text: str) -> Message:
    """Make an error response.

    Keep the word "session" out of the text: on reading it, some clients reconnect and repeat the call.
    """
    return make(id=id, error={"code": code, "message": text})
