"""The ids of recent events and runs, by which the gate knows a repeat.

A busy gate holds half a million of them, so each is kept as a 60-bit hash, in a set for the second that it names.
"""

import struct
from array import array
from bisect import bisect_left
from hashlib import sha256

from msgspec import Struct

_FEWEST_TO_PACK = 256

_first_eight = struct.Struct(">Q").unpack_from


class CompactSet(Struct, array_like=True, gc=False):
    """A set of 64-bit numbers, in about a sixth of the memory of a `set`.

    New numbers go in an ordinary set, and `compact` moves them to a sorted array from time to time.
    """

    loose: set[int] = set()
    packed: bytes = b""  # sorted, in the machine's byte order
    last_loose: int = 0  # how many were loose after the last `compact`

    def has(self, number: int) -> bool:
        if number in self.loose:
            return True
        if not self.packed:
            return False
        packed = self._packed()
        index = bisect_left(packed, number)
        return index < len(packed) and packed[index] == number

    def compact(self) -> None:
        # Each packing adds an eighth, so a number is copied a bounded number of times on average. Looking among packed
        # numbers is slower, so it waits while the loose ones are still doubling.
        if _FEWEST_TO_PACK + len(self.packed) // 64 < len(self.loose) < 2 * self.last_loose:
            self._pack([*self._packed(), *self.loose])
        self.last_loose = len(self.loose)

    def discard(self, number: int) -> None:
        self.loose.discard(number)
        if self.has(number):
            self._pack([each for each in (*self._packed(), *self.loose) if each != number])

    def _packed(self) -> memoryview:
        return memoryview(self.packed).cast("Q")

    def _pack(self, numbers: list[int]) -> None:
        self.loose, self.packed = set(), array("Q", sorted(numbers)).tobytes()


def event_id_hash(key: bytes, event_id: str) -> int:
    """Hash an event's id with its signer's key, so that nobody can use up another sender's ids."""
    number: int = _first_eight(sha256(key + event_id.encode()).digest())[0]
    return number >> 4  # Python stores 60 bits in a smaller int


def run_id_hash(run: str) -> int:
    return event_id_hash(b"", run)


def note(by_second: dict[int, CompactSet], second: int, id_hash: int) -> None:
    (by_second.get(second) or by_second.setdefault(second, CompactSet())).loose.add(id_hash)


def is_noted(by_second: dict[int, CompactSet], second: int, id_hash: int) -> bool:
    return second in by_second and by_second[second].has(id_hash)
