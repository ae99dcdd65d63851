"""Check an expression against the shapes of its variables, and rewrite it for the engine.

Each path such as `args.a.b` becomes one typed input, so only what is used is converted. Integers meet doubles, loops
over maps go in key order, and arithmetic cannot yield NaN, which would make every comparison false.
"""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from callgate.policy.cel.shapes import ANY, BOOL, DOUBLE, INT, NULL, STRING, STRINGS, TIME, Shape, common
from callgate.policy.cel.syntax import Node
from callgate.policy.messages import unknown
from callgate.policy.validation import FieldError

_MAX_PARTS = 2000
_TYPE_NAMES = {"int", "uint", "double", "string", "bool", "bytes", "list", "map", "null_type", "type"}
_CONSTANTS = {"bool": BOOL, "int": INT, "double": DOUBLE, "null": NULL}
_COMPARISONS = {"_==_", "_!=_", "_<_", "_<=_", "_>_", "_>=_"}
_ARITHMETIC = {"_+_", "_-_", "_*_", "_/_", "_%_"}
_NUMBERS = {"int", "double"}
_RETURNS = {
    name: shape
    for shape, names in (
        (BOOL, "_&&_ _||_ !_ bool contains startsWith endsWith matches seen mentions"),
        (INT, "int size indexOf lastIndexOf getFullYear getMonth getDate getDayOfMonth getDayOfWeek getDayOfYear"),
        (INT, "getHours getMinutes getSeconds getMilliseconds"),
        (DOUBLE, "double"),
        (STRING, "string charAt lowerAscii upperAscii replace substring trim join format quote reverse host digest"),
        (STRINGS, "split urls hosts emails"),
        (TIME, "timestamp"),
        (ANY, "uint bytes duration dyn type fact"),
    )
    for name in names.split()
}


class Input(Struct, frozen=True):
    """A value taken from outside: that at `path`, or (`how`) whether it is there, or its digest."""

    path: tuple[str, ...]
    how: str = "value"


Term = tuple[Node, Shape]


def _call(name: str, *args: Node) -> Node:
    return Node("call", name, args)


def _field(node: Node) -> str | None:
    """The field that `x.name` or `x["name"]` selects."""
    if node.kind == "select":
        return node.name
    return node.args[1].value if node.name == "_[_]" and node.args[1].is_text else None


def _child(shape: Shape, field: str) -> Shape:
    if shape.kind not in ("map", "any"):
        raise FieldError(f"a value of type {shape.kind} has no field {field!r}")
    if child := shape.child(field):
        return child
    raise FieldError(unknown("field", field, shape.fields))


def _parts(shape: Shape) -> int:
    return 1 + sum(map(_parts, shape.fields.values())) + (_parts(shape.item) if shape.item else 0)


def _check_comparable(left: Shape, right: Shape) -> None:
    kinds = {left.kind, right.kind}
    if len(kinds) == 2 and kinds != _NUMBERS and not kinds & {"any", "null"}:
        raise FieldError(f"a value of type {left.kind} is compared with one of type {right.kind}")
    for one, other in ((left, right), (right, left)):
        for literal in other.literals if one.noun else ():
            if literal not in one.names:
                raise FieldError(unknown(one.noun, literal, sorted(one.names)))
    if kinds == {"list"}:
        _check_comparable(left.item or ANY, right.item or ANY)


