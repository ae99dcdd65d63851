"""An index of the ledger, for looking things up. It can be deleted at any time, and is rebuilt from the log.

It holds only what is public. Values are fetched from the ledger when they are asked for, so erasing a run
leaves nothing here to clear.
"""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any, TypeVar

from msgspec import Struct, msgpack

from callgate.client.connection import Connection
from callgate.ledger.publisher import unseal
from callgate.ledger.reader import LedgerReader, Position
from callgate.log.sqlite.database import Database
from callgate.proof.outputs import ARTIFACTS
from callgate.records import events
from callgate.records.artifacts import AssuranceArtifact
from callgate.records.entries import DecodedEntry, decode_entry
from callgate.records.times import DAY, HOUR, SECOND

R = TypeVar("R", bound=Struct)

LAYOUT = 3
# Tallies are kept for periods of these lengths. 0 stands for all time.
WIDTHS = (60 * SECOND, HOUR, DAY, 0)

_SCHEMA = (
    "CREATE TABLE progress (partition INTEGER PRIMARY KEY, position BLOB, artifacts INTEGER)",
    "CREATE TABLE blocks (partition, first, offset, PRIMARY KEY (partition, first)) WITHOUT ROWID",
    "CREATE TABLE entries (partition, sequence, time, scope, run, call, kind, principal, decision, code, state,"
    " sent, PRIMARY KEY (partition, sequence)) WITHOUT ROWID",
    "CREATE INDEX entries_of_run ON entries (scope, run, sequence)",
    "CREATE INDEX entries_of_call ON entries (call, scope, run, sequence) WHERE call != ''",
    "CREATE INDEX refusals ON entries (time, sequence) WHERE decision = 'BLOCK'",
    "CREATE INDEX refusals_of_scope ON entries (scope, time, sequence) WHERE decision = 'BLOCK'",
    "CREATE INDEX policies ON entries (scope, run, decision) WHERE kind = 'PolicyChange'",
    "CREATE TABLE runs (scope, id, partition, sequence, principal, on_behalf_of, purpose, parent, started,"
    " ended DEFAULT 0, erased DEFAULT 0, calls DEFAULT 0, status DEFAULT '', verdict DEFAULT '', artifact DEFAULT -1,"
    " artifact_number DEFAULT -1, entries DEFAULT 0, kinds DEFAULT ' ', running DEFAULT 0, ended_by DEFAULT '',"
    " UNIQUE (id, scope))",
    "CREATE INDEX runs_by_time ON runs (started)",
    *(f"CREATE INDEX runs_by_{name} ON runs ({name}, started)" for name in ("scope", "principal", "status", "verdict")),
    "CREATE TABLE calls (scope, run, id, partition, sequence, tool, principal, state, decision, code, rules,"
    " requested, time, hold, deadline, trace, UNIQUE (id, run, scope))",
    "CREATE INDEX calls_of_run ON calls (scope, run, sequence)",
    "CREATE INDEX calls_by_state ON calls (state, requested)",
    # By time: decision, rule and refusal. For all time only: state (how many calls are in it now), artifact and entry.
    "CREATE TABLE tallies (width, kind, start, scope, name, count, PRIMARY KEY (width, kind, start, scope, name))"
    " WITHOUT ROWID",
)


class EntryRow(Struct):
    partition: int
    sequence: int
    time: int
    scope: str
    run: str
    call: str
    kind: str
    principal: str
    decision: str
    code: str
    state: str
    sent: int  # the time that its event signed


class RunRow(Struct):
    scope: str
    id: str
    partition: int
    sequence: int  # of the entry that started it
    principal: str
    on_behalf_of: str
    purpose: str
    parent: str
    started: int
    ended: int
    erased: int
    calls: int
    status: str
    verdict: str
    artifact: int  # the offset of its latest, or -1
    artifact_number: int
    entries: int
    kinds: str  # of its entries, each between spaces
    running: int  # how many of its calls
    ended_by: str  # the kind of the entry that ended it


class CallRow(Struct):
    scope: str
    run: str
    id: str
    partition: int
    sequence: int  # of its first entry
    tool: str
    principal: str
    state: str
    decision: str
    code: str
    rules: str  # one a line
    requested: int
    time: int
    hold: int  # the entry that last held it, or -1
    deadline: int
    trace: str


TABLES: dict[type[Struct], str] = {EntryRow: "entries", RunRow: "runs", CallRow: "calls"}


