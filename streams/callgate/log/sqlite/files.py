"""The files of one SQLite database as one connection holds them: their lasting locks, and whether they were replaced.

On Windows a lock belongs to its handle and an open file cannot be replaced, so only the write lock and the check of a
leftover WAL apply there.
"""

import mmap
import os
import sqlite3
import sys
import time
import weakref
from contextlib import closing, suppress
from pathlib import Path
from typing import BinaryIO

from callgate.errors import LedgerDamaged, LogUnavailable
from callgate.log.sqlite import locks, wal

SIDE_FILES = ("-wal", "-shm", "-journal")
# The check after a commit is what makes it safe. The one before it is left out this soon after another, in seconds.
_FRESH = 0.005
# In this locking mode SQLite needs no shared memory. It checkpoints and deletes the WAL when it closes.
_CLEAN_UP = "PRAGMA locking_mode = EXCLUSIVE; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA user_version"


def open_private(path: str | Path, flags: int = 0) -> BinaryIO:
    """Open a file for reading and writing, unbuffered. If `flags` create it, only its owner has access."""
    return open(path, "r+b", buffering=0, opener=lambda name, usual: os.open(name, usual | flags, 0o600))


def _is_at(path: str, known: os.stat_result) -> bool:
    try:
        found = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return found.st_ino == known.st_ino and found.st_dev == known.st_dev


