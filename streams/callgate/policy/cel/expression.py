"""A compiled expression: bind its inputs, bound its cost, run it, and never mistake an error for an answer."""

from collections.abc import Callable, Mapping
from datetime import timedelta
from decimal import Decimal
from operator import attrgetter
from typing import Any

import jiter
from cel_expr_python import cel
from msgspec import Struct

from callgate.policy.cel import cost, syntax
from callgate.policy.cel.engine import FACTS, compile_program, type_name
from callgate.policy.cel.functions import digest
from callgate.policy.cel.lowering import Input, Lowering
from callgate.policy.cel.shapes import EvaluationError, Shape, Undetermined, reader
from callgate.policy.messages import clip, quote
from callgate.policy.rulings import RunContext
from callgate.policy.validation import FieldError
from callgate.records.messages import Message, message
from callgate.records.times import EPOCH

_ERROR = cel.Type.ERROR
_MEASURED = ("args", "result", "row")  # `Activation.size` accounts for these


class TooCostly(EvaluationError):
    def __init__(self) -> None:
        super().__init__("cel/too-costly")


class Activation(Struct, gc=False):
    """What expressions can see of one call. `size` is at least the length of `args` and `result` as JSON."""

    run: RunContext
    args: Any
    size: int
    resource: str | None = None
    cost: Any = None
    result: Any = None
    row: Any = None
    allowance: int | None = None  # if set, the work that is left for all expressions together


def _finder(path: tuple[str, ...]) -> Callable[[Activation], Any]:
    """The function raises KeyError if the value is absent."""
    root, *fields = path
    if root == "now":
        return lambda activation: EPOCH + timedelta(microseconds=activation.run.now)
    if path == ("run", "roles"):
        return lambda activation: sorted(activation.run.roles)
    if root == "run" or not fields:
        return attrgetter(".".join(path))
    start = attrgetter(root)

    def find(activation: Activation) -> Any:
        value = start(activation)
        for field in fields:
            if type(value) is not dict:
                raise KeyError(field)
            value = value[field]
        return value

    return find


def _getter(source: Input, shape: Shape) -> Callable[[Activation], Any]:
    """The function raises KeyError where CEL gives an error for selecting the value."""
    if source.how == "has":
        find_parent, name = _finder(source.path[:-1]), source.path[-1]

        def has(activation: Activation) -> bool:
            # CEL tests only the last field. What comes before it is an ordinary selection, and must give a map.
            try:
                if type(parent := find_parent(activation)) is not dict:
                    raise KeyError(name)
            except KeyError:
                if activation.run.ruling == 1:  # it took a missing parent for a missing field
                    return False
                raise
            return name in parent

        return has
    find, read = _finder(source.path), digest if source.how == "digest" else reader(shape)
    if source.path[0] == "args" and len(source.path) == 2:
        field = source.path[1]
        # A contract is also shown calls whose arguments are not an object.
        return lambda activation: read(activation.args[field] if type(activation.args) is dict else find(activation))
    return lambda activation: read(find(activation))


def _advice_on_has(path: tuple[str, ...], activation: Activation) -> Message | None:
    """How to guard `has` of this path so that it has an answer for these values, or None if it has one already."""
    for length in range(1, len(path)):
        parent = ".".join(path[:length])
        try:
            value = _finder(path[:length])(activation)
        except KeyError:
            id, guards = "cel/has-absent", []
        else:
            if type(value) is dict:
                continue
            id = "cel/has-null" if value is None else "cel/has-not-a-map"
            guards = [f"{parent} != null" if value is None else f"type({parent}) == map"]
        guards += [f"has({'.'.join(path[:end])})" for end in range(length + len(guards), len(path) + 1)]
        return message(id, clip(parent), clip(" && ".join(guards)))
    return None


