"""Gathering evidence: updating a call's history from each entry about the call.

A result is examined against the contract as soon as it arrives, so that its values need not be kept. What stays is
whether the call was about the run's target, which evidence it gave, digests of its arguments, and the few parts that
the conditions of later evidence read.
"""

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
from callgate.processors.assurance.state import MAX_DIGESTS, CallHistory, RunHistory, cite, digest_of
from callgate.records.calls import Call
from callgate.records.entries import DecodedEntry
from callgate.records.events import Approval, Effect, Result
from callgate.records.lifecycle import UNSETTLED
from callgate.records.payload import read

_DIGITS = re.compile(r"[0-9]+")


class _Run(Struct, gc=False):
    """The run as a contract's conditions see it."""

    id: str
    principal: str
    purpose: str
    request: str
    target: str
    ruling: int  # whose meaning of expressions applies


class _Activation(Activation):
    """The variables of a contract's conditions: those of a policy's, with `output` and `evidence`."""

    output: Any = None
    evidence: Any = None


def record_entry(
    root: RunHistory, contract: Contract | None, call: CallHistory, decoded: DecodedEntry, latest: Call | None
) -> None:
    """Update a call's history from an entry. `latest` is the correlator's new record, if the entry changed the call."""
    entry, event = decoded.entry, decoded.event
    cite(call.entries, entry.sequence)
    if isinstance(event, Effect):
        call.effect, call.effect_due = entry.sequence, 0
    if latest is None:
        return
    call.state, call.code = latest.state, latest.code
    if not isinstance(event, Result):
        call.observed = latest.observed
    if decoded.private and not call.retry_key:
        call.retry_key = decoded.private.content.hex()
    if attempt := entry.change("attempt"):
        call.retry_key = attempt.key
    if isinstance(event, Approval) and event.approve:
        call.approvers.append(entry.principal)
        call.approved = latest.state == "approved"
    if latest.state == "running":
        call.started, call.finished, call.digests = entry.sequence, -1, _argument_digests(latest.args)
        call.effect_window = reconcile.until if (reconcile := entry.change("reconcile")) else 0
    elif call.started >= 0:
        call.finished = entry.sequence
    if latest.state == "succeeded":
        # Where the policy only observes, a result that would have been withheld gets through.
        if entry.change("unverified") or entry.change("observed"):
            call.fault = "error"
        else:
            if call.effect_window and call.effect < 0 and isinstance(event, Result):
                call.effect_due = entry.time + call.effect_window
            if decoded.erased:
                call.fault = "erased"
            elif contract:
                _examine_result(contract, root, call, latest, entry.ruling)
    if latest.state not in UNSETTLED and (latest.state != "succeeded" or call.fault):
        call.digests = {}


def _argument_digests(args: bytes) -> dict[str, int]:
    """A digest of each top-level argument, to compare with the agent's statements."""
    try:
        values = read(args)
    except ValueError:
        return {}
    names = sorted(values)[:MAX_DIGESTS] if type(values) is dict else ()
    return {name: digest_of(values[name]) for name in names if len(name) <= 256}


def _examine_result(contract: Contract, root: RunHistory, call: CallHistory, latest: Call, ruling: int) -> None:
    """Note whether a call that succeeded was about the run's target, and which evidence it gives.

    A call that was settled without a result is evidence only of its arguments.
    """
    declared = [each for each in contract.evidence.values() if each.action == latest.tool]
    condition = contract.targets.get(latest.tool)
    if not (declared or condition or (root.target and not contract.targets)):
        return
    run = cast(RunContext, _Run(root.run, root.principal, root.purpose, root.request, root.target, ruling))
    activation = _Activation(
        run, _json_or_none(latest.args), len(latest.args) + len(latest.result), result=_result(contract, latest)
    )
    if condition:
        call.about = "target" if root.target and _holds(condition, activation) else "other"
        call.fault = "target" if call.about == "other" else ""
    elif root.target and not contract.targets:
        call.about, call.fault = _match_target(root.target, activation.args, activation.result)
    if call.about != "other" and not call.fault:
        for evidence in declared:
            if _gives_evidence(evidence, root, activation):
                call.evidence += (evidence.name,)


def _json_or_none(raw: bytes) -> Any:
    try:
        return read(raw)
    except ValueError:
        return None


def _result(contract: Contract, latest: Call) -> Any:
    """The result as conditions see it: what `returns` describes, or else the data in an MCP result or a JSON text."""
    value, tool = _json_or_none(latest.result), contract.tools.get(latest.tool)
    if tool and tool.returns and not tool.parse:
        return value
    try:
        return unwrap(value, (tool and tool.parse) or "json")
    except EvaluationError:
        return value


def _holds(condition: Expression, activation: Activation) -> bool:
    try:
        return condition.holds(activation)
    except EvaluationError:
        return False


def _match_target(target: str, args: Any, result: Any) -> tuple[Literal["", "target", "other"], Literal["", "target"]]:
    """Work out a call's `about` and `fault` where the contract has no `targets`.

    A call is about the target if an argument names it and the result does not name another. An argument that differs
    from the target only in its digits is taken to name another.
    """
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


def _gives_evidence(evidence: EvidenceRule, root: RunHistory, call_activation: _Activation) -> bool:
    """Whether a call gives this evidence. If so, the parts of it that later evidence reads are kept in `root`."""
    activation = _Activation(
        call_activation.run, call_activation.args, call_activation.size, result=call_activation.result, evidence={}
    )
    if evidence.output:
        try:
            activation.output = unwrap(evidence.output.value(activation), "json")
        except EvaluationError:
            return False
        activation.size += call_activation.size
    if evidence.when:
        for name in {path[1] for path in evidence.when.paths if path[0] == "evidence"} & root.kept.keys():
            activation.evidence[name] = jiter.from_json(root.kept[name])
            activation.size += len(root.kept[name])
        # With no target, a comparison with it would be one with "".
        if (not root.target and ("run", "target") in evidence.when.paths) or not _holds(evidence.when, activation):
            return False
    if evidence.kept:
        try:
            root.kept[evidence.name] = canonical(_kept_parts(activation, evidence.kept))
        except EvaluationError:
            return False
    return True


def _kept_parts(activation: _Activation, paths: list[tuple[str, ...]]) -> dict[str, Any]:
    """Copy the values at these paths, passing over those that are absent."""
    parts: dict[str, Any] = {}
    for path in paths:
        value, into = {"args": activation.args, "result": activation.result, "output": activation.output}, parts
        with suppress(KeyError, TypeError):
            for field in path[:-1]:
                value, into = value[field], into.setdefault(field, {})
            into[path[-1]] = value[path[-1]]
    return parts
