"""Trying a policy on the real gate, a step at a time. No tool runs, and nothing is stored."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, Literal, Self

import jiter
from msgspec import Struct
from pydantic_core import to_json

from callgate.authoring.simulation import Simulation
from callgate.client.durations import Duration, microseconds, time_to_live
from callgate.client.event_fields import narrowed
from callgate.client.signature import encode_arguments
from callgate.errors import UsageError
from callgate.policy.messages import unknown
from callgate.policy.rulings import PolicySource
from callgate.records import events
from callgate.records.entries import DecodedEntry
from callgate.records.reasons import Reason

Verdict = Literal["allow", "hold", "block", "withhold"]
Names = Sequence[str] | None

_VERDICTS: dict[str, Verdict] = {"ALLOW": "allow", "APPROVAL_REQUIRED": "hold", "BLOCK": "block"}
# A misspelt test is refused for these reasons too, and must not pass for the refusal that it was written to show.
_TYPO_CODES = frozenset({"unknown-tool", "unknown-principal", "schema", "evaluation"})


class StepResult(Struct):
    """The gate's answer to one step of a trial."""

    verdict: Verdict
    reasons: list[Reason]
    rules: list[str]  # those that led to the verdict
    would: Verdict | None = None  # where the policy only observes the tool
    result: Any = None  # as the model would see it

    def expect(self, verdict: Verdict, *, rule: str = "", code: str = "", would: Verdict | None = None) -> Self:
        """Raise AssertionError unless the step had this verdict and, where they are given, this rule,
        code and `would`.
        """
        __tracebackhide__ = True
        codes = [reason.code for reason in self.reasons]
        wanted = (rule in ("", *self.rules), code in ("", *codes), would in (None, self.would))
        if verdict != self.verdict or not all(wanted):
            details = {"rule": rule, "code": code, "would": would}
            extra = "".join(f", {key} {value}" for key, value in details.items() if value)
            raise AssertionError(f"expected {verdict}{extra}; got {self}")
        if codes and not code and _TYPO_CODES.issuperset(codes) and (would or verdict) == "block":
            raise AssertionError(f"got {self}; if the test is about that, say so with code: {codes[0]}")
        return self

    def __str__(self) -> str:
        would = f" (only observed; it would be {self.would})" if self.would else ""
        why = [f"{each.code}{f' ({each.rule})' if each.rule else ''}: {each.message}" for each in self.reasons]
        return f"{self.verdict}{would}" + (
            f", {'; '.join(why)}" if why else f" by {', '.join(self.rules) or 'the gate'}"
        )


class Trial:
    """One scope under one policy, with a clock of its own."""

    def __init__(self, source: PolicySource, now: int) -> None:
        self.simulation = Simulation(source, now)
        self.policy = self.simulation.policy
        self.fired: set[str] = set()  # the names of rules and limits
        self.holds: dict[str, DecodedEntry] = {}  # by call, the latest last
        self._ids = 0

    def run(
        self, principal: str = "", *, request: str = "", target: str = "", purpose: str = "", on_behalf_of: str = "",
        read_only: bool = False, tools: Names = None, resources: Names = None, ttl: Duration | None = None,
    ) -> "TrialRun":  # fmt: skip
        """Start a run. `started` on it holds the gate's answer."""
        if not principal and len(self.policy.principals) != 1:
            raise UsageError(f"say which principal acts: {', '.join(self.policy.principals)}")
        principal = principal or next(iter(self.policy.principals))
        start = events.RunStart(run=self.new_id(), purpose=purpose, on_behalf_of=on_behalf_of, read_only=read_only)
        about = encode_arguments({"request": request, "target": target})
        return TrialRun(self, principal, start.run, self.send(principal, _narrow(start, tools, resources, ttl), about))

    def approve(self, approver: str) -> StepResult:
        """Answer the latest hold. Repeating the call resumes it."""
        return self._answer(approver, True)

    def reject(self, approver: str) -> StepResult:
        return self._answer(approver, False)

    def wait(self, length: Duration) -> None:
        self.simulation.advance(microseconds(length))

    def give(
        self, source: str, name: str, key: str, value: Any = True, *, ttl: Duration | None = None, run: str = ""
    ) -> StepResult:
        """A principal gives a fact to the scope, or to one run."""
        event = events.Fact(run=run, name=name, ttl=time_to_live(ttl))
        return self.send(source, event, encode_arguments({"key": key, "value": value}))

    def consent(self, user: str, to: str, *, ttl: Duration, tools: Names = None, resources: Names = None) -> StepResult:
        """A user lets a principal start runs on their behalf."""
        return self.send(user, _narrow(events.Delegation(delegate=to, ttl=0), tools, resources, ttl))

    def send(self, principal: str, event: events.Event, payload: bytes = b"") -> StepResult:
        return self.outcome(self.simulation.send(principal, event, payload))

    def outcome(self, decoded: DecodedEntry) -> StepResult:
        entry, observed = decoded.entry, decoded.entry.change("observed")
        reasons = decoded.reasons
        stopping = [reason.rule for reason in reasons if reason.rule]
        self.fired.update(entry.rules, (reason.rule for reason in reasons if reason.code == "limit-exceeded"))
        rules = entry.rules + stopping if entry.decision == "ALLOW" else stopping
        return StepResult(_VERDICTS[entry.decision], reasons, rules, _VERDICTS[observed.value] if observed else None)

    def new_id(self) -> str:
        self._ids += 1
        return f"trial-{self._ids}"

    def _answer(self, approver: str, approve: bool) -> StepResult:
        if not self.holds:
            raise UsageError("no call is held, so there is nothing to answer")
        held = next(reversed(self.holds.values()))
        event = events.Approval(run=held.run, call=held.entry.call, hold=held.entry.sequence, approve=approve)
        decoded = self.simulation.send(approver, event)
        if decoded.entry.decision == "ALLOW" and decoded.entry.state != "held":
            self.holds.popitem()
        return self.outcome(decoded)


