"""Turns records into bytes and back, in Avro's single-object encoding.

Each record starts with the fingerprint of its schema under `schemas/`. Decoding accepts only the kinds that the caller
expects, and only a whole record with nothing after it; anything else raises `Unreadable`. Use `decode` for one kind and
a `Decoder` for several. Both also read a kind in the schemas that earlier releases gave it.
"""

import json
from collections.abc import Callable
from functools import cache, partial
from io import BytesIO
from pathlib import Path
from typing import Any, Generic, TypeVar

from fastavro import parse_schema, schemaless_reader
from fastavro.schema import fingerprint, to_parsing_canonical_form
from msgspec import Struct, convert

from callgate.records import events
from callgate.records.avro_reader import Reader, reader
from callgate.records.avro_writer import Writer, snake_case, writer
from callgate.records.earlier_formats import EARLIER, Fields
from callgate.records.package_data import SCHEMAS

R = TypeVar("R", bound=Struct)
R_co = TypeVar("R_co", bound=Struct, covariant=True)

_HEADER = 10


class Unreadable(ValueError):
    """The bytes are not a record of an expected kind."""


def schema_path(kind: type[Struct]) -> Path:
    name = snake_case(kind.__name__).replace("_", "-")
    return SCHEMAS / ("events" if kind in (*events.SIGNED, *events.OWN) else "") / f"{name}.avsc"


@cache
def _schema(kind: type[Struct]) -> tuple[bytes, Any]:
    """Return the header that starts each record of this kind, and its schema."""
    return _schema_in(schema_path(kind))


def _schema_in(file: Path) -> tuple[bytes, Any]:
    schema = json.loads(file.read_bytes())
    return b"\xc3\x01" + bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO")), schema


def encode(record: Struct) -> bytes:
    return _writer(type(record))(record)


@cache
def _writer(kind: type[Struct]) -> Writer:
    header, schema = _schema(kind)
    return writer(schema, header)


@cache
def _reader(kind: type[Struct]) -> Reader:
    schema = _schema(kind)[1]
    return reader(schema, kind, _HEADER) or partial(_read_nested, parse_schema(schema), kind, None)


def _read_nested(
    schema: Any, kind: type[Struct], upgrade: Callable[[Fields], Fields] | None, raw: bytes
) -> tuple[Struct, int]:
    source = BytesIO(raw)
    source.seek(_HEADER)
    fields: Any = schemaless_reader(source, schema, None)
    return convert(upgrade(fields) if upgrade else fields, kind), source.tell()


class Decoder(Generic[R_co]):
    """Reads records of some kinds, which it tells apart by their fingerprints."""

    def __init__(self, *kinds: type[R_co]) -> None:
        self._kinds = kinds
        self._known: dict[bytes, tuple[str, Reader]] = {}

    def read(self, raw: bytes) -> R_co:
        name, read = self._known.get(raw[:_HEADER]) or self._load(raw[:_HEADER])
        record: R_co
        try:
            record, end = read(raw)
        except Exception:  # fastavro has no error type of its own for bad input
            raise Unreadable(f"not a whole {name}") from None
        if end != len(raw):
            raise Unreadable(f"bytes are left over after a {name}" if end < len(raw) else f"not a whole {name}")
        return record

    def _load(self, wanted: bytes) -> tuple[str, Reader]:
        """Find the kind with this header. Schemas are read on first need, which keeps a process's start short."""
        for kind in self._kinds:
            if _schema(kind)[0] == wanted:
                self._known[wanted] = kind.__name__, _reader(kind)
                return self._known[wanted]
        for kind in self._kinds:
            for file, upgrade in EARLIER.get(kind, {}).items():
                header, schema = _schema_in(SCHEMAS / file)
                if header == wanted:
                    self._known[wanted] = kind.__name__, partial(_read_nested, parse_schema(schema), kind, upgrade)
                    return self._known[wanted]
        raise Unreadable("not a known kind of record")


@cache
def _decoder(kind: type[Struct]) -> Decoder[Any]:
    return Decoder(kind)


def decode(raw: bytes, kind: type[R]) -> R:
    record: R = _decoder(kind).read(raw)
    return record
