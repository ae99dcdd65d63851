"""Pydantic AI: `Agent(..., capabilities=[Callgate(gate)])`."""

import inspect
import json
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

from callgate.adapters.bypasses import overrides, refuse_bypasses
from callgate.adapters.framework_call import FrameworkCall, Source, Values, find_run, optional_in
from callgate.adapters.request_check import HOSTED, RequestCheck, checking
from callgate.client.guard import start_in_thread
from callgate.client.modes import AWAITING
from callgate.errors import ApprovalPending, CallError, OutcomeUnknown, needs_extra

with needs_extra("pydantic-ai"):
    from pydantic_ai import ApprovalRequired, ModelResponse, ModelRetry, RunContext, ToolFailed, ToolReturn
    from pydantic_ai.agent import AbstractAgent
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
    from pydantic_ai.messages import ModelMessage
    from pydantic_ai.models import Model, ModelRequestContext, ModelRequestParameters, StreamedResponse
    from pydantic_ai.models.batch import BatchRequest, EncodedBatchRequest
    from pydantic_ai.models.wrapper import WrapperModel
    from pydantic_ai.native_tools import AbstractNativeTool
    from pydantic_ai.output import OutputContext
    from pydantic_ai.settings import ModelSettings
    from pydantic_ai.toolsets import AbstractToolset, CombinedToolset, ExternalToolset, ToolsetTool, WrapperToolset
    from pydantic_ai.toolsets._deferred_capability_loader import DEFERRED_TOOLS_PLACEHOLDER_NAME

_MARK = "callgate"
_ELSEWHERE = "is run outside the agent"
_OUTPUT_FUNCTION = ("output functions", "run outside the toolsets")


@dataclass
class Callgate(AbstractCapability[Any]):
    """Guards every tool of an agent. A held call ends the agent's run in `DeferredToolRequests`."""

    source: Source
    unsafe_allow: Collection[str] = ()
    _guarded: set[str] = field(default_factory=set, init=False, repr=False, compare=False)

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _GuardedToolset(toolset, self.source, self.unsafe_allow, self._guarded)

    def get_wrapper_model(self, model: Model) -> Model:
        return _CheckedModel(model, self._guarded, self.unsafe_allow)

    def for_agent(self, agent: AbstractAgent[Any, Any]) -> Self:
        bypasses = [*_native(agent.root_capability.get_native_tools())]
        bypasses += [found for toolset in agent.toolsets for found in _bypasses(toolset)]
        refuse_bypasses(bypasses + [_OUTPUT_FUNCTION] * _has_function(agent.output_type), self.unsafe_allow)
        return self

    # A single run can bring tools and output types of its own.

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        find_run(self.source)
        refuse_bypasses(_native(request_context.model_request_parameters.native_tools), self.unsafe_allow)
        return request_context

    async def before_output_process(self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any) -> Any:
        refuse_bypasses([_OUTPUT_FUNCTION] * output_context.has_function, self.unsafe_allow)
        return output


class _CheckedModel(WrapperModel):
    """A model whose requests may offer only the tools that came through the guard, and those that run nothing."""

    def __init__(self, wrapped: Model, guarded: Collection[str], unsafe_allow: Collection[str]) -> None:
        super().__init__(wrapped)
        self._guarded, self._unsafe_allow = guarded, unsafe_allow

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        with checking(self._check(messages, model_request_parameters)):
            return await super().request(messages, model_settings, model_request_parameters)

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncIterator[StreamedResponse]:
        opening = super().request_stream(messages, model_settings, model_request_parameters, run_context)
        async with AsyncExitStack() as stack:
            # The request is sent on entering. The caller's own code runs while the stream is open.
            with checking(self._check(messages, model_request_parameters)):
                stream = await stack.enter_async_context(opening)
            yield stream

    async def batch_encode(self, request: BatchRequest) -> EncodedBatchRequest:
        """A batch is uploaded as a file, so each of its requests is checked as it is encoded."""
        encoded = await super().batch_encode(request)
        body = json.loads(encoded.body)
        for part in (body, *(each for each in body.values() if isinstance(each, dict))):
            RequestCheck(None, self._unsafe_allow)(part)
        return encoded

    def _check(self, messages: list[ModelMessage], parameters: ModelRequestParameters) -> RequestCheck:
        bypasses = [*_native(parameters.native_tools)]
        bypasses += [
            (tool.name, "is added by a capability, outside the guard")
            for tool in parameters.function_tools
            if tool.name not in self._guarded
            and _MARK not in (tool.metadata or {})
            and tool.tool_kind not in ("tool-search", "capability-load")  # these only reveal other tools
        ]
        refuse_bypasses(bypasses, self._unsafe_allow)
        # Some providers are sent a stub, which cannot be called, for each tool that the history names.
        stubs = [call.tool_name for each in messages if isinstance(each, ModelResponse) for call in each.tool_calls]
        return RequestCheck({*parameters.tool_defs, *stubs, DEFERRED_TOOLS_PLACEHOLDER_NAME}, self._unsafe_allow)


