"""Checks on what a caller puts in an event, made before the event is queued."""

from collections.abc import Sequence

from callgate.errors import UsageError
from callgate.records.codec import encode
from callgate.records.events import MAX_EVENT, Event

_ADDED_WHEN_SEALED = 100  # bytes: deployment, id, time and digest


def need_sendable(event: Event) -> None:
    """Raise if the event cannot be sent. Events are encoded in batches, where it would fail the others too."""
    try:
        size = len(encode(event)) + _ADDED_WHEN_SEALED
    except (AttributeError, TypeError, ValueError):
        raise UsageError("names, ids and purposes must be valid text") from None
    if size > MAX_EVENT:
        raise UsageError(f"its names and lists take {size} bytes, and the limit is 16 KiB: use patterns such as doc/*")


def narrowed(what: str, names: Sequence[str] | None) -> list[str]:
    """On the wire an empty list means "all", which must never be what a caller gets who asked for none."""
    if names is not None and (isinstance(names, str) or not names):
        raise UsageError(f"{what}= takes a list of at least one name; leave it out to pass on all")
    return list(names or ())
