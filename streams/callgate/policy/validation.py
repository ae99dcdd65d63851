"""Validates the files that people write, such as policies, contracts and test cases.

A file's form is a tree of `Section` models, built from the field types here. Code that finds a mistake raises
`FieldError`, and `Problems` collects each with its line, so that a person sees them all at once.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, ValidationError, WithJsonSchema
from pydantic import model_validator as _model_validator
from pydantic_core import ErrorDetails, PydanticCustomError

from callgate.errors import PolicyError, Problem
from callgate.policy.messages import quote, unknown
from callgate.policy.yamlfile import Path, YamlFile
from callgate.records.times import DAY, SECOND, since_epoch

MAX_PROBLEMS = 100

_TIME_UNITS = {"ms": 1000, "s": SECOND, "m": 60 * SECOND, "h": 3600 * SECOND, "d": DAY, "w": 7 * DAY}
_SIZE_UNITS = {"B": 1, "KB": 1000, "MB": 1000**2, "KiB": 1024, "MiB": 1024**2}
_DURATION = r"([0-9]{1,12}(?:\.[0-9]{1,6})?) ?(ms|s|m|h|d|w)"
_SIZE = r"([0-9]{1,12}(?:\.[0-9]{1,6})?) ?(B|KB|MB|KiB|MiB)"
_EXPECTED = {
    "dict_type": "a mapping",
    "model_type": "a mapping",
    "list_type": "a list, such as [a, b]",
    "string_type": "text",
    "int_type": "a whole number",
    "bool_type": "true or false",
}


class FieldError(ValueError):
    """A mistake in a file. `path` leads to it from the part that was being read."""

    def __init__(self, message: str, *path: str | int) -> None:
        super().__init__(message)
        self.path = path


def _text(value: Any) -> Any:
    """A name such as 2027 or true is text where text is expected."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | Decimal) else value


def _name(value: Any) -> Any:
    value = _text(value)
    if isinstance(value, str) and not (0 < len(value) <= 256 and value.isprintable() and value == value.strip()):
        raise FieldError(f"{quote(value)} is not a name: use 1 to 256 printable characters")
    return value


def duration(value: Any) -> int:
    if not isinstance(value, str) or not re.fullmatch(f"(?:{_DURATION})+", value):
        raise FieldError(f"{quote(value)} is not a duration: give a number and a unit (ms, s, m, h, d, w), such as 15m")
    total = int(sum(Decimal(number) * _TIME_UNITS[unit] for number, unit in re.findall(_DURATION, value)))
    if not 0 < total <= 36_500 * DAY:
        raise FieldError("a duration is above zero and at most 100 years")
    return total


def _size(value: Any) -> int:
    if type(value) is int and value > 0:
        return value
    if isinstance(value, str) and (parts := re.fullmatch(_SIZE, value)):
        return int(Decimal(parts[1]) * _SIZE_UNITS[parts[2]])
    raise FieldError(f"{quote(value)} is not a size: give bytes, or a number and a unit (KB, KiB, MB, MiB)")


def _moment(value: Any) -> int:
    try:
        moment = datetime.fromisoformat(value)
    except (TypeError, ValueError):
        raise FieldError(f"{quote(value)} is not a date: write 2030-01-31 or 2030-01-31T12:00:00Z") from None
    return since_epoch(moment)


def _amount(value: Any) -> Decimal:
    if isinstance(value, str) and re.fullmatch(r"(0|[1-9][0-9]{0,39})(\.[0-9]{1,40})?", value):
        return Decimal(value)
    if type(value) not in (int, Decimal) or value < 0:
        raise FieldError(
            f"{quote(value)} is not an amount: write a plain number that is not negative, such as 500 or 0.25"
        )
    return Decimal(value)


Text = Annotated[str, BeforeValidator(_text, json_schema_input_type=str | float | bool)]
Name = Annotated[str, BeforeValidator(_name, json_schema_input_type=str | int)]
Names = Annotated[list[Name], Field(min_length=1)]
Duration = Annotated[int, PlainValidator(duration), WithJsonSchema({"type": "string", "pattern": f"^({_DURATION})+$"})]
Size = Annotated[int, PlainValidator(_size), WithJsonSchema({"type": ["integer", "string"], "pattern": f"^{_SIZE}$"})]
Moment = Annotated[int, PlainValidator(_moment), WithJsonSchema({"type": "string"})]
Amount = Annotated[Decimal, PlainValidator(_amount), WithJsonSchema({"type": ["number", "string"], "minimum": 0})]


