"""What other programs do to an embedded deployment's folder. It imports nothing of callgate, and runs as a script."""

import contextlib
import ctypes
import shutil
import sqlite3
import sys
import time
from pathlib import Path

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def search(folder):
    """Read every file, as a project search does. That drops the POSIX locks of the process that does it."""
    for path in Path(folder).iterdir():
        with contextlib.suppress(OSError):
            path.read_bytes()


def visit(folder):
    """Open and close the log until killed. A connection that takes itself for the last deletes the WAL."""
    while True:
        with contextlib.suppress(sqlite3.Error), contextlib.closing(sqlite3.connect(Path(folder, "log.db"))) as db:
            db.execute("SELECT count(*) FROM sqlite_master").fetchall()
        time.sleep(0.02)


def swap(folder, other):
    """Exchange the folder with a copy that lacks nothing, so that whatever the checker misses later is a fault."""
    shutil.copytree(folder, other, ignore=shutil.ignore_patterns("*.db*"))
    writer, reader = (sqlite3.connect(Path(folder, "log.db"), timeout=60) for _ in range(2))
    writer.execute("BEGIN IMMEDIATE")
    with contextlib.closing(sqlite3.connect(Path(other, "log.db"))) as copy:
        reader.backup(copy)
    if ctypes.CDLL(None).renameat2(_AT_FDCWD, folder.encode(), _AT_FDCWD, other.encode(), _RENAME_EXCHANGE):
        sys.exit(f"cannot exchange {folder} and {other}")


if __name__ == "__main__":
    {"visit": visit, "swap": swap}[sys.argv[1]](*sys.argv[2:])
