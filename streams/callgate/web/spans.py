"""OpenTelemetry spans. They come from the ledger, so they cover every client."""

from opentelemetry import trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from callgate.audit.index import CallRow, EntryRow
from callgate.records.lifecycle import WAITING
from callgate.web.log_watcher import LogWatcher


class Spans:
    """One span for each call that comes to an end while the server runs, as a child of the span that asked for it."""

    def __init__(self, watcher: LogWatcher, provider: trace.TracerProvider | None) -> None:
        self._index, self._tracer = watcher.history.index, trace.get_tracer("callgate", tracer_provider=provider)
        self._next = {partition: watcher.last_state(partition).size for partition in watcher.partitions}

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