@dataclass
class _GuardedToolset(WrapperToolset[Any]):
    source: Source
    unsafe_allow: Collection[str]
    names: set[str]

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        tools = await super().get_tools(ctx)
        bypasses = [*_bypasses(self.wrapped)]
        bypasses += [(name, _ELSEWHERE) for name, tool in tools.items() if tool.tool_def.kind == "external"]
        refuse_bypasses(bypasses, self.unsafe_allow)
        self.names.update(tools)
        return {name: _marked(tool) for name, tool in tools.items()}

    async def call_tool(self, name: str, tool_args: Values, ctx: RunContext[Any], tool: ToolsetTool[Any]) -> Any:
        asked = next((each.timestamp for each in reversed(ctx.messages) if isinstance(each, ModelResponse)), None)
        # The flag grants nothing. It only tells the start of a tool that paused itself from the start before.
        turn = f"{asked.timestamp()}/{ctx.tool_call_approved}" if asked else None
        call = FrameworkCall(self.source, name, ctx.tool_call_id, turn)

        async def body(values: Values) -> Any:
            try:
                return await self.wrapped.call_tool(name, values, ctx, _with_schema(tool, _started_in_thread) or tool)
            except ModelRetry as error:
                if isinstance(error.__context__, TimeoutError):  # the tool's thread may still be at work
                    raise OutcomeUnknown from error
                raise

        try:
            if named := _with_schema(tool, partial(_with_id, call)):
                return await self.wrapped.call_tool(name, tool_args, ctx, named)
            optional = optional_in(tool.tool_def.parameters_json_schema.get("properties", {}))
            return await call.perform(AWAITING, tool_args, optional, body, _view)
        except ApprovalPending as held:
            raise ApprovalRequired({"run": held.run, "call": held.call}) from None
        except CallError as error:
            raise ToolFailed(str(error)) from error


def _marked(tool: ToolsetTool[Any]) -> ToolsetTool[Any]:
    """Flag a tool as guarded in its metadata, which survives a capability's renaming and is not shown to the model."""
    return replace(tool, tool_def=replace(tool.tool_def, metadata={**(tool.tool_def.metadata or {}), _MARK: True}))


def _with_schema(tool: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of a function's tool with its `FunctionSchema` changed. None if it has none, or `change` gives None."""
    if inner := getattr(tool, "source_tool", None):
        return (changed := _with_schema(inner, change)) and replace(tool, source_tool=changed)
    schema: Any = getattr(getattr(tool, "call_func", None), "__self__", None)
    changed = change(schema) if hasattr(schema, "function") else None
    return changed and replace(tool, call_func=changed.call)


def _started_in_thread(schema: Any) -> Any:
    return None if schema.is_async else replace(schema, function=partial(start_in_thread, schema.function))


def _with_id(call: FrameworkCall, schema: Any) -> Any:
    """If the function is a `@gate.tool`, return a schema that calls it under this call's id. Otherwise return None."""
    if not (decorated := call.decorated(schema.function)):
        return None

    async def function(*args: Any, **kwargs: Any) -> Any:
        return await call.perform_decorated(AWAITING, decorated, args, kwargs)

    return replace(schema, function=function, is_async=True)


def _view(result: Any) -> Any:
    if not isinstance(result, ToolReturn):
        return result
    return result.return_value if result.content is None else [result.return_value, result.content]


def _native(tools: Iterable[object]) -> Iterator[tuple[str, str]]:
    for tool in tools:
        if isinstance(tool, AbstractNativeTool) and tool.kind != "tool_search":  # that one only finds tools
            yield tool.kind, HOSTED


def _bypasses(toolset: object) -> Iterator[tuple[str, str]]:
    if isinstance(toolset, CombinedToolset):
        for each in toolset.toolsets:
            yield from _bypasses(each)
    elif isinstance(toolset, WrapperToolset):
        if overrides(toolset, "pydantic_ai", "call_tool"):
            yield type(toolset).__name__, "can change a decided call, unless a capability adds it"
        yield from _bypasses(toolset.wrapped)
    elif isinstance(toolset, ExternalToolset):
        yield from ((tool.name, _ELSEWHERE) for tool in toolset.tool_defs)
    elif resolved := getattr(toolset, "_toolset", None):  # a dynamic toolset, once it is built
        yield from _bypasses(resolved)


def _has_function(output: object) -> bool:
    if isinstance(output, list | tuple):
        return any(map(_has_function, output))
    marked = [getattr(output, key) for key in ("output", "outputs", "output_function") if hasattr(output, key)]
    return inspect.isroutine(output) or (not isinstance(output, type) and _has_function(marked))
