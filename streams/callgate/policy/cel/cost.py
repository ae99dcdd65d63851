"""An upper bound on the work of an expression, from its tree and the sizes of its inputs. A unit is about a byte."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from callgate.policy.cel.syntax import Node

BUDGET = 2**27
MAX_STEPS = 10_000  # the engine itself stops after this many turns of loops
STEP = 32  # one node or one element
_HELPER = 8  # per byte that a helper function reads
_CALL_OUT = 1024  # into a helper function
_VAST = BUDGET**2  # sizes that multiply stop here, or the numbers themselves would grow too long to work with


class Size(Struct, frozen=True, gc=False):
    """`weight` is all of a value; `count` its elements; `item` is as large as any of them (None: as itself)."""

    weight: int
    count: int = 0
    item: "Size | None" = None

    @property
    def element(self) -> "Size":
        return self.item or self


SCALAR = Size(STEP)


def largest(one: Size, other: Size) -> Size:
    item = None
    if one.item or other.item:
        item = largest(*(size.element if size.count else SCALAR for size in (one, other)))
    return Size(max(one.weight, other.weight), max(one.count, other.count), item)


def _holding(sizes: list[Size]) -> Size:
    item = SCALAR
    for size in set(sizes):
        item = largest(item, size)
    return Size(STEP + sum(size.weight for size in sizes), len(sizes), item)


def measure(value: Any) -> Size:
    kind = type(value)
    if kind is str or kind is bytes:
        return Size(STEP + len(value))
    if kind is list:
        return _holding([measure(item) for item in value])
    if kind is dict:
        return _holding([*map(measure, value), *map(measure, value.values())])
    return SCALAR


def ceiling(length: int) -> Size:
    """As large as anything that `length` bytes of JSON can hold."""
    return Size(STEP * (length + 1), length)


def bound(node: Node, sizes: Mapping[str, Size]) -> tuple[int, Size]:
    """The work, and the size of the value. `sizes` has the inputs by name, and the facts as "fact SET"."""
    kind, name = node.kind, node.name
    if kind == "const":
        return STEP, measure(node.value)
    if kind == "ident":
        return STEP, sizes.get(name, SCALAR)
    if kind == "loop":
        return _loop(node, node.args[0], sizes, chunked=False)
    if name == "_joined":  # see lowering.in_chunks
        chunks, piece = node.args[0].args
        return _loop(piece, chunks.args[0], sizes, chunked=True)
    parts = [bound(arg, sizes) for arg in node.args]
    work, operands = STEP + sum(part[0] for part in parts), [part[1] for part in parts]
    if kind in ("list", "map"):
        return work, _holding(operands)
    if kind in ("select", "has"):
        return work, operands[0].element if kind == "select" else SCALAR
    if name == "fact":
        fact = sizes.get(f"fact {node.args[0].value}", SCALAR)
        return work + _CALL_OUT + operands[1].weight + fact.weight * _HELPER, fact
    own, size = _function(name, operands)
    return work + own, size


def _loop(node: Node, source: Node, sizes: Mapping[str, Size], *, chunked: bool) -> tuple[int, Size]:
    work, over = bound(source, sizes)
    bodies = [bound(body, {**sizes, node.value: over.element}) for body in node.args[1:]]
    steps = min(over.count, MAX_STEPS)
    work += steps * (4 * STEP + sum(body[0] for body in bodies))
    if node.name != "map":
        return work, SCALAR
    item = bodies[-1][1]
    made = over if node.args[-1] == Node("ident", node.value) else Size(STEP + steps * item.weight, steps, item)
    building = (steps + 2) * _CALL_OUT + (over.weight + made.weight) * 2 if chunked else steps * steps * 2 * STEP
    return work + building, made


def _function(name: str, operands: list[Size]) -> tuple[int, Size]:
    first, last = operands[0], operands[-1]
    total = sum(size.weight for size in operands)
    match name:
        case "_&&_" | "_||_" | "!_" | "-_" | "_-_" | "_*_" | "_/_" | "_%_" | "type":
            return 0, SCALAR
        case "dyn" | "_finite":
            return STEP, first
        case "_?_:_":
            return 0, largest(operands[1], last)
        case "_[_]":
            return last.weight, first.element
        case "_==_" | "_!=_" | "_<_" | "_<=_" | "_>_" | "_>=_" | "startsWith" | "endsWith":
            return min(first.weight, last.weight), SCALAR
        case "@in":
            return total, SCALAR
        case "size" if first.item:
            return 0, SCALAR
        case "size" | "int" | "uint" | "double" | "bool" | "timestamp" | "duration":
            return total, SCALAR
        case "_+_":
            return total, Size(total, first.count + last.count, largest(first, last).item)
        case "_mixed":
            work, size = _function("_+_", operands[1:])
            return _CALL_OUT + work * _HELPER, size
        case "contains":
            return total + first.weight * last.weight // 64, SCALAR
        case "indexOf" | "lastIndexOf":
            return first.weight * operands[1].weight // 8, SCALAR
        case "matches":
            return first.weight * (4 + last.weight // 32) + 64 * last.weight, SCALAR
        case "replace":
            grown = min(first.weight * max(1, operands[2].weight - STEP + 1), _VAST)
            return grown + first.weight * operands[1].weight // 64, Size(grown)
        case "join":
            joined = min(first.weight + first.count * (last.weight if len(operands) > 1 else 0), _VAST)
            return joined, Size(joined)
        case "split":
            return first.weight * (STEP + operands[1].weight // 64), Size(
                2 * first.weight, first.weight, Size(first.weight)
            )
        case "urls" | "hosts" | "emails":
            found = Size(2 * total, total // 4, Size(min(total, 2048 if name == "urls" else 256)))
            return _CALL_OUT + total * _HELPER, found
        case "seen" | "mentions" | "digest" | "host":
            return _CALL_OUT + total * _HELPER, Size(min(total, 512) + 64)
        case "_ordered":
            return _CALL_OUT + total * _HELPER, first
        case "format" | "strings.quote":
            return 8 * total, Size(8 * total)
    return total, Size(total)
