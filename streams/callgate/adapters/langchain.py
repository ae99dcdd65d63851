"""LangChain and LangGraph: `create_agent(gate, model, tools)`, or `tool_node(gate, tools)` in a graph of your own."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import count
from typing import Any

from callgate.adapters.shared import Call, Source, find_run, names_in, overrides, refuse_bypasses
from callgate.client.modes import AWAITING, BLOCKING, Mode
from callgate.errors import ApprovalPending, ResultWithheld, UsageError, needs_extra
from callgate.log.protocol import run_now

with needs_extra("langchain"):
    from langchain import agents
    from langchain.agents.middleware import AgentMiddleware, ModelRequest
    from langchain_core.tools import BaseTool
    from langgraph.errors import GraphBubbleUp
    from langgraph.prebuilt.tool_node import ToolCallRequest, ToolNode
    from langgraph.types import interrupt

    from callgate.adapters.langchain_notes import PAUSED, Notes
    from callgate.adapters.langchain_tools import Attempt

Handler = Callable[[ToolCallRequest], Any]

_working: list[str | None] = []  # the graph task of each call that is under way


def create_agent(
    source: Source,
    model: Any,
    tools: Sequence[Any] | None = None,
    *,
    middleware: Sequence[AgentMiddleware[Any, Any]] = (),
    unsafe_allow: Collection[str] = (),
    **options: Any,
) -> Any:
    """LangChain's `create_agent`, with `Callgate` as the last middleware."""
    brought = [tool for each in middleware for tool in getattr(each, "tools", ())]
    refuse_bypasses(_bypasses([*(tools or ()), *brought]), unsafe_allow)
    return agents.create_agent(model, tools, middleware=[*middleware, Callgate(source, unsafe_allow)], **options)


def tool_node(
    source: Source,
    tools: Sequence[Any],
    *,
    wrap_tool_call: Callable[[ToolCallRequest, Handler], Any] | None = None,
    awrap_tool_call: Callable[[ToolCallRequest, Handler], Awaitable[Any]] | None = None,
    unsafe_allow: Collection[str] = (),
    **options: Any,
) -> ToolNode:
    """LangGraph's `ToolNode`, with the guard inside any wrapper of your own."""
    refuse_bypasses(_bypasses(tools), unsafe_allow)
    guard = partial(_guard, source, unsafe_allow)

    def wrap(request: ToolCallRequest, handler: Handler) -> Any:
        def inner(request: ToolCallRequest) -> Any:
            return run_now(guard(BLOCKING, request, handler))

        return wrap_tool_call(request, inner) if wrap_tool_call else inner(request)

    async def awrap(request: ToolCallRequest, handler: Handler) -> Any:
        inner = partial(guard, AWAITING, handler=handler)
        return await (awrap_tool_call(request, inner) if awrap_tool_call else inner(request))

    only_blocking = wrap_tool_call and not awrap_tool_call  # the node then uses it in both cases
    return ToolNode(tools, wrap_tool_call=wrap, awrap_tool_call=None if only_blocking else awrap, **options)


class Callgate(AgentMiddleware[Any, Any]):
    """The middleware alone, for an agent that something else builds. It must be last in the list."""

    def __init__(self, source: Source, unsafe_allow: Collection[str] = ()) -> None:
        self._source, self._unsafe_allow = source, unsafe_allow

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Any]) -> Any:
        find_run(self._source)
        refuse_bypasses(_bypasses(request.tools), self._unsafe_allow)
        return handler(request)

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Any]) -> Any:
        return await self.wrap_model_call(request, handler)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Handler) -> Any:
        return run_now(_guard(self._source, self._unsafe_allow, BLOCKING, request, _last(handler)))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Handler) -> Any:
        return await _guard(self._source, self._unsafe_allow, AWAITING, request, _last(handler))


async def _guard(
    source: Source, unsafe_allow: Collection[str], mode: Mode, request: ToolCallRequest, handler: Handler
) -> Any:
    async def handle(request: ToolCallRequest) -> Any:
        return handler(request) if mode is BLOCKING else await handler(request)

    if request.tool is None:  # the node only answers that there is no such tool
        return await handle(request)
    if request.tool.name in names_in(unsafe_allow):
        return await handle(request)
    refuse_bypasses(_bypasses([request.tool]), unsafe_allow)
    notes = Notes(mode, request.runtime)
    with _working_in(notes.task):
        for start in count():
            call = Call(source, request.tool.name, request.tool_call["id"], notes.task and f"{notes.task}/{start}")
            attempt = Attempt(call, request.tool, request.tool_call["id"])
            try:
                result = await handle(request.override(tool=attempt.tool))
            except GraphBubbleUp:
                await notes.write(call.id, PAUSED)
                raise
            if attempt.error is None:
                await notes.write(call.id, result)
            elif isinstance(attempt.error, ResultWithheld):
                # LangGraph resumes a node from its top, so this call may have run before the pause.
                noted = await notes.read(call.id)
                if noted == PAUSED:
                    continue
                result = result if noted is None else noted
            break
    if isinstance(held := attempt.error, ApprovalPending) and notes.durable:
        # An async node pauses at its first interrupt, and would drop the results of calls that are still running.
        while mode is AWAITING and notes.task in _working:  # noqa: ASYNC110
            await asyncio.sleep(0.005)
        while True:  # no resume value is an approval: use them up, and pause
            interrupt({"run": held.run, "call": held.call, "tool": call.name})
    return result


@contextmanager
def _working_in(task: str | None) -> Iterator[None]:
    _working.append(task)
    try:
        yield
    finally:
        _working.remove(task)


def _last(handler: Handler) -> Handler:
    if getattr(handler, "__module__", None) != ToolNode.__module__:
        raise UsageError("the gate would be bypassed: later middleware could replace a tool. Put Callgate last")
    return handler


def _bypasses(tools: Iterable[object]) -> Iterator[tuple[str, str]]:
    for tool in tools:
        if isinstance(tool, dict):
            yield str(tool.get("name") or tool.get("type") or next(iter(tool), "")), "is run by the model's provider"
        elif isinstance(tool, BaseTool) and overrides(tool, "langchain_core", "invoke", "ainvoke", "run", "arun"):
            yield tool.name, "overrides invoke or run, where only _run and _arun are guarded"
