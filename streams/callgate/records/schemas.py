"""Writes schemas/ from the record types: `python -m callgate.records.schemas`."""

import json
from inspect import cleandoc
from types import UnionType
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

from msgspec import Struct
from msgspec.structs import fields

from callgate.records import artifacts, calls, events, exports, ledger, verdicts
from callgate.records.codec import schema_path

KINDS: tuple[type[Struct], ...] = (
    events.Submission,
    *events.SIGNED,
    *events.OWN,
    *(ledger.Genesis, ledger.Certificate, ledger.Block, ledger.BlockBody, ledger.Entry, ledger.Private),
    *(ledger.DataKey, ledger.Checkpoint, ledger.Snapshot),
    *(exports.ExportStart, exports.ExportEntries, exports.ExportHead, exports.ExportEnd),
    *(verdicts.Verdict, verdicts.Grant, calls.Call, artifacts.AssuranceArtifact),
)

_PLAIN = {str: "string", bytes: "bytes", int: "long", bool: "boolean"}
_ENUM_NAMES = {
    value: name
    for module in (events, ledger, artifacts)
    for name, value in vars(module).items()
    if get_origin(value) is Literal
}


def schema_text(kind: type[Struct]) -> str:
    return json.dumps({"namespace": "callgate", **_avro(kind, set())}, indent=2) + "\n"


def _avro(hint: Any, defined: set[str]) -> Any:
    origin, args = get_origin(hint), get_args(hint)
    if origin is list:
        return {"type": "array", "items": _avro(args[0], defined)}
    if origin is UnionType:
        return ["null", _avro(args[0], defined)]
    if hint in _PLAIN:
        return _PLAIN[hint]
    name = _ENUM_NAMES[hint] if origin is Literal else hint.__name__
    if name in defined:
        return name
    defined.add(name)
    if origin is Literal:
        return {"type": "enum", "name": name, "symbols": list(args)}
    hints = get_type_hints(hint, include_extras=True)
    members = [_field(field.encode_name, hints[field.name], defined) for field in fields(hint)]
    return {"type": "record", "name": name, "doc": cleandoc(hint.__doc__), "fields": members}


def _field(name: str, hint: Any, defined: set[str]) -> dict[str, Any]:
    if get_origin(hint) is not Annotated:
        return {"name": name, "type": _avro(hint, defined)}
    inner, *notes = get_args(hint)
    if ledger.OPEN not in notes:
        return {"name": name, "type": _avro(inner, defined), "doc": " ".join(notes)}
    notes = [*(note for note in notes if note != ledger.OPEN), f"Today one of: {', '.join(get_args(inner))}."]
    return {"name": name, "type": "string", "doc": " ".join(notes)}


if __name__ == "__main__":
    for each in KINDS:
        schema_path(each).write_text(schema_text(each))
