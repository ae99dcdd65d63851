"""One SQLite file, shared safely by threads and processes: opening, locking, transactions and faults."""

import os
import sqlite3
import sys
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import TracebackType
from typing import Any

from callgate.errors import CallgateError, LedgerDamaged, LogUnavailable, UsageError

if sys.platform != "win32":
    import fcntl

PATIENCE = 10.0
# A process that is frozen at the turnstile holds up the others for only this long.
TURNSTILE_PATIENCE = 1.0

PRAGMAS = (
    "journal_mode = WAL",
    "synchronous = FULL",
    "fullfsync = ON",
    "secure_delete = ON",
    "temp_store = MEMORY",
    "journal_size_limit = 33554432",
)


def pauses(patience: float) -> Iterator[None]:
    """Sleep before each turn, briefly at first, until `patience` seconds have passed."""
    start = time.monotonic()
    while (waited := time.monotonic() - start) < patience:
        time.sleep(min(0.0001 + waited / 50, 0.02, patience - waited))
        yield


class Database:
    """A connection for one thread at a time. `with database:` is a write transaction; an inner one is a savepoint."""

    def __init__(self, path: Path, version: int, schema: Sequence[str]) -> None:
        self._path, self._version, self._schema = path.absolute(), version, schema
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._depth = 0
        self._inherited = False
        with _registry:
            _databases.add(self)
            self._create_file()
        self.acquire()
        self.release()

    def acquire(self) -> None:
        """Take the connection for this thread, until `release`."""
        if self._inherited:
            raise UsageError(f"this process was forked during a write to {self._path}; use the spawn start method")
        if not self._lock.acquire(timeout=PATIENCE):
            raise LogUnavailable(f"another thread has held {self._path} for {PATIENCE:g} s; try again")
        if self._connection is None:
            try:
                self._open()
            except BaseException:
                self.close()
                self._lock.release()
                raise

    def release(self) -> None:
        self._lock.release()

    def execute(self, sql: str, values: Sequence[Any] = ()) -> sqlite3.Cursor:
        """Run a statement on the acquired connection. SQLite's own wait for a lock sleeps up to 100 ms at a time."""
        connection = self._connection
        if connection is None or (self._depth and not connection.in_transaction):
            raise LogUnavailable(f"a write to {self._path} failed, and its whole transaction was undone; try again")
        waiting = None
        while True:
            try:
                return connection.execute(sql, values)
            except sqlite3.Error as error:
                waiting = waiting or pauses(PATIENCE)
                if _code(error) != sqlite3.SQLITE_BUSY or next(waiting, "out of patience"):
                    raise self.fault(error) from error

    def fault(self, error: sqlite3.Error) -> CallgateError:
        """Undo the open transaction, which SQLite does by itself only after some errors, and say what went wrong."""
        self._roll_back()
        if _code(error) == sqlite3.SQLITE_NOTADB:
            return UsageError(f"{self._path} is not a callgate log; check the path")
        if _code(error) == sqlite3.SQLITE_CORRUPT:
            return LedgerDamaged(f"{self._path} is damaged ({error}); restore it from a backup")
        return LogUnavailable(
            f"cannot use {self._path}: {error}; check its free space, its permissions and what else has it open"
        )

    @property
    def writing(self) -> bool:
        return self._depth > 0

    def __enter__(self) -> None:
        self.acquire()
        try:
            if self._depth:
                self.execute("SAVEPOINT inner")
            else:
                self._begin()
            self._depth += 1
        except BaseException:
            if not self._depth:
                self._roll_back()
            self.release()
            raise

    def __exit__(self, kind: type[BaseException] | None, _: BaseException | None, __: TracebackType | None) -> None:
        if self._inherited:
            return
        try:
            if kind is None:
                self.execute("COMMIT" if self._depth == 1 else "RELEASE inner")
            elif self._depth > 1 and self._connection and self._connection.in_transaction:
                self.execute("ROLLBACK TO inner")
                self.execute("RELEASE inner")
        finally:
            self._depth -= 1
            if not self._depth:
                self._roll_back()
            self.release()

    def close(self) -> None:
        """The next use opens the file again."""
        if not self._inherited:
            with self._lock:
                if self._connection is not None:
                    self._connection.close()
                    self._turnstile.close()
                    self._connection = None

    def _roll_back(self) -> None:
        if self._connection is not None and self._connection.in_transaction:
            try:
                self._connection.rollback()
            except sqlite3.Error:
                self.close()

    def _begin(self) -> None:
        # Whoever waits for the write lock holds the turnstile, so a busy writer cannot take the lock straight back.
        # It is there for fairness only: safety rests on SQLite's lock.
        if sys.platform == "win32":
            self.execute("BEGIN IMMEDIATE")
            return
        turnstile = self._turnstile
        try:
            deadline = time.monotonic() + TURNSTILE_PATIENCE
            while time.monotonic() < deadline:
                try:
                    fcntl.flock(turnstile, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    time.sleep(0.0005)  # a steady pace, or newcomers would overtake those who have waited
            self.execute("BEGIN IMMEDIATE")
        finally:
            if not turnstile.closed:
                fcntl.flock(turnstile, fcntl.LOCK_UN)

    def _create_file(self) -> None:
        # Never open a file that exists: closing any descriptor of it drops this process's SQLite locks.
        try:
            os.close(_private(self._path, os.O_CREAT | os.O_EXCL | os.O_WRONLY))
        except FileExistsError:
            pass
        except OSError as error:
            raise UsageError(f"cannot create {self._path}: {error.strerror}; check its folder") from error

    def _open(self) -> None:
        try:
            self._turnstile = open(f"{self._path}-lock", "ab", buffering=0, opener=_private)  # noqa: SIM115
            self._connection = sqlite3.connect(
                f"{self._path.as_uri()}?mode=rw", uri=True, timeout=0, isolation_level=None, check_same_thread=False
            )
        except (OSError, sqlite3.Error) as error:
            raise LogUnavailable(f"cannot open {self._path}: {error}; check the path and its permissions") from error
        empty = self._is_empty()
        for pragma in PRAGMAS:
            self.execute(f"PRAGMA {pragma}").close()
        if empty:
            with self:
                if self._is_empty():
                    for statement in (*self._schema, f"PRAGMA user_version = {self._version}"):
                        self.execute(statement)

    def _is_empty(self) -> bool:
        found = "SELECT user_version, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version"
        [(version, tables)] = self.execute(found)
        if version > self._version:
            raise UsageError(f"{self._path} has format {version}, newer than {self._version}; upgrade callgate")
        if tables and not version:
            raise UsageError(f"{self._path} is another program's database; check the path")
        return not version


def _code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _private(path: str | Path, flags: int) -> int:
    return os.open(path, flags, 0o600)


# A child inherits SQLite's belief that it holds the parent's locks, and not the locks. So no connection crosses a fork.
_registry = threading.RLock()
_databases: weakref.WeakSet[Database] = weakref.WeakSet()
_held: list[Database] = []
_never_closed: list[sqlite3.Connection] = []


def _before_fork() -> None:
    _registry.acquire()
    for database in list(_databases):
        if not database._inherited and database._lock.acquire(timeout=PATIENCE):
            _held.append(database)
            if not database.writing:
                database.close()


def _after_fork() -> None:
    while _held:
        _held.pop().release()
    _registry.release()


def _in_child() -> None:
    for database in _databases:
        if database._connection is not None:
            database._inherited = True
            _never_closed.append(database._connection)
            database._connection = None
    _after_fork()


if sys.platform != "win32":
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
