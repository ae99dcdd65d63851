"""Writing Avro quickly.

fastavro takes 0.4 µs for each field, which would be a third of the gate's time. But a record is only its fields one
after another, and text or a list is its length and then its content. So fastavro is asked once for each length, number
and symbol, and one expression for each schema joins its answers, built as `dataclasses` builds its methods.
"""

import re
from collections.abc import Callable
from functools import partial
from io import BytesIO
from typing import Any

from fastavro import schemaless_writer

from callgate.records.avro_cache import BoundedCache

Writer = Callable[[Any], bytes]


def snake_case(name: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()


def writer(schema: Any, header: bytes = b"", named: dict[str, Any] | None = None) -> Writer:
    """Generate the function that encodes an object whose attributes are the schema's fields.

    The schema becomes source code, so it must never come from outside.
    """
    scope: dict[str, Any] = {"longs": _LONGS, "firsts": _FIRSTS, "rests": _RESTS, "array": _array, "blobs": _blobs}
    parts = _parts(schema, "value", scope, {} if named is None else named)
    write: Writer = eval(f"lambda value: b''.join([{header!r}, {', '.join(parts)}])", scope)
    return write


def _parts(schema: Any, value: str, scope: dict[str, Any], named: dict[str, Any]) -> list[str]:
    if isinstance(schema, dict) and "name" in schema:
        named[schema["name"]] = schema
    helper = f"helper{len(scope)}"
    match named.get(schema, schema) if isinstance(schema, str) else schema:
        case "long":
            return [f"firsts[number & 63] + rests[number >> 6] if (number := {value}) >= 64 else longs[number]"]
        case "bytes":
            return [f"longs[len({value})]", value]
        case "string":
            return [f"longs[len(raw := {value}.encode())]", "raw"]
        case {"type": "record", "fields": fields}:
            members = ((field["type"], f"{value}.{snake_case(field['name'])}") for field in fields)
            return [part for kind, member in members for part in _parts(kind, member, scope, named)]
        case {"type": "array", "items": "bytes"}:
            return [f"blobs({value}) if {value} else b'\\0'"]
        case {"type": "array", "items": items}:
            scope[helper] = writer(items, named=named)
            return [f"array({helper}, {value}) if {value} else b'\\0'"]
        case list() as union:
            scope[helper] = partial(_write, union)
            return [f"{helper}({value})"]
        case other:
            scope[helper] = BoundedCache(partial(_write, other))
            return [f"{helper}[{value}]"]


def _array(write: Writer, items: list[Any]) -> bytes:
    return b"".join([_LONGS[len(items)], *map(write, items), b"\0"])


def _blobs(items: list[bytes]) -> bytes:
    """Encode an array of bytes, such as a block's entries, without copying each item first."""
    parts = [_LONGS[len(items)]]
    for item in items:
        parts += _LONGS[len(item)], item
    return b"".join([*parts, b"\0"])


def _write(schema: Any, datum: Any) -> bytes:
    out = BytesIO()
    schemaless_writer(out, schema, datum)
    return out.getvalue()


_LONGS = BoundedCache(partial(_write, "long"))
# Sequence numbers and offsets are always new, but mostly in their lowest six bits alone, which are the first byte.
_FIRSTS = [_write("long", 64 + low)[:1] for low in range(64)]
_RESTS = BoundedCache(lambda high: _write("long", high << 6)[1:])