class Lowering:
    """The checked and rewritten form of one expression, with the inputs that it needs. A mistake raises FieldError."""

    def __init__(self, tree: Node, variables: Mapping[str, Shape], facts: Mapping[str, Shape]) -> None:
        self._variables = variables
        self._facts = facts
        self.inputs: dict[Input, tuple[str, Shape]] = {}
        self.facts: dict[str, Shape] = {}  # the sets that it looks into
        self.probes: list[Node] = []  # calls on constants, such as a pattern, which must not fail
        self._has_times = False
        self._beyond_json = False  # so far it has a value that no helper function takes
        self.typed, self.shape = self._lower(tree, {})
        # Chunks hide types from the engine's checker, and it cannot take a time back from a helper function.
        self.tree = self.typed if self._has_times else in_chunks(self.typed)

    def _path(self, node: Node, bound: dict[str, Term]) -> tuple[tuple[str, ...], Shape] | None:
        if node.kind == "ident" and node.name in self._variables and node.name not in bound:
            return (node.name,), self._variables[node.name]
        if (field := _field(node)) is not None and (above := self._path(node.args[0], bound)):
            return (*above[0], field), _child(above[1], field)
        return None

    def _input(self, path: tuple[str, ...], how: str, shape: Shape) -> Term:
        if path == ("run",) or (path[0] == "run" and how == "has"):
            raise FieldError("run is used by its fields, such as run.principal, which are always there")
        name, _ = self.inputs.setdefault(Input(path, how), (f"v{len(self.inputs)}", shape))
        return Node("ident", name), shape

    def _lower(self, node: Node, bound: dict[str, Term]) -> Term:
        kind, name = node.kind, node.name
        self._has_times |= name in ("now", "timestamp", "duration") and kind in ("ident", "call")
        self._beyond_json |= self._has_times or (name in ("uint", "bytes") and kind in ("const", "call"))
        if found := self._path(node, bound):
            return self._input(found[0], "value", found[1])
        if kind == "const":
            return node, Shape("string", literals=(node.value,)) if name == "string" else _CONSTANTS.get(name, ANY)
        if kind == "ident":
            if name not in bound and name not in _TYPE_NAMES:
                raise FieldError(unknown("variable", name, [*self._variables, *bound]))
            return bound.get(name, (node, ANY))
        if kind == "loop":
            return self._loop(node, bound)
        if kind == "has" and (found := self._path(node.args[0], bound)):
            _child(found[1], name)
            return self._input((*found[0], name), "has", BOOL)
        digests = (kind, name, len(node.args)) == ("call", "digest", 1)
        if digests and (found := self._path(node.args[0], bound)) and found[1] is not TIME:
            return self._input(found[0], "digest", STRING)
        if kind == "method" and node.args[0] == Node("ident", "strings") and "strings" not in bound:
            return _call(f"strings.{name}", *(self._lower(arg, bound)[0] for arg in node.args[1:])), STRING
        terms = [self._lower(arg, bound) for arg in node.args]
        lowered, shapes = replace(node, args=tuple(term[0] for term in terms)), [term[1] for term in terms]
        if (field := _field(node)) is not None:
            return lowered, _child(shapes[0], field)
        if kind == "has":
            _child(shapes[0], name)
            return lowered, BOOL
        if kind == "list":
            return lowered, Shape("list", item=common(shapes))
        if kind == "map":
            if sum(map(_parts, shapes)) > _MAX_PARTS:  # maps built in loops can double a shape at each step
                return lowered, Shape("map", item=ANY)
            if all(key.is_text for key in node.args[::2]):
                return lowered, Shape("map", {k.value: v for k, v in zip(node.args[::2], shapes[1::2], strict=True)})
            return lowered, Shape("map", item=common(shapes[1::2]))
        if name in _COMPARISONS or name == "@in":
            return self._comparison(lowered, *shapes), BOOL
        if name in _ARITHMETIC:
            return self._arithmetic(lowered, *shapes)
        return self._function(lowered, shapes)

    def _loop(self, node: Node, bound: dict[str, Term]) -> Term:
        over, shape = self._lower(node.args[0], bound)
        if shape.kind not in ("list", "map", "any"):
            raise FieldError(f"a loop needs a list or a map, not a value of type {shape.kind}")
        if shape.kind != "list":
            over = _call("_ordered", over)
        variable = f"e_{node.value}"
        item = shape.item if shape.kind == "list" and shape.item else ANY
        bodies = [self._lower(body, {**bound, node.value: (Node("ident", variable), item)}) for body in node.args[1:]]
        lowered = Node("loop", node.name, (over, *(body[0] for body in bodies)), variable)
        return lowered, Shape("list", item=bodies[-1][1]) if node.name == "map" else BOOL

    def _comparison(self, node: Node, left: Shape, right: Shape) -> Node:
        if node.name == "@in":
            if right.kind == "map":
                for literal in left.literals:
                    _child(right, literal)
                return node
            if right.kind not in ("list", "any"):
                raise FieldError("`in` needs a list or a map on its right; for text use contains() or mentions()")
            right = right.item or ANY
        _check_comparable(left, right)
        if {left.kind, right.kind} == _NUMBERS:  # the engine compares them exactly, but only as dyn
            return replace(node, args=(_call("dyn", node.args[0]), node.args[1]))
        return node

    def _arithmetic(self, node: Node, left: Shape, right: Shape) -> Term:
        if {left.kind, right.kind} == _NUMBERS:
            return _call("_finite", replace(node, args=_as_doubles(node.args, [left, right]))), DOUBLE
        shape, kinds = common([left, right]), {left.kind, right.kind}
        if "any" in kinds and kinds <= {"any", *_NUMBERS} and node.name != "_%_" and not self._beyond_json:
            operator = Node("const", "string", value=node.name[1])
            return _call("_mixed", operator, *node.args), DOUBLE if "double" in kinds else shape
        if shape.kind in ("string", "int", "double"):
            shape = Shape(shape.kind)
        if "double" in (left.kind, right.kind) or (shape is ANY and node.name in ("_*_", "_/_")):
            node = _call("_finite", node)
        return node, ANY if shape.kind == "time" else shape

    def _function(self, node: Node, shapes: list[Shape]) -> Term:
        name, args = node.name, node.args
        if name == "_?_:_":
            if {shape.kind for shape in shapes[1:]} == _NUMBERS:
                return replace(node, args=(args[0], *_as_doubles(args[1:], shapes[1:]))), DOUBLE
            return node, common(shapes[1:])
        if name == "_[_]":
            return node, common([*shapes[0].fields.values(), *filter(None, [shapes[0].item])])
        if name == "-_":
            return node, shapes[0]
        if name not in _RETURNS:
            raise FieldError(unknown("function", name, filter(str.isalpha, _RETURNS)))
        if name in ("seen", "fact"):
            if len(args) != 2 or not args[0].is_text:
                raise FieldError(
                    f'{name} takes the name of a fact set in quotes and a key: {name}("orders", args.order)'
                )
            if args[0].value not in self._facts:
                raise FieldError(unknown("fact set", args[0].value, self._facts))
            self.facts[args[0].value] = self._facts[args[0].value]
            return node, BOOL if name == "seen" else self._facts[args[0].value]
        if args and args[-1].is_text:
            if name in ("duration", "timestamp"):
                self.probes.append(node)
            elif name == "matches":
                self.probes.append(_call(name, Node("const", "string", value=""), args[-1]))
            elif name.startswith("get"):
                self.probes.append(replace(node, args=(_call("timestamp", Node("const", "int", value=0)), args[-1])))
        return _call("_finite", node) if name == "double" else node, _RETURNS[name]


def in_chunks(node: Node) -> Node:
    """The engine copies the list that `map` builds at every step. Building it in short pieces keeps that linear."""
    node = replace(node, args=tuple(map(in_chunks, node.args)))
    if (node.kind, node.name) != ("loop", "map"):
        return node
    piece = replace(node, args=(Node("ident", "chunk"), *node.args[1:]))
    return _call("_joined", Node("loop", "map", (_call("_chunks", node.args[0]), piece), "chunk"))


def _as_doubles(nodes: tuple[Node, ...], shapes: list[Shape]) -> tuple[Node, ...]:
    return tuple(_call("double", n) if shape.kind == "int" else n for n, shape in zip(nodes, shapes, strict=True))
