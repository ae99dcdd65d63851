"""The function that `@gate.tool` returns in place of the original, and its types."""

from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, ParamSpec, Protocol, TypeVar, overload

from callgate.client import grant
from callgate.client.grant import Grant
from callgate.client.modes import AWAITING, BLOCKING, WaitMode
from callgate.client.run import Run
from callgate.client.tools import GuardedFunction
from callgate.log.protocol import run_now

P = ParamSpec("P")
R = TypeVar("R")


class Guarded(Protocol[P, R]):
    """What `@gate.tool` makes of a function. Calling it does what `execute(request(...))` does, in one step."""

    __name__: str

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...
    def request(self, *args: P.args, **kwargs: P.kwargs) -> Grant[P, R]: ...
    def execute(self, grant: Grant[P, R]) -> R: ...


class AsyncGuarded(Protocol[P, R]):
    __name__: str

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, R]: ...
    async def request(self, *args: P.args, **kwargs: P.kwargs) -> Grant[P, R]: ...
    async def execute(self, grant: Grant[P, R]) -> R: ...


class ToolDecorator(Protocol):
    @overload
    def __call__(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> AsyncGuarded[P, R]: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, function: Callable[P, R], /) -> Guarded[P, R]: ...


def facade_of(tool: GuardedFunction, current_run: Callable[[], Run]) -> Any:
    """Make a function that looks like the tool's own, and calls it through the guard of the current run.

    It is a real function, because frameworks inspect it. It has no `__wrapped__`, which would be a way round the guard.
    """

    async def call(mode: WaitMode, /, *args: Any, **kwargs: Any) -> Any:
        return await current_run().call_function(mode, tool, *tool.signature.split(args, kwargs), None)

    async def request(mode: WaitMode, /, *args: Any, **kwargs: Any) -> Any:
        run, (encoded, injected) = current_run(), tool.signature.split(args, kwargs)
        call = await run.request(mode, tool.name, encoded)
        return grant.issue(
            tool, lambda mode: run.execute(mode, tool.name, encoded, partial(tool.prepare, mode, injected), call)
        )

    async def execute(mode: WaitMode, granted: object) -> Any:
        return tool.restore(await grant.redeem(tool, granted)(mode))

    facade = _with_mode(call, tool.is_async)
    for attribute in ("__module__", "__name__", "__qualname__", "__doc__"):
        setattr(facade, attribute, getattr(tool.function, attribute, tool.name))
    facade.__signature__, facade.__annotations__ = tool.signature.resolved()
    facade.request, facade.execute = _with_mode(request, tool.is_async), _with_mode(execute, tool.is_async)
    return facade


def _with_mode(work: Callable[..., Coroutine[Any, Any, Any]], is_async: bool) -> Any:
    """Turn a coroutine function that takes a mode into an async or a blocking function that does not."""

    async def awaiting(*args: Any, **kwargs: Any) -> Any:
        return await work(AWAITING, *args, **kwargs)

    def blocking(*args: Any, **kwargs: Any) -> Any:
        return run_now(work(BLOCKING, *args, **kwargs))

    return awaiting if is_async else blocking
