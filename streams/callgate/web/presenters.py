"""Builds the API's responses from the index and the ledger. Values are read from the ledger each time, never cached."""

from typing import Any, cast

from msgspec.structs import asdict, replace

from callgate.audit.history import History
from callgate.audit.index import CallRow, EntryRow, RunRow
from callgate.audit.json_views import plain, plain_entry
from callgate.processors.gate.runs import StartPayload, read_start
from callgate.records.avro_writer import snake_case
from callgate.records.calls import Call
from callgate.records.entries import DecodedEntry, decoded_entry
from callgate.records.ledger import CallState, Decision
from callgate.records.times import rfc3339
from callgate.web import models
from callgate.web.access import ApiCaller
from callgate.web.http_errors import HttpError
from callgate.web.log_watcher import LogWatcher

_TYPES = {"RunStart": "EXECUTION_STARTED", "RunEnd": "EXECUTION_COMPLETED", "Intent": "TOOL_CALL"}
_TYPES |= {"Execution": "TOOL_CLAIM", "Result": "TOOL_RESULT"}
_ENDINGS = {"": "VERIFYING", "PASS": "VERIFIED", "WARN": "WARN", "FAIL": "FAILED"}
_PROMPT = 16_384


def find_run(caller: ApiCaller, run: str, scope: str) -> RunRow:
    found = caller.watcher.history.index.select(RunRow, "id = ? AND ? IN ('', scope)", run, caller.within(scope))
    if len(found) > 1:
        raise HttpError(409, "ambiguous", "scope: several scopes have a run of this id, so name one", "scope")
    if not found:
        raise HttpError(404, "not-found", "run: there is no such run", "run")
    return found[0]


def find_call(history: History, run: RunRow, call: str) -> CallRow:
    if found := history.index.select(CallRow, "id = ? AND run = ? AND scope = ?", call, run.id, run.scope):
        return found[0]
    raise HttpError(404, "not-found", "call: the run has no such call", "call")


def summary(run: RunRow) -> models.RunSummary:
    return models.RunSummary(
        run_id=run.id,
        scope=run.scope,
        principal=run.principal,
        on_behalf_of=run.on_behalf_of,
        purpose=run.purpose,
        parent=run.parent,
        started_at=rfc3339(run.started),
        completed_at=rfc3339(run.ended) if run.ended else None,
        call_count=run.calls,
        event_count=run.entries,
        event_types=[_type(kind) for kind in run.kinds.split()],
        final_status=("done" if run.ended_by == "RunEnd" else "cancelled") if run.ended else None,
        status=run.status or None,
        verdict=run.verdict or None,
        artifact_available=run.artifact >= 0,
        connection_state=cast(Any, _ENDINGS[run.verdict] if run.ended else "RUNNING" if run.running else "LIVE"),
        erased=bool(run.erased),
    )


def status(history: History, run: RunRow) -> models.RunStatus:
    shown, start = summary(run), _start(history, run)
    shown.prompt, shown.incident_id = start.request[:_PROMPT] or None, start.target[:_PROMPT] or None
    return models.RunStatus(summary=shown, artifact=plain(history.artifact(run)))


def events(history: History, run: RunRow, after: int, limit: int) -> list[models.RunEventView]:
    query = (
        "SELECT e.*, coalesce(c.tool, '') FROM entries e INDEXED BY entries_of_run"
        " LEFT JOIN calls c ON c.id = e.call AND c.run = e.run AND c.scope = e.scope"
        " WHERE e.scope = ? AND e.run = ? AND e.sequence >= ? ORDER BY e.sequence LIMIT ?"
    )
    rows = history.index.query(query, run.scope, run.id, max(after + 1, run.sequence), limit)
    return [_event(EntryRow(*row[:-1]), row[-1]) for row in rows]


def call_summary(row: CallRow) -> models.CallSummary:
    return models.CallSummary(
        call_id=row.id,
        run_id=row.run,
        scope=row.scope,
        tool=row.tool,
        principal=row.principal,
        state=cast(CallState, row.state),
        code=row.code,
        rules=row.rules.splitlines(),
        requested_at=rfc3339(row.requested),
        deadline=rfc3339(row.deadline) if row.deadline else None,
        hold=row.hold if row.hold >= 0 else None,
    )


