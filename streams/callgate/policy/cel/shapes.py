"""What is known about a value at load, and how a JSON value of that shape is handed to CEL."""

import re
from collections.abc import Callable
from decimal import Decimal
from math import isfinite
from typing import Any

from msgspec import Struct

from callgate.records.messages import MessageError

DECIMAL = r"^[-+]?([0-9]{1,40}(\.[0-9]{0,40})?|\.[0-9]{1,40})([eE][-+]?[0-9]{1,2})?$"
_is_decimal = re.compile(DECIMAL).fullmatch


class EvaluationError(MessageError):
    """An expression has no answer."""


class Undetermined(EvaluationError):
    """A fact may or may not hold, because its set has lost rows. A rule that depends on it takes the stricter side."""


class Shape(Struct, frozen=True, eq=False):
    """The static type of a value, as a schema or an expression gives it."""

    kind: str  # string, int, double, bool, list, map, time, null or any
    fields: "dict[str, Shape]" = {}
    item: "Shape | None" = None  # of a list, or of a map's other fields; a map without one has no others
    nullable: bool = False
    decimal: bool = False  # a double that JSON may hold as a string
    declared: dict[str, Any] | None = None  # a declared type, with its settings
    noun: str = ""  # if set, the value is one of `names`
    names: frozenset[str] = frozenset()
    literals: tuple[str, ...] = ()  # the string constants that an expression may stand for

    def child(self, field: str) -> "Shape | None":
        return ANY if self.kind == "any" else self.fields.get(field, self.item)


ANY, STRING, INT, DOUBLE, BOOL, TIME, NULL = map(Shape, ("any", "string", "int", "double", "bool", "time", "null"))
STRINGS = Shape("list", item=STRING)


def common(shapes: list[Shape]) -> Shape:
    """A shape that fits a value of any of these."""
    if not shapes or any(shape.kind != shapes[0].kind for shape in shapes):
        return ANY
    first = shapes[0]
    if all(shape is first for shape in shapes):
        return first
    items = [shape.item for shape in shapes if shape.item]
    names = dict.fromkeys(name for shape in shapes for name in shape.fields)
    return Shape(
        first.kind,
        {name: common([child for shape in shapes if (child := shape.child(name))]) for name in names},
        common(items) if items else None,
        nullable=any(shape.nullable for shape in shapes),
        decimal=any(shape.decimal for shape in shapes),
        literals=tuple(literal for shape in shapes for literal in shape.literals),
    )


def _string(value: Any) -> str:
    if type(value) is not str:
        raise _mistyped()
    if "\0" in value:  # the engine would cut the string there, and judge only its start
        raise EvaluationError("cel/nul")
    return value


def _int(value: Any) -> int:
    if type(value) is not int:
        if type(value) is float and value.is_integer() and abs(value) < 2**53:
            return int(value)
        raise _mistyped()
    if not -(2**63) <= value < 2**63:
        raise EvaluationError("cel/large-integer")
    return value


def _double(value: Any) -> float:
    if type(value) is int:
        return float(_int(value))
    if type(value) not in (float, Decimal) or not isfinite(value):
        raise _mistyped()
    return float(value)


def _decimal(value: Any) -> float:
    return float(value) if type(value) is str and _is_decimal(value) else _double(value)


def _bool(value: Any) -> bool:
    if type(value) is not bool:
        raise _mistyped()
    return value


def _any(value: Any) -> Any:
    kind = type(value)
    if kind is list:
        return [_any(item) for item in value]
    if kind is dict:
        return {_string(key): _any(item) for key, item in value.items()}
    return _SCALARS[kind](value) if kind in _SCALARS else value


def _mistyped() -> EvaluationError:
    return EvaluationError("cel/mistyped")


Reader = Callable[[Any], Any]
_SCALARS: dict[type, Reader] = {str: _string, int: _int, float: _double}
_READERS: dict[str, Reader] = {"string": _string, "int": _int, "double": _double, "bool": _bool}


def reader(shape: Shape) -> Reader:
    """A function that gives a value its declared CEL type, or raises EvaluationError."""
    read = _decimal if shape.decimal else _READERS.get(shape.kind, _any)
    if shape.kind == "list" or shape.kind == "map":
        read = _container(shape)
    return (lambda value: None if value is None else read(value)) if shape.nullable else read


def _container(shape: Shape) -> Reader:
    other = reader(shape.item or ANY)
    fields = {name: reader(field) for name, field in shape.fields.items()}
    expected = list if shape.kind == "list" else dict

    def read(value: Any) -> Any:
        if type(value) is not expected:
            raise _mistyped()
        if type(value) is dict:
            return {_string(key): fields.get(key, other)(item) for key, item in value.items()}
        return [other(item) for item in value]

    return read
