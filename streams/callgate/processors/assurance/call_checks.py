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


def decisions(calls: list[CallHistory]) -> Iterator[Finding]:
    """The findings of the policy check: whether each call was allowed, approved or stopped."""
    allowed = []
    done = {call.retry_key for call in calls if call.verified} - {""}
    for call in calls:
        tool, entries = call.tool, call.entries
        if call.state == "not_started" and call.retry_key in done:
            continue
        if call.state in _NEVER_RAN:
            code, grade, what = _NEVER_RAN[call.state]
            code = "RETRY_LIMIT_EXCEEDED" if call.code == "retry-limit" else code
            why = f" ({call.code})" if call.state == "blocked" else ""
            yield Finding(code, grade, f"{tool} {what}{why}, and never ran.", entries)
        elif call.observed == "BLOCK":
            yield Finding("ACTION_DENIED", "FAIL", f"{tool} is not permitted, and ran: this was not enforced.", entries)
        elif call.observed == "APPROVAL_REQUIRED":
            yield Finding("APPROVAL_MISSING", "FAIL", f"{tool} ran without approval: this was not enforced.", entries)
        elif call.approved:
            yield Finding("APPROVAL_GRANTED", "PASS", f"{tool} was approved before it ran.", entries)
        else:
            allowed.append(call)
    yield from _by_tool("ACTION_ALLOWED", "allowed", allowed)


def outcomes(
    calls: list[CallHistory], recovered_by: dict[int, CallHistory], strict: bool, now: int
) -> Iterator[Finding]:
    """The findings of the execution check: what came of each call that was started.

    If `strict`, a failure that no retry recovered fails the run. Otherwise it is a warning.
    """
    for call in calls:
        tool, entries = call.tool, call.entries
        if call.effect >= 0 and call.state in ("failed", "not_started"):
            message = f"The target reports an effect of {tool}, which its executor says did not happen."
            yield Finding("EFFECT_UNEXPECTED", "FAIL", message, entries)
        elif call.state in ("running", "unknown"):
            message = f"{tool} was started, and nobody has reported what came of it."
            yield Finding("OUTCOME_UNKNOWN", "FAIL", message, entries)
        elif retry := recovered_by.get(call.started):
            message = f"{tool} {_FAULTS[call.fault or call.state]}, and the same call was then verified."
            yield Finding("OUTCOME_RECOVERED", "PASS", message, entries + retry.entries)
        elif has_failed(call):
            message = f"{tool} {_FAULTS[call.fault or call.state]}."
            yield Finding("OUTCOME_UNVERIFIED", "FAIL" if strict else "WARN", message, entries)
        elif call.effect_due and call.effect_due <= now:
            yield Finding("EFFECT_MISSING", "FAIL", f"{tool} succeeded, but its target reported no effect.", entries)
        elif call.effect_due:
            yield Finding("EFFECT_PENDING", "WARN", f"{tool} succeeded, and its target has yet to report.", entries)
    verified = [call for call in calls if call.verified]
    yield from _by_tool("OUTCOME_VERIFIED", "verified", (call for call in verified if call.code != "resolved"))
    yield from _by_tool("OUTCOME_RESOLVED", "settled by an operator", (t for t in verified if t.code == "resolved"))
    yield from _by_tool("EFFECT_CONFIRMED", "reported by the target", (t for t in verified if t.effect >= 0))


def _by_tool(code: str, what: str, calls: Iterable[CallHistory]) -> Iterator[Finding]:
    """One passing finding for each tool, which stands for all of these calls of it."""
    groups: dict[str, list[CallHistory]] = {}
    for call in calls:
        groups.setdefault(call.tool, []).append(call)
    for tool, group in groups.items():
        entries = [sequence for call in group[:MAX_CITED] for sequence in call.entries]
        count = "1 call of {} was" if len(group) == 1 else f"{len(group)} calls of {{}} were"
        yield Finding(code, "PASS", f"{count.format(tool)} {what}.", entries)
