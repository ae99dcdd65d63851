"""Compile a policy's tools, and its expressions with the variables that each may see."""

from typing import Any

from msgspec import Struct

from callgate.policy.cel.expression import Expression
from callgate.policy.cel.shapes import ANY, DOUBLE, STRING, TIME, Shape, common
from callgate.policy.declared_types import declared_types_of
from callgate.policy.facts import FactRecorder, gaps_of
from callgate.policy.messages import unknown
from callgate.policy.policy_file import PolicyFile, RecordSection, ToolSection
from callgate.policy.schemas import Schema
from callgate.policy.shorthand import fields_schema, type_schema, within
from callgate.policy.tools import ToolPolicy
from callgate.policy.validation import FieldError, Problems


class ExpectedType(Struct, frozen=True):
    """The kinds of value that an expression may have, and how a message names them."""

    kinds: tuple[str, ...]
    noun: str


CONDITION = ExpectedType(("bool",), "true or false (compare a value of unknown type, as in x == true)")
NUMBER = ExpectedType(("int", "double", "any"), "a number")
_KEY = ExpectedType(("string", "int", "list", "any"), "text, an integer or a list of them")
_TEXT = ExpectedType(("string", "any"), "text")
_LIST = ExpectedType(("list", "any"), "a list")


def _one_of(noun: str, names: set[str]) -> Shape:
    return Shape("string", noun=noun, names=frozenset(names))


class Compiler:
    """Compiles a policy's tools. Mistakes go to `problems`, and a tool with a bad schema is left out of `tools`."""

    def __init__(self, file: PolicyFile, problems: Problems) -> None:
        self._file = file
        self._problems = problems
        self.roles = {role for roles in file.principals.values() for role in roles or ()}
        self._labels = {label for tool in file.tools.values() for label in tool.labels}
        principal = _one_of("principal", {*file.principals})
        run = dict.fromkeys(("id", "purpose", "request", "target"), STRING) | {
            "principal": principal,
            "actor": principal,
            "on_behalf_of": _one_of("principal", {"", *file.principals}),
            "labels": Shape("list", item=_one_of("label", self._labels)),
            "roles": Shape("list", item=_one_of("role", self.roles)),
        }
        self._always = {"run": Shape("map", run), "now": TIME}
        self._facts = dict.fromkeys(
            [*file.facts, *(name for tool in file.tools.values() for name in tool.records)], ANY
        )
        self._without_args: dict[str, Expression] = {}
        self.tools: dict[str, ToolPolicy] = {}
        for name, section in file.tools.items():
            with problems.at("tools", name):
                self.tools[name] = _tool(name, section)
        self._compile_records()
        for name, tool in self.tools.items():
            self._compile_tool(tool, file.tools[name])

    def for_call(
        self,
        tool: str,
        text: str | None,
        expected: ExpectedType | None,
        key: str,
        *,
        shared: bool = False,
        cost: bool = False,
    ) -> Expression | None:
        """Compile an expression of a rule or a limit for one tool. Raises FieldError.

        `shared` says that the same text is compiled for other tools too, so a message must name the tool.
        """
        if text is None:
            return None
        section = self._file.tools[tool]
        extra = {"resource": STRING} | ({"cost": DOUBLE} if cost else {})
        try:
            expression = self._without_args.get(text) or self._compile(self.tools[tool], text, None, **extra)
            if not any(path[0] in ("args", "cost") for path in expression.paths):
                self._without_args[text] = expression
            for name in ("resource", "cost"):
                if (name,) in expression.paths and getattr(section, name) is None:
                    raise FieldError(f"{tool} has no `{name}:`, so {name} has no value")
            return expect(expression, expected)
        except FieldError as fault:
            raise FieldError(f"for {tool}: {fault}" if shared else str(fault), key) from None

    def _compile(self, tool: ToolPolicy, text: str, expected: ExpectedType | None, **extra: Shape) -> Expression:
        return expect(Expression(text, {"args": tool.arguments.shape, **self._always, **extra}, self._facts), expected)

    def _compile_records(self) -> None:
        """Compile every `records:` section. A fact set has a known type if only results write it."""
        shapes: dict[str, list[Shape]] = {name: [ANY] for name in self._file.facts}
        for tool in self.tools.values():
            for name, section in self._file.tools[tool.name].records.items():
                with self._problems.at("tools", tool.name, "records", name):
                    tool.records.append(self._record(tool, name, section))
                    shapes.setdefault(name, []).append(tool.records[-1].value.shape)
        self._facts |= {name: common(each) for name, each in shapes.items()}

    def _record(self, tool: ToolPolicy, name: str, section: RecordSection) -> FactRecorder:
        if section.parse and tool.parse:
            raise FieldError("the tool already has `parse:`, which its records share", "parse")
        seen = {"result": tool.returns.shape if tool.returns and not section.parse else ANY}

        def part(key: str, expected: ExpectedType | None) -> Expression:
            with within(key):
                return _keeping(tool, self._compile(tool, getattr(section, key), expected, **seen))

        each = None if section.each is None else part("each", _LIST)
        if each:
            seen["row"] = each.shape.item or ANY
        key, value, when = (
            part("key", _KEY),
            part("value", None),
            None if section.when is None else part("when", CONDITION),
        )
        shared, gaps = section.scope == "scope", gaps_of(name, tool.name, section)
        return FactRecorder(name, tool.name, key, value, each, when, shared, section.ttl, section.parse, gaps)

    def _compile_tool(self, tool: ToolPolicy, section: ToolSection) -> None:
        problems, here = self._problems, ("tools", tool.name)
        problems.declared((*here, "clears"), "label", section.clears, self._labels)
        problems.declared((*here, "executor"), "role", filter(None, [section.executor]), self.roles)
        problems.declared((*here, "reporter"), "role", filter(None, [section.reporter]), self.roles)
        if bool(section.reporter) != bool(section.reconcile):
            message = "give both `reporter:`, the role that reports its effects, and `reconcile:`, the time it has"
            problems.add((*here, "reporter" if section.reporter else "reconcile"), message)
        with problems.at(*here, "resource"):
            tool.resource = None if section.resource is None else self._compile(tool, section.resource, _TEXT)
        with problems.at(*here, "cost"):
            tool.cost = None if section.cost is None else self._compile(tool, section.cost, NUMBER)
        if section.target is not None:
            with problems.at(*here, "target"):
                result = tool.returns.shape if tool.returns else ANY
                tool.target = _keeping(tool, self._compile(tool, section.target, CONDITION, result=result))
        for name, text in section.spends.items():
            with problems.at(*here, "spends", name):
                if name not in self._facts:
                    raise FieldError(unknown("fact set", name, self._facts))
                tool.spends.append((name, self._compile(tool, text, _KEY)))


