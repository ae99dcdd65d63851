"""Avro single-object encoding, by the files under schemas/."""

import json
import re
from collections.abc import Callable
from functools import cache, partial
from io import BytesIO
from pathlib import Path
from typing import Any, Generic, TypeVar

from fastavro import parse_schema, schemaless_reader, schemaless_writer
from fastavro.schema import fingerprint, to_parsing_canonical_form
from msgspec import Struct, convert, to_builtins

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
    return _encoder(type(record))(record)


@cache
def _encoder(kind: type[Struct]) -> Callable[[Any], bytes]:
    """A record is its fields one after another, and text is its length and then its bytes.

    fastavro takes 0.4 µs for each field, which would be a third of the gate's time. So it is asked once for each
    number, length and symbol, and one expression joins its answers, as `dataclasses` builds its methods.
    """
    schema = json.loads(schema_path(kind).read_bytes())
    named: dict[str, Any] = {}
    scope: dict[str, Any] = {"header": _schema(kind)[0], "longs": _LONGS}
    parts = ["header"]
    for name, field in zip(kind.__struct_fields__, schema["fields"], strict=True):
        if field["type"] in ("bytes", "string"):
            parts += [f"longs[len(raw := record.{name}{'.encode()' * (field['type'] == 'string')})]", "raw"]
        elif field["type"] == "long":
            parts.append(f"longs[record.{name}]")
        else:
            alone = {"type": "record", "name": f"{schema['namespace']}._{name}", "fields": [field]}
            write = partial(_write_field, parse_schema(alone, named), field["name"])
            scope |= {f"write_{name}": write, f"known_{name}": _Remembered(write)}
            parts.append(_part(name, field["type"]))
    encoder: Callable[[Any], bytes] = eval(f"lambda record: b''.join([{', '.join(parts)}])", scope)
    return encoder


def _part(name: str, kind: Any) -> str:
    match kind:
        case "boolean" | {"type": "enum"}:
            return f"known_{name}[record.{name}]"
        case {"type": "array", "items": "string"}:
            return f"known_{name}[tuple(record.{name})]"
        case {"type": "array"}:
            return f"write_{name}(record.{name}) if record.{name} else known_{name}[()]"
    return f"write_{name}(record.{name})"


def _write_field(schema: Any, name: str, value: Any) -> bytes:
    return _write(schema, {name: to_builtins(value, builtin_types=(bytes,))})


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


def _long(value: int) -> bytes:
    """Every entry has a new sequence number. Its low six bits are one byte, and what is above them seldom changes."""
    if not 64 <= value < 2**63:
        return _write("long", value)
    above = value >> 6  # as an unsigned number, which is how Avro writes the number that this unfolds to
    return _LOW_BITS[value & 63] + _LONGS[(above >> 1) ^ -(above & 1)]


_LOW_BITS = [bytes([bits << 1 | 128]) for bits in range(64)]
_LONGS = _Remembered(_long)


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
