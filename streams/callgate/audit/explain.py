"""Why something was decided as it was, for an operator."""

from typing import Any

from msgspec import Struct

from callgate.audit.history import History, PolicyVersion
from callgate.audit.index import CallRow, EntryRow
from callgate.audit.views import plain, plain_posting
from callgate.errors import UsageError
from callgate.processors.gate.codes import explain_code
from callgate.records.calls import Call
from callgate.records.ledger import Posting, Reason

_MOST = 20


class Explanation(Struct):
    call: Call | None  # None where the event was refused before it could become one
    policy: PolicyVersion | None
    postings: list[Posting]

    @staticmethod
    def reasons(posting: Posting) -> list[Reason]:
        if posting.private:
            return posting.private.reasons
        return [explain_code(posting.entry.code)] if posting.entry.code else []

    def plain(self) -> dict[str, Any]:
        policy = self.policy and {"version": self.policy.version, "digest": self.policy.digest.hex()}
        entries = [plain_posting(each) | {"reasons": plain(self.reasons(each))} for each in self.postings]
        return {"call": plain(self.call), "policy": policy, "entries": entries}


def explain(history: History, name: str = "", scope: str = "", run: str = "") -> Explanation:
    """`name` is a call's id or a run's. Without one, it is the latest refusal."""
    condition, value = history.within(scope)
    select, call = history.index.select, None
    if not name:
        refused = select(
            EntryRow, f"decision = 'BLOCK' AND {condition} ORDER BY time DESC, sequence DESC LIMIT 1", value
        )
        if not refused:
            raise UsageError("nothing has been refused yet: name a call, from `callgate runs RUN`")
        if refused[0].state != "none":
            return explain(history, refused[0].call, refused[0].scope, refused[0].run)
        postings = history.postings(refused[0].partition, [refused[0].sequence])
    elif select(CallRow, f"id = ? AND ? IN ('', run) AND {condition} LIMIT 1", name, run, value):
        row = history.find_call(name, scope, run)
        postings = history.postings_of(row)
        call = history.joined(row, postings)
    else:
        where = f"(call = ? OR run = ?) AND decision != 'ALLOW' AND {condition} ORDER BY time DESC LIMIT {_MOST}"
        rows = sorted(select(EntryRow, where, name, name, value), key=lambda row: row.sequence)
        if not rows:
            raise UsageError(f"the ledger has no call {name}, and no refusal in a run of that id")
        postings = [history.postings(row.partition, [row.sequence])[0] for row in rows]
    digest = call.policy if call else postings[-1].entry.policy
    versions = history.policies(postings[-1].scope) if digest else []
    used = [each for each in versions if each.digest == digest and each.time <= postings[-1].entry.time]
    return Explanation(call, used[-1] if used else None, postings)
