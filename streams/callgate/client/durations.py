"""Lengths of time as callers give them."""

from datetime import timedelta

from callgate.errors import UsageError
from callgate.policy.validation import FieldError, duration
from callgate.records.times import SECOND

Duration = float | timedelta | str  # seconds, or text such as "15m"


def microseconds(length: Duration | None) -> int:
    """Convert a length of time. None gives 0."""
    if isinstance(length, str):
        try:
            return duration(length)
        except FieldError as fault:
            raise UsageError(str(fault)) from None
    seconds = length.total_seconds() if isinstance(length, timedelta) else length
    if seconds is not None and not 0 <= seconds < 1e10:
        raise UsageError(f"{length!r} is not a length of time")
    return int((seconds or 0) * SECOND)


def time_to_live(length: Duration | None) -> int:
    """On the wire 0 means "no limit", which must never be what a caller gets who asked for no time at all."""
    return 0 if length is None else max(microseconds(length), 1)
