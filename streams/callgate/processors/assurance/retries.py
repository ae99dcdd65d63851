"""Which failures were made good. Only a later, verified outcome of the very same call does that."""

from msgspec import Struct

from callgate.processors.assurance.state import MAX_CITED, CallHistory
from callgate.records.artifacts import Finding, Recovery, RecoveryStatus


class Retries(Struct):
    recovery: Recovery
    findings: list[Finding]
    made_good: dict[int, CallHistory]  # by the entry that started a failed call: the retry that succeeded


class _Series(Struct):
    """The attempts at one call, from its first failure on."""

    failures: list[CallHistory]
    retries: int = 0
    success: CallHistory | None = None
    refused: CallHistory | None = None


def has_failed(trace: CallHistory) -> bool:
    return trace.state in ("failed", "withheld") or (trace.state == "succeeded" and bool(trace.fault))


def review(traces: list[CallHistory], bound: int | None) -> Retries:
    series = _series(traces)
    made_good: dict[int, CallHistory] = {}
    findings, exhausted = [], False
    for each in series:
        tool, last = each.failures[0].tool, each.success or each.refused or each.failures[-1]
        entries = sorted({trace.entries[-1] for trace in (*each.failures[: MAX_CITED - 1], last)})
        beyond = bound is not None and each.retries > bound
        if beyond or each.refused:
            how = "was made" if beyond else "was refused, and never ran"
            message = f"A retry of {tool} beyond the bound of {bound} {how}."
            findings.append(Finding("RETRY_LIMIT_EXCEEDED", "FAIL", message, entries))
        elif bound is not None and each.retries:
            message = f"{tool} was retried {each.retries} of at most {bound} times."
            findings.append(Finding("RETRY_WITHIN_LIMIT", "PASS", message, entries))
        if each.success and not beyond:
            made_good |= {trace.started: each.success for trace in each.failures if trace.finished < last.started}
        elif bound is not None and each.retries >= bound:
            exhausted = True
    status: RecoveryStatus = "NOT_REQUIRED"
    if exhausted:
        status = "EXHAUSTED"
    elif any(has_failed(trace) and trace.started not in made_good for trace in traces):
        status = "NOT_RECOVERED"
    elif made_good:
        status = "RECOVERED"
    retries = max((each.retries for each in series), default=0)
    started = any(trace.started >= 0 for trace in traces)
    return Retries(Recovery(status, retries + started, retries, bound), findings, made_good)


def _series(traces: list[CallHistory]) -> list[_Series]:
    troubled = {trace.same for trace in traces if has_failed(trace) or trace.state == "unknown"} - {""}
    attempts = [trace for trace in traces if trace.same in troubled and trace.state != "not_started"]
    found: list[_Series] = []
    current: dict[str, _Series] = {}
    for trace in sorted(attempts, key=lambda trace: trace.started if trace.started >= 0 else trace.entries[-1]):
        series = current.get(trace.same)
        if trace.started < 0:
            if series and trace.code == "retry-limit":
                series.refused = trace
            continue
        # A twin that was already running when the first failed is no retry of it.
        retry = series is not None and series.failures[0].finished < trace.started
        if series and retry:
            series.retries += 1
        if has_failed(trace) or trace.state == "unknown":
            if series is None:
                found.append(series := current.setdefault(trace.same, _Series([])))
            series.failures.append(trace)
        elif series and retry and trace.verified:
            series.success = trace
            del current[trace.same]
    return found
