"""Which failures were recovered. Only a later, verified outcome of the very same call recovers one."""

from msgspec import Struct

from callgate.processors.assurance.state import MAX_CITED, CallHistory
from callgate.records.artifacts import Finding, Recovery, RecoveryStatus


class Retries(Struct):
    """What a run's retries add to its artifact."""

    recovery: Recovery
    findings: list[Finding]
    recovered_by: dict[int, CallHistory]  # by the entry that started a failed call: the retry that succeeded


class _Series(Struct):
    """The attempts at one call, from its first failure on."""

    failures: list[CallHistory]
    retries: int = 0
    success: CallHistory | None = None
    refused: CallHistory | None = None


def has_failed(call: CallHistory) -> bool:
    return call.state in ("failed", "withheld") or (call.state == "succeeded" and bool(call.fault))


def check(calls: list[CallHistory], bound: int | None) -> Retries:
    """Find the failures that a retry recovered, and hold the number of retries against the contract's `bound`."""
    series = _series(calls)
    recovered_by: dict[int, CallHistory] = {}
    findings, exhausted = [], False
    for each in series:
        tool, last = each.failures[0].tool, each.success or each.refused or each.failures[-1]
        entries = sorted({call.entries[-1] for call in (*each.failures[: MAX_CITED - 1], last)})
        beyond = bound is not None and each.retries > bound
        if beyond or each.refused:
            how = "was made" if beyond else "was refused, and never ran"
            message = f"A retry of {tool} beyond the bound of {bound} {how}."
            findings.append(Finding("RETRY_LIMIT_EXCEEDED", "FAIL", message, entries))
        elif bound is not None and each.retries:
            message = f"{tool} was retried {each.retries} of at most {bound} times."
            findings.append(Finding("RETRY_WITHIN_LIMIT", "PASS", message, entries))
        if each.success and not beyond:
            recovered_by |= {call.started: each.success for call in each.failures if call.finished < last.started}
        elif bound is not None and each.retries >= bound:
            exhausted = True
    status: RecoveryStatus = "NOT_REQUIRED"
    if exhausted:
        status = "EXHAUSTED"
    elif any(has_failed(call) and call.started not in recovered_by for call in calls):
        status = "NOT_RECOVERED"
    elif recovered_by:
        status = "RECOVERED"
    retries = max((each.retries for each in series), default=0)
    started = any(call.started >= 0 for call in calls)
    return Retries(Recovery(status, retries + started, retries, bound), findings, recovered_by)


def _series(calls: list[CallHistory]) -> list[_Series]:
    """Group the attempts at each call that failed. A verified retry ends a series."""
    failing = {call.retry_key for call in calls if has_failed(call) or call.state == "unknown"} - {""}
    attempts = [call for call in calls if call.retry_key in failing and call.state != "not_started"]
    found: list[_Series] = []
    current: dict[str, _Series] = {}
    for call in sorted(attempts, key=lambda call: call.started if call.started >= 0 else call.entries[-1]):
        series = current.get(call.retry_key)
        if call.started < 0:
            if series and call.code == "retry-limit":
                series.refused = call
            continue
        # An identical call that was already running when the first failed is no retry of it.
        retry = series is not None and series.failures[0].finished < call.started
        if series and retry:
            series.retries += 1
        if has_failed(call) or call.state == "unknown":
            if series is None:
                found.append(series := current.setdefault(call.retry_key, _Series([])))
            series.failures.append(call)
        elif series and retry and call.verified:
            series.success = call
            del current[call.retry_key]
    return found
