"""Finding and replacing parts of JSON text, with every other byte left as it is.

msgspec does the parsing. It cannot read a lone surrogate, so it is given `well_formed` text, in which every byte has
the position that it has in the original.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from json import loads
from typing import Any

from msgspec import Raw, json

from callgate.records.payload import dumps, well_formed

_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_SCALAR = rb"(?:%s|[-+.\w]++)" % _STRING
_BEFORE_MEMBER = re.compile(rb"\s*[{,]\s*%s\s*:\s*" % _STRING)
_BEFORE_ITEM = re.compile(rb"\s*[\[,]\s*")
_UNPADDED = re.compile(rb'(?:%s|[^\s"]++)++' % _STRING)
_TOKEN = re.compile(
    rb'(?P<open>[\[{]++)|(?P<close>[\]}]++)|(?P<key>"(?:[^"\\]++|\\.)*+"?)(?P<colon>\s*+:\s*+(?P<value>%s)?)?'
    % _SCALAR,
    re.DOTALL,
)
_LAST_MEMBERS = re.compile(rb"(?:,\s*+%s\s*+:\s*+%s\s*+)++}\s*+\Z" % (_STRING, _SCALAR))

_members = json.Decoder(dict[str, Raw]).decode
_items = json.Decoder(list[Raw]).decode


def member(raw: bytes, name: str) -> bytes:
    return raw[_spans(raw)[name]]


def items(raw: bytes) -> list[bytes]:
    return [raw[span] for span in _following(_BEFORE_ITEM, raw, _items(well_formed(raw)))]


def with_member(raw: bytes, name: str, value: bytes) -> bytes:
    spans = _spans(raw)
    if span := spans.get(name):
        return raw[: span.start] + value + raw[span.stop :]
    return b"%s%s%s:%s}" % (raw.rstrip()[:-1], b"," if spans else b"", dumps(name), value)


def compact(raw: bytes) -> bytes:
    """Remove the white space between tokens."""
    return json.format(raw, indent=-1) if well_formed(raw) == raw else b"".join(_UNPADDED.findall(raw))


def _spans(raw: bytes) -> dict[str, slice]:
    """Return the position of each value of an object. Its keys must be unique."""
    values = _members(well_formed(raw))
    return dict(zip(values, _following(_BEFORE_MEMBER, raw, list(values.values())), strict=True))


def _following(separator: re.Pattern[bytes], raw: bytes, values: list[Raw]) -> Iterator[slice]:
    end = 0
    for value in values:
        before = separator.match(raw, end)
        assert before
        end = before.end() + len(value)
        yield slice(before.end(), end)


def outline(raw: bytes) -> dict[str, Any]:
    """Return the outermost members of an object that may be malformed in any way. Nested values become None."""
    found: dict[str, Any] = {}
    depth = 0
    for token in _TOKEN.finditer(raw if raw.lstrip().startswith(b"{") else b""):
        depth += len(token["open"] or b"") - len(token["close"] or b"")
        if depth == 1 and token["colon"]:
            with suppress(ValueError):
                name = loads(token["key"])
                found[name] = None
                found[name] = loads(token["value"] or b"null")
    return found


def outline_of_end(raw: bytes) -> dict[str, Any]:
    """Return the scalar members with which an object ends, given only its last bytes."""
    last = _LAST_MEMBERS.search(raw)
    return outline(b"{" + last[0][1:]) if last else {}