class Expression:
    """A checked and compiled expression.

    Making one raises FieldError. Evaluating it raises EvaluationError, or whatever `run.fact` raises.
    """

    def __init__(self, text: str, variables: Mapping[str, Shape], facts: Mapping[str, Shape]) -> None:
        lowered = Lowering(syntax.parse(text), variables, facts)
        inputs = lowered.inputs
        self.source = " ".join(text.split())
        self.shape = lowered.shape
        self.paths = [source.path for source in inputs]
        self._tested = [source.path for source in inputs if source.how == "has"]
        self._tree = lowered.tree
        self._facts = {name: reader(shape) for name, shape in lowered.facts.items()}
        self._getters = [(name, _getter(source, shape)) for source, (name, shape) in inputs.items()]
        self._unmeasured = [name for source, (name, _) in inputs.items() if source.path[0] not in _MEASURED]
        is_path = self._tree.kind == "ident" and [source.how for source in inputs] == ["value"]
        self._find = _finder(self.paths[0]) if is_path else None
        self._read = reader(self.shape)
        try:
            types = tuple(type_name(shape) for _, shape in inputs.values())
            compile_program(syntax.unparse(lowered.typed), types)
            program = compile_program(syntax.unparse(self._tree), types)
            for probe in lowered.probes:
                if (outcome := compile_program(syntax.unparse(probe)).eval()).type() == _ERROR:
                    raise FieldError(
                        f"{quote(probe.args[-1].value)} is not valid in {probe.name}(): {clip(outcome.value())}"
                    )
        except (RuntimeError, UnicodeDecodeError) as error:
            raise FieldError(f"the types do not fit: {syntax.complaint(error)}") from None
        self._eval = program.eval
        self._free_size = self._find_free_size()

    def holds(self, activation: Activation) -> bool:
        value = self._run(activation).value()
        if value is True or value is False:
            return value
        raise self._failure(activation)

    def may_hold(self, activation: Activation) -> bool:
        """As `holds`, but true also where the answer hangs on a fact that is not known."""
        try:
            return self.holds(activation)
        except Undetermined:
            return True

    def value(self, activation: Activation) -> Any:
        if self._find:
            return self._read(self.exact(activation))
        outcome = self._run(activation)
        if outcome.type() == _ERROR:
            raise self._failure(activation)
        return outcome.plain_value()

    def exact(self, activation: Activation) -> Any:
        """As `value`, but a plain path gives its value as it was written, such as a decimal's digits."""
        if not self._find:
            return self.value(activation)
        try:
            value = self._find(activation)
        except KeyError:
            raise EvaluationError("cel/failed") from None
        if activation.allowance is not None and self.paths[0][0] != "row":
            self._afford(activation, {"v0": cost.measure(value)})
        return value

    def amount(self, activation: Activation) -> Decimal:
        value = self.exact(activation)
        if type(value) is str and self.shape.decimal:
            self._read(value)
        if type(value) is float:
            amount = Decimal(repr(value) if self._find else f"{value:.15g}")
        elif type(value) in (int, Decimal) or (type(value) is str and self.shape.decimal):
            amount = Decimal(value)
        else:
            raise EvaluationError("cel/not-a-number", quote(value))
        if not amount.is_finite() or amount < 0:
            raise EvaluationError("cel/bad-amount", clip(str(amount)))
        return amount.copy_abs()

    def explain(self, activation: Activation) -> Message | str:
        """The text with the values that it saw. The run's own texts were never screened, so they are left out."""
        shown = []
        for path in dict.fromkeys(self.paths):
            if path[0] in ("args", "result", "resource") or path == ("run", "labels"):
                try:
                    shown.append(message("cel/value", ".".join(path), quote(_finder(path)(activation))))
                except KeyError:
                    shown.append(message("cel/absent", ".".join(path)))
        return message("cel/noted", clip(self.source), shown[:8]) if shown else clip(self.source)

    def _failure(self, activation: Activation) -> EvaluationError:
        """The engine does not say which part failed, so a `has` without an answer is named as one possible cause."""
        advice = next(filter(None, (_advice_on_has(path, activation) for path in self._tested)), None)
        return EvaluationError("cel/noted", message("cel/failed"), advice) if advice else EvaluationError("cel/failed")

    def _find_free_size(self) -> int:
        """Inputs up to this length are within the budget whatever they hold, so they need no measuring."""
        names = [*(name for name, _ in self._getters), *(f"fact {name}" for name in self._facts)]
        for length in (2**16, 2**12, 2**10, 2**8):
            if cost.bound(self._tree, dict.fromkeys(names, cost.ceiling(length)))[0] <= cost.BUDGET:
                return length
        return -1

    def _bind(self, activation: Activation) -> dict[str, Any]:
        data = {}
        for name, get in self._getters:
            try:  # noqa: SIM105 (suppress() costs as much as the evaluation)
                data[name] = get(activation)
            except KeyError:
                pass  # unbound, so it is an error only if the expression gets as far as using it
        return data

    def _afford(self, activation: Activation, sizes: dict[str, cost.Size]) -> None:
        work = cost.bound(self._tree, sizes)[0]
        if activation.allowance is not None:
            activation.allowance -= work + sum(size.weight for size in sizes.values())
        if work > cost.BUDGET or (activation.allowance or 0) < 0:
            raise TooCostly

    def _run(self, activation: Activation) -> cel.Value:
        data = self._bind(activation)
        size, sizes = activation.size, None
        for name in self._unmeasured:
            value = data.get(name)
            size += len(value) if type(value) is str else len(repr(value)) if type(value) is list else 0
        if size > self._free_size or activation.allowance is not None:
            sizes = {name: cost.measure(value) for name, value in data.items()}
            self._afford(activation, sizes)
        lookups = _Lookups(self, activation, data, sizes) if self._facts else None
        token = lookups and FACTS.set(lookups)
        try:
            outcome = self._eval(None, data)
        except (RuntimeError, ValueError):
            raise EvaluationError("cel/loops-or-text") from None
        finally:
            if lookups and token:
                FACTS.reset(token)
                if lookups.failure:  # the engine swallows what a function raises, and `|| true` would hide it
                    raise lookups.failure
        # An unknown fact is an error to the engine, which gives an answer only if either value would give the same.
        if lookups and lookups.doubt and outcome.type() == _ERROR:
            raise lookups.doubt
        return outcome


