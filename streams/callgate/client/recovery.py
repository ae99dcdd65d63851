"""Trying a failed call again: within the contract's bound, with backoff, and never where it may have had its effect."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from callgate.client.modes import AWAITING, BLOCKING, WaitMode
from callgate.client.run import Arguments, Run
from callgate.client.tool_errors import is_lost, is_transient
from callgate.errors import CallError, MayHaveRun, NotPermitted, ResultWithheld, Unavailable, UsageError
from callgate.log.protocol import run_now
from callgate.policy.error_results import is_error

Tool = str | Callable[..., Any]


@dataclass(frozen=True)
class Retry:
    """How to retry. The gate holds a run with a contract to its `maxRetries`, whatever is asked for here."""

    retries: int = 5
    delay: float = 0.2  # seconds before the first retry; it doubles, with jitter
    max_delay: float = 10
    on: tuple[type[Exception], ...] = ()  # more errors which mean that the tool did nothing
    read: bool = False  # the tool only reads; needed where these credentials cannot see the policy

    def __post_init__(self) -> None:
        if min(self.retries, self.delay, self.max_delay) < 0:
            raise UsageError("retries, delay and max_delay cannot be negative")

    def pause(self, retry: int) -> float:
        return min(self.max_delay, self.delay * 2.0 ** min(retry, 64)) * random.uniform(0.5, 1)


_DEFAULT = Retry()


def recover(
    run: Run, tool: Tool, args: Arguments, body: Callable[[Any], Any] | None = None, *, retry: Retry = _DEFAULT,
    **context: Any,
) -> Any:  # fmt: skip
    """As `run.call` or, with a `body`, `run.guard`. When no retry is left, the last attempt's outcome is the call's."""
    known = run.gate.find_tool(tool)
    if known and known.is_async:
        raise UsageError(f"{known.name} is async: use `await arecover(...)`")

    async def attempt() -> Any:
        return run.guard(str(tool), args, body) if body else run.call(tool, args, **context)

    return run_now(_recover(BLOCKING, run, tool, attempt, _block, retry))


async def arecover(
    run: Run, tool: Tool, args: Arguments, body: Callable[[Any], Any] | None = None, *, retry: Retry = _DEFAULT,
    **context: Any,
) -> Any:  # fmt: skip
    def attempt() -> Awaitable[Any]:
        return run.aguard(str(tool), args, body) if body else run.acall(tool, args, **context)

    return await _recover(AWAITING, run, tool, attempt, asyncio.sleep, retry)


async def _block(seconds: float) -> None:
    time.sleep(seconds)  # noqa: ASYNC251 (it runs without an event loop)


async def _recover(
    mode: WaitMode, run: Run, tool: Tool, attempt: Callable[[], Awaitable[Any]],
    sleep: Callable[[float], Awaitable[None]], retry: Retry,
) -> Any:  # fmt: skip
    result: Any = None
    failure: Exception | None = None
    for number in range(retry.retries + 1):
        if number:
            await sleep(retry.pause(number - 1))
        try:
            result, failure = await attempt(), None
        except NotPermitted:
            if not number:
                raise
            break  # the bound is reached, and what went wrong is the attempt before
        except Exception as error:
            failure = error
        if failure is None and not is_error(_fields(result)):
            break
        if not _did_nothing(failure, retry):
            harmless = failure is None or isinstance(failure, ResultWithheld) or is_lost(failure)
            if not (harmless and (retry.read or await mode.offload(lambda: _is_read(run, tool)))):
                break
    if failure:
        raise failure
    return result


def _fields(result: Any) -> Any:
    return result.model_dump(by_alias=True) if isinstance(result, BaseModel) else result


def _did_nothing(failure: Exception | None, retry: Retry) -> bool:
    """Whether it is safe to repeat even a write. No choice of `on` makes it so for one that may have run."""
    if failure is None or isinstance(failure, MayHaveRun):
        return False
    if isinstance(failure, CallError):
        return isinstance(failure, Unavailable)
    return not is_lost(failure) and (is_transient(failure) or isinstance(failure, retry.on))


def _is_read(run: Run, tool: Tool) -> bool:
    gate, known = run.gate, run.gate.find_tool(tool)
    policy = gate.connection.policy(gate.scope) if gate.connection.sees_policy else None
    declared = policy.tools.get(known.name if known else str(tool)) if policy else None
    return declared is not None and declared.effect == "read"
