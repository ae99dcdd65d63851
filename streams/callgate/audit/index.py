"""An index of the ledger, for looking things up. It can be deleted at any time, and is rebuilt from the log.

It holds only what is public. Values are fetched from the ledger when they are asked for, so erasing a run
leaves nothing here to clear.
"""

from pathlib import Path
from typing import Any, TypeVar

from msgspec import Struct, msgpack

from callgate.client.connection import Connection
from callgate.log.database import Database
from callgate.processors.fold import ARTIFACTS
from callgate.records import events
from callgate.records.artifacts import AssuranceArtifact
from callgate.records.ledger import Posting
from callgate.worker.outlet import unseal
from callgate.worker.reader import LedgerReader, Position, posting_of

R = TypeVar("R", bound=Struct)

LAYOUT = 1
_SCHEMA = (
    "CREATE TABLE progress (partition INTEGER PRIMARY KEY, position BLOB, artifacts INTEGER)",
    "CREATE TABLE blocks (partition, first, offset, PRIMARY KEY (partition, first)) WITHOUT ROWID",
    "CREATE TABLE entries (partition, sequence, time, scope, run, call, kind, principal, decision, code, state,"
    " PRIMARY KEY (partition, sequence)) WITHOUT ROWID",
    "CREATE INDEX entries_of_run ON entries (scope, run, sequence)",
    "CREATE INDEX entries_of_call ON entries (call, scope, run, sequence) WHERE call != ''",
    "CREATE TABLE runs (scope, id, partition, sequence, principal, on_behalf_of, purpose, parent, started,"
    " ended DEFAULT 0, erased DEFAULT 0, calls DEFAULT 0, status DEFAULT '', verdict DEFAULT '', artifact DEFAULT -1,"
    " artifact_number DEFAULT -1, UNIQUE (id, scope))",
    "CREATE INDEX runs_by_time ON runs (started)",
    "CREATE TABLE calls (scope, run, id, partition, sequence, tool, principal, state, decision, code, rules,"
    " requested, time, UNIQUE (id, run, scope))",
    "CREATE INDEX calls_of_run ON calls (scope, run, sequence)",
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


_TABLES: dict[type[Struct], str] = {EntryRow: "entries", RunRow: "runs", CallRow: "calls"}


class Index:
    def __init__(self, connection: Connection, folder: Path) -> None:
        self.connection = connection
        self.path = folder / f"index-{LAYOUT}-{connection.trust.deployment.hex()[:16]}.db"
        self._db = Database(self.path, LAYOUT, _SCHEMA)

    def update(self) -> None:
        """Take in what the log has gained."""
        self.connection.transport.refresh()
        for partition in self.connection.partitions(self.connection.credentials.scope):
            while self._advance(partition):
                pass

    def select(self, row: type[R], where: str = "1", *values: Any) -> list[R]:
        """`where` is SQL that we wrote, and may go on to order and limit. Anything from outside goes in `values`."""
        return [row(*each) for each in self.query(f"SELECT * FROM {_TABLES[row]} WHERE {where}", *values)]

    def query(self, sql: str, *values: Any) -> list[Any]:
        self._db.acquire()
        try:
            return self._db.execute(sql, values).fetchall()
        finally:
            self._db.release()

    def close(self) -> None:
        self._db.close()

    def _advance(self, partition: int) -> bool:
        """One stretch of the ledger or, once that is all in, of the artifacts. The lock keeps two updaters apart."""
        log, place, db = self.connection.log, self.connection.place(partition), self._db
        with db:
            saved = db.execute("SELECT position, artifacts FROM progress WHERE partition = ?", (partition,)).fetchone()
            reader = LedgerReader(log, place, msgpack.decode(saved[0], type=Position) if saved else None)
            offset = saved[1] if saved else 0
            # Read before the ledger, so that no artifact comes ahead of its run.
            artifacts = log.run(log.read("artifacts", partition, offset))
            blocks = log.run(log.read("ledger", partition, reader.position.offset))
            for record in blocks:
                first = reader.head.size
                if counted := reader.accept(record):
                    db.execute("INSERT INTO blocks VALUES (?, ?, ?)", (partition, first, record.offset))
                    for leaf in counted.body.entries:
                        self._add(partition, posting_of(leaf, None))
            for record in () if blocks else artifacts:
                offset, artifact = record.offset + 1, unseal(place, ARTIFACTS, record)
                if isinstance(artifact, AssuranceArtifact):
                    self._add_artifact(artifact, record.offset)
            if blocks or artifacts:
                position = msgpack.encode(reader.position)
                db.execute("REPLACE INTO progress VALUES (?, ?, ?)", (partition, position, offset))
        return bool(blocks or artifacts)

    def _add(self, partition: int, posting: Posting) -> None:
        entry, event, scope, run, execute = posting.entry, posting.event, posting.scope, posting.run, self._db.execute
        # What an unknown signer says of itself must not appear in anybody's run.
        if isinstance(event, events.Event) and not entry.principal:
            run = ""
        call = entry.call or (getattr(event, "call", "") if run else "")
        what = (type(event).__name__, entry.principal, entry.decision, entry.code, entry.state)
        execute(
            "INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (partition, entry.sequence, entry.time, scope, run, call, *what),
        )
        if entry.state != "none":
            self._add_call(partition, posting)
        elif entry.decision != "ALLOW":
            return
        elif isinstance(event, events.RunStart) and not entry.code:
            about = (event.delegate or entry.principal, event.on_behalf_of, event.purpose, event.parent)
            execute(
                "REPLACE INTO runs (scope, id, partition, sequence, principal, on_behalf_of, purpose, parent, started)"
                " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (scope, run, partition, entry.sequence, *about, entry.time),
            )
        elif isinstance(event, events.Erasure):
            execute("UPDATE runs SET erased = ? WHERE id = ? AND scope = ?", (entry.time, run, scope))
        elif entry.change("end"):
            execute("UPDATE runs SET ended = ? WHERE id = ? AND scope = ?", (entry.time, run, scope))

    def _add_call(self, partition: int, posting: Posting) -> None:
        entry, event, execute = posting.entry, posting.event, self._db.execute
        key, rules = (entry.call, posting.run, posting.scope), "\n".join(entry.rules)
        if isinstance(event, events.Intent):
            values = (*reversed(key), partition, entry.sequence, event.tool, entry.principal, entry.state)
            insert = "INSERT OR IGNORE INTO calls VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
            if execute(insert, (*values, entry.decision, entry.code, rules, entry.time, entry.time)).rowcount:
                execute("UPDATE runs SET calls = calls + 1 WHERE id = ? AND scope = ?", key[1:])
                return
        decided = isinstance(event, events.Intent | events.Execution)
        execute(
            "UPDATE calls SET state = ?1, time = ?2, code = iif(?3 OR ?4 != '', ?4, code),"
            " decision = iif(?3, ?5, decision), rules = iif(?3, ?6, rules)"
            " WHERE id = ?7 AND run = ?8 AND scope = ?9 AND state != ?1",
            (entry.state, entry.time, decided, entry.code, entry.decision, rules, *key),
        )

    def _add_artifact(self, artifact: AssuranceArtifact, offset: int) -> None:
        """An old artifact that is published again must not replace the one that superseded it."""
        self._db.execute(
            "UPDATE runs SET status = ?, verdict = ?, artifact = ?, artifact_number = ?4"
            " WHERE id = ? AND scope = ? AND artifact_number < ?4",
            (artifact.status, artifact.verdict, offset, artifact.sequence, artifact.run_id, artifact.scope),
        )
