"""Drift: where this version of callgate would treat an honest record differently from the version that wrote it.

Patterns and parsers change with every release, so a difference that they explain is not tampering. But a dishonest gate
could name a version that never existed, to pass off a finding that it hid. So drift is always listed, and drift that
would have stopped a call that ran, or failed a run that passed, fails the check.
"""

from msgspec import Struct

from callgate.records.artifacts import AssuranceArtifact
from callgate.records.entries import DecodedEntry
from callgate.records.ledger import Entry

_LISTED = 10_000


class DriftedEntry(Struct):
    """One entry, or the artifact that was made at it, with what was recorded and what this version makes of it."""

    partition: int
    entry: int
    scope: str
    run: str
    call: str
    tool: str
    version: str  # as the entry names it
    recorded: str
    today: str
    would_stop: bool


class Drift(Struct):
    count: int = 0
    would_stop: int = 0
    entries: list[DriftedEntry] = []  # the first 10,000, and as many again of those that would have been stopped

    def add_decision(self, partition: int, decoded: DecodedEntry, today: Entry) -> None:
        entry = decoded.entry
        would_stop = (entry.decision, entry.state) == ("ALLOW", "running") and today.decision != "ALLOW"
        recorded, now = _outcome(entry), _outcome(today)
        what = recorded, now if now != recorded else f"{now}, with other effects"
        self._add(DriftedEntry(partition, *_about(decoded), f"inspection {entry.inspection}", *what, would_stop))

    def add_artifact(self, decoded: DecodedEntry, published: AssuranceArtifact, today: AssuranceArtifact) -> None:
        would_fail = today.verdict == "FAIL" and published.verdict != "FAIL"
        now = today.verdict if today.verdict != published.verdict else f"{today.verdict}, with other findings"
        version = f"assurance {decoded.entry.assurance}"
        self._add(DriftedEntry(published.partition, *_about(decoded), version, published.verdict, now, would_fail))

    def _add(self, drifted: DriftedEntry) -> None:
        self.count += 1
        self.would_stop += drifted.would_stop
        if self.count <= _LISTED or (drifted.would_stop and self.would_stop <= _LISTED):
            self.entries.append(drifted)


def _about(decoded: DecodedEntry) -> tuple[int, str, str, str, str]:
    return decoded.entry.sequence, decoded.scope, decoded.run, decoded.entry.call, getattr(decoded.event, "tool", "")


def _outcome(entry: Entry) -> str:
    notes = [entry.code, *(change.op for change in entry.changes if change.op in ("masked", "unverified"))]
    outcome = entry.decision if entry.state == "none" else f"{entry.decision} {entry.state}"
    return f"{outcome} ({', '.join(filter(None, notes))})" if any(notes) else outcome
