"""What SQLite's files say about its write-ahead log (WAL), read without SQLite. The layouts are its documented ones.

SQLite applies whatever WAL it finds beside a database, even one that was written for another copy of it. So the first
transaction of each WAL advances a stamp in the database's header, its `application_id`, which ties the two together.
"""

import os
import sys
from mmap import mmap
from struct import Struct, iter_unpack
from typing import BinaryIO, NamedTuple

_STAMPS = 1 << 31
# A database's first stamp is a random multiple of this, so that two databases' stamps are far apart.
_FIRST = 1 << 12
_NEAR = 1 << 20
_LOCK_BYTE = 1 << 30  # the page that holds it is never written

_HEADER = Struct(">18xB9xI8xI24xI")
_WAL_HEADER = Struct(">I4xI4x8s8x")
_FRAME_HEADER = Struct(">II8sII")
_WAL_STATE = Struct("=16xI12x8s56xI28xI")
SHM_HEADER = 136  # bytes


class DatabaseHeader(NamedTuple):
    """The fields of a database's first page that tell one copy of it from another."""

    mode: int  # 2 if it uses a WAL
    pages: int
    schema: int  # counts changes to the schema, of which VACUUM is one
    stamp: int

    def follows(self, earlier: "DatabaseHeader") -> bool:
        """Whether the same database can have come to this from `earlier`."""
        shrank = self.pages < earlier.pages and self.schema <= earlier.schema
        return not shrank and (not earlier.stamp or (self.stamp - earlier.stamp) % _STAMPS < _NEAR)


class WalState(NamedTuple):
    """How far the WAL has been written and checkpointed, read from the `-shm` file that every connection shares."""

    frames: int  # committed to the WAL
    salt: bytes  # changes whenever the WAL starts again from its beginning
    copied: int  # frames that a checkpoint has put in the database
    attempted: int  # frames that a checkpoint has set out to copy


def _start_of(file: BinaryIO, size: int) -> bytes:
    if sys.platform == "win32":
        file.seek(0)
        return file.read(size).ljust(size, b"\0")
    return os.pread(file.fileno(), size, 0).ljust(size, b"\0")


def header_of(database: BinaryIO) -> DatabaseHeader:
    return DatabaseHeader(*_HEADER.unpack(_start_of(database, _HEADER.size)))


def state_of(shm: mmap) -> WalState:
    return tuple.__new__(WalState, _WAL_STATE.unpack_from(shm))


def needs_recovery(shm: mmap) -> bool:
    """Whether the next read may build the shared memory again from the WAL. The header is kept twice."""
    return not shm[12] or shm[:48] != shm[48:96]


def is_settled(shm: mmap, state: WalState) -> bool:
    """False if `state` may have been read while a writer changed it. SQLite writes the second copy first."""
    return not needs_recovery(shm) and state_of(shm) == state


def next_stamp(stamp: int) -> int:
    """After 0, which stands for none, comes one that is unrelated to any other database's."""
    return (stamp + 1) % _STAMPS if stamp else (int.from_bytes(os.urandom(4)) % (_STAMPS // _FIRST - 1) + 1) * _FIRST


def belongs(wal: BinaryIO, database: BinaryIO) -> bool:
    """False if the WAL's first transaction was not made on top of this database, as far as that shows."""
    head = _start_of(wal, _WAL_HEADER.size)
    _, page_size, salt = _WAL_HEADER.unpack(head)
    written, stamp, pages, frames = set(), None, 0, 0
    while not pages:
        wal.seek(_WAL_HEADER.size + frames * (_FRAME_HEADER.size + page_size))
        frame = wal.read(_FRAME_HEADER.size + _HEADER.size)
        if len(frame) < _FRAME_HEADER.size + _HEADER.size or frame[8:16] != salt or not page_size:
            return True
        page, pages, *_ = _FRAME_HEADER.unpack_from(frame)
        written.add(page)
        frames += 1
        if page == 1:
            stamp = DatabaseHeader(*_HEADER.unpack_from(frame, _FRAME_HEADER.size)).stamp
    # The database is read last. A checkpoint that runs meanwhile can only bring it forward.
    own, size = header_of(database).stamp, os.fstat(database.fileno()).st_size // page_size
    stamps_fit = stamp is None or (own + 1 - stamp) % _STAMPS < _NEAR or (not own and not stamp % _FIRST)
    has_gap = any(page not in written and page != _LOCK_BYTE // page_size + 1 for page in range(size + 1, pages + 1))
    return (stamps_fit and not has_gap) or not _is_whole(wal, head, frames)


def _is_whole(wal: BinaryIO, head: bytes, frames: int) -> bool:
    """Whether the first frames have the right checksums. SQLite ignores those that a crash has left torn."""
    magic, page_size, _ = _WAL_HEADER.unpack(head)

    def checksum(data: bytes, first: int, second: int) -> tuple[int, int]:
        for even, odd in iter_unpack(">II" if magic & 1 else "<II", data):
            first = (first + even + second) & 0xFFFFFFFF
            second = (second + odd + first) & 0xFFFFFFFF
        return first, second

    sums = checksum(head[:24], 0, 0)
    wal.seek(_WAL_HEADER.size)
    for _ in range(frames):
        frame = wal.read(_FRAME_HEADER.size + page_size)
        if page_size % 8 or len(frame) < _FRAME_HEADER.size + page_size:
            return False
        sums = checksum(frame[:8] + frame[_FRAME_HEADER.size :], *sums)
        if sums != _FRAME_HEADER.unpack_from(frame)[3:]:
            return False
    return True