class Section(BaseModel):
    """A mapping with fixed keys. A key without a value is a fault: an empty `when:` must not mean "always"."""

    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)

    @_model_validator(mode="before")
    @classmethod
    def _hand_over_keys(cls, data: Any) -> Any:
        """Mark unknown and empty keys without raising, so that the section's other faults are found too."""
        if not isinstance(data, dict):
            return data
        known = [field.alias or name for name, field in cls.__pydantic_fields__.items()]
        marked = {key: value if key in known else _Stray(known) for key, value in data.items()}
        return {key: _Empty() if value is None else value for key, value in marked.items()}


class _Stray(list[str]):
    """Stands for the value of an unknown key, and holds the keys that are known."""


class _Empty:
    def __str__(self) -> str:
        return ""


def _present(value: Any) -> Any:
    if isinstance(value, _Empty):
        raise PydanticCustomError("empty", "empty")
    return value


Anything = Annotated[Any, BeforeValidator(_present)]
S = TypeVar("S", bound=Section)


def _describe(error: ErrorDetails) -> str:
    kind, value = error["type"], error["input"]
    key = next((step for step in reversed(error["loc"]) if isinstance(step, str) and step != "[key]"), "the file")
    if kind == "extra_forbidden":
        return unknown("key", key, value)
    if kind == "missing":
        return f"the key {quote(key)} is missing"
    if value is None or isinstance(value, _Empty):
        return f"{key} is empty; give a value or remove it"
    if kind == "too_short":
        return f"{key} is an empty list, which would match nothing; fill it or remove it"
    if kind == "value_error":
        return f"{key}: {error['ctx']['error']}"
    if kind == "literal_error" and error["ctx"]["expected"] == value:
        return f"{key} is a number: write {value} without quotes"
    if kind == "literal_error" and isinstance(value, str):
        return unknown(key, value, re.findall(r"[\w-]+", error["ctx"]["expected"].replace(" or ", " ")))
    if kind in _EXPECTED:
        return f"{key} must be {_EXPECTED[kind]}, not {quote(value)}"
    return f"{key}: {error['msg']}"


class Problems:
    """Collects the problems of one file, so that a person sees them all at once."""

    def __init__(self, file: YamlFile, accepted: bool = False) -> None:
        self._file = file
        self.accepted = accepted  # a gate has put this file in force before
        self._problems: dict[Problem, None] = {}

    def add(self, path: Path, message: str) -> None:
        """Object to something that has a meaning, but is probably a mistake. That never stops an accepted file."""
        if not self.accepted:
            self.fail(path, message)

    def fail(self, path: Path, message: str) -> None:
        """Note something that cannot be compiled. Going on without it would change what the file means."""
        self._problems[self._file.problem(path, message)] = None
        if len(self._problems) >= MAX_PROBLEMS:
            self.raise_if_any()

    def include(self, error: PolicyError) -> None:
        """Add the problems of another file, which this one names."""
        self._problems |= dict.fromkeys(error.problems)

    def declared(self, path: Path, noun: str, names: Iterable[str], known: Collection[str]) -> None:
        """Add a problem for each name that is not among the known ones."""
        for index, name in enumerate(names):
            if name not in known:
                self.add((*path, index), unknown(noun, name, sorted(known)))

    @contextmanager
    def at(self, *path: str | int) -> Iterator[None]:
        """Note a FieldError, and go on after the block."""
        try:
            yield
        except FieldError as fault:
            self.fail((*path, *fault.path), str(fault))

    def read(self, model: type[S]) -> S:
        try:
            return model.model_validate(self._file.data)
        except ValidationError as failure:
            for error in failure.errors(include_url=False):
                self.fail(error["loc"], _describe(error))
        raise self._error()

    def raise_if_any(self) -> None:
        if self._problems:
            raise self._error()

    def _error(self) -> PolicyError:
        return PolicyError(*sorted(self._problems, key=lambda problem: problem.line))
