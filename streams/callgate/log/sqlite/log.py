"""The log in one SQLite file. Its coroutines never suspend, so blocking callers need no event loop.

What it guarantees, and how:

- An append is durable once its transaction commits, because every commit is synced to disk. Outside `transaction` that
  is before `append` returns.
- The appends inside one `transaction` are stored together or not at all, whatever their topics. No other thread or
  process writes meanwhile, because `database` holds the file's write lock.
- An offset is never used twice. `prune` keeps each partition's last row, and `forget` leaves a row whose value is NULL,
  which is no record.
- On a compacted topic, an append deletes the earlier records of its key at once.
- The bytes of deleted records have left the file and its write-ahead log once `scrub` returns.
- Deleting and scrubbing go in short transactions, so other writers have their turn however large the log is.

Each topic is a table whose row id, `position`, packs partition and offset. That is the unique key, so an append touches
one leaf page and no index.
"""

import os
import sqlite3
import time
from collections.abc import Collection, Coroutine, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from callgate.errors import LogUnavailable
from callgate.log.protocol import (
    BATCH_BYTES,
    COMPACTED,
    RETENTION_DAYS,
    TOPICS,
    Ack,
    Message,
    Record,
    T,
    Topic,
    check_size,
    run_now,
)
from callgate.log.sqlite.database import Database, pauses

FORMAT = 1
SPAN = 1 << 44  # offsets in a partition
ROW_COST = 64  # counted for each record read, so that empty records are bounded too
# Work that grows with the log is done in transactions of about this size, between which other writers have their turn.
STEP_ROWS, STEP_BYTES = 500, 1024 * 1024
_LAST = 2**63 - 1
# A file with this after the log's name says that a restore has begun and not finished.
RESTORING = "-restoring"

COLUMNS = "(position INTEGER PRIMARY KEY, time INTEGER, key BLOB, seal BLOB, value BLOB)"
SCHEMA = (
    *(f"CREATE TABLE {topic} {COLUMNS}" for topic in TOPICS),
    *(f"CREATE INDEX {topic}_by_key ON {topic} (key)" for topic in sorted(COMPACTED)),
    "CREATE TABLE unscrubbed (topic TEXT PRIMARY KEY) WITHOUT ROWID",
)


def _per_topic(sql: str) -> dict[Topic, str]:
    return {topic: sql.format(topic=topic) for topic in TOPICS}


# ?1 and ?2 bound a partition's positions.
_WITHIN = "position >= ?1 AND position < ?2"
_NEXT = f"coalesce((SELECT max(position) + 1 FROM {{topic}} WHERE {_WITHIN}), ?1)"
END = _per_topic(f"SELECT {_NEXT} - ?1")
APPEND = _per_topic(f"INSERT INTO {{topic}} VALUES ({_NEXT}, ?3, ?4, ?5, ?6)")
READ = _per_topic(
    f"SELECT position % {SPAN}, key, value, seal FROM {{topic}} WHERE {_WITHIN} AND value IS NOT NULL ORDER BY position"
)
DELETE_KEY = _per_topic(f"DELETE FROM {{topic}} WHERE {_WITHIN} AND key = ?3")
HOLD_OFFSET = _per_topic("INSERT OR IGNORE INTO {topic} (position, time) VALUES (?, 0)")
LAST_BEFORE = _per_topic("SELECT max(position) FROM {topic} WHERE position < ?")
FIRST_SINCE = _per_topic(f"SELECT coalesce((SELECT min(position) FROM {{topic}} WHERE {_WITHIN} AND time >= ?3), ?2)")
DELETE_RANGE = _per_topic(f"DELETE FROM {{topic}} WHERE {_WITHIN}")
DELETE_ROW = _per_topic("DELETE FROM {topic} WHERE position = ?")

# While a topic is copied, these keep `rewritten` equal to it as far as the copy has come, whoever writes.
TRIGGERS = {
    "rewrite_delete": "AFTER DELETE ON {topic} BEGIN DELETE FROM rewritten WHERE position = old.position; END",
    "rewrite_insert": "AFTER INSERT ON {topic} WHEN new.position < (SELECT max(position) FROM rewritten) "
    "BEGIN INSERT INTO rewritten SELECT * FROM {topic} WHERE position = new.position; END",
}