class DatabaseFiles:
    """The descriptors on which one `Database` holds its lasting locks, and what it last saw of each file.

    It is kept after `close`, to notice a file that was replaced while no connection was open.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._wal_path, self._shm_path = str(path), f"{path}-wal", f"{path}-shm"
        self._turnstile: BinaryIO | None = None
        self._database: BinaryIO | None = None
        self._wal: BinaryIO | None = None
        self._shm: BinaryIO | None = None
        self._shared: mmap.mmap | None = None  # the start of `-shm`
        self._write_lock: BinaryIO | None = None
        self._stats: dict[str, os.stat_result] = {}  # by path, as last checked
        self._header: wal.DatabaseHeader | None = None
        self._seen: wal.WalState | None = None
        self._lost = ""  # what became of the file; it is never used again once this is set
        self._is_locked = False
        self._fresh_until = 0.0

    def open(self) -> BinaryIO:
        """Open the database itself, which must be the one that was open before, if any."""
        if self._lost or (self._path in self._stats and not self._is_same_database()):
            raise self.replaced()
        self._turnstile = open_private(f"{self._path}-lock", os.O_CREAT)
        self._database = open_private(self._path)
        if self._path not in self._stats:
            self._stats[self._path] = os.fstat(self._database.fileno())
            if sys.platform != "win32":
                # While this is open, no new file can get the same inode number and so pass for the old one.
                anchor = os.open(self._path, getattr(os, "O_PATH", os.O_RDONLY))
                weakref.finalize(self, os.close, anchor).atexit = False
        return self._database

    def check_pair(self) -> None:
        """Raise unless the database is the same as before, and the WAL belongs to it.

        Call it before SQLite reads anything, because that applies the WAL.
        """
        if not self._is_same_database() or not self._has_same_history():
            raise self.replaced()
        if not self.wal_belongs():
            raise LedgerDamaged(
                f"{self._wal_path} was written for another copy of {self._path}, and would corrupt this one. If you "
                f"put that file there, stop what uses it and delete {self._wal_path} and {self._shm_path}"
            )

    def open_wal(self) -> bool:
        """Open and lock `-wal` and `-shm`, before SQLite opens them. False if it has to be tried again."""
        if sys.platform == "win32":
            self._write_lock = self._write_lock or open_private(f"{self._path}-writer", os.O_CREAT)
            return True
        # SQLite takes no locks on the WAL, which leaves that file free to bear the write lock.
        self._write_lock = self._wal = self._wal or open_private(self._wal_path, os.O_CREAT)
        self._shm = self._shm or open_private(self._shm_path, os.O_CREAT)
        self._stats[self._wal_path] = os.fstat(self._wal.fileno())
        self._stats[self._shm_path] = os.fstat(self._shm.fileno())
        if sys.platform != "linux":
            return True  # SQLite itself finds out whether it is the first
        # What is left in shared memory that nobody uses may be stale. Without a header, SQLite builds it again.
        if locks.claim_shm(self._shm):
            os.pwrite(self._shm.fileno(), bytes(wal.SHM_HEADER), 0)
        if not locks.keep_shm(self._shm):
            return False
        self.map_shm()
        return True

    def map_shm(self) -> None:
        """Map the header of `-shm`. This does nothing until SQLite, or `open_wal`, has given the file one."""
        if self._shm and self._shared is None and os.fstat(self._shm.fileno()).st_size >= wal.SHM_HEADER:
            self._shared = mmap.mmap(self._shm.fileno(), wal.SHM_HEADER, access=mmap.ACCESS_READ)

    @property
    def needs_recovery(self) -> bool:
        """Whether the next read may rebuild the shared memory. Such a read has to hold the write lock."""
        return self._shm is not None and (self._shared is None or wal.needs_recovery(self._shared))

    def wal_belongs(self) -> bool:
        assert self._database
        try:
            with open(self._wal_path, "rb", buffering=0) as file:
                return wal.belongs(file, self._database)
        except FileNotFoundError:
            return True

    def discard_if_unusable(self, patience: float) -> None:
        """For a cache: delete what is left of one that was deleted in part, or put together from two copies."""
        try:
            self._turnstile = open_private(f"{self._path}-lock", os.O_CREAT)
            self.enter_turnstile(patience)
            with suppress(FileNotFoundError):
                self._database = open_private(self._path)
                if self.wal_belongs():
                    return
                self._database.close()
            for suffix in ("", *SIDE_FILES):
                Path(self._path + suffix).unlink(missing_ok=True)
            open_private(self._path, os.O_CREAT).close()
        finally:
            self.close()

    def clean_up(self) -> None:
        """Once the connection is closed: if it was the last, move the WAL into the database and delete it.

        SQLite would do that under a lock that it can lose. So `keep_wal` stops it, and it is done here under a lasting
        lock, by a connection that takes none. If it fails, the WAL is left for the next connection.
        """
        if self._database and self._shared is not None:
            with suppress(OSError, sqlite3.Error):
                if locks.bar_connections(self._database) and self.are_current():
                    os.unlink(self._shm_path)
                    uri = f"{Path(self._path).as_uri()}?mode=rw&vfs=unix-none"
                    with closing(sqlite3.connect(uri, uri=True, isolation_level=None)) as last:
                        last.executescript(_CLEAN_UP)

    def close(self) -> None:
        if self._database and self._header:
            with suppress(OSError):
                self._has_same_history()  # closing the connection may have brought the header forward
        for file in (self._shared, self._shm, self._database, self._wal, self._write_lock, self._turnstile):
            if file is not None:
                file.close()
        self._turnstile = self._database = self._wal = self._shm = self._write_lock = None
        self._shared = self._seen = None
        self._is_locked, self._fresh_until = False, 0.0

    def are_current(self, before_write: bool = False) -> bool:
        """Whether the open files are those at the path. If not, `open` raises unless it is safe to go on."""
        if self._shm is None or self._shared is None or self._lost:
            return not self._lost
        if not (before_write and time.monotonic() < self._fresh_until):
            self._fresh_until = 0.0
            if not self._is_same_database():
                return False
            if not (
                _is_at(self._wal_path, self._stats[self._wal_path])
                and _is_at(self._shm_path, self._stats[self._shm_path])
            ):
                self._lost = "parted from its -wal or -shm file"
                return False
            self._fresh_until = time.monotonic() + _FRESH
        if sys.platform != "linux" and not locks.keep_shm(self._shm):
            return False
        seen, now = self._seen, wal.state_of(self._shared)
        if seen and now.frames < seen.frames and now.salt == seen.salt and wal.is_settled(self._shared, now):
            self._lost = "overwritten"
            return False
        self._seen = now
        return True

    def _is_same_database(self) -> bool:
        known = self._stats[self._path]
        try:
            found = os.stat(self._path)
        except (FileNotFoundError, NotADirectoryError):
            self._lost = "moved or deleted"
            return False
        if found.st_ino != known.st_ino or found.st_dev != known.st_dev:
            self._lost = "replaced"
        elif found.st_ctime_ns != known.st_ctime_ns and self._wal:
            # Either a checkpoint wrote to it, or another file was copied over it.
            self._stats[self._path] = found
            if self._has_same_history() and not self.wal_belongs():
                self._lost = "overwritten"
        return not self._lost

    def _has_same_history(self) -> bool:
        assert self._database
        earlier, self._header = self._header, wal.header_of(self._database)
        if earlier and not self._header.follows(earlier):
            self._lost = "overwritten"
        return not self._lost

    def replaced(self) -> LogUnavailable:
        """The error to raise once the files are not those that were opened."""
        return LogUnavailable(
            f"{self._path} was {self._lost or 'replaced'} while this process was using it, "
            "so the process will not use it again; restart the process"
        )

    def wal_state(self) -> wal.WalState | None:
        """The WAL's state as `are_current` or `changes` last found it. None on Windows."""
        return self._seen

    def overwritten_since(self, before: wal.WalState | None) -> bool:
        """Whether pages that a read begun after `before` needed may be gone. A read that kept its lock is safe too."""
        if before is None or self._shared is None:
            return False
        now = wal.state_of(self._shared)
        return now.salt != before.salt or now.attempted > max(before.frames, before.attempted)

    def enter_turnstile(self, patience: float) -> None:
        """Wait up to `patience` seconds for the turnstile. After that it returns without it, and raises nothing."""
        if self._turnstile and not locks.try_lock(self._turnstile):
            deadline = time.monotonic() + patience
            while time.monotonic() < deadline and not locks.try_lock(self._turnstile):
                time.sleep(0.0005)  # a steady pace, or newcomers would overtake those who have waited

    def leave_turnstile(self) -> None:
        if self._turnstile:
            locks.unlock(self._turnstile)

    def lock(self) -> bool:
        """Try to take the write lock, without waiting. Returns whether it is held."""
        if self._write_lock and not self._is_locked:
            self._is_locked = True  # first, so that an interrupt cannot leave it held unawares
            self._is_locked = locks.try_lock(self._write_lock)
        return self._is_locked

    def bar_writers(self) -> bool:
        """Call it after BEGIN, to keep out programs that do not take our write lock. False if one is at work."""
        # Such a program's checkpoint could meet the WAL-reset bug, if this transaction starts the WAL again.
        return self._shm is None or locks.bar_writers(self._shm, and_checkpoints=self.starts_wal)

    def changes(self) -> tuple[bool, bool]:
        """Whether there was a commit, and whether there was a commit or a checkpoint, since the last look."""
        if self._shared is None or (before := self._seen) is None:
            return False, False
        now = self._seen = wal.state_of(self._shared)
        return (now.frames, now.salt) != (before.frames, before.salt), now != before

    def admit_writers(self) -> None:
        if self._shm:
            locks.admit_writers(self._shm)

    def wal_size(self) -> int:
        assert self._wal
        return os.fstat(self._wal.fileno()).st_size

    @property
    def starts_wal(self) -> bool:
        """Whether the next write can be the first in the WAL."""
        return self._seen is not None and self._seen.copied == self._seen.frames

    def unlock(self) -> None:
        if self._write_lock and self._is_locked:
            self.admit_writers()
            locks.unlock(self._write_lock)
            self._is_locked = False
