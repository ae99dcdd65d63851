"""Prometheus metrics. They come from the ledger, so they cover every client."""

from collections.abc import Iterator

from prometheus_client import Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from callgate.web.limit_usage import LimitUsage
from callgate.web.log_watcher import LogWatcher

_FAMILIES = (
    (CounterMetricFamily, "decision", "callgate_verdicts", "decision", "Verdicts on calls."),
    (CounterMetricFamily, "rule", "callgate_rule_hits", "rule", "Verdicts in which a rule fired."),
    (CounterMetricFamily, "refusal", "callgate_refusals", "code", "Refused calls, by their first reason."),
    (CounterMetricFamily, "artifact", "callgate_artifacts", "verdict", "Artifacts of finished runs."),
    (GaugeMetricFamily, "state", "callgate_calls", "state", "Calls that are in each state now."),
)


class ServerMetrics:
    def __init__(self, watcher: LogWatcher, limits: LimitUsage) -> None:
        self._watcher, self._limits = watcher, limits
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
            for *labels, count in self._watcher.history.index.query(query, kind, scope):
                family.add_metric(labels, count)
            yield family
        shares = GaugeMetricFamily("callgate_limit_used_ratio", "Of a limit's fullest key.", labels=["scope", "limit"])
        for labels, share in {(u.scope, u.name): u.share for u in reversed(self._limits.fullest(scope))}.items():
            shares.add_metric(labels, share)
        yield shares
        current = self._watcher.caught_up.is_set() and not self._watcher.fault
        yield GaugeMetricFamily("callgate_index_current", "1 while the index keeps up with the log.", int(current))
        if scope == self._watcher.connection.credentials.scope:  # it counts the requests of every scope
            yield from self._requests.collect()


class _Collected(Collector):
    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> list[Metric]:
        return self._families