class Index:
    def __init__(self, connection: Connection, folder: Path) -> None:
        self.connection = connection
        self.path = folder / f"index-{LAYOUT}-{connection.trust.deployment.hex()[:16]}.db"
        self._db = Database(self.path, LAYOUT, _SCHEMA, disposable=True)
        self._reader = Database(self.path, LAYOUT, _SCHEMA, disposable=True)  # a look-up never waits for an update
        self._tallies: Counter[tuple[int, str, int, str, str]] = Counter()
        self._run_entries: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        self._running: Counter[tuple[str, str]] = Counter()

    def update(self) -> None:
        """Take in what the log has gained."""
        self.connection.transport.refresh()
        partitions = self.connection.partitions(self.connection.credentials.scope)
        # All are checked first, since one that is of another history empties the index of all.
        for partition in partitions:
            with self._db:
                self._resume(partition)
        for partition in partitions:
            while self.advance(partition):
                pass

    def select(self, row: type[R], where: str = "1", *values: Any) -> list[R]:
        """`where` is SQL that we wrote, and may go on to order and limit. Anything from outside goes in `values`."""
        return [row(*each) for each in self.query(f"SELECT * FROM {TABLES[row]} WHERE {where}", *values)]

    def query(self, sql: str, *values: Any) -> list[Any]:
        return self._reader.read(sql, values, list)

    def close(self) -> None:
        self._reader.close()
        self._db.close()

    def advance(self, partition: int) -> bool:
        """Index the next records of the ledger or, once it is all in, of `artifacts`. Return whether there were any.

        The database's write lock keeps two updaters apart.
        """
        log, partition_ref, db = self.connection.log, self.connection.partition_ref(partition), self._db
        with db:
            self._tallies.clear()
            self._run_entries.clear()
            self._running.clear()
            reader, offset = self._resume(partition)
            # Read before the ledger, so that no artifact comes ahead of its run.
            artifacts = log.run(log.read("artifacts", partition, offset))
            blocks = log.run(log.read("ledger", partition, reader.position.offset))
            for record in blocks:
                first = reader.head.size
                if counted := reader.accept(record):
                    db.execute("INSERT INTO blocks VALUES (?, ?, ?)", (partition, first, record.offset))
                    for leaf in counted.body.entries:
                        self._add(partition, decode_entry(leaf, None))
            for record in () if blocks else artifacts:
                offset, artifact = record.offset + 1, unseal(partition_ref, ARTIFACTS, record)
                if isinstance(artifact, AssuranceArtifact):
                    self._add_artifact(artifact, record.offset)
            if blocks or artifacts:
                self._save_counts()
                position = msgpack.encode(reader.position)
                db.execute("REPLACE INTO progress VALUES (?, ?, ?)", (partition, position, offset))
        return bool(blocks or artifacts)

    def _resume(self, partition: int) -> tuple[LedgerReader, int]:
        """Return a ledger reader and the `artifacts` offset to go on from. A log restored to before them empties the
        index.
        """
        log, partition_ref, execute = self.connection.log, self.connection.partition_ref(partition), self._db.execute
        if saved := execute("SELECT position, artifacts FROM progress WHERE partition = ?", (partition,)).fetchone():
            reader = LedgerReader(log, partition_ref, msgpack.decode(saved[0], type=Position))
            if log.run(reader.still_holds(reader.position)) and saved[1] <= log.run(log.end("artifacts", partition)):
                return reader, saved[1]
            for (table,) in execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
                execute(f"DELETE FROM {table}")
        return LedgerReader(log, partition_ref), 0

    def _add(self, partition: int, decoded: DecodedEntry) -> None:
        entry, event, scope, run, execute = decoded.entry, decoded.event, decoded.scope, decoded.run, self._db.execute
        # An event from an unknown signer may name any run, so it is not indexed under that run.
        if isinstance(event, events.Event) and not entry.principal:
            run = ""
        call = entry.call or (getattr(event, "call", "") if run else "")
        kind = type(event).__name__
        # An event may sign any number as its time.
        sent = (
            event.time if isinstance(event, events.Event) and abs(event.time - entry.time) < 365 * DAY else entry.time
        )
        what = (kind, entry.principal, entry.decision, entry.code, entry.state, sent)
        execute(
            "INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (partition, entry.sequence, entry.time, scope, run, call, *what),
        )
        self._tallies[0, "entry", 0, scope, ""] += 1
        self._run_entries[run, scope][kind] += 1
        if entry.state != "none":
            self._add_call(partition, decoded)
        elif entry.decision != "ALLOW":
            return
        elif isinstance(event, events.RunStart) and not entry.code:
            about = (event.delegate or entry.principal, event.on_behalf_of, event.purpose, event.parent)
            self._run_entries[run, scope] = Counter([kind])
            execute(
                "REPLACE INTO runs (scope, id, partition, sequence, principal, on_behalf_of, purpose, parent, started)"
                " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (scope, run, partition, entry.sequence, *about, entry.time),
            )
        elif decoded.is_erasure:
            execute("UPDATE runs SET erased = ? WHERE id = ? AND scope = ?", (entry.time, run, scope))
        elif entry.change("end"):
            execute(
                "UPDATE runs SET ended = ?, ended_by = ? WHERE id = ? AND scope = ?", (entry.time, kind, run, scope)
            )

    def _add_call(self, partition: int, decoded: DecodedEntry) -> None:
        entry, event, scope, execute = decoded.entry, decoded.event, decoded.scope, self._db.execute
        key, rules = (entry.call, decoded.run, scope), "\n".join(entry.rules)
        [before] = execute("SELECT state FROM calls WHERE id = ? AND run = ? AND scope = ?", key).fetchone() or [""]
        decided, hold = isinstance(event, events.Intent | events.Execution), -1
        if before == entry.state:
            if entry.deadline:  # one of several approvals can move it
                execute("UPDATE calls SET deadline = ? WHERE id = ? AND run = ? AND scope = ?", (entry.deadline, *key))
            return
        if entry.state == "held":
            hold = entry.sequence
        if before:
            execute(
                "UPDATE calls SET state = ?1, time = ?2, code = iif(?3 OR ?4 != '', ?4, code), hold = max(hold, ?7),"
                " decision = iif(?3, ?5, decision), rules = iif(?3, ?6, rules), deadline = ?8"
                " WHERE id = ?9 AND run = ?10 AND scope = ?11",
                (entry.state, entry.time, decided, entry.code, entry.decision, rules, hold, entry.deadline, *key),
            )
            self._tallies[0, "state", 0, scope, before] -= 1
        elif isinstance(event, events.Intent):
            what = (event.tool, entry.principal, entry.state, entry.decision, entry.code, rules)
            when = (entry.time, entry.time, hold, entry.deadline, event.trace[:64])
            insert = f"INSERT INTO calls VALUES (?{', ?' * 15})"
            execute(insert, (*reversed(key), partition, entry.sequence, *what, *when))
            execute("UPDATE runs SET calls = calls + 1 WHERE id = ? AND scope = ?", key[1:])
        else:
            return
        self._tallies[0, "state", 0, scope, entry.state] += 1
        self._running[decoded.run, scope] += (entry.state == "running") - (before == "running")
        # Claiming what was allowed is no second verdict.
        if decided and (before, entry.state) != ("granted", "running"):
            names = [("decision", entry.decision), *(("rule", rule) for rule in entry.rules)]
            names += [("refusal", entry.code)] if entry.decision == "BLOCK" else []
            for width in WIDTHS:
                start = entry.time // width * width if width else 0
                self._tallies.update((width, kind, start, scope, name) for kind, name in names)

    def _add_artifact(self, artifact: AssuranceArtifact, offset: int) -> None:
        """An old artifact that is published again must not replace the one that superseded it."""
        self._tallies[0, "artifact", 0, artifact.scope, artifact.verdict] += self._db.execute(
            "UPDATE runs SET status = ?, verdict = ?, artifact = ?, artifact_number = ?4"
            " WHERE id = ? AND scope = ? AND artifact_number < ?4",
            (artifact.status, artifact.verdict, offset, artifact.sequence, artifact.run_id, artifact.scope),
        ).rowcount

    def _save_counts(self) -> None:
        add = "INSERT INTO tallies VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET count = count + excluded.count"
        for key, count in self._tallies.items():
            self._db.execute(add, (*key, count))
        count_in = (
            "UPDATE runs SET entries = entries + ?1, running = running + ?2,"
            " kinds = iif(instr(kinds, ' ' || ?3 || ' '), kinds, kinds || ?3 || ' ') WHERE id = ?4 AND scope = ?5"
        )
        for run, kinds in self._run_entries.items():
            for kind, count in kinds.items():
                self._db.execute(count_in, (count, self._running.pop(run, 0), kind, *run))
