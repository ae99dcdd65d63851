"""LangChain and LangGraph: `create_agent(gate, model, tools)`, or `tool_node(gate, tools)` in a graph of your own."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import count
from typing import Any
from weakref import ref

from callgate.adapters.bypasses import names_in, overrides, refuse_bypasses
from callgate.adapters.framework_call import FrameworkCall, Source, find_run
from callgate.adapters.offered_tools import offered_in
from callgate.adapters.request_check import HOSTED, RequestCheck, add_fallback_check, checking
from callgate.client.modes import AWAITING, BLOCKING, WaitMode
from callgate.client.run import Run, entered
from callgate.errors import ApprovalPending, ResultWithheld, UsageError, needs_extra
from callgate.log.protocol import run_now

with needs_extra("langchain"):
    from langchain import agents
    from langchain.agents.middleware import AgentMiddleware, ModelRequest
    from langchain.agents.structured_output import ToolStrategy
    from langchain_core.runnables.config import var_child_runnable_config
    from langchain_core.tools import BaseTool
    from langgraph.errors import GraphBubbleUp
    from langgraph.prebuilt.tool_node import ToolCallRequest, ToolNode
    from langgraph.types import interrupt

    from callgate.adapters.langchain_checkpoints import PAUSED, CheckpointNotes
    from callgate.adapters.langchain_tools import Attempt

Handler = Callable[[ToolCallRequest], Any]

_working: list[str | None] = []  # the graph task of each call that is under way
_nodes: dict[ref[ToolNode], tuple[Source, Collection[str]]] = {}  # what each living `tool_node` was given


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
    node = ToolNode(tools, wrap_tool_call=wrap, awrap_tool_call=None if only_blocking else awrap, **options)
    _nodes[ref(node, _nodes.pop)] = source, unsafe_allow
    add_fallback_check(_check_in_graph)
    return node


def _check_in_graph() -> RequestCheck | None:
    """A graph of the user's own calls its model in a node that no adapter wraps.

    So the requests that any node makes are checked for hosted tools, inside a run for which a `tool_node` exists.
    """
    if "langgraph_node" not in (var_child_runnable_config.get() or {}).get("metadata", {}):
        return None
    runs = entered.get()
    lists = [
        allowed
        for source, allowed in _nodes.copy().values()
        if any(source is (run if isinstance(source, Run) else run.gate) for run in runs)
    ]
    return RequestCheck(None, [name for allowed in lists for name in names_in(allowed)]) if lists else None


class Callgate(AgentMiddleware[Any, Any]):
    """The middleware alone, for an agent that something else builds. It must be last in the list."""

    def __init__(self, source: Source, unsafe_allow: Collection[str] = ()) -> None:
        self._source, self._unsafe_allow = source, unsafe_allow

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Any]) -> Any:
        with checking(self._check(request, handler)):
            return handler(request)

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Any]) -> Any:
        with checking(self._check(request, handler)):
            return await handler(request)

    def _check(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> RequestCheck:
        find_run(self._source)
        refuse_bypasses(_bypasses(request.tools), self._unsafe_allow)
        if not getattr(handler, "__name__", "").startswith("_execute_model"):
            # Later middleware may add tools, and their calls come through `wrap_tool_call` like any other.
            return RequestCheck(None, self._unsafe_allow)
        local = [tool.name for tool in request.tools if isinstance(tool, BaseTool)]
        accepted = [tool.name for tool in offered_in({"tools": request.tools})]  # the dicts, which passed above
        return RequestCheck({*local, *accepted, *_output_tools(request.response_format)}, self._unsafe_allow)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Handler) -> Any:
        return run_now(_guard(self._source, self._unsafe_allow, BLOCKING, request, _last(handler)))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Handler) -> Any:
        return await _guard(self._source, self._unsafe_allow, AWAITING, request, _last(handler))


async def _guard(
    source: Source, unsafe_allow: Collection[str], mode: WaitMode, request: ToolCallRequest, handler: Handler
) -> Any:
    async def handle(request: ToolCallRequest) -> Any:
        return handler(request) if mode is BLOCKING else await handler(request)

    if request.tool is None:  # the node only answers that there is no such tool
        return await handle(request)
    if request.tool.name in names_in(unsafe_allow):
        return await handle(request)
    refuse_bypasses(_bypasses([request.tool]), unsafe_allow)
    notes = CheckpointNotes(mode, request.runtime)
    with _working_in(notes.task):
        for start in count():
            call = FrameworkCall(
                source, request.tool.name, request.tool_call["id"], notes.task and f"{notes.task}/{start}"
            )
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


def _output_tools(response_format: Any) -> list[str]:
    """The names under which a structured answer may be asked for as a tool call."""
    if response_format is None:
        return []
    if not isinstance(response_format, ToolStrategy):
        response_format = ToolStrategy(getattr(response_format, "schema", response_format))
    return [spec.name for spec in response_format.schema_specs]


def _bypasses(tools: Iterable[object]) -> Iterator[tuple[str, str]]:
    for tool in tools:
        if isinstance(tool, dict):
            yield str(tool.get("name") or tool.get("type") or next(iter(tool), "")), HOSTED
        elif isinstance(tool, BaseTool) and overrides(tool, "langchain_core", "invoke", "ainvoke", "run", "arun"):
            yield tool.name, "overrides invoke or run, where only _run and _arun are guarded"
