"""One SQLite file, shared safely by threads and processes: opening, locking, transactions and faults.

SQLite's own locks can be lost at any moment (`locks` says how), so nothing here rests on them:

- While a connection is open, lasting locks keep others from deleting the WAL or emptying its shared memory.
- A writer holds a lasting lock until its commit, and the checkpoint that may follow it, are over. So no checkpoint
  runs beside a write, which is also what SQLite's WAL-reset bug needs (3.7.0 to 3.51.2).
- A read outside a transaction is done again if a checkpoint may have overwritten what it was reading.
- Before a read, and after each commit, the files must still be the ones at the path.
"""

import atexit
import os
import sqlite3
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from types import TracebackType
from typing import Any, TypeVar

from callgate.errors import CallgateError, LedgerDamaged, LogUnavailable, UsageError
from callgate.log.sqlite import locks, wal
from callgate.log.sqlite.files import DatabaseFiles, open_private

T = TypeVar("T")

PATIENCE = 10.0  # the seconds for which a lock is awaited
# The turnstile is a lock on the `-lock` file, which a writer holds while it waits for the write lock. A process that is
# frozen while it holds the turnstile delays the others for only this long.
TURNSTILE_PATIENCE = 1.0

WAL_LIMIT = 32 * 1024 * 1024
PRAGMAS = (
    "synchronous = FULL",
    "fullfsync = ON",
    "secure_delete = ON",
    "temp_store = MEMORY",
    f"journal_size_limit = {WAL_LIMIT}",
)


def pauses(patience: float) -> Iterator[None]:
    """Sleep before each yield, briefly at first, until `patience` seconds have passed."""
    start = time.monotonic()
    while (waited := time.monotonic() - start) < patience:
        time.sleep(min(0.0001 + waited / 50, 0.02, patience - waited))
        yield


def _tries() -> Iterator[None]:
    """Yield at once, and then after each pause until `PATIENCE` seconds have passed."""
    yield
    yield from pauses(PATIENCE)


