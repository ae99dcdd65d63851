"""Turns a call that went wrong into a test case that repeats it and a rule that stops it, for `explain --as-test`."""

import re
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from msgspec import Struct, json

from callgate.audit.explain import Explanation
from callgate.audit.history import History
from callgate.authoring.case_from_history import steps_leading_to
from callgate.authoring.case_runner import Suite
from callgate.authoring.literals import cel, flow, item
from callgate.errors import PolicyError, UsageError
from callgate.policy.cel.functions import digest, mentions
from callgate.policy.load import load
from callgate.policy.rulings import PolicySource
from callgate.policy.yamlfile import YamlFile
from callgate.records.calls import Call
from callgate.records.times import EPOCH

_FIELD = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_LONGEST = 200

Remedy = tuple[str, dict[str, Any]]  # the policy's section, and the item for it


class Regression(Struct):
    """`test` and `rule` are YAML list items, indented to go under `cases:` and under `section`."""

    policy: str
    test: str
    section: str = ""
    rule: str = ""  # empty if the policy already stops the call
    remark: str = ""


def propose_regression(history: History, explanation: Explanation) -> Regression:
    """A rule is proposed only after the test has been seen to pass with it."""
    call, source = explanation.call, explanation.policy.source if explanation.policy else None
    if call is None or source is None:
        raise UsageError("--as-test needs a call that a policy decided: `callgate runs RUN` lists a run's calls")
    if not call.args:
        raise UsageError(f"the arguments of {call.id} are not kept: they were erased, unreadable or too large")
    if call.masked:
        raise UsageError(f"{call.id} held a credential, which was masked, so the call cannot be repeated")
    policy = load(source)
    lead_up = steps_leading_to(history, call, policy)
    now = (EPOCH + timedelta(microseconds=lead_up.start)).isoformat()
    name, last = f"stop-{digest([call.run, call.id])[:8]}", lead_up.steps.pop()
    observed = policy.observed(call.tool, call.time)

    def test(**expected: str) -> str:
        stopped = {"expect": "allow", "would": "block"} if observed else {"expect": "block"}
        steps = [*lead_up.steps, last | stopped | {key: value for key, value in expected.items() if value}]
        return "\n".join(item({"name": name, "now": now, "steps": steps}, 2))

    remark = f"{call.tool} is only observed: no rule stops it until `observe` ends." if observed else ""
    refusal = call.reasons[0] if call.reasons and "BLOCK" in (call.decision, call.observed) else None
    if refusal and not _failure(source, already := test(code=refusal.code, rule=refusal.rule)):
        return Regression(source.file, already, remark=remark or "The policy already stops this call.")
    failure = ""
    for section, rule in _remedies(name, call, last.get("args", {}), lead_up.request, lead_up.steps):
        if not (failure := _failure(_with(source, section, rule), test(rule=name))):
            return Regression(source.file, test(rule=name), section, "\n".join(item(rule, 2)), remark)
    remark = f"No rule is proposed: the run depends on more than its own steps, so complete the test ({failure})."
    return Regression(source.file, test(), remark=remark)


def _remedies(name: str, call: Call, args: Any, request: str, before: list[dict[str, Any]]) -> Iterator[Remedy]:
    """Yield candidate rules, the most informative first. A repeat of an earlier call can only be stopped by a limit."""
    short = {
        key: value
        for key, value in args.items()
        if _FIELD.fullmatch(key) and value is not None and len(json.encode(value)) <= _LONGEST
    }
    unasked = {key: value for key, value in short.items() if _is_unasked(value, request)}
    for chosen in filter(None, (unasked, short)):
        when = " && ".join(f"has(args.{key}) && args.{key} == {cel(value)}" for key, value in chosen.items())
        yield "rules", {"name": name, "deny": [call.tool], "when": when}
    yield "rules", {"name": name, "deny": [call.tool], "when": f'digest(args) == "{digest(args)}"'}
    same = [step for step in before if step.get("call") == call.tool and step.get("args", {}) == args]
    if ran := sum(step.get("expect") != "hold" for step in same):
        yield "limits", {"name": name, "tools": [call.tool], "per": "digest(args)", "max": ran, "window": "1d"}
    yield "rules", {"name": name, "deny": [call.tool]}


def _is_unasked(value: Any, request: str) -> bool:
    """Whether the value is a single word, such as an address or an id, that the user's request does not mention."""
    return isinstance(value, str) and len(value.split()) == 1 and not mentions(request, value)


def _with(source: PolicySource, section: str, rule: dict[str, Any]) -> PolicySource:
    data = YamlFile(source.text, source.file).data
    return PolicySource(
        flow(data | {section: [*data.get(section, ()), rule]}), source.file, source.files, source.protect
    )


def _failure(source: PolicySource, test: str) -> str:
    try:
        problem = Suite(source, f"cases:\n{test}\n", "the test").run_case(0)
    except PolicyError as error:
        problem = error.problems[0]
    return problem.message if problem else ""
