"""What a candidate policy would have decided otherwise, over the log or over recorded runs."""

from collections.abc import Iterable

from msgspec import Struct, json
from msgspec.structs import replace

from callgate.authoring.playback import Played, play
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


class Changed(Struct):
    scope: str
    run: str
    call: str
    what: str  # a tool, a tool's result, or another kind of event
    before: Decision
    after: Decision
    reason: str


class Outlook(Struct):
    calls: int = 0
    not_judged: int = 0  # calls whose values were masked or erased
    other_scopes: list[str] = []  # those with a policy of their own
    changes: dict[str, list[Changed]] = {}  # by rule

    def add(self, stricter: DecodedEntry | None, changed: Changed) -> None:
        """It goes under the rule that the stricter of the two answers came from."""
        first = stricter.private.reasons[:1] if stricter and stricter.private else []
        rule = (first and first[0].rule) or (stricter.entry.code if stricter else "no approval needed")
        changed.reason = first[0].message if first else ""
        self.changes.setdefault(rule, []).append(changed)


def over_log(
    connection: Connection, source: PolicySource, scope: str = "", since: int = 0, progress: Progress = lambda _: None
) -> Outlook:
    """As if it had always been this scope's policy or, with none named, the default. Calls before `since` only count
    towards its limits, facts and labels.
    """
    scope, outlook, log = connection.within(scope), Outlook(), connection.log
    for partition in connection.partitions(scope):
        state = whole_state(connection.view(partition))
        others = [] if scope else [name for name, known in list(state.scopes.items()) if name and known.policies]
        outlook.other_scopes += others
        reader = LedgerReader(log, connection.partition_ref(partition))
        shadow, changed = Shadow(reader.partition_ref, replace(source, protect=_protected(state, scope))), set()
        log.run(reader.keyring.honour_deletions())
        for counted in reader.blocks():
            for before in log.run(reader.decoded_entries(counted)):
                chosen = before.scope in ("", scope) if scope else before.scope not in others
                seen = shadow.take(before, chosen)
                if not chosen or before.entry.time < since:
                    continue
                outlook.calls += seen.is_new
                outlook.not_judged += seen.is_new and seen.after is None
                call = before.entry.call or getattr(before.event, "call", "")
                key = (before.scope, before.run, call or before.entry.sequence)
                if seen.after and seen.after.entry.decision != before.entry.decision and key not in changed:
                    changed.add(key)
                    was, now = before.entry.decision, seen.after.entry.decision
                    stricter = (seen.cause or seen.after) if _STRICTNESS[now] > _STRICTNESS[was] else before
                    outlook.add(stricter, Changed(*key[:2], call, _what(before, seen.tool), was, now, ""))
            progress(len(counted.body.entries))
    if not outlook.calls and not outlook.changes:
        hint = f": add --scope and one of {', '.join(outlook.other_scopes)}" if outlook.other_scopes else ""
        hint = hint or (": check --scope and --since" if scope or since else ": run an agent first, or give recordings")
        raise UsageError(f"the log has no call that this policy would have decided{hint}")
    return outlook


def over_recordings(
    source: PolicySource,
    recordings: Iterable[Recording],
    now: int,
    principal: str = "",
    baseline: PolicySource | None = None,
) -> Outlook:
    """Against what the recordings show or, with a baseline, what that policy makes of them."""
    outlook, candidate = Outlook(), Simulation(source, now)
    old = Simulation(baseline, now) if baseline else None
    principal = principal or _only_agent(candidate)
    for recording in recordings:
        earlier = {each.call.id: each for each in play(recording, old, principal)} if old else {}
        for played in play(recording, candidate, principal):
            outlook.calls += 1
            _compare(outlook, recording.id, earlier.get(played.call.id), played)
        for simulation in filter(None, (candidate, old)):
            simulation.decoded_entries.clear()
    return outlook


def _compare(outlook: Outlook, run: str, before: Played | None, after: Played) -> None:
    call, now = after.call, after.asked.entry.decision
    recorded: Decision = "APPROVAL_REQUIRED" if call.approvals or call.status == "held" else "ALLOW"
    was = before.asked.entry.decision if before else recorded
    if was != now:
        stricter = after.asked if _STRICTNESS[now] > _STRICTNESS[was] else before.asked if before else None
        outlook.add(stricter, Changed("", run, call.id, call.tool, was, now, ""))
    elif after.reported:
        was, now = (
            before.reported.entry.decision if before and before.reported else "ALLOW",
            after.reported.entry.decision,
        )
        if was != now:
            stricter = before.reported if before and now == "ALLOW" else after.reported
            outlook.add(stricter, Changed("", run, call.id, f"result of {call.tool}", was, now, ""))


def _only_agent(simulation: Simulation) -> str:
    policy = simulation.policy
    able = [
        name for name, roles in policy.principals.items() if any(policy.could_allow(roles, t) for t in policy.tools)
    ]
    if len(able) != 1:
        raise UsageError(f"say who made the recorded calls: add --as and one of {', '.join(able or policy.principals)}")
    return able[0]


def _protected(state: GateState, scope: str) -> list[str]:
    """Where callgate's own files are is no part of a policy's file."""
    policy = state.governing_of(scope).policy
    return json.decode(policy, type=PolicySource).protect if policy else []


def _what(decoded: DecodedEntry, tool: str) -> str:
    event = decoded.event
    if isinstance(event, Intent | Execution):
        return event.tool
    return f"result of {tool}" if isinstance(event, Result) else f"{type(event).__name__} by {decoded.entry.principal}"