class _Lookups(Struct):
    """The facts that one evaluation reads. A fact's size is known only now, so the cost is bounded again."""

    expression: Expression
    activation: Activation
    data: dict[str, Any]
    sizes: dict[str, cost.Size] | None
    failure: Exception | None = None
    doubt: Undetermined | None = None

    def seen(self, name: str, key: str | int) -> bool:
        return self._look_up(name, key, read=False) is not _MISSING

    def fact(self, name: str, key: str | int) -> Any:
        if (value := self._look_up(name, key, read=True)) is _MISSING:
            raise EvaluationError("cel/failed")
        return value

    def _look_up(self, name: str, key: str | int, *, read: bool) -> Any:
        if self.failure:
            return _MISSING
        try:
            raw = self.activation.run.fact(name, str(key))
            return _MISSING if raw is None else read and self._read(name, raw)
        except Undetermined as doubt:
            self.doubt = doubt
            raise
        except Exception as error:
            self.failure = error
            raise

    def _read(self, name: str, raw: bytes) -> Any:
        value = self.expression._facts[name](jiter.from_json(raw))
        if self.sizes is None and len(raw) > self.expression._free_size:
            self.sizes = {input_name: cost.measure(item) for input_name, item in self.data.items()}
        if self.sizes is not None:
            before = self.sizes.get(f"fact {name}", cost.SCALAR)
            self.sizes[f"fact {name}"] = after = cost.largest(before, cost.measure(value))
            if after != before or self.activation.allowance is not None:
                self.expression._afford(self.activation, self.sizes)
        return value


_MISSING = object()
