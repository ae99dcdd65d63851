"""Deadlines, in the order in which they fall due.

A timer is never later than the deadline that it stands for, and may be earlier or stand for nothing. Such timers
are put right when they reach the top, so moving a deadline later costs nothing and the order is always the same.
"""

from heapq import heapify, heappop, heappush, heapreplace

from callgate.processors.gate.state import State
from callgate.records.events import Deadline


def arm(state: State, time: int, scope: str, run: str, call: str = "") -> None:
    """The run or call must have its deadline already, or tidying would drop the new timer."""
    timers = state.timers
    heappush(timers, (time, scope, run, call))
    if 2 * state.stale_timers > len(timers) + 1024:
        timers[:] = {(time, *timer[1:]) for timer in timers if (time := _actual(state, timer))}
        heapify(timers)
        state.stale_timers = 0


def next_due(state: State, now: int) -> Deadline | None:
    timers = state.timers
    while timers and timers[0][0] <= now:
        timer = timers[0]
        actual = _actual(state, timer)
        if actual == timer[0]:
            return Deadline(*timer[1:])
        if actual:
            heapreplace(timers, (actual, *timer[1:]))
        else:
            heappop(timers)
    return None


def _actual(state: State, timer: tuple[int, str, str, str]) -> int:
    _, scope, run_id, call_id = timer
    run = state.scopes[scope].runs.get(run_id) if scope in state.scopes else None
    if run is None or not call_id:
        return run.deadline if run else 0
    call = run.calls.get(call_id)
    return call.deadline if call else 0