def expect(expression: Expression, expected: ExpectedType | None) -> Expression:
    kind = expression.shape.kind
    if expected and kind not in expected.kinds:
        raise FieldError(f"this must be {expected.noun}, but its type is {kind}")
    return expression


def _keeping(tool: ToolPolicy, expression: Expression) -> Expression:
    """Note the arguments that must be kept until the result comes."""
    for root, *fields in expression.paths:
        if root == "args" and tool.kept is not None:
            tool.kept = tool.kept | {fields[0]} if fields else None
    return expression


def _schema(short: Any, full: dict[str, Any] | None, keys: tuple[str, str], *, closed: bool) -> Schema:
    if short is not None and full is not None:
        raise FieldError(f"give {keys[0]} or {keys[1]}, not both", keys[1])
    with within(keys[full is not None]):
        if full is None:
            full = fields_schema(short or {}) if closed or isinstance(short, dict) else type_schema(short)
        return Schema(full, closed=closed)


def _tool(name: str, section: ToolSection) -> ToolPolicy:
    if "*" in name:
        raise FieldError("a tool's name cannot hold '*'; globs belong in rules")
    arguments, returns = _schema(section.args, section.json_schema, ("args", "schema"), closed=True), None
    if section.returns is not None or section.result_schema is not None:
        returns = _schema(section.returns, section.result_schema, ("returns", "result_schema"), closed=False)
        if declared_types_of(returns.shape, reads=True):
            raise FieldError("path, url, shell and sql are types of arguments; in a result write string", "returns")
    if section.large_results and (returns or section.target or (section.bounds and section.bounds.size)):
        raise FieldError("a result over 8 MiB cannot be checked against returns, target or a size", "large_results")
    return ToolPolicy(
        name=name,
        description=section.description,
        effect=section.effect,
        labels=tuple(section.labels),
        clears=tuple(section.clears),
        executor=section.executor,
        timeout=section.timeout,
        large_results=section.large_results,
        reconcile=section.reconcile,
        reporter=section.reporter,
        pin=section.pin,
        schema=arguments.json,
        arguments=arguments,
        declared_types=declared_types_of(arguments.shape, reads=section.effect == "read"),
        returns=returns,
        parse=section.parse,
        bounds=section.bounds,
    )
