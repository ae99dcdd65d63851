"""Turns the ledger entries that led up to a call into the steps of a test case."""

from typing import Any

from msgspec import Struct

from callgate.audit.history import History
from callgate.audit.index import EntryRow, RunRow
from callgate.audit.json_views import plain
from callgate.errors import UsageError
from callgate.policy.policy import Policy
from callgate.records import events
from callgate.records.calls import Call
from callgate.records.entries import DecodedEntry
from callgate.records.times import SECOND

StepData = dict[str, Any]


class CaseSteps(Struct):
    start: int
    request: str
    steps: list[StepData]  # the last is the call itself, with nothing expected of it


def steps_leading_to(history: History, call: Call, policy: Policy) -> CaseSteps:
    """Return the steps of the call's run family up to the call, with the facts and consent that it may
    have rested on.
    """
    root = history.find_run(call.run, call.scope)
    while root.parent:
        root = history.find_run(root.parent, call.scope)
    decoded_entries = history.decoded_entries(call.partition, _sequences(history, root, call.entries[0]))
    writer = _StepWriter(policy, root)
    for decoded in decoded_entries:
        writer.add(decoded)
    writer.pass_time(call.requested)
    writer.steps.append(writer.call(call.run, call.tool, plain(call)["args"]))
    return CaseSteps(root.started, writer.request, writer.steps)


def _sequences(history: History, root: RunRow, end: int) -> list[int]:
    select, family = history.index.select, [root]
    for run in family:
        family += select(RunRow, "scope = ? AND parent = ?", root.scope, run.id)
    where = "scope = ? AND run = ? AND sequence < ? AND (decision != 'BLOCK' OR state = 'withheld')"
    rows = [row for run in family for row in select(EntryRow, where, root.scope, run.id, end)]
    rows += select(EntryRow, f"{where} AND kind = 'Fact'", root.scope, "", end)
    rows += select(
        EntryRow, f"{where} AND kind = 'Delegation' AND principal = ?", root.scope, "", end, root.on_behalf_of
    )
    return sorted(row.sequence for row in rows)


class _StepWriter:
    def __init__(self, policy: Policy, root: RunRow) -> None:
        self._policy, self._root, self._now = policy, root, root.started
        self._names: dict[str, str] = {}
        self._running: dict[tuple[str, str], StepData] = {}
        self._held: dict[tuple[str, str], StepData] = {}
        self._latest = ("", "")
        self.steps: list[StepData] = []
        self.request = ""

    def add(self, decoded: DecodedEntry) -> None:
        entry, event, key = decoded.entry, decoded.event, (decoded.run, decoded.entry.call)
        if decoded.erased:
            raise UsageError(f"the run {decoded.run} was erased, so its calls cannot be repeated")
        payload = plain(decoded.private)["payload"] if decoded.private else None
        self.pass_time(entry.time)
        if isinstance(event, events.RunStart) and not entry.code:
            self._start(decoded, event, payload or {})
        elif isinstance(event, events.Intent | events.Execution) and entry.state == "running":
            self.steps.append(self.call(event.run, event.tool, payload))
            self._running[key] = self.steps[-1]
        elif isinstance(event, events.Intent) and entry.change("need"):
            self.steps.append(self.call(event.run, event.tool, payload) | {"expect": "hold"})
            self._held[key], self._latest = self.steps[-1], key
        elif isinstance(event, events.Approval):
            if key != self._latest and key in self._held:  # a step answers the latest hold, which a repeat becomes
                self.steps.append(self._held[key] | {"in": self._names[event.run]})
            self._latest = key
            self.steps.append({"approve" if event.approve else "reject": entry.principal})
        elif isinstance(event, events.Result) and key in self._running:
            self._finish(self._running.pop(key), entry.state, event, payload)
        elif isinstance(event, events.Fact) and (ttl := self._remaining_ttl(entry.time, event.ttl)) is not None:
            given = {name: value for name, value in (payload or {}).items() if value is not None}
            fact = {"from": entry.principal, "set": event.name, **given, **ttl}
            self.steps.append({"fact": fact} | ({"in": self._names[event.run]} if event.run else {}))
        elif isinstance(event, events.Delegation) and (ttl := self._remaining_ttl(entry.time, event.ttl)):
            consent = {"user": entry.principal, "to": event.delegate, "tools": event.tools}
            self.steps.append({"consent": _without_empty(consent | {"resources": event.resources} | ttl)})

    def call(self, run: str, tool: str, args: Any) -> StepData:
        if not isinstance(args, dict):
            raise UsageError(f"the arguments of {tool} are not a JSON object, so a test cannot hold them")
        return _without_empty({"call": tool, "in": self._names[run] if len(self._names) > 1 else "", "args": args})

    def pass_time(self, time: int) -> None:
        if (seconds := (time - self._now) // SECOND) > 0:
            self.steps.append({"wait": f"{seconds}s"})
            self._now += seconds * SECOND

    def _start(self, decoded: DecodedEntry, event: events.RunStart, about: dict[str, str]) -> None:
        name = self._names[event.run] = f"run-{len(self._names) + 1}"
        run = {"name": name, "principal": event.delegate or decoded.entry.principal, **about}
        rights = {key: getattr(event, key) for key in ("purpose", "on_behalf_of", "read_only", "tools", "resources")}
        section = _without_empty(run | rights | (self._remaining_ttl(decoded.entry.time, event.ttl) or {}))
        self.steps.append(
            {"delegate": section, "in": self._names[event.parent]} if event.parent else {"start": section}
        )
        self.request = self.request or about.get("request", "")

    def _finish(self, step: StepData, state: str, event: events.Result, payload: Any) -> None:
        """A result is copied only where the policy learns from it, which keeps private data out of the test."""
        tool = self._policy.tools.get(step["call"])
        if state == "failed":
            step["error"] = "it failed"
        elif state == "succeeded" and tool and (tool.records or tool.clears) and payload is not None:
            step["result"] = payload
        if event.cost and state == "succeeded":
            step["cost"] = event.cost

    def _remaining_ttl(self, given: int, ttl: int) -> StepData | None:
        """Return the `ttl` field for what remains of a time to live at the current step, or None if it has run out."""
        left = (given + ttl - self._now) // 1000
        return {} if not ttl else {"ttl": f"{left}ms"} if left > 0 else None


def _without_empty(section: StepData) -> StepData:
    return {key: value for key, value in section.items() if value}
