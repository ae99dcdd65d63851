"""Collects the entries and the policy that tell an operator why a call or an event was decided as it was."""

from typing import Any

from msgspec import Struct

from callgate.audit.history import History, PolicyVersion
from callgate.audit.index import CallRow, EntryRow
from callgate.audit.json_views import plain, plain_entry
from callgate.errors import UsageError
from callgate.records.calls import Call
from callgate.records.entries import DecodedEntry
from callgate.records.events import Approval, Resolution

_MOST = 20
_OTHERS = 5


class Explanation(Struct):
    call: Call | None  # None where the event was refused before it could become one
    policy: PolicyVersion | None
    decoded_entries: list[DecodedEntry]
    calls: list[CallRow] = []  # for a run, those that its entries are about; for a call, the run's other refused ones

    @staticmethod
    def note(decoded: DecodedEntry) -> str:
        """Return the note that an approver, or an admin who settled an outcome, attached to this entry."""
        if not (decoded.private and isinstance(decoded.event, Approval | Resolution)):
            return ""
        payload = plain({"payload": decoded.private.payload})["payload"]
        return str(payload.get("note", "")) if isinstance(payload, dict) else ""

    def plain(self) -> dict[str, Any]:
        policy = self.policy and {"version": self.policy.version, "digest": self.policy.digest.hex()}
        entries = [
            plain_entry(each) | {"reasons": plain(each.reasons), "note": self.note(each)}
            for each in self.decoded_entries
        ]
        return {"call": plain(self.call), "policy": policy, "entries": entries}


def explain(history: History, name: str = "", scope: str = "", run: str = "") -> Explanation:
    """`name` is a call's id, a run's, or a tool's name for its latest call. Without one, it is the latest refusal."""
    condition, value = history.within(scope)
    select, call = history.index.select, None
    calls: list[CallRow] = []
    if not name:
        refused = select(
            EntryRow, f"decision = 'BLOCK' AND {condition} ORDER BY time DESC, sequence DESC LIMIT 1", value
        )
        if not refused:
            raise UsageError("nothing has been refused yet: name a call, from `callgate runs RUN`")
        if refused[0].state != "none":
            return explain(history, refused[0].call, refused[0].scope, refused[0].run)
        decoded_entries = history.decoded_entries(refused[0].partition, [refused[0].sequence])
    elif select(CallRow, f"id = ? AND ? IN ('', run) AND {condition} LIMIT 1", name, run, value):
        row = history.find_call(name, scope, run)
        decoded_entries = history.entries_of(row)
        call = history.joined(row, decoded_entries)
        if row.state == "blocked":
            where = "scope = ? AND run = ? AND id != ? AND state = 'blocked' ORDER BY sequence DESC LIMIT ?"
            calls = select(CallRow, where, row.scope, row.run, row.id, _OTHERS)[::-1]
    else:
        where = f"(call = ? OR run = ?) AND decision != 'ALLOW' AND {condition} ORDER BY time DESC LIMIT {_MOST}"
        rows = sorted(select(EntryRow, where, name, name, value), key=lambda row: row.sequence)
        if not rows:
            where = f"tool = ? AND ? IN ('', run) AND {condition} ORDER BY requested DESC, sequence DESC LIMIT 1"
            if latest := select(CallRow, where, name, run, value):
                return explain(history, latest[0].id, latest[0].scope, latest[0].run)
            raise UsageError(
                f"the ledger has no call {name}, no call of such a tool, and no refusal in such a run: "
                "`callgate runs` lists the runs, and `callgate runs RUN` their calls"
            )
        where = "id = ? AND run = ? AND scope = ?"
        calls = [found for row in rows for found in select(CallRow, where, row.call, row.run, row.scope)]
        decoded_entries = [history.decoded_entries(row.partition, [row.sequence])[0] for row in rows]
    digest = call.policy if call else decoded_entries[-1].entry.policy
    versions = history.policies(decoded_entries[-1].scope) if digest else []
    used = [each for each in versions if each.digest == digest and each.time <= decoded_entries[-1].entry.time]
    return Explanation(call, used[-1] if used else None, decoded_entries, calls)
