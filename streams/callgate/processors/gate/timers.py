"""Deadlines, in the order in which they fall due.

A timer is never later than the deadline that it stands for, and may be earlier or stand for nothing. Such timers
are put right when they reach the top, so moving a deadline later costs nothing and the order is always the same.
"""

from collections.abc import Mapping
from heapq import heapify, heappop, heappush, heapreplace
from typing import Protocol

from callgate.records.events import Deadline

Timer = tuple[int, str, str, str]  # time, scope, run and call


# These three are all that the timers read of the state, which holds the timers in turn.
class _Call(Protocol):
    deadline: int


class _Run(Protocol):
    id: str
    deadline: int

    @property
    def calls(self) -> Mapping[str, _Call]: ...


class _Scope(Protocol):
    @property
    def runs(self) -> Mapping[str, _Run]: ...


class Timers:
    """A heap of the deadlines of all runs and calls. It follows from the state, so no snapshot holds it."""

    __slots__ = ("_scopes", "heap", "stale")

    def __init__(self, scopes: Mapping[str, _Scope]) -> None:
        self._scopes = scopes
        self.heap: list[Timer] = []
        self.stale = 0  # about how many stand for nothing any more
        for name, scope in scopes.items():
            for run in scope.runs.values():
                self.heap.append((run.deadline, name, run.id, ""))
                self.heap += [(call.deadline, name, run.id, key) for key, call in run.calls.items() if call.deadline]
        heapify(self.heap)

    def arm(self, time: int, scope: str, run: str, call: str = "") -> None:
        """Add a timer. The run or call must have its deadline already, or compacting would drop the timer."""
        heappush(self.heap, (time, scope, run, call))
        if 2 * self.stale > len(self.heap) + 1024:
            self._compact()

    def may_be_due(self, now: int) -> bool:
        """Say whether a timer is due, in one look at the heap, since a server asks from another thread."""
        try:
            return self.heap[0][0] <= now
        except IndexError:
            return False

    def next_due(self, now: int) -> Deadline | None:
        """Give the earliest deadline that is due. It stays due until its entry has been applied."""
        heap = self.heap
        while self.may_be_due(now):
            timer = heap[0]
            actual = self._actual(timer)
            if actual == timer[0]:
                return Deadline(*timer[1:])
            if actual:
                heapreplace(heap, (actual, *timer[1:]))
            else:
                heappop(heap)
        return None

    def _compact(self) -> None:
        self.heap[:] = {(time, *timer[1:]) for timer in self.heap if (time := self._actual(timer))}
        heapify(self.heap)
        self.stale = 0

    def _actual(self, timer: Timer) -> int:
        """Give the deadline that a timer stands for, or 0 if it stands for none any more."""
        _, scope, run_id, call_id = timer
        run = self._scopes[scope].runs.get(run_id) if scope in self._scopes else None
        if run is None or not call_id:
            return run.deadline if run else 0
        call = run.calls.get(call_id)
        return call.deadline if call else 0
