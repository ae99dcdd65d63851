"""Avro single-object encoding, by the files under schemas/."""

import json
import re
from collections.abc import Callable
from functools import cache, partial
from io import BytesIO
from operator import call
from pathlib import Path
from typing import Any, Generic, TypeVar

from fastavro import parse_schema, schemaless_reader, schemaless_writer
from fastavro.schema import fingerprint, to_parsing_canonical_form
from msgspec import Struct, convert, to_builtins
from msgspec.structs import astuple

from callgate.records import events
from callgate.records.bundled import SCHEMAS

R = TypeVar("R", bound=Struct)
R_co = TypeVar("R_co", bound=Struct, covariant=True)

_HEADER = 10


class Unreadable(ValueError):
    """The bytes are not a record of an expected kind."""


def schema_path(kind: type[Struct]) -> Path:
    name = re.sub(r"(?<!^)(?=[A-Z])", "-", kind.__name__).lower()
    return SCHEMAS / ("events" if kind in (*events.SIGNED, *events.OWN) else "") / f"{name}.avsc"


@cache
def _schema(kind: type[Struct]) -> tuple[bytes, Any]:
    schema = parse_schema(json.loads(schema_path(kind).read_bytes()))
    return b"\xc3\x01" + bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO")), schema


def encode(record: Struct) -> bytes:
    header, writers = _writers(type(record))
    return header + b"".join(map(call, writers, astuple(record)))


@cache
def _writers(kind: type[Struct]) -> tuple[bytes, list[Callable[[Any], bytes]]]:
    """A record is its fields one after another. fastavro takes 0.4 µs for each, which would be a third of the
    gate's time, so it is asked once for each number, length and symbol, and its answers are remembered.
    """
    schema = json.loads(schema_path(kind).read_bytes())
    named: dict[str, Any] = {}
    return _schema(kind)[0], [_writer(schema["namespace"], field, named) for field in schema["fields"]]


def _writer(namespace: str, field: dict[str, Any], named: dict[str, Any]) -> Callable[[Any], bytes]:
    kind = field["type"]
    if kind == "bytes":
        return lambda value: _LONGS[len(value)] + value
    if kind == "string":
        return lambda value: _LONGS[len(raw := value.encode())] + raw
    if kind == "long":
        return _LONGS.__getitem__
    alone = {"type": "record", "name": f"{namespace}._{field['name']}", "fields": [{"name": "value", "type": kind}]}
    schema = parse_schema(alone, named)

    def afresh(value: Any) -> bytes:
        return _write(schema, {"value": to_builtins(value, builtin_types=(bytes,))})

    known = _Remembered(afresh)

    def write(value: Any) -> bytes:
        if type(value) is list:
            return known[tuple(value)] if not value or type(value[0]) is str else afresh(value)
        return known[value] if type(value) is str else afresh(value)

    return write


def _write(schema: Any, datum: Any) -> bytes:
    out = BytesIO()
    schemaless_writer(out, schema, datum)
    return out.getvalue()


class _Remembered(dict[Any, bytes]):
    def __init__(self, write: Callable[[Any], bytes]) -> None:
        self._write = write

    def __missing__(self, value: Any) -> bytes:
        encoded = self._write(value)
        if len(self) > 8192:
            self.clear()
        if len(encoded) < 256:
            self[value] = encoded
        return encoded


_LONGS = _Remembered(partial(_write, "long"))


class Decoder(Generic[R_co]):
    """Reads records of some kinds, which it tells apart by their fingerprints."""

    def __init__(self, *kinds: type[R_co]) -> None:
        self._kinds = kinds
        self._known: dict[bytes, tuple[type[R_co], Any]] = {}

    def __call__(self, raw: bytes) -> R_co:
        kind, schema = self._known.get(raw[:_HEADER]) or self._load(raw[:_HEADER])
        source = BytesIO(raw)
        source.seek(_HEADER)
        try:
            record = convert(schemaless_reader(source, schema, None), kind)
        except Exception:  # fastavro has no error type of its own for bad input
            raise Unreadable(f"not a whole {kind.__name__}") from None
        if source.tell() != len(raw):
            raise Unreadable(f"bytes are left over after a {kind.__name__}")
        return record

    def _load(self, wanted: bytes) -> tuple[type[R_co], Any]:
        """Schemas are read on first need, which keeps a process's start short."""
        for kind in self._kinds:
            header, schema = _schema(kind)
            if header == wanted:
                self._known[header] = kind, schema
                return kind, schema
        raise Unreadable("not a known kind of record")


@cache
def _decoder(kind: type[Struct]) -> Decoder[Any]:
    return Decoder(kind)


def decode(raw: bytes, kind: type[R]) -> R:
    record: R = _decoder(kind)(raw)
    return record
