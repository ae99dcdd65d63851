"""Python functions as tools: how the guard runs one on the bytes that were decided."""

import inspect
from collections.abc import Awaitable, Callable, Collection, Mapping
from functools import partial
from typing import Any

from callgate.client.guard import MaskedResult, start_in_thread
from callgate.client.modes import BLOCKING, WaitMode
from callgate.client.signature import Signature


class GuardedFunction:
    """A function that was given to `@gate.tool`. Users get only its facade, which `decorator.py` makes."""

    def __init__(self, function: Callable[..., Any], name: str, context: Collection[str]) -> None:
        self.name, self.function = name, function
        self.signature = Signature(function, name, context)
        self.is_async = inspect.iscoroutinefunction(function)
        self.description = inspect.getdoc(function) or ""

    def prepare(self, mode: WaitMode, injected: Mapping[str, Any], decided: bytes) -> Callable[[], Awaitable[Any]]:
        args, kwargs = self.signature.join(decided, injected)
        return partial(invoke, mode, partial(self.function, *args, **kwargs))

    def restore(self, result: Any) -> Any:
        """Give a masked result the type that the function returns. Any other result is given as it is."""
        return self.signature.restore(result.raw, result.value) if isinstance(result, MaskedResult) else result


async def invoke(mode: WaitMode, body: Callable[[], Any]) -> Any:
    """Run a tool's body to its end. A blocking one is kept off the event loop."""
    result = body() if inspect.iscoroutinefunction(body) else await mode.offload(partial(_in_thread, body))
    if not inspect.isawaitable(result):
        return result
    if mode is BLOCKING:
        getattr(result, "close", lambda: None)()
        raise TypeError("the tool returned an awaitable: make it an async def, and await the call")
    return await result


def _in_thread(body: Callable[[], Any]) -> Any:
    try:
        return start_in_thread(body)
    except StopIteration as error:  # a future cannot carry it, and would never finish
        raise RuntimeError("the tool raised StopIteration") from error
