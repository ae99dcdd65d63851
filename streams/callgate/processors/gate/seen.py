"""A set of 64-bit numbers in about a sixth of the memory of a `set`. A busy gate holds half a million."""

from array import array
from bisect import bisect_left

from msgspec import Struct

_LOOSE = 256


class CompactSet(Struct, array_like=True, gc=False):
    loose: set[int] = set()
    packed: bytes = b""  # sorted, in the machine's byte order
    tidied: int = 0  # how many were loose after the last `tidy`

    def has(self, mark: int) -> bool:
        if mark in self.loose:
            return True
        if not self.packed:
            return False
        packed = self._packed()
        place = bisect_left(packed, mark)
        return place < len(packed) and packed[place] == mark

    def tidy(self) -> None:
        # Each packing adds an eighth, so a mark is copied a bounded number of times on average. Looking among packed
        # marks is slower, so it waits while the loose ones are still doubling.
        if _LOOSE + len(self.packed) // 64 < len(self.loose) < 2 * self.tidied:
            self._pack([*self._packed(), *self.loose])
        self.tidied = len(self.loose)

    def discard(self, mark: int) -> None:
        self.loose.discard(mark)
        if self.has(mark):
            self._pack([each for each in (*self._packed(), *self.loose) if each != mark])

    def _packed(self) -> memoryview:
        return memoryview(self.packed).cast("Q")

    def _pack(self, marks: list[int]) -> None:
        self.loose, self.packed = set(), array("Q", sorted(marks)).tobytes()


def note(by_second: dict[int, CompactSet], second: int, mark: int) -> None:
    (by_second.get(second) or by_second.setdefault(second, CompactSet())).loose.add(mark)


def is_noted(by_second: dict[int, CompactSet], second: int, mark: int) -> bool:
    return second in by_second and by_second[second].has(mark)
