"""Reading flat Avro records quickly, which is what nearly every event is.

As in avro_writer.py, fastavro is asked once for each length, number and symbol. One function for each schema cuts a
record where those answers say. For the same bytes it gives what fastavro gives, or fails.
"""

import re
from collections.abc import Callable
from functools import partial
from io import BytesIO
from typing import Any

from fastavro import schemaless_reader

from callgate.records.avro_cache import BoundedCache
from callgate.records.avro_writer import snake_case

# Returns the record and where it ends, which is beyond the bytes if they were cut short.
Reader = Callable[[bytes], tuple[Any, int]]

_NUMBER = re.compile(rb"[\x80-\xff]{0,9}[\x00-\x7f]")
_SINGLE = """
    number = raw[at : at + 1] if raw[at] < 128 else number_at(raw, at)[0]
    at += len(number)
    {name} = {table}[number]
"""
_CONTENT = """
    if (size := short[raw[at]]) is None:
        number = raw[at : at + 2] if raw[at + 1] < 128 else number_at(raw, at)[0]
        size, at = lengths[number], at + len(number) - 1
    {name} = raw[at + 1 : (at := at + 1 + size)]{decode}
"""


def reader(schema: dict[str, Any], kind: type, start: int) -> Reader | None:
    """Generate the function that reads one of our schemas, or return None if it holds a list, a union or a record.

    The schema becomes source code, so it must never come from outside.
    """
    scope: dict[str, Any] = {"kind": kind, "number_at": _NUMBER.match, "short": _SHORT, "lengths": _LENGTHS}
    source, members = f"def read(raw):\n    at = {start}\n", []
    for index, field in enumerate(schema["fields"]):
        name, table = f"value{index}", f"table{index}"
        match field["type"]:
            case "bytes" | "string" as content:
                source += _CONTENT.format(name=name, decode=".decode()" * (content == "string"))
            case "long" | "boolean" | {"type": "enum"} as single:
                scope[table] = _LONGS if single == "long" else BoundedCache(partial(_read, single))
                source += _SINGLE.format(name=name, table=table)
            case _:
                return None
        members.append(f"{snake_case(field['name'])}={name}")
    exec(f"{source}    return kind({', '.join(members)}), at", scope)
    read: Reader = scope["read"]
    return read


def _read(schema: Any, raw: bytes) -> Any:
    source = BytesIO(raw)
    value = schemaless_reader(source, schema, None)
    if source.read():
        raise ValueError("not one value")
    return value


def _length(raw: bytes) -> int:
    length: int = _LONGS[raw]
    if length < 0:
        raise ValueError("a negative length")
    return length


_LONGS = BoundedCache(partial(_read, "long"))
_LENGTHS = BoundedCache(_length)
_SHORT = [_length(bytes([byte])) if byte < 128 and byte % 2 == 0 else None for byte in range(256)]
