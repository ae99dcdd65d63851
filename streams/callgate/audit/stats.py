"""Figures on how well calls are governed and evidenced, counted from the ledger."""

from math import ceil

from msgspec import Struct, field

from callgate.audit.history import History
from callgate.audit.index import RunRow
from callgate.audit.replay import replay
from callgate.errors import PolicyError
from callgate.ledger.reader import LedgerReader
from callgate.policy.load import load
from callgate.records.entries import DecodedEntry, decode_entry
from callgate.records.events import Approval, Effect, Execution, Intent
from callgate.records.times import SECOND

_UNGRANTED = ("effect-without-grant", "effect-twice")
_UNSETTLED = "state IN ('running', 'unknown')"

CallKey = tuple[str, str, str]  # scope, run, call


class Share(Struct):
    count: int = 0
    of: int = 0

    def __str__(self) -> str:
        """Rounded down, so that 100% means all."""
        return f"{1000 * self.count // self.of / 10:g}% ({self.count} of {self.of})" if self.of else "none yet"


class Waits(Struct):
    """From a hold to the approval that completed it, in seconds."""

    approved: int = 0
    rejected: int = 0
    expired: int = 0
    median: float | None = None
    p95: float | None = None
    longest: float | None = None


class Stats(Struct):
    # Of the writes that were started or that a target reported: those that the gate had granted first.
    verdict_before_dispatch: Share = field(default_factory=Share)
    not_enforced: int = 0  # the part of those for which the policy was only observing
    time_to_approval: Waits = field(default_factory=Waits)
    unknown_outcomes: Share = field(default_factory=Share)  # of the started calls that are no longer running
    # Of the finished runs: those with an artifact, an outcome for each started call, and no evidence check failed.
    evidence_complete: Share = field(default_factory=Share)
    replayed: Share = field(default_factory=Share)  # of all entries of the partitions: decided again, with equal result
    replay_difference: str = ""


def stats(history: History, scope: str = "") -> Stats:
    connection, (_, scope) = history.connection, history.within(scope)
    counter = _Counter(history)
    for partition in connection.partitions(scope):
        for block in LedgerReader(connection.log, connection.partition_ref(partition)).blocks():
            for decoded in (decode_entry(leaf, None) for leaf in block.body.entries):
                if scope in ("", decoded.scope):
                    counter.add(decoded)
    found = counter.finish()
    found.evidence_complete = _evidence(history, scope)
    report = replay(connection)
    [(indexed,)] = history.index.query("SELECT count(*) FROM entries")
    found.replayed = Share(report.decisions.decided, max(report.entries, indexed))
    found.replay_difference = report.difference
    return found


class _Counter:
    def __init__(self, history: History) -> None:
        self._history, self._stats = history, Stats()
        self._reads: dict[bytes, frozenset[str]] = {}
        self._held: dict[CallKey, int] = {}
        self._running: dict[CallKey, tuple[bool, bool]] = {}  # whether it is consequential, and only observed
        self._unknown: set[CallKey] = set()
        self._waits: list[int] = []

    def add(self, decoded: DecodedEntry) -> None:
        entry, event = decoded.entry, decoded.event
        key = decoded.scope, decoded.run, entry.call
        if isinstance(event, Effect) and entry.code in _UNGRANTED:
            self._stats.verdict_before_dispatch.of += 1
        elif entry.change("need"):
            self._held[key] = entry.time
        elif key in self._held and entry.state not in ("held", "none"):
            self._answered(decoded, entry.time - self._held.pop(key))
        if isinstance(event, Intent | Execution) and (entry.decision, entry.state) == ("ALLOW", "running"):
            self._running[key] = event.tool not in self._read_tools(decoded), bool(entry.change("observed"))
            self._count(key, 1)
        elif key in self._running and entry.state == "unknown":
            self._unknown.add(key)
        elif key in self._running and entry.state not in ("running", "none"):
            if entry.state == "not_started":
                self._count(key, -1)
            self._unknown.discard(key)
            del self._running[key]

    def finish(self) -> Stats:
        found, waits = self._stats, sorted(self._waits)
        found.unknown_outcomes.count = len(self._unknown)
        found.unknown_outcomes.of -= len(self._running) - len(self._unknown)
        if waits:
            times = found.time_to_approval
            times.median, times.p95, times.longest = (waits[ceil(q * len(waits)) - 1] / SECOND for q in (0.5, 0.95, 1))
        return found

    def _count(self, key: CallKey, step: int) -> None:
        consequential, observed = self._running[key]
        self._stats.unknown_outcomes.of += step
        if consequential:
            self._stats.verdict_before_dispatch.count += step
            self._stats.verdict_before_dispatch.of += step
            self._stats.not_enforced += step * observed

    def _answered(self, decoded: DecodedEntry, waited: int) -> None:
        state, times = decoded.entry.state, self._stats.time_to_approval
        if state == "approved" and isinstance(decoded.event, Approval):
            times.approved += 1
            self._waits.append(waited)
        times.rejected += state == "rejected"
        times.expired += state == "expired"

    def _read_tools(self, decoded: DecodedEntry) -> frozenset[str]:
        """Under a policy that can no longer be read, every tool counts as consequential."""
        digest = decoded.entry.policy
        if digest not in self._reads:
            source = next(
                (each.source for each in self._history.policies(decoded.scope) if each.digest == digest), None
            )
            try:
                tools = load(source).tools if source else {}
            except PolicyError:
                tools = {}
            self._reads[digest] = frozenset(name for name, tool in tools.items() if tool.effect == "read")
        return self._reads[digest]


def _evidence(history: History, scope: str) -> Share:
    condition, value = history.within(scope)
    lacking = set()
    for run in history.index.query(f"SELECT run, scope FROM calls WHERE {_UNSETTLED} AND {condition}", value):
        while (row := history.find_run(*run)).parent:
            run = row.parent, row.scope
        lacking.add(run)
    share = Share()
    for row in history.index.select(RunRow, f"ended > 0 AND parent = '' AND {condition}", value):
        artifact = None if (row.id, row.scope) in lacking else history.artifact(row)
        share.count += artifact is not None and artifact.evidence.status != "FAIL"
        share.of += 1
    return share
