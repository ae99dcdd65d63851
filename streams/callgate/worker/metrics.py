"""A worker's `/metrics` and `/healthz`. Gauges are worked out when they are asked for, not as calls are decided."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterable
from itertools import accumulate
from typing import get_args

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from callgate.errors import CallgateError, UsageError
from callgate.log.protocol import Log, Topic
from callgate.processors.gate.state import GateState
from callgate.records.ledger import Decision
from callgate.worker.app import WorkerApp
from callgate.worker.gate_service import BUCKETS, VerdictStats

_LAG_SECONDS = 2


class _Scrape(list[Metric]):
    def collect(self) -> Iterable[Metric]:
        return self


class WorkerMetrics:
    """The HTTP endpoints. They outlive each `WorkerApp`, so counts go on when the app is replaced."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self.stats = VerdictStats()
        self.app: WorkerApp | None = None

    @contextlib.asynccontextmanager
    async def served(self, host: str, port: int) -> AsyncIterator[None]:
        site = web.Application()
        site.add_routes([web.get("/metrics", self._metrics), web.get("/healthz", self._health)])
        runner = web.AppRunner(site, access_log=None, shutdown_timeout=1)
        await runner.setup()
        try:
            try:
                await web.TCPSite(runner, host, port).start()
            except OSError as error:
                raise UsageError(f"cannot serve metrics on {host}:{port} ({error.strerror}); choose another") from None
            yield
        finally:
            await runner.cleanup()

    async def _health(self, request: web.Request) -> web.Response:
        serving = self.app and self.app.is_serving
        return web.Response(text="ready\n") if serving else web.Response(text="not ready\n", status=503)

    async def _metrics(self, request: web.Request) -> web.Response:
        found = _Scrape(
            [*self._counts(), *self._gauges(), await self._lag(), *ProcessCollector(registry=None).collect()]
        )
        return web.Response(body=generate_latest(found), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    def _counts(self) -> list[Metric]:
        verdicts = CounterMetricFamily("callgate_verdicts", "Verdicts that this worker decided.", labels=["decision"])
        for decision in get_args(Decision):
            verdicts.add_metric([decision], self.stats.verdicts[decision])
        buckets = list(zip([*map(str, BUCKETS), "+Inf"], accumulate(self.stats.buckets), strict=True))
        about = "From reading an event to its verdict being durable."
        return [verdicts, HistogramMetricFamily("callgate_decision_seconds", about, buckets, self.stats.seconds)]

    def _gauges(self) -> list[Metric]:
        serving = _gauge("serving", "1 while a partition is served, 0 while it starts or cannot be.", "role")
        pending = _gauge("pending_approvals", "Calls that are held for approval.")
        unknown = _gauge("unknown_outcomes", "Calls that ran out of time with no result, and are not yet resolved.")
        for supervisor in self.app.supervisors if self.app else ():
            for partition, service in supervisor.active.items():
                serving.add_metric([str(partition), supervisor.role], service.is_serving)
        for partition, gate in self.app.gates.active.items() if self.app and self.app.gates else ():
            if gate.writer:
                states = _unsettled(gate.writer.state)
                pending.add_metric([str(partition)], states.count("held"))
                unknown.add_metric([str(partition)], states.count("unknown"))
        return [serving, pending, unknown]

    async def _lag(self) -> Metric:
        lag = _gauge("lag_records", "Events that the gate has yet to decide; blocks, for the other roles.", "role")
        offsets: list[tuple[str, Topic, int, int]] = []
        if app := self.app:
            gates = app.gates.active.items() if app.gates else ()
            offsets += (("gate", "events", n, gate.writer.next_offset) for n, gate in gates if gate.writer)
            for supervisor in app.followers:
                followers = ((n, service.follower) for n, service in supervisor.active.items() if service.follower)
                offsets += (
                    (supervisor.role, "ledger", n, follower.reader.position.offset) for n, follower in followers
                )
        with contextlib.suppress(TimeoutError, CallgateError):  # without the broker, the rest is still worth having
            async with asyncio.timeout(_LAG_SECONDS):
                for role, topic, partition, offset in offsets:
                    lag.add_metric([str(partition), role], max(await self._log.end(topic, partition) - offset, 0))
        return lag


def _gauge(name: str, about: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"callgate_{name}", about, labels=["partition", *labels])


def _unsettled(state: GateState) -> list[str]:
    runs = (run for scope in state.scopes.values() for run in scope.runs.values())
    return [run.calls[call].state for run in runs for call in run.unsettled]
