"""The log in one SQLite file. Its coroutines never suspend.

Each topic is a table whose row id, `position`, packs partition and offset. That is the unique key, so an append
touches one leaf page and no index. A row whose value is NULL is no record: it keeps an offset from being used again.
"""

import sqlite3
import time
from collections.abc import Coroutine, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from callgate.errors import LogUnavailable
from callgate.log.database import PATIENCE, Database, pauses
from callgate.log.protocol import COMPACTED, RETENTION_DAYS, TOPICS, Ack, Message, Record, T, Topic, run_now
from callgate.log.sizes import BATCH_BYTES, check_size

FORMAT = 1
SPAN = 1 << 44  # offsets in a partition
ROW_COST = 64  # counted for each record read, so that empty records are bounded too

COLUMNS = "(position INTEGER PRIMARY KEY, time INTEGER, key BLOB, seal BLOB, value BLOB)"
INDEXES = {topic: f"CREATE INDEX {topic}_by_key ON {topic} (key)" for topic in sorted(COMPACTED)}
SCHEMA = (
    *(f"CREATE TABLE {topic} {COLUMNS}" for topic in TOPICS),
    *INDEXES.values(),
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
EXPIRE = _per_topic(
    "DELETE FROM {topic} WHERE position >= ?1 AND position < "
    f"coalesce((SELECT min(position) FROM {{topic}} WHERE {_WITHIN} AND time >= ?3), ?2)"
)


class SqliteLog:
    def __init__(self, path: Path) -> None:
        self.path = path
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
        db, records, size = self._db, [], 0
        db.acquire()
        try:
            rows = db.execute(READ[topic], (first + max(offset, 0), first + SPAN))
            for row in rows:
                records.append(tuple.__new__(Record, row))
                size += len(row[1]) + len(row[2]) + len(row[3]) + ROW_COST
                if size >= BATCH_BYTES:
                    rows.close()
                    break
        except sqlite3.Error as error:
            raise db.fault(error) from error
        finally:
            db.release()
        return records

    async def end(self, topic: Topic, partition: int) -> int:
        self._db.acquire()
        try:
            end: int = self._db.execute(END[topic], (partition * SPAN, (partition + 1) * SPAN)).fetchone()[0]
            return end
        finally:
            self._db.release()

    async def close(self) -> None:
        self._db.close()

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        return run_now(work)

    def forget(self, topic: Topic, partition: int, key: bytes, before: int = SPAN) -> None:
        """Delete every record of a key, up to an offset. Its bytes may stay on disk until `scrub`."""
        first = partition * SPAN
        with self._db:
            end = first + run_now(self.end(topic, partition))
            if self._delete(topic, DELETE_KEY, (first, min(end, first + before), key)):
                self._db.execute(HOLD_OFFSET[topic], (end - 1,))

    def prune(self) -> None:
        """Delete the records that are past their topic's retention, except the last of each partition."""
        with self._db:
            for topic, days in RETENTION_DAYS.items():
                first, cutoff = 2**63 - 1, int(time.time()) - days * 86400
                while (last := self._db.execute(LAST_BEFORE[topic], (first,)).fetchone()[0]) is not None:
                    first = last - last % SPAN
                    self._delete(topic, EXPIRE, (first, last, cutoff))

    def check(self) -> str:
        """What SQLite finds wrong with the file's structure, if anything. It reads every page."""
        self._db.acquire()
        try:
            found: str = self._db.execute("PRAGMA quick_check(1)").fetchone()[0]
            return "" if found == "ok" else found
        finally:
            self._db.release()

    def scrub(self) -> None:
        """Make deleted bytes leave the file and its write-ahead log. Call it outside a transaction.

        It copies each topic that has lost a record since it was last scrubbed, and other writers wait meanwhile.
        """
        for topic in TOPICS:
            with self._db:
                if self._db.execute("DELETE FROM unscrubbed WHERE topic = ?", (topic,)).rowcount:
                    self._rewrite(topic)
        self._empty_wal()

    def _rewrite(self, topic: Topic) -> None:
        # secure_delete zeroes a row, but not the stale copies left in pages that the row was once moved out of.
        execute = self._db.execute
        execute(f"CREATE TABLE rewritten {COLUMNS}")
        execute(f"INSERT OR FAIL INTO rewritten SELECT * FROM {topic}")
        execute(f"DELETE FROM {topic}")  # DROP alone would keep every page in memory, to be able to undo itself
        execute(f"DROP TABLE {topic}")
        execute(f"ALTER TABLE rewritten RENAME TO {topic}")
        if topic in INDEXES:
            execute(INDEXES[topic])

    def _empty_wal(self) -> None:
        self._db.acquire()
        try:
            for _ in pauses(PATIENCE):
                if not self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                    return
        finally:
            self._db.release()
        raise LogUnavailable(f"deleted records are still in {self.path}-wal, which another process is using; try again")