def _records(rows: sqlite3.Cursor) -> list[Record]:
    """Make records of a query's rows, until they fill one batch."""
    records, size = [], 0
    for row in rows:
        records.append(tuple.__new__(Record, row))
        size += len(row[1]) + len(row[2]) + len(row[3]) + ROW_COST
        if size >= BATCH_BYTES:
            rows.close()
            break
    return records


def _value(rows: sqlite3.Cursor) -> Any:
    """The first value that a query gives, if any."""
    found = rows.fetchall()
    return found[0][0] if found else None


def check_not_restoring(path: Path) -> None:
    if os.path.exists(f"{path}{RESTORING}"):
        raise LogUnavailable(
            f"a restore of {path.parent} has not finished; if it stopped, run `callgate restore` again"
        )


class SqliteLog:
    """A `Log` in the file at `path`, which is created if it is missing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        check_not_restoring(path)
        self._db = Database(path, FORMAT, SCHEMA)

    def transaction(self) -> AbstractContextManager[None]:
        """Hold the file's write lock, and make all appends inside one commit. An exception undoes them."""
        return self._db

    async def append(self, topic: Topic, partition: int, messages: Sequence[Message]) -> Ack:
        db = self._db
        db.acquire()
        try:
            if not messages:
                return Ack(await self.end(topic, partition) - 1, None)
            if db.writing:
                return self._insert(topic, partition * SPAN, messages)
            with db:
                return self._insert(topic, partition * SPAN, messages)
        finally:
            db.release()

    def _insert(self, topic: Topic, first: int, messages: Sequence[Message]) -> Ack:
        execute, now, position = self._db.execute, int(time.time()), 0
        for message in messages:
            check_size(message)
            key, value, seal = message
            position = execute(APPEND[topic], (first, first + SPAN, now, key, seal, value)).lastrowid or 0
            if topic in COMPACTED:
                self._delete(topic, DELETE_KEY, (first, position, key))
        return Ack(position - first, None)

    def _delete(self, topic: Topic, statements: dict[Topic, str], values: Sequence[object]) -> bool:
        """Run a deletion. If it removed anything, note that the topic needs scrubbing."""
        if deleted := self._db.execute(statements[topic], values).rowcount > 0:
            self._db.execute("INSERT OR IGNORE INTO unscrubbed VALUES (?)", (topic,))
        return deleted

    async def read(self, topic: Topic, partition: int, offset: int, wait: float = 0) -> list[Record]:
        records = self._select(topic, partition * SPAN, offset)
        if wait and not records:
            for _ in pauses(wait):
                if records := self._select(topic, partition * SPAN, offset):
                    break
        return records

    def _select(self, topic: Topic, first: int, offset: int) -> list[Record]:
        return self._db.read(READ[topic], (first + max(offset, 0), first + SPAN), _records)

    async def end(self, topic: Topic, partition: int) -> int:
        end: int = self._db.read(END[topic], (partition * SPAN, (partition + 1) * SPAN), _value)
        return end

    async def close(self) -> None:
        self._db.close()

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        return run_now(work)

    def copy_to(self, path: Path) -> None:
        """Write the log as it is at one moment to a new file, without holding up writers."""
        self._db.copy_to(path)

    def forget(self, topic: Topic, partition: int, *keys: bytes, before: int = SPAN) -> None:
        """Delete every record of these keys, up to an offset. Their bytes may stay on disk until `scrub`."""
        first = partition * SPAN
        end = first + min(before, run_now(self.end(topic, partition)))
        for at in range(0, len(keys), STEP_ROWS):
            some, start = keys[at : at + STEP_ROWS], first
            # The search may read the whole topic, so it is done outside the transactions, and holds up no writer.
            search = f"{_WITHIN} AND key IN ({', '.join('?' * len(some))})"
            while step := self._step(topic, search, (start, end, *some)):
                self._delete_rows(topic, partition, step)
                start = step[-1] + 1

    def _delete_rows(self, topic: Topic, partition: int, positions: Collection[int]) -> None:
        with self._db:
            last = partition * SPAN + run_now(self.end(topic, partition)) - 1
            for position in positions:
                self._delete(topic, DELETE_ROW, (position,))
            self._db.execute(HOLD_OFFSET[topic], (last,))

    def prune(self) -> None:
        """Delete the records that are past their topic's retention, except the last of each partition."""
        for topic, days in RETENTION_DAYS.items():
            first, cutoff = _LAST, int(time.time()) - days * 86400
            while (last := self._db.read(LAST_BEFORE[topic], (first,), _value)) is not None:
                first = last - last % SPAN
                kept = self._db.read(FIRST_SINCE[topic], (first, last, cutoff), _value)
                while end := self._end_of_step(topic, first, kept):
                    with self._db:
                        self._delete(topic, DELETE_RANGE, (first, end))

    def _step(self, table: str, condition: str, values: Sequence[object]) -> list[int]:
        """The positions of the first rows that meet a condition, as many as one step may take."""
        sizes = f"SELECT position, length(value) FROM {table} WHERE {condition} ORDER BY position LIMIT {STEP_ROWS}"
        positions, size = [], 0
        for position, length in self._db.read(sizes, values, list):
            positions.append(position)
            size += length or 0
            if size >= STEP_BYTES:
                break
        return positions

    def _end_of_step(self, table: str, start: int, end: int) -> int:
        """The position after one step's worth of the rows in a range, or 0 if it has none."""
        step = self._step(table, _WITHIN, (start, end))
        return step[-1] + 1 if step else 0

    def check(self) -> str:
        """What SQLite finds wrong with the file's structure, if anything. It reads every page."""
        found: str = self._db.read("PRAGMA quick_check(1)", (), _value)
        return "" if found == "ok" else found

    def scrub(self) -> None:
        """Make deleted bytes leave the file and its write-ahead log. Call it outside a transaction.

        secure_delete zeroes a row, but not the stale copies left in pages that the row was once moved out of. So each
        topic that has lost a record is copied to a new table, and the old one is deleted, all in short steps. The
        file records how far that has come, so any process can finish what another began.
        """
        for topic in TOPICS:
            # A copy that began before our deletions may hold traces of them, so it does not count as ours.
            while not self._begin_rewrite(topic):
                self._finish_rewrite()
        self._finish_rewrite()
        if not self._db.empty_wal():
            problem = f"deleted records are still in {self.path}-wal, which another process is using"
            raise LogUnavailable(f"{problem}; try again")

    def _table_of(self, name: str) -> str | None:
        """The table that a trigger is on or, for a table, its own name. None if there is no such thing."""
        table: str | None = self._db.read("SELECT tbl_name FROM sqlite_master WHERE name = ?", (name,), _value)
        return table

    def _begin_rewrite(self, topic: Topic) -> bool:
        """Begin to copy the topic if it needs that. False if another copy has to be finished first."""
        execute = self._db.execute
        with self._db:
            if self._table_of("rewritten") or self._table_of("discarded"):
                return False
            if execute("DELETE FROM unscrubbed WHERE topic = ?", (topic,)).rowcount:
                execute(f"CREATE TABLE rewritten {COLUMNS}")
                if topic in COMPACTED:  # an index cannot be renamed, so each gets a new name
                    execute(f"CREATE INDEX {topic}_by_key_{os.urandom(8).hex()} ON rewritten (key)")
                for name, trigger in TRIGGERS.items():
                    execute(f"CREATE TRIGGER {name} {trigger.format(topic=topic)}")
            return True

    def _finish_rewrite(self) -> None:
        while True:
            with self._db:
                if topic := self._table_of("rewrite_delete"):
                    self._copy_step(topic)
                elif not self._table_of("discarded"):
                    return
                elif end := self._end_of_step("discarded", 0, _LAST):
                    self._db.execute("DELETE FROM discarded WHERE position < ?", (end,))
                else:
                    self._db.execute("DROP TABLE discarded")

    def _copy_step(self, topic: str) -> None:
        execute = self._db.execute
        start = _value(execute("SELECT coalesce(max(position) + 1, 0) FROM rewritten"))
        end = self._end_of_step(topic, start, _LAST)
        execute(f"INSERT INTO rewritten SELECT * FROM {topic} WHERE {_WITHIN}", (start, end))
        if not end or not self._end_of_step(topic, end, _LAST):
            for name in TRIGGERS:
                execute(f"DROP TRIGGER {name}")
            execute(f"ALTER TABLE {topic} RENAME TO discarded")
            execute(f"ALTER TABLE rewritten RENAME TO {topic}")
