"""A Python function's parameters as JSON arguments, and back."""

import inspect
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, NotRequired, get_type_hints

from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError, with_config
from pydantic_core import PydanticSerializationError, to_json, to_jsonable_python
from typing_extensions import TypedDict

from callgate.errors import UsageError
from callgate.records.payload import BadPayload, dumps, loads, parse, well_formed

_Parameter = inspect.Parameter


def encode_arguments(args: Mapping[str, Any]) -> bytes:
    """Encode arguments in sorted order. Nothing is coerced or dropped, so the gate judges what the caller passed."""
    try:
        ordered = dict(sorted(args.items()))
        try:
            return to_json(ordered, inf_nan_mode="constants")
        except PydanticSerializationError:  # pydantic cannot write a lone surrogate
            return dumps(ordered, to_jsonable_python)
    except (ValueError, TypeError, RecursionError) as error:
        raise UsageError(f"the arguments have no JSON form: {error}") from None


class Signature:
    def __init__(self, function: Callable[..., Any], name: str, context: Collection[str]) -> None:
        self.name = name
        self.signature = inspect.signature(function)
        parameters = self.signature.parameters
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise self._unguardable("it is a generator, whose results could not be checked first; return a list")
        if stray := set(context) - set(parameters):
            raise self._unguardable(f"context= names {', '.join(sorted(stray))}, which it does not take")
        for each in parameters.values():
            if each.kind in (_Parameter.VAR_POSITIONAL, _Parameter.VAR_KEYWORD):
                raise self._unguardable(f"it takes {each}; name each parameter")
        self._positional = [key for key, each in parameters.items() if each.kind != _Parameter.KEYWORD_ONLY]
        self._by_position = [key for key, each in parameters.items() if each.kind == _Parameter.POSITIONAL_ONLY]
        self.context = frozenset(context) | ({"self", "cls"} & set(self._positional[:1]))
        self.parameters = {key: each for key, each in parameters.items() if key not in self.context}
        self._defaults = {key: p.default for key, p in self.parameters.items() if p.default is not _Parameter.empty}
        self._optional = {key for key, default in self._defaults.items() if default is None}
        try:
            # Only the guarded parameters' annotations need to resolve.
            hints = {key: _hint(function, each.annotation) for key, each in self.parameters.items()}
            fields = {key: NotRequired[hint] if key in self._defaults else hint for key, hint in hints.items()}
            shape = with_config(ConfigDict(extra="forbid"))(TypedDict(name, fields))  # type: ignore[operator]
            self._arguments: TypeAdapter[dict[str, Any]] = TypeAdapter(shape)
            self.schema = self._arguments.json_schema()
        except (PydanticUserError, NameError) as error:
            first = str(error).splitlines()[0].partition(". Set")[0]
            raise self._unguardable(f"{first}; if the host supplies that parameter, name it in context=") from None
        if b'"writeOnly":true' in to_json(self.schema):
            raise self._unguardable("a secret would reach it as asterisks; name that parameter in context=")
        self._function = function

    def split(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[bytes, dict[str, Any]]:
        """The arguments that the gate judges, and those that the host injects.

        Defaults are filled in, because the tool will run with them. A default of None means "not given".
        """
        if len(args) > len(self._positional):
            raise TypeError(f"{self.name}() takes {len(self._positional)} positional arguments, not {len(args)}")
        given = dict(zip(self._positional, args, strict=False))
        if twice := given.keys() & kwargs.keys():
            raise TypeError(f"{self.name}() got two values for {', '.join(sorted(twice))}")
        given.update(kwargs)
        injected = {key: given.pop(key) for key in self.context if key in given}
        return self.encode(given), injected

    def encode(self, args: Mapping[str, Any]) -> bytes:
        if self._defaults:
            merged = {**self._defaults, **args}.items()
            args = {key: value for key, value in merged if value is not None or key not in self._optional}
        return encode_arguments(args)

    def complete(self, raw: bytes) -> bytes:
        """Add the defaults that encoded arguments leave out. The gate refuses anything but a JSON object."""
        if needed := self._defaults.keys() - self._optional:
            with suppress(BadPayload):
                if type(args := parse(raw).value) is dict and (missing := needed - args.keys()):
                    added = encode_arguments({key: self._defaults[key] for key in missing})
                    return added[:-1] + b"," + raw.lstrip()[1:] if args else added
        return raw

    def join(self, decided: bytes, injected: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Fresh objects from the decided bytes, so that nobody can change them after the decision."""
        values = {**_validated(self._arguments, decided, strict=True), **injected}
        return [values.pop(key, None) for key in self._by_position], values

    def resolved(self) -> tuple[inspect.Signature, dict[str, Any]]:
        """The signature and annotations with strings evaluated, since a wrapper has other globals."""
        hints = {}
        for key, annotation in getattr(self._function, "__annotations__", {}).items():
            try:
                hints[key] = _hint(self._function, annotation)
            except NameError:
                hints[key] = annotation
        parameters = [p.replace(annotation=hints.get(k, p.annotation)) for k, p in self.signature.parameters.items()]
        returns = hints.get("return", self.signature.return_annotation)
        return self.signature.replace(parameters=parameters, return_annotation=returns), hints

    def restore(self, raw: bytes, plain: Any) -> Any:
        """A masked result in the type that the function returns, where it still fits that type."""
        try:
            return _validated(TypeAdapter(_hint(self._function, self.signature.return_annotation)), raw)
        except (ValidationError, PydanticUserError, NameError):
            return plain

    def check_against(self, declared: dict[str, Any]) -> None:
        """Raise if no call could pass both the policy's schema and this signature, or if one would lose an argument."""
        properties = declared.get("properties")
        if properties is None:
            return
        faults = [f"the policy declares {key}, which it does not take" for key in properties.keys() - self.parameters]
        for key, parameter in self.parameters.items():
            if key not in properties:
                if parameter.default is not None:
                    faults.append(f"it takes {key}, which the policy does not declare (is that for context=?)")
                continue
            ours, theirs = _types(self.schema["properties"][key]), _types(properties[key])
            if ours and theirs and not ours & theirs:
                faults.append(f"{key} is {_either(ours)} here, but {_either(theirs)} in the policy")
        if faults:
            raise UsageError(f"the tool {self.name} contradicts the policy: {'; '.join(sorted(faults))}")

    def _unguardable(self, why: str) -> UsageError:
        return UsageError(f"{self.name} cannot be guarded: {why}")


def _validated(adapter: TypeAdapter[Any], raw: bytes, strict: bool | None = None) -> Any:
    """pydantic reads no lone surrogate from JSON. There it checks the types first, and then builds from the values."""
    readable = well_formed(raw)
    value = adapter.validate_json(readable, strict=strict)
    return value if readable == raw else adapter.validate_python(loads(raw), strict=False)


def _hint(function: Callable[..., Any], annotation: Any) -> Any:
    if annotation is _Parameter.empty:
        return Any
    holder = SimpleNamespace(__annotations__={"hint": annotation})
    return get_type_hints(holder, getattr(inspect.unwrap(function), "__globals__", {}), include_extras=True)["hint"]


def _types(schema: Any) -> set[str]:
    """The JSON types that a schema plainly allows; empty where it does not say."""
    if not isinstance(schema, dict):
        return set()
    if options := schema.get("anyOf"):
        each = [_types(option) for option in options]
        return set().union(*each) if all(each) else set()
    kinds = schema.get("type", [])
    return {"number" if kind == "integer" else kind for kind in ([kinds] if isinstance(kinds, str) else kinds)}


def _either(kinds: set[str]) -> str:
    return " or ".join(sorted(kinds))
