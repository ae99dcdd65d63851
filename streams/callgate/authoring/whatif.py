"""Finds the decisions that a candidate policy would have changed, in the log or in recorded runs."""

from collections.abc import Iterable

from msgspec import Struct, json
from msgspec.structs import replace

from callgate.authoring.playback import PlayedCall, play
from callgate.authoring.shadow import Shadow
from callgate.authoring.simulation import Simulation
from callgate.client.connection import Connection
from callgate.errors import UsageError
from callgate.importers.model import Recording
from callgate.ledger.gate_view import whole_state
from callgate.ledger.reader import LedgerReader
from callgate.policy.rulings import PolicySource
from callgate.processors.gate.state import GateState
from callgate.records.entries import DecodedEntry
from callgate.records.events import Execution, Intent, Result
from callgate.records.ledger import Decision
from callgate.verify.decisions import Progress

_STRICTNESS = {"ALLOW": 0, "APPROVAL_REQUIRED": 1, "BLOCK": 2}


class ChangedDecision(Struct):
    scope: str
    run: str
    call: str
    what: str  # a tool, a tool's result, or another kind of event
    before: Decision
    after: Decision
    reason: str


class WhatIfReport(Struct):
    calls: int = 0
    not_judged: int = 0  # calls whose values were masked or erased
    other_scopes: list[str] = []  # those with a policy of their own
    changes: dict[str, list[ChangedDecision]] = {}  # by rule

    def add(self, stricter: DecodedEntry | None, changed: ChangedDecision) -> None:
        """List the change under the rule behind the stricter of the two answers."""
        first = stricter.private.reasons[:1] if stricter and stricter.private else []
        rule = (first and first[0].rule) or (stricter.entry.code if stricter else "no approval needed")
        changed.reason = first[0].message if first else ""
        self.changes.setdefault(rule, []).append(changed)


def over_log(
    connection: Connection, source: PolicySource, scope: str = "", since: int = 0, progress: Progress = lambda _: None
) -> WhatIfReport:
    """Compare the log with what `source` would have decided, had it always been the scope's policy or the default one.

    Calls before `since` are not listed, but they count towards its limits, facts and labels.
    """
    scope, report, log = connection.within(scope), WhatIfReport(), connection.log
    for partition in connection.partitions(scope):
        state = whole_state(connection.view(partition))
        others = [] if scope else [name for name, known in list(state.scopes.items()) if name and known.policies]
        report.other_scopes += others
        reader = LedgerReader(log, connection.partition_ref(partition))
        shadow, changed = Shadow(reader.partition_ref, replace(source, protect=_protected(state, scope))), set()
        log.run(reader.keyring.honour_deletions())
        for counted in reader.blocks():
            for before in log.run(reader.decoded_entries(counted)):
                chosen = before.scope in ("", scope) if scope else before.scope not in others
                shadowed = shadow.take(before, chosen)
                if not chosen or before.entry.time < since:
                    continue
                report.calls += shadowed.is_new
                report.not_judged += shadowed.is_new and shadowed.after is None
                call = before.entry.call or getattr(before.event, "call", "")
                key = (before.scope, before.run, call or before.entry.sequence)
                if shadowed.after and shadowed.after.entry.decision != before.entry.decision and key not in changed:
                    changed.add(key)
                    was, now = before.entry.decision, shadowed.after.entry.decision
                    stricter = (shadowed.cause or shadowed.after) if _STRICTNESS[now] > _STRICTNESS[was] else before
                    report.add(stricter, ChangedDecision(*key[:2], call, _what(before, shadowed.tool), was, now, ""))
            progress(len(counted.body.entries))
    if not report.calls and not report.changes:
        hint = f": add --scope and one of {', '.join(report.other_scopes)}" if report.other_scopes else ""
        hint = hint or (": check --scope and --since" if scope or since else ": run an agent first, or give recordings")
        raise UsageError(f"the log has no call that this policy would have decided{hint}")
    return report


def over_recordings(
    source: PolicySource,
    recordings: Iterable[Recording],
    now: int,
    principal: str = "",
    baseline: PolicySource | None = None,
) -> WhatIfReport:
    """Compare the candidate's decisions with what the recordings show or, given a baseline, with that policy's."""
    report, candidate = WhatIfReport(), Simulation(source, now)
    old = Simulation(baseline, now) if baseline else None
    principal = principal or _only_agent(candidate)
    for recording in recordings:
        earlier = {each.call.id: each for each in play(recording, old, principal)} if old else {}
        for played in play(recording, candidate, principal):
            report.calls += 1
            _compare(report, recording.id, earlier.get(played.call.id), played)
        for simulation in filter(None, (candidate, old)):
            simulation.decoded_entries.clear()
    return report


def _compare(report: WhatIfReport, run: str, before: PlayedCall | None, after: PlayedCall) -> None:
    call, now = after.call, after.asked.entry.decision
    recorded: Decision = "APPROVAL_REQUIRED" if call.approvals or call.status == "held" else "ALLOW"
    was = before.asked.entry.decision if before else recorded
    if was != now:
        stricter = after.asked if _STRICTNESS[now] > _STRICTNESS[was] else before.asked if before else None
        report.add(stricter, ChangedDecision("", run, call.id, call.tool, was, now, ""))
    elif after.reported:
        was, now = (
            before.reported.entry.decision if before and before.reported else "ALLOW",
            after.reported.entry.decision,
        )
        if was != now:
            stricter = before.reported if before and now == "ALLOW" else after.reported
            report.add(stricter, ChangedDecision("", run, call.id, f"result of {call.tool}", was, now, ""))


def _only_agent(simulation: Simulation) -> str:
    policy = simulation.policy
    able = [
        name for name, roles in policy.principals.items() if any(policy.could_allow(roles, t) for t in policy.tools)
    ]
    if len(able) != 1:
        raise UsageError(f"say who made the recorded calls: add --as and one of {', '.join(able or policy.principals)}")
    return able[0]


def _protected(state: GateState, scope: str) -> list[str]:
    """Return the paths of callgate's own files that the applied policy protects. A policy's file does not name them."""
    policy = state.governing_of(scope).policy
    return json.decode(policy, type=PolicySource).protect if policy else []


def _what(decoded: DecodedEntry, tool: str) -> str:
    event = decoded.event
    if isinstance(event, Intent | Execution):
        return event.tool
    return f"result of {tool}" if isinstance(event, Result) else f"{type(event).__name__} by {decoded.entry.principal}"