class TrialRun:
    def __init__(self, trial: Trial, principal: str, id: str, started: StepResult) -> None:
        self.trial, self.principal, self.id, self.started = trial, principal, id, started

    def call(
        self, tool: str, args: Mapping[str, Any] | bytes = b"{}", *, result: Any = None, error: str = "",
        took: Duration = 0, cost: Decimal | float | None = None,
    ) -> StepResult:  # fmt: skip
        """If the call is allowed, the tool gives `result` or fails with `error`. With neither, no result is judged."""
        trial, call = self.trial, self.trial.new_id()
        self.started.expect("allow")
        payload, nonce = args if isinstance(args, bytes) else encode_arguments(args), call.encode().ljust(32)
        executor, role = self.principal, trial.policy.tools[tool].executor if tool in trial.policy.tools else ""
        intent = events.Intent(run=self.id, call=call, tool=tool, nonce=b"" if role else nonce)
        decoded = trial.simulation.send(executor, intent, payload)
        call = decoded.entry.call
        if decoded.entry.state == "granted":
            executor = next(name for name, roles in trial.policy.principals.items() if role in roles)
            claim = events.Execution(run=self.id, call=call, tool=tool, nonce=nonce)
            decoded = trial.simulation.send(executor, claim, payload)
        outcome = trial.outcome(decoded)
        if outcome.verdict == "hold":
            # A repeat of a call that is still held has the first one's reasons, and makes it the latest.
            earlier = trial.holds.pop(call, decoded)
            trial.holds[call] = decoded if decoded.entry.change("need") else earlier
            return trial.outcome(trial.holds[call])
        if outcome.verdict != "allow":
            return outcome

        report = events.Result(run=self.id, call=call, nonce=nonce, status="failed" if error else "succeeded")
        report.elapsed, report.cost = microseconds(took), "" if cost is None else f"{Decimal(str(cost)):f}"
        trial.wait(took)
        given = {"error": "Error", "message": error} if error else result
        decoded = trial.simulation.send(executor, report, given if isinstance(given, bytes) else _encoded(given))
        review = trial.outcome(decoded)
        if given is None and not any(reason.code == "bounds" for reason in review.reasons):
            return outcome
        if review.verdict == "block":
            return StepResult("withhold", review.reasons, review.rules)
        if review.would and outcome.would == "allow":
            outcome.would, outcome.reasons = "withhold", review.reasons
        outcome.result = jiter.from_json(decoded.private.payload) if decoded.private else None
        return outcome

    def delegate(
        self, principal: str, *, tools: Names = None, resources: Names = None, ttl: Duration | None = None,
        read_only: bool = False,
    ) -> "TrialRun":  # fmt: skip
        if principal not in self.trial.policy.principals:
            raise UsageError(unknown("principal", principal, self.trial.policy.principals))
        start = events.RunStart(run=self.trial.new_id(), parent=self.id, delegate=principal, read_only=read_only)
        started = self.trial.send(self.principal, _narrow(start, tools, resources, ttl))
        return TrialRun(self.trial, principal, start.run, started)


def _narrow(
    event: events.RunStart | events.Delegation, tools: Names, resources: Names, ttl: Duration | None
) -> events.Event:
    event.tools, event.resources = narrowed("tools", tools), narrowed("resources", resources)
    event.ttl = time_to_live(ttl)
    return event


def _encoded(value: Any) -> bytes:
    return to_json(value, fallback=str, inf_nan_mode="strings")
