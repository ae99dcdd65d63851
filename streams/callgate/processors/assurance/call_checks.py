"""The checks that every run gets: what was decided of its calls, and what came of those that ran."""

from collections.abc import Iterable, Iterator

from callgate.processors.assurance.retries import has_failed
from callgate.processors.assurance.state import MAX_CITED, CallHistory
from callgate.records.artifacts import Finding, Grade

_NEVER_RAN: dict[str, tuple[str, Grade, str]] = {
    "blocked": ("ACTION_DENIED", "FAIL", "was blocked"),
    "rejected": ("APPROVAL_REJECTED", "FAIL", "was rejected by an approver"),
    "revoked": ("ACTION_DENIED", "FAIL", "was revoked"),
    "held": ("APPROVAL_PENDING", "WARN", "is waiting for approval"),
    "approved": ("ACTION_NOT_RUN", "WARN", "was approved but not resumed"),
    "granted": ("ACTION_NOT_RUN", "WARN", "was allowed but not claimed"),
    "expired": ("ACTION_NOT_RUN", "WARN", "expired"),
    "cancelled": ("ACTION_NOT_RUN", "WARN", "was cancelled"),
    "not_started": ("ACTION_NOT_RUN", "WARN", "was given up by its guard"),
}
_FAULTS = {
    "failed": "failed",
    "withheld": "gave a result that was withheld",
    "error": "gave a result that is an error or is malformed",
    "target": "gave a result that is not about the run's target",
    "erased": "gave a result that was erased",
}


def decisions(traces: list[CallHistory]) -> Iterator[Finding]:
    allowed = []
    done = {trace.same for trace in traces if trace.verified} - {""}
    for trace in traces:
        tool, entries = trace.tool, trace.entries
        if trace.state == "not_started" and trace.same in done:
            continue
        if trace.state in _NEVER_RAN:
            code, grade, what = _NEVER_RAN[trace.state]
            code = "RETRY_LIMIT_EXCEEDED" if trace.code == "retry-limit" else code
            why = f" ({trace.code})" if trace.state == "blocked" else ""
            yield Finding(code, grade, f"{tool} {what}{why}, and never ran.", entries)
        elif trace.observed == "BLOCK":
            yield Finding("ACTION_DENIED", "FAIL", f"{tool} is not permitted, and ran: this was not enforced.", entries)
        elif trace.observed == "APPROVAL_REQUIRED":
            yield Finding("APPROVAL_MISSING", "FAIL", f"{tool} ran without approval: this was not enforced.", entries)
        elif trace.approved:
            yield Finding("APPROVAL_GRANTED", "PASS", f"{tool} was approved before it ran.", entries)
        else:
            allowed.append(trace)
    yield from _by_tool("ACTION_ALLOWED", "allowed", allowed)


def outcomes(traces: list[CallHistory], made_good: dict[int, CallHistory], strict: bool, now: int) -> Iterator[Finding]:
    """`strict`: a failure that was not made good fails the run."""
    for trace in traces:
        tool, entries = trace.tool, trace.entries
        if trace.effect >= 0 and trace.state in ("failed", "not_started"):
            message = f"The target reports an effect of {tool}, which its executor says did not happen."
            yield Finding("EFFECT_UNEXPECTED", "FAIL", message, entries)
        elif trace.state in ("running", "unknown"):
            message = f"{tool} was started, and nobody has reported what came of it."
            yield Finding("OUTCOME_UNKNOWN", "FAIL", message, entries)
        elif retry := made_good.get(trace.started):
            message = f"{tool} {_FAULTS[trace.fault or trace.state]}, and the same call was then verified."
            yield Finding("OUTCOME_RECOVERED", "PASS", message, entries + retry.entries)
        elif has_failed(trace):
            message = f"{tool} {_FAULTS[trace.fault or trace.state]}."
            yield Finding("OUTCOME_UNVERIFIED", "FAIL" if strict else "WARN", message, entries)
        elif trace.due and trace.due <= now:
            yield Finding("EFFECT_MISSING", "FAIL", f"{tool} succeeded, but its target reported no effect.", entries)
        elif trace.due:
            yield Finding("EFFECT_PENDING", "WARN", f"{tool} succeeded, and its target has yet to report.", entries)
    verified = [trace for trace in traces if trace.verified]
    yield from _by_tool("OUTCOME_VERIFIED", "verified", (trace for trace in verified if trace.code != "resolved"))
    yield from _by_tool("OUTCOME_RESOLVED", "settled by an operator", (t for t in verified if t.code == "resolved"))
    yield from _by_tool("EFFECT_CONFIRMED", "reported by the target", (t for t in verified if t.effect >= 0))


def _by_tool(code: str, what: str, traces: Iterable[CallHistory]) -> Iterator[Finding]:
    groups: dict[str, list[CallHistory]] = {}
    for trace in traces:
        groups.setdefault(trace.tool, []).append(trace)
    for tool, group in groups.items():
        entries = [sequence for trace in group[:MAX_CITED] for sequence in trace.entries]
        count = "1 call of {} was" if len(group) == 1 else f"{len(group)} calls of {{}} were"
        yield Finding(code, "PASS", f"{count.format(tool)} {what}.", entries)
