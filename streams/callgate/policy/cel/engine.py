"""The CEL engine, with our helper functions declared in it."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import lru_cache
from math import isfinite
from operator import add, mul, sub, truediv
from typing import Any, Protocol

from cel_expr_python import cel
from cel_expr_python.ext import ext_strings

from callgate.policy.cel import functions
from callgate.policy.cel.shapes import EvaluationError, Shape

_CHUNK = 64
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {"+": add, "-": sub, "*": mul, "/": truediv}
_T = cel.Type
_TYPES = {"string": _T.STRING, "int": _T.INT, "double": _T.DOUBLE, "bool": _T.BOOL, "time": _T.TIMESTAMP}
_TYPES |= {f"list {kind}": _T.List(item) for kind, item in _TYPES.items()}
_TYPES |= {"list": _T.LIST, "map": _T.MAP, "any": _T.DYN}


class Facts(Protocol):
    def seen(self, name: str, key: str | int) -> bool: ...
    def fact(self, name: str, key: str | int) -> Any: ...


FACTS: ContextVar[Facts] = ContextVar("facts")


def _plain(value: Any) -> Any:
    """The engine hands a function lists and maps whose elements are still wrapped."""
    if isinstance(value, cel.Value):
        return value.plain_value()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list) else value


def _finite(number: float) -> float:
    if not isfinite(number):
        raise EvaluationError("cel/not-finite")
    return number


def _mixed(operator: str, left: Any, right: Any) -> Any:
    """Arithmetic on values whose types are known only now. The engine's own refuses an int beside a double."""
    left, right = _plain(left), _plain(right)
    if (operator != "+" and type(left) in (str, list)) or (operator == "/" and not right):
        raise EvaluationError("cel/bad-operands")
    if type(left) is int and type(right) is int and operator == "/":
        value = abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)  # CEL rounds towards zero
    else:
        value = _OPERATORS[operator](left, right)
    if type(value) is int and not -(2**63) <= value < 2**63:
        raise EvaluationError("cel/overflow")
    return _finite(value) if type(value) is float else value


def _ordered(value: Any) -> Any:
    return sorted(value, key=lambda key: (type(key).__name__, key)) if isinstance(value, dict) else _plain(value)


def _chunks(items: list[Any]) -> list[list[Any]]:
    return [_plain(items[start : start + _CHUNK]) for start in range(0, len(items), _CHUNK)]


def _joined(chunks: list[Any]) -> list[Any]:
    return [item for chunk in _plain(chunks) for item in chunk]


def _declare(name: str, function: Callable[..., Any], *signatures: tuple[cel.Type, ...]) -> cel.FunctionDecl:
    """Each signature is the parameters, then the result. At run time the engine matches no parameter of type dyn."""
    overloads = [
        cel.Overload(f"{name}_{index}", return_type=types[-1], parameters=types[:-1], impl=function)
        for index, types in enumerate(signatures)
    ]
    return cel.FunctionDecl(name, overloads)


_KEYS = (_T.STRING, _T.INT)
_JSON = (_T.STRING, _T.INT, _T.DOUBLE, _T.BOOL, _T.NULL, _T.LIST, _T.MAP)
_OPERANDS = [(left, right) for left in (_T.INT, _T.DOUBLE) for right in (_T.INT, _T.DOUBLE)]
_OPERANDS += [(kind, kind) for kind in (_T.STRING, _T.LIST)]
_FUNCTIONS = [
    _declare("seen", lambda name, key: FACTS.get().seen(name, key), *((_T.STRING, key, _T.BOOL) for key in _KEYS)),
    _declare("fact", lambda name, key: FACTS.get().fact(name, key), *((_T.STRING, key, _T.DYN) for key in _KEYS)),
    _declare(
        "mentions",
        lambda within, token: functions.mentions(within, str(token)),
        *((_T.STRING, k, _T.BOOL) for k in _KEYS),
    ),
    _declare("urls", functions.urls, (_T.STRING, _TYPES["list string"])),
    _declare("hosts", functions.hosts, (_T.STRING, _TYPES["list string"])),
    _declare("emails", functions.emails, (_T.STRING, _TYPES["list string"])),
    _declare("host", functions.host, (_T.STRING, _T.STRING)),
    _declare("digest", lambda value: functions.digest(_plain(value)), *((kind, _T.STRING) for kind in _JSON)),
    _declare("_finite", _finite, *((kind, kind) for kind in (_T.DOUBLE, _T.INT, _T.UINT))),
    _declare("_mixed", _mixed, *((_T.STRING, *pair, _T.DYN) for pair in _OPERANDS)),
    _declare("_chunks", _chunks, (_T.LIST, _T.LIST)),
    _declare("_joined", _joined, (_T.LIST, _T.LIST)),
    _declare("_ordered", _ordered, (_T.LIST, _T.LIST), (_T.MAP, _T.LIST)),
]


def type_name(shape: Shape) -> str:
    if shape.nullable or shape.kind not in _TYPES:
        return "any"
    typed_list = f"list {type_name(shape.item)}" if shape.kind == "list" and shape.item else ""
    return typed_list if typed_list in _TYPES else shape.kind


@lru_cache(maxsize=256)
def _environment(types: tuple[str, ...]) -> cel.Env:
    variables = {f"v{index}": _TYPES[name] for index, name in enumerate(types)}
    return cel.NewEnv(variables=variables, extensions=[ext_strings.ExtStrings()], functions=_FUNCTIONS)


@lru_cache(maxsize=4096)
def compile_program(source: str, types: tuple[str, ...] = ()) -> cel.Expression:
    """`source` names its inputs v0, v1 and so on. Raises RuntimeError."""
    return _environment(types).compile(source)
