"""Judging one result when it comes, so that its values need not be kept."""

import re
from contextlib import suppress
from typing import Any, Literal, cast

import jiter
from msgspec import Struct

from callgate.policy.cel.expression import Activation, Expression
from callgate.policy.cel.functions import canonical, mentions
from callgate.policy.cel.shapes import EvaluationError
from callgate.policy.contracts import Contract, EvidenceRule
from callgate.policy.facts import unwrap
from callgate.policy.rulings import RunContext
from callgate.processors.assurance.state import CallHistory, RunHistory
from callgate.records.calls import Call
from callgate.records.payload import read

_DIGITS = re.compile(r"[0-9]+")


class _Run(Struct, gc=False):
    id: str
    principal: str
    purpose: str
    request: str
    target: str


class _Frame(Activation):
    output: Any = None
    evidence: Any = None


def examine(contract: Contract, root: RunHistory, trace: CallHistory, call: Call) -> None:
    """A call has succeeded. One that was settled without a result is evidence only of what it was asked."""
    declared = [each for each in contract.evidence.values() if each.action == call.tool]
    condition = contract.targets.get(call.tool)
    if not (declared or condition or (root.target and not contract.targets)):
        return
    run = cast(RunContext, _Run(root.run, root.principal, root.purpose, root.request, root.target))
    frame = _Frame(run, _value(call.args), len(call.args) + len(call.result), result=_result(contract, call))
    if condition:
        trace.about = "target" if root.target and _holds(condition, frame) else "other"
        trace.fault = "target" if trace.about == "other" else ""
    elif root.target and not contract.targets:
        trace.about, trace.fault = _identify(root.target, frame.args, frame.result)
    if trace.about != "other" and not trace.fault:
        for evidence in declared:
            if _shows(evidence, root, frame):
                trace.meets += (evidence.name,)


def _value(raw: bytes) -> Any:
    try:
        return read(raw)
    except ValueError:
        return None


def _result(contract: Contract, call: Call) -> Any:
    """What the tool's `returns` describes, or else the data inside an MCP result or a JSON text."""
    value, tool = _value(call.result), contract.tools.get(call.tool)
    if tool and tool.returns and not tool.parse:
        return value
    try:
        return unwrap(value, (tool and tool.parse) or "json")
    except EvaluationError:
        return value


def _holds(condition: Expression, frame: Activation) -> bool:
    try:
        return condition.holds(frame)
    except EvaluationError:
        return False


def _identify(target: str, args: Any, result: Any) -> tuple[Literal["", "target", "other"], Literal["", "target"]]:
    """Where the contract does not say: an argument names the target, and the result does not name another."""
    if type(args) is not dict:
        return "", ""
    texts = {name: str(value) for name, value in args.items() if type(value) in (str, int)}
    if named := [name for name, text in texts.items() if text == target]:
        if type(result) is not dict:
            return "target", ""
        if any(str(result.get(name, target)) != target for name in named):
            return "other", "target"
        return "other" if result.get("found") is False else "target", ""
    if any(mentions(text, target) for text in texts.values()):
        return "target", ""
    form = _DIGITS.sub("0", target)
    return "other" if form != "0" and any(_DIGITS.sub("0", text) == form for text in texts.values()) else "", ""


def _shows(evidence: EvidenceRule, root: RunHistory, seen: _Frame) -> bool:
    frame = _Frame(seen.run, seen.args, seen.size, result=seen.result, evidence={})
    if evidence.output:
        try:
            frame.output = unwrap(evidence.output.value(frame), "json")
        except EvaluationError:
            return False
        frame.size += seen.size
    if evidence.when:
        for name in {path[1] for path in evidence.when.paths if path[0] == "evidence"} & root.kept.keys():
            frame.evidence[name] = jiter.from_json(root.kept[name])
            frame.size += len(root.kept[name])
        # With no target, a comparison with it would be one with "".
        if (not root.target and ("run", "target") in evidence.when.paths) or not _holds(evidence.when, frame):
            return False
    if evidence.kept:
        try:
            root.kept[evidence.name] = canonical(_parts(frame, evidence.kept))
        except EvaluationError:
            return False
    return True


def _parts(frame: _Frame, paths: list[tuple[str, ...]]) -> dict[str, Any]:
    parts: dict[str, Any] = {}
    for path in paths:
        value, into = {"args": frame.args, "result": frame.result, "output": frame.output}, parts
        with suppress(KeyError, TypeError):
            for field in path[:-1]:
                value, into = value[field], into.setdefault(field, {})
            into[path[-1]] = value[path[-1]]
    return parts
