"""What the gate does when its clock steps.

The gate cannot tell a wrong clock from a right one. A step forward may be a month's silence or a fault, and a step
back may be the correction or the fault. It follows the clock in both directions, under three rules that make either
reading safe:

1. What a long step forward expires is kept for as long as it still had to live, in case the step is taken back.
2. A step back is an entry of its own, and no time passes in it. What began after the new time moves back by the size
   of the step, and what the first rule kept counts again.
3. A later step that returns to the time that was left is an entry too. It takes no time off limits and facts, or a
   clock that was behind for a moment would have emptied them.

A hold, grant or run that a wrong clock has ended stays ended, because that is on record and lets nothing run.
"""

from collections.abc import Callable, Iterator
from functools import partial

from msgspec.structs import replace

from callgate.processors.gate.state import GateState, ScopeState, TrackedFact, TrackedRun
from callgate.records.events import FRESHNESS, ClockStep

# Two gates' clocks may differ by this much. Ledger time stands still for a clock that is no further behind.
TOLERANCE = FRESHNESS // 2


def is_behind(state: GateState, clock: int) -> bool:
    return clock < state.time - TOLERANCE


def follow(state: GateState, clock: int) -> tuple[int, ClockStep | None]:
    """Give the time of the next entries, and the step that must be recorded before them, if there is one."""
    if is_behind(state, clock) or (state.left_behind and _regained(state, clock) > TOLERANCE):
        return clock, ClockStep(state.time)
    return max(clock, state.time), None


def pass_time(state: GateState, now: int) -> None:
    """Note a long step forward, as ledger time is about to move on to `now`, and forget old steps."""
    if now - state.time > FRESHNESS:
        state.steps.append((state.time, now))
    if state.steps:
        state.steps = [(before, after) for before, after in state.steps if now < after + (after - before)]
    if state.left_behind:
        state.left_behind = [(time, size) for time, size in state.left_behind if now < time]


def apply_step(state: GateState, now: int) -> None:
    """Apply a recorded step of the clock, back or forward, by the second or third rule."""
    for scope in state.scopes.values():
        for meter in scope.meters.values():
            meter.slide(state.time, state.may_return)
    if now > state.time:
        state.last_return = now, _regained(state, now)
        _return(state, state.last_return[1])
        return
    # A step is known only as the distance between two entries, which is short by however long the gate was idle. So
    # where this one takes a return back, it moves things by just what that return did, or the errors would add up.
    size, (returned_at, moved) = state.time - now, state.last_return
    undone = moved if now < returned_at and size // 2 < moved < 2 * size else size

    def distance(since: int) -> int:
        return 0 if since <= now else undone if since < returned_at else size

    for scope in state.scopes.values():
        _set_back(state, scope, now, distance)
    state.left_behind.append((state.time, max(size, undone)))
    state.time, state.steps, state.last_return = now, [], (0, 0)
    vars(state).pop("timers", None)  # they are made again from the new deadlines


def _regained(state: GateState, now: int) -> int:
    """Give how much of a step forward to `now` only makes up for earlier steps back."""
    return min(now - state.time, sum(size for time, size in state.left_behind if time <= now))


def _return(state: GateState, size: int) -> None:
    for scope in state.scopes.values():
        for meter in scope.meters.values():
            meter.move(lambda until: until + size)
        for fact in _facts(scope):
            if fact.until > state.time:
                fact.since, fact.until = fact.since + size, fact.until + size
    state.last_allowed = {tool: time + size for tool, time in state.last_allowed.items()}


def _set_back(state: GateState, scope: ScopeState, now: int, distance: Callable[[int], int]) -> None:
    """`distance` says how far back a charge or a fact moves, from the time at which it began."""
    size, policy = state.time - now, state.policy(scope)
    for name, meter in scope.meters.items():
        meter.restore(state.may_return)
        if policy and name in policy.limits:
            meter.move(partial(_charge_set_back, distance, policy.limits[name].window))
    for fact in _facts(scope):
        fact.since, fact.until = fact.since - distance(fact.since), _earlier(fact.until, distance(fact.since))
    for given in scope.delegations.values():
        for delegate, each in given.items():
            if each.since > now:
                given[delegate] = replace(each, since=each.since - size, expires=_earlier(each.expires, size))
    for run in scope.runs.values():
        _set_back_run(run, now, size)


def _charge_set_back(distance: Callable[[int], int], window: int, until: int) -> int:
    return until - distance(until - window)


def _set_back_run(run: TrackedRun, now: int, size: int) -> None:
    if run.since > now:
        run.since, run.expires = run.since - size, _earlier(run.expires, size)
    if run.ended or run.deadline > now + run.idle:
        run.deadline = _earlier(run.deadline, size)
    run.report_by = _earlier(run.report_by, size)
    for call in run.calls.values():
        if call.since > now:
            call.since, call.deadline = call.since - size, _earlier(call.deadline, size)
            call.approved_until = _earlier(call.approved_until, size)
            call.needs = tuple(replace(need, until=_earlier(need.until, size)) for need in call.needs)


def _earlier(time: int, size: int) -> int:
    """A time of 0 means never, and no other time may become it."""
    return time and max(time - size, 1)


def _facts(scope: ScopeState) -> Iterator[TrackedFact]:
    for sets in (scope.facts, *(run.facts for run in scope.runs.values())):
        for facts in sets.values():
            yield from facts.values()
