"""Running the cases that are kept beside a policy."""

from datetime import timedelta
from pathlib import Path
from typing import Any

from msgspec import Struct, json

from callgate.authoring.case_file import MAIN, CaseSection, RunSection, StepSection, read_cases
from callgate.authoring.trial import StepResult, Trial, TrialRun
from callgate.client.policy_file import read_policy
from callgate.clock import wall_clock
from callgate.errors import Problem, UsageError
from callgate.files import read_text
from callgate.policy.load import load
from callgate.policy.rulings import PolicySource
from callgate.policy.validation import Section
from callgate.policy.yamlfile import YamlFile

_encode = json.Encoder(decimal_format="number").encode


class Report(Struct):
    passed: list[str]
    failed: dict[str, Problem]
    unfired: list[str]  # the rules that no case fired, and the limits that none reached


def cases_path(policy: Path) -> Path:
    return policy.with_name(f"{policy.stem}.test{policy.suffix}")


class Suite:
    """A policy with its cases. Raises PolicyError if either does not load."""

    def __init__(self, source: PolicySource, text: str, file: str) -> None:
        self._source, self._policy, self._file = source, load(source), YamlFile(text, file)
        self._cases = read_cases(self._file)
        self._fired: set[str] = set()
        self.names = [case.name for case in self._cases.cases]

    @classmethod
    def beside(cls, path: Path) -> "Suite":
        """`path` is either of NAME.yaml and NAME.test.yaml."""
        policy = path.with_name(path.stem.removesuffix(".test") + path.suffix) if path.name else path
        source, cases = read_policy(policy), cases_path(policy)
        if not cases.exists():
            raise UsageError(f"{policy} has no cases: write them in {cases}, or make one with `explain --as-test`")
        return cls(source, read_text(cases), str(cases))

    def run(self) -> Report:
        problems = {name: self.run_case(index) for index, name in enumerate(self.names)}
        rules = {rule.name for tool in self._policy.tools.values() for rule in tool.rules.all}
        rules |= {limit.name for limit in self._policy.limits.values()}
        failed = {name: problem for name, problem in problems.items() if problem}
        return Report([name for name in problems if name not in failed], failed, sorted(rules - self._fired))

    def run_case(self, index: int) -> Problem | None:
        """Each case has a gate of its own, and stops at its first step that fails."""
        case = self._cases.cases[index]
        trial = Trial(self._source, case.now or self._cases.now or wall_clock())
        player = _Player(trial, case, self._cases.principal)
        try:
            for number, step in enumerate(case.steps):
                try:
                    if outcome := player.play(step):
                        outcome.expect(step.expect, rule=step.rule, code=step.code, would=step.would)
                except (AssertionError, UsageError) as failure:
                    return self._file.problem(("cases", index, "steps", number), str(failure))
        finally:
            self._fired |= trial.fired
        return None


class _Player:
    def __init__(self, trial: Trial, case: CaseSection, principal: str) -> None:
        self._trial, self._principal = trial, principal
        self._main = case.run or RunSection()
        self._latest = self._main_name = self._main.name or MAIN
        self._runs: dict[str, TrialRun] = {}

    def play(self, step: StepSection) -> StepResult | None:
        trial = self._trial
        if step.call:
            result = None if step.result is None else _encode(step.result)
            took = timedelta(microseconds=step.took)
            run = self._run(step.within)
            return run.call(step.call, _encode(step.args), result=result, error=step.error, took=took, cost=step.cost)
        if step.approve or step.reject:
            return trial.approve(step.approve) if step.approve else trial.reject(step.reject)
        if step.fact:
            given = _options(step.fact) | {"name": step.fact.name, "value": json.decode(_encode(step.fact.value))}
            return trial.give(**given, run=self._run(step.within).id if step.within else "")
        if step.consent:
            return trial.consent(**_options(step.consent))
        if step.start:
            return self._began(step.start.name, self._start(step.start))
        if step.delegate:
            return self._began(step.delegate.name, self._run(step.within).delegate(**_options(step.delegate)))
        trial.simulation.advance(step.wait)
        return None

    def _run(self, name: str) -> TrialRun:
        """The case's own run starts when it is first needed, so that a consent can come before it."""
        name = name or self._latest
        if name == self._main_name and name not in self._runs:
            self._runs[name] = self._start(self._main)
        if name not in self._runs:
            raise UsageError(f"the run {name} did not start")
        return self._runs[name]

    def _start(self, section: RunSection) -> TrialRun:
        options = _options(section)
        return self._trial.run(options.pop("principal") or self._principal, **options)

    def _began(self, name: str, run: TrialRun) -> StepResult:
        if run.started.verdict == "allow":
            self._runs[name], self._latest = run, name
        return run.started


def _options(section: Section) -> dict[str, Any]:
    options = {key: value for key, value in section if key != "name"}
    return options | {"ttl": options["ttl"] and timedelta(microseconds=options["ttl"])}
