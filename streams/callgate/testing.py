"""Testing a policy from pytest, on the real gate in memory. No tool runs, and nothing is stored.

@pytest.mark.parametrize("case", callgate.testing.cases("policy.yaml"), ids=str)
def test_policy(case):
    case.check()

def test_large_refunds_wait():
    run = callgate.testing.trial("policy.yaml").run("support-bot")
    run.call("refund", {"order": "o-17", "amount": 900}).expect("hold", rule="large-refunds")
"""

import os
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from callgate.authoring.case_runner import Report, Suite
from callgate.authoring.trial import StepResult, Trial, TrialRun
from callgate.client.policy_file import read_policy
from callgate.records.times import since_epoch

__all__ = ["Case", "Report", "StepResult", "Trial", "TrialRun", "cases", "check", "trial"]


@dataclass(frozen=True)
class Case:
    """One case of a file."""

    suite: Suite
    index: int

    def __str__(self) -> str:
        return self.suite.names[self.index]

    def check(self) -> None:
        __tracebackhide__ = True
        if problem := self.suite.run_case(self.index):
            raise AssertionError(str(problem))


def cases(policy: str | os.PathLike[str]) -> list[Case]:
    """The cases in NAME.test.yaml, beside NAME.yaml. Having none is an error."""
    suite = Suite.beside(Path(policy))
    return [Case(suite, index) for index in range(len(suite.names))]


def check(policy: str | os.PathLike[str]) -> Report:
    """Run all of a policy's cases, and raise AssertionError if any fails."""
    __tracebackhide__ = True
    report = Suite.beside(Path(policy)).run()
    if report.failed:
        raise AssertionError("\n".join(f"{name}: {problem}" for name, problem in report.failed.items()))
    return report


def trial(policy: str | os.PathLike[str], *, now: datetime | None = None) -> Trial:
    """A new gate under this policy. As in a policy, a time without a zone is in UTC."""
    return Trial(read_policy(Path(policy)), since_epoch(now or datetime.now(UTC)))
