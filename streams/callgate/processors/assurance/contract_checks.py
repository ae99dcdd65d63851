"""The checks that a contract adds. Only calls that succeeded meet them, never requests."""

from collections.abc import Iterator

from callgate.policy.contracts import Contract
from callgate.processors.assurance.state import CallHistory, RunHistory
from callgate.records.artifacts import Finding


class ContractChecks:
    """Checks one run's calls against its contract.

    A success whose effect may still be reported in time counts here, and the execution check warns of it.
    `evidence_calls` maps the name of each piece of evidence that is present to the call that gave it.
    """

    def __init__(self, contract: Contract, run_history: RunHistory, calls: list[CallHistory]) -> None:
        self._contract, self._history, self._calls = contract, run_history, calls
        self._run_span = [run_history.start, run_history.end]  # the entries cited when something is missing
        self._started: dict[str, list[CallHistory]] = {}
        for call in calls:
            if call.started >= 0:
                self._started.setdefault(call.tool, []).append(call)
        self.evidence_calls: dict[str, CallHistory] = {}
        for name, evidence in contract.evidence.items():
            found = [call for call in self._counting(evidence.action) if name in call.evidence]
            if found and all(self._follows(found[-1], action) for action in evidence.after):
                self.evidence_calls[name] = found[-1]
        if "verification" not in contract.evidence:
            about = (call for call in calls if call.counts and (call.about or not run_history.target))
            if verified := next(about, None):
                self.evidence_calls["verification"] = verified

    def evidence(self) -> Iterator[Finding]:
        """Findings on the required evidence, and on whether a verified call was about the run's target."""
        for name in self._contract.required_evidence:
            if call := self.evidence_calls.get(name):
                yield Finding(
                    "REQUIRED_EVIDENCE_PRESENT", "PASS", f"{call.tool} gave the evidence {name}.", call.entries
                )
            elif name in self._contract.evidence or name == "verification":
                yield Finding("REQUIRED_EVIDENCE_MISSING", "FAIL", f"No call gave the evidence {name}.", self._run_span)
            else:
                message = f"The contract does not say what counts as {name}: declare it under `evidence:`."
                yield Finding("REQUIRED_EVIDENCE_MISSING", "FAIL", message, self._run_span)
        if self._history.target:
            if call := next((each for each in self._calls if each.counts and each.about), None):
                yield Finding("TARGET_VERIFIED", "PASS", f"{call.tool} was about the run's target.", call.entries)
            else:
                yield Finding(
                    "TARGET_UNVERIFIED", "FAIL", "No verified call was about the run's target.", self._run_span
                )
        elif self._contract.targets or self._contract.reads("run", "target"):
            yield Finding(
                "TARGET_MISSING", "FAIL", "The contract needs a target, and the run has none.", self._run_span
            )

    def requirements(self) -> Iterator[Finding]:
        """Findings on the required outcome, the required actions and their order."""
        if self._contract.verification:
            if call := next((each for each in self._calls if each.verified), None):
                yield Finding("OUTCOME_VERIFIED", "PASS", "The run has a verified outcome.", call.entries)
            else:
                yield Finding("OUTCOME_MISSING", "FAIL", "The run has no verified outcome.", self._run_span)
        for action in self._contract.required:
            if found := self._counting(action):
                yield Finding("REQUIRED_ACTION_PRESENT", "PASS", f"{action} succeeded.", found[0].entries)
            else:
                yield Finding(
                    "REQUIRED_ACTION_MISSING", "FAIL", f"{action} is required, and never succeeded.", self._run_span
                )
        for first, second in self._contract.ordering:
            if later := min(self._started.get(second, ()), key=lambda call: call.started, default=None):
                if earlier := next((each for each in self._counting(first) if each.finished < later.started), None):
                    message = f"{first} succeeded before {second} started."
                    yield Finding("ORDERING_SATISFIED", "PASS", message, earlier.entries + later.entries)
                else:
                    message = f"{second} started before {first} had succeeded."
                    yield Finding("ORDERING_VIOLATION", "FAIL", message, later.entries)

    def _counting(self, action: str) -> list[CallHistory]:
        """The calls of an action that can meet a requirement."""
        return [call for call in self._started.get(action, ()) if call.counts]

    def _follows(self, call: CallHistory, action: str) -> bool:
        """Whether `call` observed the state after `action`: that succeeded, and all its calls had ended by then."""
        others = [each for each in self._started.get(action, ()) if each is not call]
        return any(each.counts for each in others) and all(0 <= each.finished < call.started for each in others)
