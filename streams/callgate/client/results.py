"""What a tool returned or raised, as the JSON that the gate checks."""

from asyncio import CancelledError
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from pydantic_core import to_json, to_jsonable_python

from callgate.inspection.credentials.in_text import scan
from callgate.records.payload import MAX_DEPTH, dumps

_PLAIN = frozenset({str, int, float, bool, type(None)})


def drained(result: Any) -> Any:
    """Replace each iterator with a list, because it must be read to be checked and can be read only once."""
    return _rebuilt(result, lambda item: list(item) if isinstance(item, Iterator) else item, set())


def as_json(result: Any) -> bytes:
    """Encode a result. A value with no JSON form becomes the text that a model would see.

    If even that fails the payload is empty, and the gate withholds the result.
    """
    with suppress(Exception):  # the result's own __str__ may raise anything
        with suppress(ValueError):
            return to_json(result, fallback=str, inf_nan_mode="strings")
        texts = _rebuilt(result, _as_text, set())
        with suppress(ValueError):
            return to_json(texts, fallback=str, inf_nan_mode="strings", bytes_mode="base64")
        return dumps(texts, partial(to_jsonable_python, fallback=str, bytes_mode="base64"))  # it has a lone surrogate
    return b""


def describe(error: BaseException) -> dict[str, Any]:
    """All the text that a traceback or a framework could show of an error, so that the gate can check all of it.

    `details` has the rest of the error's own text, with that of a group's members. `causes` has what led to it.
    """
    seen = {id(error)}
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    message, *details = [*_texts(error), *_texts_below(members, seen)]
    parts = {"details": details, "causes": list(_texts_below([error.__cause__, error.__context__], seen))}
    return {"error": type(error).__name__, "message": message} | {name: each for name, each in parts.items() if each}


def screened(interruption: BaseException) -> BaseException | None:
    """Give the interruption, or a blank one of its kind if it holds a credential, or None if there is no such kind.

    An interruption cannot wait for the gate to check its text, so that is done here.
    """
    if not any(map(_holds_credential, _texts_below([interruption], set()))):
        return interruption
    if isinstance(interruption, SystemExit):
        return SystemExit(1)
    return next((kind() for kind in (KeyboardInterrupt, CancelledError) if isinstance(interruption, kind)), None)


def _holds_credential(text: str) -> bool:
    return bool(scan(text.encode(errors="replace").decode()))


def _texts_below(errors: Iterable[BaseException | None], seen: set[int]) -> Iterator[str]:
    waiting = deque(errors)
    while waiting:
        if (error := waiting.popleft()) is not None and id(error) not in seen:
            seen.add(id(error))
            message, *more = _texts(error)
            yield from (f"{type(error).__name__}: {message}", *more)
            waiting += error.exceptions if isinstance(error, BaseExceptionGroup) else ()
            waiting += error.__cause__, error.__context__


def _texts(error: BaseException) -> list[str]:
    """Its message, its `repr` where that says more, its notes, and each attribute that holds a credential."""
    try:
        message, shown = str(error), repr(error)
        plain = (f"{type(error).__name__}({message!r})", f"{type(error).__name__}()")
        notes = map(str, getattr(error, "__notes__", ()))
        attributes = (_as_text(each) for each in vars(error).values() if isinstance(each, str | bytes))
        return [message, *([] if shown in plain else [shown]), *notes, *filter(_holds_credential, attributes)]
    except Exception:  # an error's own __str__ may raise anything
        return [""]


def _as_text(item: Any) -> Any:
    return item.decode(errors="backslashreplace") if isinstance(item, bytes | bytearray) else item


def _rebuilt(value: Any, change: Callable[[Any], Any], seen: set[int], depth: int = 0) -> Any:
    """The same object, unless `change` replaces something inside it.

    The gate withholds a result that is nested too deeply, so nothing is looked at below that depth.
    """
    if type(value) in _PLAIN or depth > MAX_DEPTH:
        return value
    changed = change(value)
    if type(changed) not in (dict, list, tuple) or id(value) in seen:
        return changed
    seen.add(id(value))
    items = changed.items() if type(changed) is dict else enumerate(changed)
    new = {
        key: other
        for key, item in items
        if type(item) not in _PLAIN and (other := _rebuilt(item, change, seen, depth + 1)) is not item
    }
    if not new:
        return changed
    return changed | new if type(changed) is dict else type(changed)(new.get(n, item) for n, item in enumerate(changed))
