"""Prometheus metrics and OpenTelemetry spans. Both come from the ledger, so they cover every client."""

from collections.abc import Iterator

from opentelemetry import trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from prometheus_client import Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from callgate.audit.index import CallRow, EntryRow
from callgate.processors.lifecycle import WAITING
from callgate.web.limits import Limits
from callgate.web.live import Live

_FAMILIES = (
    (CounterMetricFamily, "decision", "callgate_verdicts", "decision", "Verdicts on calls."),
    (CounterMetricFamily, "rule", "callgate_rule_hits", "rule", "Verdicts in which a rule fired."),
    (CounterMetricFamily, "refusal", "callgate_refusals", "code", "Refused calls, by their first reason."),
    (CounterMetricFamily, "artifact", "callgate_artifacts", "verdict", "Artifacts of finished runs."),
    (GaugeMetricFamily, "state", "callgate_calls", "state", "Calls that are in each state now."),
)


class Metrics:
    def __init__(self, live: Live, limits: Limits) -> None:
        self._live, self._limits = live, limits
        about = "Time until an answer begins."
        self._requests = Histogram("callgate_http_request_seconds", about, ["route", "status"], registry=None)

    def observe(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).observe(seconds)

    def text(self, scope: str) -> bytes:
        return generate_latest(_Collected(list(self._families(scope))))

    def _families(self, scope: str) -> Iterator[Metric]:
        query = "SELECT scope, name, count FROM tallies WHERE width = 0 AND kind = ? AND ? IN ('', scope)"
        for make, kind, name, label, about in _FAMILIES:
            family = make(name, about, labels=["scope", label])
            for *labels, count in self._live.history.index.query(query, kind, scope):
                family.add_metric(labels, count)
            yield family
        shares = GaugeMetricFamily("callgate_limit_used_ratio", "Of a limit's fullest key.", labels=["scope", "limit"])
        for labels, share in {(u.scope, u.name): u.share for u in reversed(self._limits.fullest(scope))}.items():
            shares.add_metric(labels, share)
        yield shares
        current = self._live.caught_up.is_set() and not self._live.fault
        yield GaugeMetricFamily("callgate_index_current", "1 while the index keeps up with the log.", int(current))
        if scope == self._live.connection.credentials.scope:  # it counts the requests of every scope
            yield from self._requests.collect()


class _Collected(Collector):
    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> list[Metric]:
        return self._families


class Spans:
    """One span for each call that comes to an end while the server runs, as a child of the span that asked for it."""

    def __init__(self, live: Live, provider: trace.TracerProvider | None) -> None:
        self._index, self._tracer = live.history.index, trace.get_tracer("callgate", tracer_provider=provider)
        self._next = {partition: live.last_state(partition).size for partition in live.partitions}

    def emit(self) -> None:
        for partition in self._next:
            where = "partition = ? AND sequence >= ? ORDER BY sequence LIMIT 1000"
            while rows := self._index.select(EntryRow, where, partition, self._next[partition]):
                self._next[partition] = rows[-1].sequence + 1
                for row in rows:
                    if row.state not in ("none", "running", *WAITING):
                        self._span(row)

    def _span(self, last: EntryRow) -> None:
        key = last.call, last.run, last.scope
        calls = self._index.select(CallRow, "id = ? AND run = ? AND scope = ? AND trace != ''", *key)
        if not calls:
            return
        where = "call = ? AND call != '' AND run = ? AND scope = ? AND sequence <= ? AND state != 'none'"
        steps = self._index.select(EntryRow, where + " ORDER BY sequence DESC LIMIT 64", *key, last.sequence)[::-1]
        if len(steps) > 1 and steps[-2].state == last.state:  # a repeat, which changed nothing
            return
        call, parent = calls[0], TraceContextTextMapPropagator().extract({"traceparent": calls[0].trace})
        about = {"scope": call.scope, "run": call.run, "principal": call.principal, "state": last.state}
        attributes = {f"callgate.{name}": value for name, value in (about | {"code": last.code}).items()}
        attributes |= {"gen_ai.tool.name": call.tool, "gen_ai.tool.call.id": call.id}
        span = self._tracer.start_span(
            f"callgate {call.tool}", parent, attributes=attributes, start_time=call.requested * 1000
        )
        for step in steps:
            span.add_event(
                step.state, {"callgate.entry": step.sequence, "callgate.by": step.principal}, step.time * 1000
            )
        if last.state != "succeeded":
            span.set_status(trace.StatusCode.ERROR, last.state)
        span.end(last.time * 1000)
