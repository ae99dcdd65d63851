"""The short way to write the types of arguments and results, turned into JSON Schema."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from callgate.policy.cel.shapes import DECIMAL
from callgate.policy.declared_types import KEYWORD, SETTINGS, check_settings
from callgate.policy.messages import quote, unknown
from callgate.policy.validation import FieldError

_RANGE = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "enum")
_TEXT = ("minLength", "maxLength", "pattern", "format", "enum")
_TYPES: dict[str, tuple[dict[str, Any], tuple[str, ...]]] = {  # the schema, and the keywords that may be added
    "string": ({"type": "string"}, _TEXT),
    "integer": ({"type": "integer"}, _RANGE),
    "number": ({"type": "number"}, _RANGE),
    "boolean": ({"type": "boolean"}, ("enum",)),
    "decimal": ({"type": ["number", "string"], "pattern": DECIMAL}, ()),
    "any": ({}, ("enum",)),
    "object": ({"type": "object"}, ("fields", "values", "maxProperties")),
    "list": ({"type": "array"}, ("items", "minItems", "maxItems", "uniqueItems")),
    **{name: ({"type": "string"}, _TEXT) for name in ("path", "url", "shell", "sql")},
}


@contextmanager
def within(*path: str | int) -> Iterator[None]:
    """Put this path in front of that of any FieldError raised inside the block."""
    try:
        yield
    except FieldError as fault:
        raise FieldError(str(fault), *path, *fault.path) from None


def fields_schema(fields: Any) -> dict[str, Any]:
    """Return the schema of an object with these fields. A `?` after a field's name or type makes it optional."""
    if not isinstance(fields, dict):
        raise FieldError("fields is a mapping from names to types")
    properties, required = {}, []
    for key, written in fields.items():
        name = key.removesuffix("?")
        if name in properties:
            raise FieldError(f"the field {quote(name)} is given twice", key)
        marked = isinstance(written, str) and written.endswith("?")
        with within(key):
            properties[name] = type_schema(written[:-1] if marked else written)
        if name == key and not marked:
            required.append(name)
    return {"type": "object", "properties": properties, "required": required}


def type_schema(written: Any) -> dict[str, Any]:
    if isinstance(written, str):
        return _with_settings({"type": written})
    if isinstance(written, list) and len(written) == 1:
        with within(0):
            return {"type": "array", "items": type_schema(written[0])}
    if isinstance(written, dict):
        return _with_settings(written) if "type" in written else fields_schema(written)
    raise FieldError(
        f"{quote(written)} is not a type; write string, [string], {{name: string}} or {{type: string, ...}}"
    )


def _with_settings(written: dict[str, Any]) -> dict[str, Any]:
    escape = "an object with a field named type is written {type: object, fields: {type: string}}"
    if not isinstance(written["type"], str):
        raise FieldError(f"type must be the name of a type; {escape}", "type")
    name, bar, other = (part.strip() for part in written["type"].partition("|"))
    if name not in _TYPES:
        raise FieldError(unknown("type", name, _TYPES), "type")
    if bar and other != "null":
        raise FieldError(f"only null can follow '|', as in {name} | null; other unions need `schema:`", "type")
    base, keywords = _TYPES[name]
    schema, settings = dict(base), SETTINGS.get(name, ())
    if name in SETTINGS:
        schema[KEYWORD] = {key: value for key, value in written.items() if key in settings} | {"type": name}
    for key, value in written.items():
        if key not in (known := ("type", "description", *keywords, *settings)):
            raise FieldError(f"{unknown(f'{name} setting', key, known)} ({escape})", key)
        with within(key):
            if key == "fields":
                schema |= fields_schema(value)
            elif key in ("items", "values"):
                schema["items" if key == "items" else "additionalProperties"] = type_schema(value)
            elif key != "type" and key not in settings:
                schema[key] = value
    if name in SETTINGS:
        check_settings(schema[KEYWORD])
    return {"anyOf": [schema, {"type": "null"}]} if bar else schema