class Database:
    """A connection for one thread at a time. `with database:` is a write transaction; an inner one is a savepoint.

    Once its file has been replaced, moved or deleted, every use fails, since its users remember what the old file held.
    A `disposable` database is a cache that nobody remembers anything of, and goes on in whatever is at the path.
    """

    def __init__(self, path: Path, version: int, schema: Sequence[str], disposable: bool = False) -> None:
        self._path, self._version, self._schema = path.absolute(), version, schema
        self._disposable = disposable
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._files = DatabaseFiles(self._path)
        self._depth = 0
        self._inherited = False
        with _registry:
            _databases.add(self)
        if not disposable:
            self._create_file()
        self.acquire()
        self.release()

    def __del__(self) -> None:
        self.close()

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
                self._lock.release()
                raise

    def release(self) -> None:
        self._lock.release()

    def read(self, sql: str, values: Sequence[Any], take: Callable[[sqlite3.Cursor], T]) -> T:
        """Run a query, and return the result of `take` on its rows. `take` may be called more than once."""
        self.acquire()
        try:
            if not self._depth:
                return self._read(lambda: take(self.execute(sql, values)))
            return take(self.execute(sql, values))
        except sqlite3.Error as error:
            raise self.fault(error) from error
        finally:
            self.release()

    def copy_to(self, path: Path) -> None:
        """Write the database as it is at one moment to a new file. Writers go on meanwhile."""

        def copy() -> None:
            assert self._connection
            self._connection.backup(target)

        open_private(path, os.O_CREAT | os.O_EXCL).close()
        with closing(sqlite3.connect(path, isolation_level=None)) as target:
            self._read(copy)
            # With a stamp of its own, the copy is never taken to belong with a WAL of the original.
            target.execute(f"PRAGMA application_id = {wal.next_stamp(0)}")

    def _read(self, work: Callable[[], T]) -> T:
        """Do a read outside a transaction, and repeat it if a checkpoint may have overwritten its pages.

        No lasting lock keeps a checkpoint away from the pages that such a read is using.
        """
        self.acquire()
        try:
            for _ in _tries():
                if self._files.needs_recovery:
                    self._check_files()
                    self._recover()
                self._check_files()
                before = self._files.wal_state()
                try:
                    try:
                        found = work()
                    except sqlite3.Error as error:
                        raise self.fault(error) from error
                except Exception:
                    if not self._files.overwritten_since(before):
                        raise
                else:
                    if not self._files.overwritten_since(before):
                        return found
                # What the connection remembers of that read, such as the schema, cannot be trusted either.
                self.close()
                self._open()
            raise LogUnavailable(f"{self._path} kept changing under a read; try again")
        finally:
            self.release()

    def empty_wal(self) -> bool:
        """Move everything into the database, and cut it from the WAL. False if readers kept that from happening."""
        self.acquire()
        try:
            for _ in _tries():
                try:
                    self._take_write_lock()
                    if self._cut_wal():
                        return True
                finally:
                    self._end()
            return False
        finally:
            self.release()

    def _cut_wal(self) -> bool:
        if sys.platform == "win32":
            return not self.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
        # That checkpoint would start the WAL again under a lock that can be lost. So a transaction does it instead,
        # which writes only the stamp, and SQLite cuts the file behind it. Other writers stay barred after a COMMIT.
        files = self._files
        self._begin()
        self.execute("COMMIT")
        self.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
        files.admit_writers()
        self.execute("PRAGMA journal_size_limit = 0").fetchall()
        try:
            self._begin()
            self.execute("COMMIT")
        finally:
            self._roll_back()
            self.execute(f"PRAGMA journal_size_limit = {WAL_LIMIT}").fetchall()
        [(page_size,)] = self.execute("PRAGMA page_size")
        return files.wal_size() < 2 * int(page_size)

    def execute(self, sql: str, values: Sequence[Any] = ()) -> sqlite3.Cursor:
        """Run a statement on the acquired connection, retrying while the file is busy.

        SQLite's own wait for a lock is not used, because it sleeps up to 100 ms at a time.
        """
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
                self._take_write_lock()
                self._begin()
            self._depth += 1
        except BaseException:
            try:
                if not self._depth:
                    self._end()
            finally:
                self.release()
            raise

    def __exit__(self, kind: type[BaseException] | None, _: BaseException | None, __: TracebackType | None) -> None:
        if self._inherited:
            return
        try:
            if kind is None and self._depth > 1:
                self.execute("RELEASE inner")
            elif kind is None:
                self.execute("COMMIT")
                # Nobody may act on a commit to a file that others no longer see.
                if not self._files.are_current():
                    raise self._files.replaced()
            elif self._depth > 1 and self._connection and self._connection.in_transaction:
                self.execute("ROLLBACK TO inner")
                self.execute("RELEASE inner")
        finally:
            self._depth -= 1
            try:
                if not self._depth:
                    self._end()
            finally:
                self.release()

    def close(self) -> None:
        """Close the connection. The next use opens the file again."""
        if not self._inherited:
            with self._lock:
                connection, self._connection = self._connection, None
                try:
                    if connection is not None:
                        connection.close()
                        self._files.clean_up()
                finally:
                    self._files.close()

    def _end(self) -> None:
        try:
            self._roll_back()
        finally:
            self._files.unlock()

    def _roll_back(self) -> None:
        if self._connection is not None and self._connection.in_transaction:
            try:
                self._connection.rollback()
            except sqlite3.Error:
                self.close()

    def _begin(self) -> None:
        """Begin a write transaction, and back up SQLite's write lock with a lasting one.

        SQLite's lock can be lost before ours is taken. If another program got in between, this starts again.
        """
        waiting = None
        while True:
            self.execute("BEGIN IMMEDIATE")
            # Even a rollback writes to the shared memory, so it too has to wait until others are barred.
            if not (self._files.bar_writers() or any(self._files.bar_writers() for _ in pauses(PATIENCE))):
                self.close()
                raise self._locked()
            has_commit, has_changed = self._files.changes()
            if not has_changed:
                break
            self._roll_back()
            self._files.admit_writers()
            if has_commit:  # after that rollback, SQLite would take the pages that it remembers for current
                self.close()
                self._open()
                self._take_write_lock()
            waiting = waiting or pauses(PATIENCE)
            if next(waiting, "out of patience"):
                raise self._locked()
        if self._files.starts_wal:
            [(stamp,)] = self.execute("PRAGMA application_id")
            self.execute(f"PRAGMA application_id = {wal.next_stamp(stamp)}")

    def _take_write_lock(self) -> None:
        """Take the lasting write lock, on files that are still the ones at the path."""
        while True:
            # Whoever waits for the write lock holds the turnstile, so a busy writer cannot take the lock straight back.
            # Here the turnstile is for fairness only.
            try:
                self._files.enter_turnstile(TURNSTILE_PATIENCE)
                is_locked = self._files.lock() or any(self._files.lock() for _ in pauses(PATIENCE))
            finally:
                self._files.leave_turnstile()
            if self._check_files(before_write=True):
                break
        if not is_locked:
            raise self._locked()

    def _recover(self) -> None:
        """Let SQLite build the shared memory again, if it has to, while no writer can change the WAL."""
        files = self._files
        try:
            if files.needs_recovery:
                files.enter_turnstile(TURNSTILE_PATIENCE)  # version 0.1 takes no write lock of ours, but waits here
            if not any(not files.needs_recovery or files.lock() for _ in _tries()):
                raise self._locked()
            if files.needs_recovery:
                self.execute("PRAGMA user_version").fetchall()
        finally:
            files.leave_turnstile()
            files.unlock()

    def _locked(self) -> LogUnavailable:
        return LogUnavailable(f"cannot use {self._path}: another process has kept it locked for {PATIENCE:g} s")

    def _check_files(self, before_write: bool = False) -> bool:
        """Open the connection again if its files are not those at the path. Returns False if it had to."""
        if self._files.are_current(before_write):
            return True
        self.close()
        self._open()
        return False

    def _create_file(self) -> None:
        try:
            open_private(self._path, os.O_CREAT | os.O_EXCL).close()
        except FileExistsError:
            pass
        except OSError as error:
            raise UsageError(f"cannot create {self._path}: {error.strerror}; check its folder") from error

    def _open(self) -> None:
        try:
            if self._disposable:
                self._files = DatabaseFiles(self._path)
                self._files.discard_if_unusable(PATIENCE)
                self._create_file()
            self._connect()
        except BaseException as error:
            self.close()
            if isinstance(error, OSError | sqlite3.Error):
                advice = "check the path and its permissions"
                raise LogUnavailable(f"cannot open {self._path}: {error}; {advice}") from error
            raise

    def _connect(self) -> None:
        files = self._files
        database = files.open()
        self._connection = sqlite3.connect(
            f"{self._path.as_uri()}?mode=rw", uri=True, timeout=0, isolation_level=None, check_same_thread=False
        )
        # SQLite needs the file to itself to give it a WAL, so this comes before the lasting locks.
        if wal.header_of(database).mode != 2:
            files.enter_turnstile(PATIENCE)
            if wal.header_of(database).mode != 2 and files.wal_belongs():
                self._is_empty()
                self.execute("PRAGMA journal_mode = WAL").close()
            files.leave_turnstile()
        if not any(locks.keep_wal(database) for _ in _tries()):
            raise self._locked()
        files.check_pair()
        if not any(files.open_wal() for _ in _tries()):
            raise self._locked()
        self._recover()
        files.map_shm()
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
        [(version, tables)] = self.read(found, (), list)
        if version > self._version:
            raise UsageError(f"{self._path} has format {version}, newer than {self._version}; upgrade callgate")
        if tables and not version:
            raise UsageError(f"{self._path} is another program's database; check the path")
        return not version


def _code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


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
            database._files.close()  # or the parent's lasting locks would outlive it
    _after_fork()


@atexit.register
def _close_all() -> None:
    """The last process to close a file leaves everything in it, and no WAL."""
    for database in list(_databases):
        if not database._inherited and database._lock.acquire(blocking=False):
            with suppress(sqlite3.Error):
                database.close()
            database.release()


if sys.platform != "win32":
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
