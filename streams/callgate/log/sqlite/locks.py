"""File locks that last until their own descriptor is closed. None of these functions waits.

SQLite uses POSIX record locks. A process loses all of those on a file when any of its threads closes any descriptor
of that file, as a tool does that searches or copies the state directory. `flock` locks and Linux's open file
description (OFD) locks do not have that flaw. An OFD lock also conflicts with POSIX locks, so one on the bytes that
SQLite locks holds off every program that uses SQLite, whether or not it knows of callgate.
"""

import struct
import sys
from contextlib import suppress
from functools import cache
from typing import BinaryIO

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

# The bytes that SQLite locks, each as a start and a length. The first are in the database, and the rest in `-shm`.
_CONNECTED = ((1 << 30) + 2, 510)  # whoever can lock these alone deletes the WAL when it closes
_MAPPED = (128, 1)  # whoever can lock this alone empties `-shm` when it opens
_WRITER = (120, 1)
_WRITER_AND_CHECKPOINTER = (120, 2)

_BUSY = (BlockingIOError, PermissionError)


def try_lock(file: BinaryIO) -> bool:
    """Lock a whole file against others who call this. SQLite must take no locks on that file."""
    try:
        if sys.platform == "win32":
            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except _BUSY:
        return False
    return True


def unlock(file: BinaryIO) -> None:
    if sys.platform == "win32":
        with suppress(PermissionError):  # it was not held
            msvcrt.locking(file.fileno(), msvcrt.LK_UNLCK, 1)
    else:
        fcntl.flock(file, fcntl.LOCK_UN)


def keep_wal(database: BinaryIO) -> bool:
    """Keep any connection that closes, our own too, from taking itself for the last and deleting the WAL."""
    try:
        if sys.platform == "linux":
            _set(database, fcntl.F_RDLCK, _CONNECTED)
        elif sys.platform != "win32":  # on macOS and the BSDs, `flock` locks conflict with POSIX locks
            fcntl.flock(database, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except _BUSY:
        return False
    return True


def claim_shm(shm: BinaryIO) -> bool:
    """True if no connection uses the shared memory. Then none can begin to until `keep_shm`."""
    if sys.platform == "linux":
        with suppress(*_BUSY):
            _set(shm, fcntl.F_WRLCK, _MAPPED)
            return True
    return False


def keep_shm(shm: BinaryIO) -> bool:
    """Keep a connection that opens from taking itself for the first and emptying the shared memory."""
    try:
        if sys.platform == "linux":
            _set(shm, fcntl.F_RDLCK, _MAPPED)
        elif sys.platform != "win32":  # this is SQLite's own lock, which has to be taken again before each use
            fcntl.lockf(shm, fcntl.LOCK_SH | fcntl.LOCK_NB, _MAPPED[1], _MAPPED[0])
    except _BUSY:
        return False
    return True


def bar_writers(shm: BinaryIO, and_checkpoints: bool) -> bool:
    """Back up the write lock that SQLite has just taken in this process. False if it was lost to another already."""
    if sys.platform == "linux":
        try:
            # Our lock would conflict with SQLite's, so that becomes a shared one. Writers need the byte to themselves.
            fcntl.lockf(shm, fcntl.LOCK_SH | fcntl.LOCK_NB, _WRITER[1], _WRITER[0])
            _set(shm, fcntl.F_RDLCK, _WRITER_AND_CHECKPOINTER if and_checkpoints else _WRITER)
        except _BUSY:
            return False
    return True


def admit_writers(shm: BinaryIO) -> None:
    if sys.platform == "linux":
        _set(shm, fcntl.F_UNLCK, _WRITER_AND_CHECKPOINTER)


def bar_connections(database: BinaryIO) -> bool:
    """Keep every connection out until the descriptor is closed. False if there is one."""
    with suppress(*_BUSY):
        if sys.platform == "linux":
            _set(database, fcntl.F_WRLCK, _CONNECTED)
        elif sys.platform == "win32":
            database.seek(_CONNECTED[0])
            msvcrt.locking(database.fileno(), msvcrt.LK_NBLCK, _CONNECTED[1])
        else:
            fcntl.flock(database, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


if sys.platform == "linux":

    @cache
    def _request(kind: int, span: tuple[int, int]) -> bytes:
        return struct.pack("hhqqi4x", kind, 0, *span, 0)

    def _set(file: BinaryIO, kind: int, span: tuple[int, int]) -> None:
        fcntl.fcntl(file, fcntl.F_OFD_SETLK, _request(kind, span))
