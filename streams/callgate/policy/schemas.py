"""JSON Schemas of arguments and results: checked for misspellings, closed, compiled, and read as shapes."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import jsonschema_rs
from msgspec.structs import replace

from callgate.policy.cel.shapes import ANY, DECIMAL, Shape
from callgate.policy.declared_types import KEYWORD, check_settings
from callgate.policy.messages import clip, quote, unknown
from callgate.policy.shorthand import within
from callgate.policy.validation import FieldError
from callgate.records.messages import Message, message

MAX_PARTS = 20_000

_OF_VALUES = {"properties", "patternProperties", "additionalProperties", "items", "prefixItems"}
_NAMED = {"properties", "patternProperties", "$defs", "definitions", "dependentSchemas"}
_LISTED = {"allOf", "anyOf", "oneOf", "prefixItems"}
_TESTS = {"if", "not", "contains", "propertyNames"}
_SINGLE = _TESTS | {"additionalProperties", "items", "then", "else", "unevaluatedProperties", "unevaluatedItems"}
_IN_PLACE = {"allOf", "anyOf", "oneOf", "then", "else", "dependentSchemas"}
_PLAIN = """type enum const required dependentRequired minimum maximum exclusiveMinimum exclusiveMaximum multipleOf
    minLength maxLength pattern format minItems maxItems uniqueItems minContains maxContains minProperties
    maxProperties $ref $schema $id $comment title description default examples example deprecated readOnly writeOnly
    contentEncoding contentMediaType contentSchema discriminator nullable"""
_KEYWORDS = {*_PLAIN.split(), *_NAMED, *_LISTED, *_SINGLE, KEYWORD}
_KINDS = {"string": "string", "integer": "int", "number": "double", "boolean": "bool", "array": "list", "object": "map"}


def _as_json(value: Any) -> Any:
    """A copy that shares nothing, as YAML aliases do."""
    if isinstance(value, dict):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_json(item) for item in value]
    return float(value) if isinstance(value, Decimal) else value


def _parts(schema: dict[str, Any]) -> Iterator[tuple[tuple[Any, ...], dict[str, Any]]]:
    """The schemas directly inside one, each with its path."""
    for key, value in schema.items():
        if key in _NAMED and isinstance(value, dict):
            yield from (((key, name), part) for name, part in value.items() if isinstance(part, dict))
        elif key in _LISTED and isinstance(value, list):
            yield from (((key, index), part) for index, part in enumerate(value) if isinstance(part, dict))
        elif key in _SINGLE and isinstance(value, dict):
            yield (key,), value


class Schema:
    """A compiled schema: always Draft 2020-12, offline, and with linear-time patterns. A bad one raises FieldError."""

    def __init__(self, written: dict[str, Any], *, closed: bool) -> None:
        self.json: dict[str, Any] = _as_json(written)
        self.json.pop("$schema", None)
        self._declared: set[int] = set()
        self._count = 0
        self._check(self.json)
        self._compile()
        self._has_declared = bool(self._declared)
        if closed:
            if self.json.setdefault("type", "object") != "object":
                raise FieldError("the arguments of a tool are an object", "type")
            if not self._has_fields(self.json):
                self.json["properties"] = {}
            self._close(self.json, whole=True)
            self._compile()
        self.shape = self._shape(self.json, ())
        if self._declared:
            raise FieldError(
                f"{KEYWORD} counts only under properties, items, a $ref or a union with null; move it there"
            )

    def fault(self, value: Any, root: str) -> Message:
        """Why a value is not valid, in our own words."""
        try:
            self._validator.validate(value)
        except jsonschema_rs.ValidationError as error:
            where = clip(
                root + "".join(f"[{step}]" if type(step) is int else f".{step}" for step in error.instance_path)
            )
            if missing := getattr(error.kind, "property", None):
                return message("schema/missing", where, quote(missing))
            if unexpected := getattr(error.kind, "unexpected", None):
                return message("schema/undeclared", where, quote(min(unexpected)))
            rule = quote("/".join(map(str, error.schema_path)))
            return message("schema/broken", where, quote(error.instance), rule)
        except ValueError:
            pass
        return message("schema/mismatch", root)

    def _compile(self) -> None:
        try:
            self._validator = jsonschema_rs.Draft202012Validator(
                self.json, validate_formats=True, pattern_options=jsonschema_rs.RegexOptions(), offline=True
            )
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            cause = clip(str(error).partition("\n")[0])
            advice = " (patterns have no lookaround or backreferences)" if "regex" in cause else ""
            raise FieldError(
                f"not a valid JSON Schema: {cause}{advice}", *getattr(error, "instance_path", ())
            ) from None
        self.is_valid = self._validator.is_valid

    def _check(self, schema: dict[str, Any]) -> None:
        for key, value in schema.items():
            if key not in _KEYWORDS and (not key.startswith("x-") or key.startswith("x-call")):
                raise FieldError(unknown("JSON Schema keyword", key, sorted(_KEYWORDS)), key)
            with within(key):
                if key == "$ref":
                    self._target(value)
                elif key == KEYWORD:
                    check_settings(value)
                    self._declared.add(id(schema))
        for path, part in _parts(schema):
            with within(*path):
                self._check(part)

    def _target(self, reference: Any) -> dict[str, Any]:
        target: Any = None
        if isinstance(reference, str) and (reference == "#" or reference.startswith("#/")):
            target = self.json
            for step in reference.split("/")[1:]:
                if isinstance(target, list):
                    target = {str(index): part for index, part in enumerate(target)}
                target = target.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(target, dict) else None
        if not isinstance(target, dict):
            raise FieldError(
                f"{quote(reference)} is not a part of this schema; nothing is fetched, so write #/$defs/NAME"
            )
        return target

    def _spend(self) -> None:
        self._count += 1
        if self._count > MAX_PARTS:
            raise FieldError(f"with its references followed, the schema has more than {MAX_PARTS} parts")

    def _has_fields(self, schema: dict[str, Any], above: tuple[int, ...] = ()) -> bool:
        self._spend()
        if id(schema) in above:
            raise FieldError("the schema refers to itself without going into a field")
        parts = [part for path, part in _parts(schema) if path[0] in _IN_PLACE]
        parts += [self._target(schema["$ref"])] if "$ref" in schema else []
        found = [self._has_fields(part, (*above, id(schema))) for part in parts]
        return "properties" in schema or any(found)

    def _close(self, schema: dict[str, Any], *, whole: bool) -> None:
        """Forbid undeclared fields wherever fields are declared. `whole`: the schema alone describes its value."""
        composed = schema.keys() & {*_IN_PLACE, "$ref"}
        union = composed in ({"anyOf"}, {"oneOf"}) and "properties" not in schema
        decided = schema.keys() & {"additionalProperties", "unevaluatedProperties"}
        if whole and not decided and (not union or schema is self.json) and self._has_fields(schema):
            schema["unevaluatedProperties" if composed else "additionalProperties"] = False
        for (key, *_), part in _parts(schema):
            if key not in _TESTS:
                self._close(part, whole=key in _OF_VALUES or (whole and union and key in composed))

    def _shape(self, schema: Any, above: tuple[int, ...]) -> Shape:
        self._spend()
        if not isinstance(schema, dict):
            return ANY
        if id(schema) in above:
            if self._has_declared:
                raise FieldError(f"{KEYWORD} cannot be used in a recursive schema")
            return ANY
        above = (*above, id(schema))
        shape = self._own_shape(schema, above) if self._stands_alone(schema) else self._borrowed_shape(schema, above)
        if KEYWORD not in schema:
            return shape
        self._declared.discard(id(schema))
        if schema[KEYWORD]["type"] == "decimal":
            schema.setdefault("pattern", DECIMAL)
            return Shape("double", decimal=True, nullable=shape.nullable)
        if shape.kind != "string" or shape.declared:
            raise FieldError(f"{KEYWORD} with type {schema[KEYWORD]['type']} belongs once on a schema of type string")
        return replace(shape, declared=schema[KEYWORD])

    @staticmethod
    def _stands_alone(schema: dict[str, Any]) -> bool:
        borrows = schema.keys() & {"$ref", "anyOf", "oneOf", "allOf"}
        return not borrows or bool(schema.keys() & {"properties", "items"}) or schema.get("type") == "string"

    def _borrowed_shape(self, schema: dict[str, Any], above: tuple[int, ...]) -> Shape:
        if "$ref" in schema:
            return self._shape(self._target(schema["$ref"]), above)
        branches = schema.get("anyOf") or schema.get("oneOf") or schema["allOf"]
        others = [branch for branch in branches if branch != {"type": "null"}]
        shape = self._shape(others[0], above) if len(others) == 1 else ANY
        return replace(shape, nullable=True) if len(others) < len(branches) else shape

    def _own_shape(self, schema: dict[str, Any], above: tuple[int, ...]) -> Shape:
        written = schema.get("type", ["object"] if "properties" in schema else [])
        types = {written} if isinstance(written, str) else set(written)
        nullable = "null" in types
        types -= {"null", "integer"} if "number" in types else {"null"}
        kind = _KINDS[types.pop()] if len(types) == 1 else "any"
        if kind == "list":
            item = ANY if "prefixItems" in schema else self._shape(schema.get("items"), above)
            return Shape(kind, item=item, nullable=nullable)
        if kind == "map":
            fields = {name: self._shape(part, above) for name, part in schema.get("properties", {}).items()}
            rest = schema.get("additionalProperties", "properties" not in schema)
            if schema.keys() & {"patternProperties", "$ref", "allOf"} or schema.get("unevaluatedProperties"):
                rest = True
            return Shape(kind, fields, None if rest is False else self._shape(rest, above), nullable)
        if kind == "string" and "enum" in schema:
            names = [name for name in schema["enum"] if name is not None]
            if not all(isinstance(name, str) for name in names):
                raise FieldError(f"the enum {quote(names)} of a string holds something else; put each value in quotes")
            return Shape(kind, nullable=nullable, noun="value", names=frozenset(names))
        return Shape(kind, nullable=nullable)
