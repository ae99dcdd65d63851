"""Reads and validates NAME.test.yaml, the file of test cases that is kept beside a policy."""

# pydantic copies mutable defaults.
# ruff: noqa: RUF012

from typing import Annotated, Any

from pydantic import Field

from callgate.authoring.trial import Verdict
from callgate.policy.messages import quote, unknown
from callgate.policy.validation import (
    Amount,
    Anything,
    Duration,
    FieldError,
    Moment,
    Name,
    Names,
    Problems,
    Section,
    Text,
)
from callgate.policy.yamlfile import YamlFile

MAIN = "main"

_EXPECTING = {"expect", "rule", "code"}
# Each kind of step, with the other keys that it takes.
_KINDS = {
    "call": {"args", "result", "error", "took", "cost", "would", "within", *_EXPECTING},
    "approve": _EXPECTING,
    "reject": _EXPECTING,
    "wait": set[str](),
    "fact": {"within", *_EXPECTING},
    "start": _EXPECTING,
    "delegate": {"within", *_EXPECTING},
    "consent": _EXPECTING,
}


class _Narrowing(Section):
    tools: Names | None = None
    resources: Names | None = None
    ttl: Duration | None = None


class ChildSection(_Narrowing):
    name: Name = ""
    principal: Name
    read_only: bool = False


class RunSection(ChildSection):
    principal: Name = ""
    request: Text = ""
    target: Text = ""
    purpose: Text = ""
    on_behalf_of: Name = ""


class ConsentSection(_Narrowing):
    user: Name
    to: Name
    ttl: Duration


class GivenFactSection(Section):
    source: Name = Field(alias="from")
    name: Name = Field(alias="set")
    key: Text
    value: Anything = True
    ttl: Duration | None = None


class StepSection(Section):
    call: Text = ""
    args: dict[str, Any] = {}
    result: Anything = None
    error: Text = ""
    took: Duration = 0
    cost: Amount | None = None
    approve: Name = ""
    reject: Name = ""
    wait: Duration = 0
    fact: GivenFactSection | None = None
    start: RunSection | None = None
    delegate: ChildSection | None = None
    consent: ConsentSection | None = None
    within: Name = Field("", alias="in")
    expect: Verdict = "allow"
    would: Verdict | None = None
    rule: Name = ""
    code: Name = ""


class CaseSection(Section):
    name: Name
    now: Moment | None = None
    run: RunSection | None = None
    steps: Annotated[list[StepSection], Field(min_length=1)]


class CaseFile(Section):
    principal: Name = ""
    now: Moment | None = None
    cases: Annotated[list[CaseSection], Field(min_length=1)]


def read_cases(file: YamlFile) -> CaseFile:
    """Return the file's cases, or raise PolicyError with the problems that were found."""
    problems = Problems(file)
    if file.data in (None, {}) or (isinstance(file.data, dict) and file.data.get("cases") in (None, [])):
        problems.add(("cases",), "there are no cases, so nothing would be tested: list some under `cases:`")
        problems.raise_if_any()
    cases, names = problems.read(CaseFile), set()
    for index, case in enumerate(cases.cases):
        if case.name in names:
            problems.add(("cases", index, "name"), f"another case is named {quote(case.name)}")
        names.add(case.name)
        runs = {case.run.name or MAIN if case.run else MAIN}
        for number, step in enumerate(case.steps):
            with problems.at("cases", index, "steps", number):
                _check(step, runs)
        if all(step.wait for step in case.steps):
            problems.add(("cases", index, "steps"), "the case only waits, so it tests nothing")
    problems.raise_if_any()
    return cases


def _check(step: StepSection, runs: set[str]) -> None:
    kinds = [kind for kind in _KINDS if getattr(step, kind)]
    if len(kinds) != 1:
        raise FieldError(f"a step has exactly one of {', '.join(_KINDS)}; start each step with its own '-'")
    for field in sorted(step.model_fields_set - _KINDS[kinds[0]] - {kinds[0]}):
        key = StepSection.model_fields[field].alias or field
        raise FieldError(f"{key} would do nothing in this kind of step ({kinds[0]})", key)
    if step.error and step.result is not None:
        raise FieldError("give result or error, not both", "error")
    if step.within and step.within not in runs:
        raise FieldError(unknown("run", step.within, runs), "in")
    if run := step.start or step.delegate:
        runs.add(run.name)
