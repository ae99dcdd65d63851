"""What a tool's exception says about whether its request arrived. Classes are known by name, so none is imported."""

import re
from collections.abc import Iterator

_NEVER_SENT = re.compile(r"ConnectionRefused|Connect(?:or)?(?:Timeout|Error)|PoolTimeout|NewConnection|gaierror")
_CUT_OFF = re.compile(
    r"Time[dD]?[oO]ut|DeadlineExceeded|Connection\w*(?:Error|Closed|Lost|Reset)|Disconnect|BrokenPipe"
    r"|(?:Read|Write|Protocol|ChunkedEncoding|ClientPayload)Error|IncompleteRead"
)
_BUSY = (429, 503)
_GATEWAY = (502, 504)
_MAX_CAUSES = 16


def is_lost(error: BaseException) -> bool:
    """A time-out or a broken connection, at any depth: the request may have been carried out."""
    causes = list(_causes(error))
    for index, each in enumerate(causes):
        if _status(each) in _GATEWAY:
            return True
        if _kind(each) is _CUT_OFF:
            # Libraries wrap a refused connection in a general error, and a plain time-out in one for connecting.
            wraps = type(each).__name__.endswith("ConnectionError") and _NEVER_SENT in map(_kind, causes[index:])
            if not wraps and not (index and "ConnectTimeout" in type(causes[index - 1]).__name__):
                return True
    return False


def is_transient(error: BaseException) -> bool:
    """The target could not be reached, or said to come back later."""
    return any(_kind(each) is _NEVER_SENT or _status(each) in _BUSY for each in _causes(error))


def _kind(error: BaseException) -> re.Pattern[str] | None:
    names = " ".join(kind.__name__ for kind in type(error).__mro__)
    return next((kind for kind in (_NEVER_SENT, _CUT_OFF) if kind.search(names)), None)


def _status(error: BaseException) -> object:
    return getattr(getattr(error, "response", error), "status_code", None)


def _causes(error: BaseException) -> Iterator[BaseException]:
    waiting = [error]
    for _ in range(_MAX_CAUSES):
        if not waiting:
            return
        yield (error := waiting.pop(0))
        waiting += error.exceptions if isinstance(error, BaseExceptionGroup) else []
        waiting += filter(None, [error.__cause__ or error.__context__])
