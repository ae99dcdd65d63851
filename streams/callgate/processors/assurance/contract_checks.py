"""The checks that a contract adds. Only calls that succeeded meet them, never requests."""

from collections.abc import Iterator

from callgate.policy.contracts import Contract
from callgate.processors.assurance.state import CallHistory, RunHistory
from callgate.records.artifacts import Finding


class ContractChecks:
    """A success whose effect is still to be reported in time counts here: the execution check warns of it."""

    def __init__(self, contract: Contract, history: RunHistory, traces: list[CallHistory]) -> None:
        self._contract, self._dossier, self._traces = contract, history, traces
        self._whole = [history.start, history.end]  # what is missing is missing between these
        self._started: dict[str, list[CallHistory]] = {}
        for trace in traces:
            if trace.started >= 0:
                self._started.setdefault(trace.tool, []).append(trace)
        self.shown: dict[str, CallHistory] = {}
        for name, evidence in contract.evidence.items():
            calls = [trace for trace in self._good(evidence.action) if name in trace.meets]
            if calls and all(self._follows(calls[-1], action) for action in evidence.after):
                self.shown[name] = calls[-1]
        if "verification" not in contract.evidence:
            about = (trace for trace in traces if trace.counts and (trace.about or not history.target))
            if verified := next(about, None):
                self.shown["verification"] = verified

    def evidence(self) -> Iterator[Finding]:
        for name in self._contract.required_evidence:
            if call := self.shown.get(name):
                yield Finding(
                    "REQUIRED_EVIDENCE_PRESENT", "PASS", f"{call.tool} gave the evidence {name}.", call.entries
                )
            elif name in self._contract.evidence or name == "verification":
                yield Finding("REQUIRED_EVIDENCE_MISSING", "FAIL", f"No call gave the evidence {name}.", self._whole)
            else:
                message = f"The contract does not say what counts as {name}: declare it under `evidence:`."
                yield Finding("REQUIRED_EVIDENCE_MISSING", "FAIL", message, self._whole)
        if self._dossier.target:
            if call := next((trace for trace in self._traces if trace.counts and trace.about), None):
                yield Finding("TARGET_VERIFIED", "PASS", f"{call.tool} was about the run's target.", call.entries)
            else:
                yield Finding("TARGET_UNVERIFIED", "FAIL", "No verified call was about the run's target.", self._whole)
        elif self._contract.targets or self._contract.reads("run", "target"):
            yield Finding("TARGET_MISSING", "FAIL", "The contract needs a target, and the run has none.", self._whole)

    def requirements(self) -> Iterator[Finding]:
        if self._contract.verification:
            if call := next((trace for trace in self._traces if trace.verified), None):
                yield Finding("OUTCOME_VERIFIED", "PASS", "The run has a verified outcome.", call.entries)
            else:
                yield Finding("OUTCOME_MISSING", "FAIL", "The run has no verified outcome.", self._whole)
        for action in self._contract.required:
            if calls := self._good(action):
                yield Finding("REQUIRED_ACTION_PRESENT", "PASS", f"{action} succeeded.", calls[0].entries)
            else:
                yield Finding(
                    "REQUIRED_ACTION_MISSING", "FAIL", f"{action} is required, and never succeeded.", self._whole
                )
        for first, second in self._contract.ordering:
            if later := min(self._started.get(second, ()), key=lambda trace: trace.started, default=None):
                if earlier := next((each for each in self._good(first) if each.finished < later.started), None):
                    message = f"{first} succeeded before {second} started."
                    yield Finding("ORDERING_SATISFIED", "PASS", message, earlier.entries + later.entries)
                else:
                    message = f"{second} started before {first} had succeeded."
                    yield Finding("ORDERING_VIOLATION", "FAIL", message, later.entries)

    def _good(self, action: str) -> list[CallHistory]:
        return [trace for trace in self._started.get(action, ()) if trace.counts]

    def _follows(self, call: CallHistory, action: str) -> bool:
        """An observation speaks of the state after an action only if no run of that action outlasted its start."""
        others = [each for each in self._started.get(action, ()) if each is not call]
        return any(each.counts for each in others) and all(0 <= each.finished < call.started for each in others)
