"""The engine's syntax tree (the protobuf `cel.expr.ParsedExpr`) as small nodes, and those nodes as CEL again."""

import json
import re
from functools import lru_cache
from typing import Any

from cel_expr_python import cel
from google.protobuf import any_pb2
from msgspec import Struct

from callgate.policy.cel.parsed_pb2 import Expr, Parsed
from callgate.policy.messages import clip
from callgate.policy.validation import FieldError

MAX_LENGTH = 65_536

_PARSER = cel.NewEnv()
_LEVELS = (("_||_",), ("_&&_",), ("_==_", "_!=_", "_<_", "_<=_", "_>_", "_>=_", "@in"), ("_+_", "_-_"))
_BINARY = {name: level for level, names in enumerate((*_LEVELS, ("_*_", "_/_", "_%_")), 1) for name in names}
_UNARY, _MEMBER = 6, 7


class Node(Struct, frozen=True):
    """`kind` is const, ident, select, has, call, method, list, map (keys and values in turn) or loop.

    A loop's `name` is its macro, its `value` its variable, and its `args` its range and bodies.
    """

    kind: str
    name: str = ""
    args: "tuple[Node, ...]" = ()
    value: Any = None

    @property
    def is_text(self) -> bool:
        """Whether this is a string constant. A call of `string` and a field named so have the same `name`."""
        return (self.kind, self.name) == ("const", "string")


def complaint(error: Exception) -> str:
    """The first line of the engine's message, without its position and status."""
    # The engine may quote half a character, and then its message arrives as a failure to decode it.
    said = error.object.decode(errors="replace") if isinstance(error, UnicodeDecodeError) else str(error)
    first = said.partition("\n")[0]
    return clip(re.sub(r"^.*?<input>:-?\d+:-?\d+: | \(in container ''\)| \[[A-Z_]+\]$", "", first))


@lru_cache(maxsize=4096)
def parse(text: str) -> Node:
    if len(text) > MAX_LENGTH:
        raise FieldError(f"an expression has at most {MAX_LENGTH} characters; keep long lists as facts")
    try:
        packed = _PARSER.compile(text, disable_check=True).serialize()
    except (RuntimeError, UnicodeDecodeError) as error:
        raise FieldError(f"not valid CEL: {complaint(error)}") from None
    return _node(Parsed.FromString(any_pb2.Any.FromString(packed).value).root)


def _node(data: bytes) -> Node:
    expr = Expr.FromString(data)
    match expr.WhichOneof("kind"):
        case "constant":
            if (field := expr.constant.WhichOneof("kind")) is None:
                return Node("const", "null")
            return Node("const", field.removesuffix("_value"), value=getattr(expr.constant, field))
        case "ident":
            return Node("ident", expr.ident.name)
        case "select":
            return Node("has" if expr.select.is_has else "select", expr.select.field, (_node(expr.select.operand),))
        case "call" if expr.call.HasField("receiver"):
            return Node("method", expr.call.function, tuple(map(_node, [expr.call.receiver, *expr.call.args])))
        case "call":
            return Node("call", expr.call.function, tuple(map(_node, expr.call.args)))
        case "items":
            return Node("list", args=tuple(map(_node, expr.items.elements)))
        case "pairs" if not expr.pairs.message_name:
            return Node(
                "map", args=tuple(_node(side) for pair in expr.pairs.entries for side in (pair.key, pair.value))
            )
        case "loop":
            return _loop(expr.loop.variable, _node(expr.loop.over), _node(expr.loop.start), _node(expr.loop.step))
    raise FieldError("protobuf messages cannot be built in a policy")


def _loop(variable: str, over: Node, start: Node, step: Node) -> Node:
    """The parser expands macros; this finds the macro again from its first value and its step."""
    bodies: tuple[Node, ...]
    if start.name == "bool":
        macro, bodies = "all" if start.value else "exists", step.args[1:]
    elif start.name == "int":
        macro, bodies = "exists_one", step.args[:1]
    elif step.name == "_+_":
        macro, bodies = "map", step.args[1].args
    else:  # filter(x, p) is map(x, p, x)
        macro, bodies = "map", (step.args[0], *step.args[1].args[1].args)
    return Node("loop", macro, (over, *bodies), variable)


def unparse(node: Node, floor: int = 0) -> str:
    """CEL text, in brackets if it binds less tightly than `floor`."""
    text, level = _spell(node)
    return f"({text})" if level < floor else text


def _spell(node: Node) -> tuple[str, int]:
    kind, name, args = node.kind, node.name, node.args
    if kind == "const":
        if name == "bytes":
            return 'b"' + "".join(f"\\x{byte:02x}" for byte in node.value) + '"', _MEMBER
        text = json.dumps(node.value, ensure_ascii=False) + ("u" if name == "uint" else "")
        return text, _UNARY if name in ("int", "double") else _MEMBER
    if kind == "call" and name in _BINARY:
        level = _BINARY[name]
        return f"{unparse(args[0], level)} {name.strip('_@')} {unparse(args[1], level + 1)}", level
    if name == "_?_:_":
        return f"{unparse(args[0], 1)} ? {unparse(args[1], 1)} : {unparse(args[2])}", 0
    if kind == "call" and name in ("!_", "-_"):
        return name[0] + unparse(args[0], _MEMBER), _UNARY
    if kind == "ident":
        return name, _MEMBER
    if kind == "map":
        pairs = zip(args[::2], args[1::2], strict=True)
        return "{" + ", ".join(f"{unparse(key, 1)}: {unparse(value)}" for key, value in pairs) + "}", _MEMBER
    if kind == "list" or (kind == "call" and name != "_[_]"):
        inside = ", ".join(map(unparse, args))
        return f"[{inside}]" if kind == "list" else f"{name}({inside})", _MEMBER
    first, rest = unparse(args[0], _MEMBER), ", ".join(map(unparse, args[1:]))
    forms = {
        "call": f"{first}[{rest}]",
        "select": f"{first}.{name}",
        "has": f"has({first}.{name})",
        "method": f"{first}.{name}({rest})",
        "loop": f"{first}.{name}({node.value}, {rest})",
    }
    return forms[kind], _MEMBER
