"""Avro single-object encoding, by the files under schemas/."""

import json
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any, Generic, TypeVar

from fastavro import parse_schema, schemaless_reader
from fastavro.schema import fingerprint, to_parsing_canonical_form
from msgspec import Struct, convert

from callgate.records import events
from callgate.records.bundled import SCHEMAS
from callgate.records.writers import Writer, snake_case, writer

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
    schema = parse_schema(json.loads(schema_path(kind).read_bytes()))
    return b"\xc3\x01" + bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO")), schema


def encode(record: Struct) -> bytes:
    return _writer(type(record))(record)


@cache
def _writer(kind: type[Struct]) -> Writer:
    return writer(json.loads(schema_path(kind).read_bytes()), _schema(kind)[0])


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