def call_detail(watcher: LogWatcher, run: RunRow, row: CallRow) -> models.CallDetail:
    history = watcher.history
    decoded_entries = _unless_erased(run, history.changes_of(row))
    call = history.joined(row, decoded_entries)
    before = "scope = ? AND run = ? AND sequence < ?", run.scope, run.id, row.sequence
    earlier = history.index.select(CallRow, before[0] + " ORDER BY sequence DESC LIMIT 10", *before[1:])
    [(count,)] = history.index.query(f"SELECT count(*) FROM calls WHERE {before[0]}", *before[1:])
    conditions = _conditions(watcher, call)
    return models.CallDetail(
        # The hold comes from the same reading as the arguments, so that an approval is for what was shown.
        **dict(call_summary(replace(row, state=call.state, hold=call.hold))),
        args=_text(call.args),
        masked=call.masked,
        result=_text(call.result),
        observed=call.observed,
        on_behalf_of=call.on_behalf_of,
        erased=any(decoded.erased for decoded in decoded_entries),
        reasons=[models.ReasonView(**asdict(each)) for each in call.reasons],
        needs=[models.RequiredApproval(**asdict(each), condition=conditions.get(each.rule, "")) for each in call.needs],
        votes=[models.VoteView(**asdict(each)) for each in call.votes],
        prompt=_start(history, run).request[:_PROMPT] or None,
        earlier=[call_summary(each) for each in reversed(earlier)],
        earlier_count=count,
    )


def evidence(history: History, run: RunRow, sequence: int) -> models.EntryDetail:
    """Return any entry of the run's scope, because an artifact may cite one of another run in its family."""
    rows = history.index.select(
        EntryRow, "partition = ? AND sequence = ? AND scope = ?", run.partition, sequence, run.scope
    )
    if not rows:
        raise HttpError(404, "not-found", "entry: the run's scope has no such entry", "entry")
    owner = history.index.select(RunRow, "id = ? AND scope = ?", rows[0].run, run.scope) or [run]
    [decoded] = _unless_erased(owner[0], history.decoded_entries(run.partition, [sequence]))
    return models.EntryDetail(
        entry=plain_entry(decoded_entry(decoded.entry, decoded.event)) | {"erased": decoded.erased},
        payload=_text(decoded.private.payload) if decoded.private else None,
        reasons=[models.ReasonView(**asdict(each)) for each in decoded.reasons],
        erased=decoded.erased,
    )


def _event(row: EntryRow, tool: str) -> models.RunEventView:
    return models.RunEventView(
        id=row.sequence,
        run_id=row.run,
        source=row.principal,
        type=_type(row.kind),
        timestamp=rfc3339(row.sent),
        received_at=rfc3339(row.time),
        correlation_id=row.call,
        status=cast(CallState, row.state),
        data=models.EventData(kind=row.kind, tool=tool, decision=cast(Decision, row.decision), code=row.code),
    )


def _type(kind: str) -> str:
    return _TYPES.get(kind) or snake_case(kind).upper()


def _unless_erased(run: RunRow, decoded_entries: list[DecodedEntry]) -> list[DecodedEntry]:
    """An erasure counts from its entry on, even if deleting the keys is still to come."""
    return [decoded_entry(each.entry, each.event) for each in decoded_entries] if run.erased else decoded_entries


def _start(history: History, run: RunRow) -> StartPayload:
    [decoded] = _unless_erased(run, history.decoded_entries(run.partition, [run.sequence]))
    return read_start(decoded.private.payload if decoded.private else b"")


def _conditions(watcher: LogWatcher, call: Call) -> dict[str, str]:
    if not call.needs:
        return {}
    governing = watcher.state(call.partition).governing_of(call.scope)
    policy = governing.loaded if governing.policy_digest == call.policy else None
    tool = policy.tools.get(call.tool) if policy else None
    return {rule.name: rule.when.source for rule in tool.rules.all if rule.when} if tool else {}


def _text(payload: bytes) -> str | None:
    return payload.decode(errors="replace") or None
