"""Converts a tool's JSON Schema, as a framework or server gives it, into the `args:` or `schema:` of a policy."""

from typing import Any

from callgate.policy.schemas import Schema
from callgate.policy.validation import FieldError

_NAMED = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
_LISTED = ("allOf", "anyOf", "oneOf", "prefixItems")
_SINGLE = ("items", "additionalProperties", "propertyNames", "contains", "not", "if", "then", "else")
# `format` is left out: a policy enforces it, while to most authors it is a remark.
_CONSTRAINTS = (
    *("type", "enum", "const", "required", "dependentRequired", "pattern", "minLength", "maxLength", "multipleOf"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
    *("minItems", "maxItems", "uniqueItems", "minProperties", "maxProperties"),
)
_OBJECT = {"type", "properties", "required", "additionalProperties"}
_SCALARS = ("string", "integer", "number", "boolean")


def tidied(schema: Any, dropped: set[str]) -> Any:
    """Return the schema as draft 2020-12 without annotations, and add to `dropped` the keywords that a policy cannot
    hold.
    """
    if not isinstance(schema, dict):
        return schema if isinstance(schema, bool) else {}
    kept: dict[str, Any] = {}
    for key, value in _modern(schema).items():
        if key in _NAMED and isinstance(value, dict):
            kept[key] = {name: tidied(part, dropped) for name, part in value.items()}
        elif key in _LISTED and isinstance(value, list) and value:
            kept[key] = [tidied(part, dropped) for part in value]
        elif key in _SINGLE:
            kept[key] = tidied(value, dropped)
        elif (key == "$ref" and str(value).startswith("#")) or (key in _CONSTRAINTS and _holds(key, value)):
            kept[key] = value
        elif key == "$ref" or key in _CONSTRAINTS:
            dropped.add(key)
    if kept.get("type") == "string" and not all(isinstance(each, str | None) for each in kept.get("enum", ())):
        del kept["type"]
    return {"anyOf": [kept, {"type": "null"}]} if schema.get("nullable") is True else kept


def _modern(schema: dict[str, Any]) -> dict[str, Any]:
    """Drafts 4 to 7 spell tuples and exclusive bounds differently."""
    schema = dict(schema)
    if isinstance(schema.get("items"), list):
        schema["prefixItems"], schema["items"] = schema["items"], schema.get("additionalItems", True)
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(flag), bool) and schema.pop(flag) and bound in schema:
            schema[flag] = schema.pop(bound)
    return schema


def _holds(key: str, value: Any) -> bool:
    if isinstance(value, int | float) and value and not 1e-30 < abs(value) < 1e30:
        return False  # a policy's numbers are not this long
    try:
        Schema({key: value}, closed=False)
    except FieldError:
        return False
    return True


class _TooRich(Exception):
    """The schema cannot be expressed in the short `args:` form."""


def declaration(schema: dict[str, Any]) -> dict[str, Any]:
    """A tool's `args:` where that says the same as the schema, and otherwise its `schema:`."""
    try:
        fields = _fields(schema)
    except _TooRich:
        return {"schema": schema}
    return {"args": fields} if fields else {}


def _fields(schema: dict[str, Any]) -> dict[str, Any]:
    properties, required = schema.get("properties", {}), schema.get("required", [])
    plain = schema.keys() <= _OBJECT and schema.get("additionalProperties", False) is False
    plain = plain and schema.get("type", "object") == "object"
    if not plain or set(required) - properties.keys() or any(name.endswith("?") for name in properties):
        raise _TooRich
    return {name if name in required else f"{name}?": _type(part) for name, part in properties.items()}


def _type(schema: Any) -> Any:
    if not isinstance(schema, dict):
        raise _TooRich
    kind, rest = schema.get("type"), {key: value for key, value in schema.items() if key != "type"}
    if not schema:
        return "any"
    if kind == "object" and "properties" in rest:
        fields = _fields(schema)
        return {"type": "object", "fields": fields} if "type" in fields else fields
    if kind == "object" and rest in ({}, {"additionalProperties": True}):
        return "object"
    if kind == "array" and rest.keys() <= {"items"}:
        return [_type(rest.get("items", {}))]
    if kind in _SCALARS and rest.keys() <= {"enum"}:
        return schema if rest else kind
    for scalar in _SCALARS:
        if schema in ({"anyOf": [{"type": scalar}, {"type": "null"}]}, {"type": [scalar, "null"]}):
            return f"{scalar} | null"
    raise _TooRich
