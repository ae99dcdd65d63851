"""Guarded Python functions."""

import inspect
from collections.abc import Awaitable, Callable, Collection, Coroutine, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeVar

from callgate.client import grant
from callgate.client.grant import Grant
from callgate.client.guard import Masked, start_in_thread
from callgate.client.modes import AWAITING, BLOCKING, Mode
from callgate.client.signature import Signature
from callgate.log.protocol import run_now

if TYPE_CHECKING:
    from callgate.client.run import Run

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


class GuardedFunction:
    def __init__(self, function: Callable[..., Any], name: str, context: Collection[str]) -> None:
        self.name, self._function = name, function
        self.signature = Signature(function, name, context)
        self.is_async = inspect.iscoroutinefunction(function)
        self.description = inspect.getdoc(function) or ""

    async def call(self, mode: Mode, run: "Run", args: bytes, injected: Mapping[str, Any], call: str | None) -> Any:
        return self._restore(await run.through(mode, self.name, args, partial(self.prepare, mode, injected), call))

    def facade(self, current_run: Callable[[], "Run"]) -> Any:
        """A real function, because frameworks inspect it. It has no `__wrapped__`, which would be a way round."""

        async def call(mode: Mode, /, *args: Any, **kwargs: Any) -> Any:
            return await self.call(mode, current_run(), *self.signature.split(args, kwargs), None)

        async def request(mode: Mode, /, *args: Any, **kwargs: Any) -> Any:
            run, (encoded, injected) = current_run(), self.signature.split(args, kwargs)
            call = await run.request(mode, self.name, encoded)
            return grant.issue(
                self, lambda mode: run.execute(mode, self.name, encoded, partial(self.prepare, mode, injected), call)
            )

        async def execute(mode: Mode, granted: object) -> Any:
            return self._restore(await grant.redeem(self, granted)(mode))

        facade = self._expose(call)
        for attribute in ("__module__", "__name__", "__qualname__", "__doc__"):
            setattr(facade, attribute, getattr(self._function, attribute, self.name))
        facade.__signature__, facade.__annotations__ = self.signature.resolved()
        facade.request, facade.execute = self._expose(request), self._expose(execute)
        return facade

    def _expose(self, work: Callable[..., Coroutine[Any, Any, Any]]) -> Any:
        async def awaiting(*args: Any, **kwargs: Any) -> Any:
            return await work(AWAITING, *args, **kwargs)

        def blocking(*args: Any, **kwargs: Any) -> Any:
            return run_now(work(BLOCKING, *args, **kwargs))

        return awaiting if self.is_async else blocking

    def prepare(self, mode: Mode, injected: Mapping[str, Any], decided: bytes) -> Callable[[], Awaitable[Any]]:
        args, kwargs = self.signature.join(decided, injected)
        return partial(invoke, mode, partial(self._function, *args, **kwargs))

    def _restore(self, result: Any) -> Any:
        return self.signature.restore(result.raw, result.value) if isinstance(result, Masked) else result


async def invoke(mode: Mode, body: Callable[[], Any]) -> Any:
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
