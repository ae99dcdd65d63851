"""Records as plain JSON values, for people and for `--json`."""

from contextlib import suppress
from typing import Any

from msgspec import to_builtins

from callgate.records.entries import DecodedEntry
from callgate.records.messages import in_words
from callgate.records.payload import read

_JSON_FIELDS = frozenset({"args", "result", "payload", "values"})


def plain(record: Any) -> Any:
    """Convert a record to JSON values. Payloads are parsed, and other bytes become hex."""
    return _convert(to_builtins(record, builtin_types=(bytes,)), "")


def plain_entry(decoded: DecodedEntry) -> dict[str, Any]:
    entry = plain(decoded.entry)
    del entry["seal"]
    entry["event"] = {"kind": type(decoded.event).__name__, **plain(decoded.event)}
    if private := decoded.private:
        entry |= plain({"payload": private.payload, "reasons": decoded.reasons})
        entry["findings"] = [{**plain(each), "detail": in_words(each.detail)} for each in private.findings]
    return {**entry, "erased": decoded.erased}


def _convert(value: Any, field: str) -> Any:
    if isinstance(value, dict):
        return {key: _convert(item, key) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert(item, field) for item in value]
    if not isinstance(value, bytes):
        return value
    if field not in _JSON_FIELDS:
        return value.hex()
    with suppress(ValueError):
        return read(value)
    return value.decode(errors="replace") or None
